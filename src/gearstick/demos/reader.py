"""From a .demo file of any generation to a `Recording`."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import ActionSpec, BehaviorSpec, GearstickError, StorageError
from gearstick.demos.framing import DemoFile, open_demo
from gearstick.demos.layout import ImageLayout, as_we_write
from gearstick.demos.limits import check_decoded, check_spaces
from gearstick.demos.recording import Recording
from gearstick.demos.schema import NOTES_VERSION
from gearstick.envs import Codec
from gearstick.unity.errors import UnityException
from gearstick.unity.records import MAX_ACTION_SIZE, RecordDecoder, Records, read_action_spec

_MOST_GUESSED_CHOICES = 1 << 12
_CHUNK = 512


class EmptyRecording(StorageError):
    def __init__(self, place: str, records: int) -> None:
        holds = f"has {records} records, none followed by an action" if records else "holds no records"
        super().__init__(f"{place} {holds}, so there is nothing to learn from. Play for a while as you record.")


def measure_demo(path: Path, layout: ImageLayout) -> tuple[int, int]:
    """How many records it has, and how many bytes their observations will take. Only the first is read."""
    with open_demo(path) as file:
        first, count = next(file.records(), None), file.count_records()
        if first is None:
            return 0, 0
        spec = _decoder(file, 0, first[0], ActionSpec(0, ()), layout).spec
        return count, count * _observation_bytes(spec)


def read_demo(path: Path, layout: ImageLayout) -> Recording:
    with open_demo(path) as file:
        return _read(file, path.stem, layout)


def _read(file: DemoFile, name: str, layout: ImageLayout) -> Recording:
    declared, (codec, env) = _declared_actions(file), _notes(file)
    infos, values, choices, lows, highs = [], [], [], [], []
    for info, action in file.records():
        infos.append(info)
        old, is_continuous = action.deprecated[:], declared.continuous_size > 0
        # As tuples, which the garbage collector does not walk again and again as they pile up.
        values.append(tuple(action.continuous[:] or (old if is_continuous and not action.discrete else ())))
        choices.append(tuple(action.discrete[:] or (old if not (is_continuous or action.continuous) else ())))
        if codec:
            lows.append(tuple(action.low[:]))
            highs.append(tuple(action.high[:]))
    if len(infos) < 2:
        raise EmptyRecording(file.place, len(infos))

    # The usual record says what an action is, because the Brain leaves out the actions of actuator components.
    widths = Counter((len(a), len(b)) for a, b in zip(values, choices, strict=True) if a or b).most_common(1)
    size, branches = widths[0][0] if widths else (0, 0)
    size, branches = max(size, declared.continuous_size), max(branches, declared.discrete_size)
    check_decoded(file.place, len(infos), len(infos) * (4 * size + 8 * branches))
    guessed = branches != declared.discrete_size
    spec, records = _decode(file, infos, ActionSpec(0, () if guessed else declared.discrete_branches), layout)
    rows = np.flatnonzero(~records.done[:-1])
    if not len(rows) or not size + branches:
        raise EmptyRecording(file.place, len(infos))
    continuous = _matrix(file, values, rows, file.action_lag, size, "continuous actions")
    discrete = _matrix(file, choices, rows, file.action_lag, branches, "discrete actions")
    discrete = np.nan_to_num(discrete, nan=-1).clip(-(2.0**31), 2.0**31).astype(np.int64)
    sizes = (discrete.max(0) + 1).clip(1, _MOST_GUESSED_CHOICES) if guessed else declared.discrete_branches
    if size + sum(sizes) > MAX_ACTION_SIZE:
        raise StorageError(f"{file.place} has actions over the limit of {MAX_ACTION_SIZE:,} values and choices.")
    recording = Recording(
        file.place,
        file.brain.name.partition("?")[0] or name,
        BehaviorSpec(spec.observation_specs, ActionSpec(size, tuple(sizes))),
        records.obs,
        records.reward,
        records.done,
        records.done & ~records.max_step_reached,
        discrete,
        continuous,
        None if records.forbidden is None else ~records.forbidden,
        branches_guessed=guessed,
        action_lag=file.action_lag,
    )
    if codec is None:
        return recording
    # The file's own columns are in the codec's order, and only their shapes can be compared.
    plain = [replace(each, categories=(), name="") for each in codec.spec.observation_specs]
    recording = recording.fitted_to(BehaviorSpec(tuple(plain), codec.spec.action_spec), "its description")
    return _with_bounds(file, replace(recording, spec=codec.spec, codec=codec, env=env), lows, highs)


def _with_bounds(file: DemoFile, recording: Recording, lows: list[tuple], highs: list[tuple]) -> Recording:
    if not (given := np.array([bool(low) for low in lows])).any():
        return recording
    low, high = (
        np.where(given[:, None], _matrix(file, lists, np.flatnonzero(given), 0, widest.shape[1], "bounds"), widest)
        for lists, widest in zip((lows, highs), recording.bounds(), strict=True)
    )
    if not (ordered := (low <= high).all(1)).all():
        raise StorageError(f"{file.place}, record {ordered.argmin()} has damaged bounds. Record it again.")
    return replace(recording, low=low, high=high)


def _declared_actions(file: DemoFile) -> ActionSpec:
    try:
        return read_action_spec(file.brain)
    except GearstickError:
        raise StorageError(f"{file.place} describes impossible actions, so it is damaged. Record it again.") from None


def _notes(file: DemoFile) -> tuple[Codec | None, str | None]:
    """The spaces and the name of the Gymnasium environment in which we made this recording."""
    if not file.brain.notes:
        return None, None
    try:
        notes = json.loads(file.brain.notes)
        if notes["format_version"] > NOTES_VERSION:
            raise StorageError(f"{file.place} was written by a later gearstick. Upgrade gearstick.")
        check_spaces(file.place, notes["codec"]["observation_space"], notes["codec"]["action_space"])
        return Codec.from_json(notes["codec"]), notes["env"] and str(notes["env"])
    except StorageError:
        raise
    except Exception as error:  # Gymnasium's constructors raise all kinds.
        raise StorageError(f"{file.place} has a damaged description of its spaces. Record it again.") from error


def _matrix(file: DemoFile, lists: Sequence[tuple], rows: np.ndarray, lag: int, width: int, what: str) -> np.ndarray:
    """(records, width) float32, with the list of record `row + lag` in each of `rows` and zeros elsewhere."""
    wanted = [lists[row] for row in (rows + lag).tolist()]
    for row, found in zip(rows, wanted, strict=True):
        if len(found) != width:
            raise StorageError(
                f"{file.place}, record {row + lag} has {len(found)} {what}, but the agent has {width}. Record it again."
            )
    matrix = np.zeros((len(lists), width), np.float32)
    matrix[rows] = np.array(wanted, np.float32).reshape(len(rows), width)
    return matrix


def _decoder(file: DemoFile, record: int, first: bytes, actions: ActionSpec, layout: ImageLayout) -> RecordDecoder:
    """For the sensors of the `first` record. Its errors name `record`."""
    order = as_we_write if file.brain.notes else partial(layout.order, place=file.place, early=file.is_early)
    try:
        return RecordDecoder(f"{file.place}, record {record}", actions, first, image_order=order)
    except UnityException as error:
        raise StorageError(str(error)) from error


def _observation_bytes(spec: BehaviorSpec) -> int:
    return sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in spec.observation_specs)


def _decode(
    file: DemoFile, infos: list[bytes], actions: ActionSpec, layout: ImageLayout
) -> tuple[BehaviorSpec, Records]:
    """The spec of the first record, and all records as columns."""
    choices = sum(actions.discrete_branches)
    if choices * len(infos) > 8 * file.size + (1 << 24):  # Too small a file to hold such masks.
        actions = ActionSpec(0, ())
    shared = _decoder(file, 0, infos[0], actions, layout)
    each = _observation_bytes(shared.spec) + 8 * choices
    parts, chunk = [], min(max((64 << 20) // max(each, 1), 1), _CHUNK)
    try:
        for first in range(0, len(infos), chunk):
            try:
                parts.append(shared.decode(infos[first : first + chunk]))
            except UnityException:
                for record in range(first, min(first + chunk, len(infos))):  # The culprit raises with its number.
                    _decoder(file, record, infos[0], actions, layout).decode([infos[record]])
                raise
    except UnityException as error:
        raise StorageError(str(error)) from error
    return shared.spec, _joined(parts, choices)


def _joined(parts: list[Records], choices: int) -> Records:
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("agent_id", "reward", "done", "max_step_reached", "group_id", "group_reward")
    }
    obs = tuple(np.concatenate(pieces) for pieces in zip(*(part.obs for part in parts), strict=True))
    if all(part.forbidden is None for part in parts):
        return Records(obs=obs, forbidden=None, **columns)
    masks = [np.zeros((len(part.done), choices), bool) if part.forbidden is None else part.forbidden for part in parts]
    return Records(obs=obs, forbidden=np.concatenate(masks), **columns)
