"""Writing a .demo file as Unity does, so that ML-Agents reads it too."""

import io
import json
import math
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.proto import parse_length_prefixed, serialize_length_prefixed
from PIL import Image

from gearstick.core import ActionTuple, BehaviorSpec, ObservationSpec, Steps, StorageError
from gearstick.core.files import explaining
from gearstick.demos.framing import is_demo
from gearstick.demos.schema import BRAIN_OFFSET, NOTES_VERSION, SUFFIX, messages
from gearstick.envs import Codec
from gearstick.unity.sensors import CHANNELS_FIRST


class DemoWriter:
    """Takes the reports of any number of agents, and writes each episode whole as soon as it ends.

    The file is not touched until there is an episode to put in it, and a crash leaves the episodes so far readable.
    With `replace` it takes the place of an earlier recording, but never of any other file.
    """

    def __init__(self, path: Path, behavior: str, codec: Codec, env: str | None, *, replace: bool = False) -> None:
        if path.suffix != SUFFIX:
            raise StorageError(f"A recording's name ends in {SUFFIX}, but this one is {path.name!r}. Rename it.")
        self.episodes = 0
        self._path, self._behavior, self._codec, self._env = path, behavior, codec, env
        self._open_episodes: dict[int, list[Any]] = {}
        self._last_actions: dict[int, dict[str, list]] = {}
        self._file: Any = None
        self._records, self._reward = 0, 0.0
        self._replace = replace
        with explaining("write", self._path):
            self._check_replaceable()

    def add_states(self, steps: Steps) -> None:
        """What agents see as they decide or, if `steps.terminated` is given, as their episodes end."""
        self._codec = self._codec.having_seen(steps)
        for row, agent in enumerate(steps.agent_id.tolist()):
            episode = self._open_episodes.setdefault(agent, [])
            record = _record(self._codec.spec, steps, row, self._last_actions.pop(agent, None))
            record.info.reward = steps.reward[row] if episode else 0
            episode.append(record)
            if steps.terminated is not None:
                self._finish(agent, truncated=not steps.terminated[row])

    def add_actions(self, agent_id: np.ndarray, discrete: np.ndarray, continuous: np.ndarray) -> None:
        """What these agents chose in their latest states, in the environment's units."""
        for agent, choices, values in zip(agent_id.tolist(), discrete.tolist(), continuous.tolist(), strict=True):
            self._last_actions[agent] = {"continuous": values, "discrete": choices}

    def close(self) -> None:
        """Episodes that are still under way are kept, as if they had run out of time."""
        for agent in list(self._open_episodes):
            self._finish(agent, truncated=True)
        if self._file is None:
            return
        # Unity counts one episode more than have ended.
        episodes = self.episodes + 1
        meta = _meta(records=self._records, episodes=episodes, mean_reward=self._reward / episodes)
        with explaining("write", self._path), self._file as file:
            file.write(meta.SerializeToString())
            file.seek(0)
            serialize_length_prefixed(meta, file)
        self._file = None

    def _finish(self, agent: int, *, truncated: bool) -> None:
        episode = self._open_episodes.pop(agent)
        if len(episode) < 2:
            return
        episode[-1].info.done, episode[-1].info.max_step_reached = True, truncated
        with explaining("write", self._path):
            if self._file is None:
                self._file = self._create()
            for record in episode:
                serialize_length_prefixed(record, self._file)
            self._file.flush()
        self.episodes += 1
        self._records += len(episode)
        self._reward += sum(record.info.reward for record in episode)

    def _create(self) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._check_replaceable()  # again, since a file may have appeared during the first episode
        if self._replace:
            self._path.unlink(missing_ok=True)  # so that a link's other name keeps what it has
        file = self._path.open("xb")
        _write_start(file, self._behavior, self._codec, self._env)
        return file

    def _check_replaceable(self) -> None:
        if not os.path.lexists(self._path):
            return
        if not self._replace:
            raise StorageError(f"{self._path} already exists. Replace it (`force=True`), or choose another name.")
        if not is_demo(self._path):
            raise StorageError(f"{self._path} is not a recording, so it is not replaced. Choose another name.")


class StepWriter:
    """Adds single steps to a recording, which is whole again after each.

    What follows a step is not known yet, so each is an episode that ends where it began, with no reward.
    """

    def __init__(self, path: Path, behavior: str, codec: Codec, env: str | None) -> None:
        self._path, self._behavior, self._codec, self._env = path, behavior, codec, env
        self.steps = self._end = 0

    def go_on_after(self, steps: int) -> None:
        """The file is there, with so many whole steps. Anything beyond them is what a crash has left."""
        with explaining("read", self._path), self._path.open("rb") as file:
            file.seek(BRAIN_OFFSET)
            parse_length_prefixed(messages.Brain, file)
            for _ in range(2 * steps):
                parse_length_prefixed(messages.RawRecord, file)
            self.steps, self._end = steps, file.tell()

    def add(self, state: Steps, action: ActionTuple) -> None:
        """Both are of one agent. Values are in the environment's units."""
        taken = {"continuous": action.continuous[0].tolist(), "discrete": action.discrete[0].tolist()}
        first, last = (_record(self._codec.spec, state, 0, each) for each in (None, taken))
        last.info.done = last.info.max_step_reached = True
        with explaining("write", self._path), self._path.open("r+b" if self.steps else "xb") as file:
            file.seek(self._end)
            if not self.steps:
                _write_start(file, self._behavior, self._codec.having_seen(state), self._env)
            serialize_length_prefixed(first, file)
            serialize_length_prefixed(last, file)
            self.steps, self._end = self.steps + 1, file.truncate()
            file.seek(0)
            serialize_length_prefixed(_meta(records=2 * self.steps, episodes=self.steps + 1), file)


def _write_start(file: BinaryIO, behavior: str, codec: Codec, env: str | None) -> None:
    actions = codec.spec.action_spec
    notes = {"format_version": NOTES_VERSION, "codec": codec.to_json(), "env": env}
    brain = messages.Brain(
        name=behavior,
        action_spec={
            "continuous_size": actions.continuous_size,
            "discrete_size": actions.discrete_size,
            "branch_sizes": actions.discrete_branches,
        },
        notes=json.dumps(notes, separators=(",", ":")),
    )
    serialize_length_prefixed(_meta(), file)
    file.write(bytes(BRAIN_OFFSET - file.tell()))
    serialize_length_prefixed(brain, file)


def _record(spec: BehaviorSpec, steps: Steps, row: int, action: dict[str, list] | None) -> Any:
    """One agent's state, with the `action` that led to it. An episode's first has zeros there."""
    layout = spec.layout
    zeros = {"continuous": [0] * len(layout.dimensions), "discrete": [0] * len(layout.branches)}
    record = messages.Record(action=action or zeros)
    for each, column in zip(spec.observation_specs, steps.obs, strict=True):
        record.info.observations.add(**_observation(each, column[row]))
    if steps.mask is not None and layout.mask_size > layout.choice_count:
        record.action.legal.extend(steps.mask[row].tolist())
    elif steps.mask is not None:
        record.info.action_mask.extend((~steps.mask[row]).tolist())
    if steps.low is not None and steps.high is not None:
        record.action.low.extend(steps.low[row].tolist())
        record.action.high.extend(steps.high[row].tolist())
    return record


def _meta(**counts: float) -> Any:
    # The name is short enough for the largest counts to fit before the Brain.
    return messages.Meta(api_version=1, name="gearstick", **counts)


def _observation(spec: ObservationSpec, values: np.ndarray) -> dict[str, Any]:
    fields = {
        "shape": spec.shape,
        "name": spec.name,
        "dimension_properties": CHANNELS_FIRST if values.ndim == 3 else [],
    }
    if spec.dtype != "uint8":
        return fields | {"floats": {"data": values.ravel().tolist()}}
    channels = len(values)  # three to a PNG file
    planes = np.zeros((3 * math.ceil(channels / 3), *values.shape[1:]), np.uint8)
    planes[:channels] = values
    files = io.BytesIO()
    for first in range(0, len(planes), 3):
        Image.fromarray(planes[first : first + 3].transpose(1, 2, 0)).save(files, "PNG")
    mapping = [plane if plane < channels else -1 for plane in range(len(planes))]
    return fields | {"compression": 1, "png": files.getvalue(), "channel_mapping": mapping}
