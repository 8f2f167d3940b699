"""From a .demo file of any generation to a `Recording`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gearstick.core import ActionSpec, BehaviorSpec, GearstickError, StorageError
from gearstick.demos.framing import DemoFile
from gearstick.demos.layout import ImageLayout
from gearstick.demos.limits import check_decoded, check_spaces
from gearstick.demos.recording import Recording
from gearstick.demos.schema import NOTES_VERSION
from gearstick.envs import Codec
from gearstick.spaces.bounds import EMPTY
from gearstick.unity.errors import UnityException
from gearstick.unity.records import MAX_ACTION_SIZE, RecordDecoder, Records, read_action_spec
from gearstick.unity.sensors import ImageOrder

_MAX_GUESSED_CHOICES = 1 << 12
_CHUNK_RECORDS, _CHUNK_BYTES = 512, 64 << 20  # how much is decoded at once


class EmptyRecording(StorageError):
    def __init__(self, place: str, records: int) -> None:
        holds = f"has {records} records, none followed by an action" if records else "holds no records"
        super().__init__(f"{place} {holds}, so there is nothing to learn from. Play for a while as you record.")


def measure_demo(file: DemoFile, layout: ImageLayout) -> tuple[int, int]:
    """How many records it has, and how many bytes their observations will take. Only the first is read."""
    first, count = next(file.records(), None), file.count_records()
    if first is None:
        return 0, 0
    return count, count * _decoder(file, 0, first[0], ActionSpec(0, ()), layout).observation_bytes


def read_demo(file: DemoFile, layout: ImageLayout, default_name: str) -> Recording:
    declared, (codec, env) = _declared_actions(file), _notes(file)
    infos, values, choices, lows, highs, tables = [], [], [], [], [], []
    for info, action in file.records():
        infos.append(info)
        # As tuples, which the garbage collector does not walk again and again as they pile up.
        floats, integers = tuple(action.continuous[:]), tuple(action.discrete[:])
        if not (floats or integers):  # Old files have either kind of action in one list.
            old = tuple(action.deprecated[:])
            floats, integers = (old, ()) if declared.continuous_size else ((), old)
        values.append(floats)
        choices.append(integers)
        if codec:
            lows.append(tuple(action.low[:]))
            highs.append(tuple(action.high[:]))
            tables.append(bytes(action.legal[:]))
    if len(infos) < 2:
        raise EmptyRecording(file.place, len(infos))

    # The usual record says what an action is, because the Brain leaves out the actions of actuator components.
    widths = Counter((len(a), len(b)) for a, b in zip(values, choices, strict=True) if a or b).most_common(1)
    dimensions, branches = widths[0][0] if widths else (0, 0)
    dimensions, branches = max(dimensions, declared.continuous_size), max(branches, declared.discrete_size)
    check_decoded(file.place, len(infos), len(infos) * (4 * dimensions + 8 * branches))
    guessed = branches != declared.discrete_size
    spec, records = _decode(file, infos, ActionSpec(0, () if guessed else declared.discrete_branches), layout)
    decided = np.flatnonzero(~records.done[:-1])
    if not len(decided) or dimensions == branches == 0:
        raise EmptyRecording(file.place, len(infos))
    continuous = _matrix(file, values, decided, file.action_lag, dimensions, "continuous actions")
    discrete = _matrix(file, choices, decided, file.action_lag, branches, "discrete actions")
    discrete = np.nan_to_num(discrete, nan=-1).clip(-(2.0**31), 2.0**31).astype(np.int64)
    sizes = (discrete.max(0) + 1).clip(1, _MAX_GUESSED_CHOICES) if guessed else declared.discrete_branches
    if dimensions + sum(sizes) > MAX_ACTION_SIZE:
        raise StorageError(f"{file.place} has actions over the limit of {MAX_ACTION_SIZE:,} values and choices.")
    recording = Recording(
        source=file.place,
        behavior=file.brain.name.partition("?")[0] or default_name,
        spec=BehaviorSpec(spec.observation_specs, ActionSpec(dimensions, tuple(sizes))),
        obs=records.obs,
        reward=records.reward,
        ended=records.done,
        terminated=records.done & ~records.max_step_reached,
        discrete=discrete,
        continuous=continuous,
        mask=None if records.forbidden is None else ~records.forbidden,
        branches_guessed=guessed,
        action_lag=file.action_lag,
    )
    if codec is None:
        return recording
    # The file's own columns are in the codec's order, and only their shapes can be compared.
    plain = [replace(each, categories=(), name="") for each in codec.spec.observation_specs]
    recording = recording.fitted_to(BehaviorSpec(tuple(plain), codec.spec.action_spec), "its description")
    recording = replace(recording, spec=codec.spec, codec=codec, env=env)
    return _with_bounds(file, _with_tables(file, recording, tables), lows, highs)


def _with_tables(file: DemoFile, recording: Recording, tables: list[bytes]) -> Recording:
    """A mask that has tables is in a field of our own. A record without one allows everything."""
    layout = recording.spec.layout
    if layout.mask_size == layout.choice_count:
        return recording
    if not any(tables):
        return replace(recording, mask=None)
    check_decoded(file.place, len(tables), len(tables) * layout.mask_size)
    mask = np.ones((len(tables), layout.mask_size), bool)
    for row, table in enumerate(tables):
        if len(table) not in (0, layout.mask_size):
            raise StorageError(f"{file.place}, record {row} has a damaged mask. Record it again.")
        mask[row, : len(table)] = np.frombuffer(table, bool)
    return replace(recording, mask=mask)


def _with_bounds(file: DemoFile, recording: Recording, lows: list[tuple], highs: list[tuple]) -> Recording:
    """A record without bounds of its own gets the widest."""
    given, layout = np.array([bool(low) for low in lows]), recording.spec.layout
    if not given.any():
        return recording
    check_decoded(file.place, len(lows), len(lows) * 8 * layout.bounds_size)
    low, high = (_matrix(file, side, given.nonzero()[0], 0, layout.bounds_size, "bounds") for side in (lows, highs))
    low[~given], high[~given] = layout.widest
    is_marked_empty = (low == EMPTY[0]) & (high == EMPTY[1]) & bool(layout.rules)
    if not (ordered := ((low <= high) | is_marked_empty).all(1)).all():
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
    unitys_order = partial(layout.order, place=file.place, before_1_7=file.before_package_1_7)
    our_order = ImageOrder(shape_last=False, floats_last=False)
    order = (lambda sensor: our_order) if file.brain.notes else unitys_order
    return RecordDecoder(f"{file.place}, record {record}", actions, first, image_order=order)


def _decode(
    file: DemoFile, infos: list[bytes], actions: ActionSpec, layout: ImageLayout
) -> tuple[BehaviorSpec, Records]:
    """The spec of the first record, and all records as columns."""
    choices = sum(actions.discrete_branches)
    if choices * len(infos) > 8 * file.size + (1 << 24):  # Too small a file to hold such masks.
        actions = ActionSpec(0, ())
    decoder = _decoder(file, 0, infos[0], actions, layout)
    record_bytes = max(decoder.observation_bytes + 8 * choices, 1)
    chunks, step = [], int(np.clip(_CHUNK_BYTES // record_bytes, 1, _CHUNK_RECORDS))
    for start in range(0, len(infos), step):
        try:
            chunks.append(decoder.decode(infos[start : start + step]))
        except UnityException:  # Decode them again one by one, for an error that has the bad record's number.
            for number, info in enumerate(infos[start : start + step], start):
                _decoder(file, number, infos[0], actions, layout).decode([info])
            raise
    return decoder.spec, _concatenated(chunks, choices)


def _concatenated(chunks: list[Records], choices: int) -> Records:
    names = ("agent_id", "reward", "done", "max_step_reached", "group_id", "group_reward")
    columns = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in names}
    obs = tuple(np.concatenate(pieces) for pieces in zip(*(chunk.obs for chunk in chunks), strict=True))
    if all(chunk.forbidden is None for chunk in chunks):
        return Records(obs=obs, forbidden=None, **columns)
    masks = [np.zeros((len(each.done), choices), bool) if each.forbidden is None else each.forbidden for each in chunks]
    return Records(obs=obs, forbidden=np.concatenate(masks), **columns)
