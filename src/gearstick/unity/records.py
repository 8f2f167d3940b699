"""Decoding all of a behaviour's AgentInfo records at once, with no loop over agents (see docs/benchmarks.md).

Protobuf appends when a repeated field occurs again, and merges when a sub-message does. So if records are joined
end to end, and parsed with every field declared as repeated, each field comes out as one column.

But a field that is zero is left off the wire, so a column alone does not say whose values it holds. A separator
between the records therefore adds to each column a mark, which no real value equals, and then a zero:

    mark, 0, [first record's value], mark, 0, [second record's value], mark, 0

Whatever stands just before a mark is a record's value: the one that it sent, or else the separator's zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from gearstick.core import ActionSpec, BehaviorSpec, SpaceError
from gearstick.core.protobuf import build_messages
from gearstick.unity.errors import UnityObservationException
from gearstick.unity.messages import malformed, parse, wire
from gearstick.unity.png import BadImage
from gearstick.unity.sensors import ImageOrder, Sensor, float_layout, package_order

MAX_DECODED_IMAGE_BYTES = 1 << 31
MAX_MASK_VALUES = 1 << 27  # agents times discrete choices
MAX_SENSORS = 1 << 12
MAX_ACTION_SIZE = 1 << 20  # continuous values plus discrete choices

# Floats are read as their bits, so that a mark can be one particular NaN.
_Columns = build_messages(
    {
        "Columns": "7 reward fixed32[], 8 done int32[], 9 max_step_reached int32[], 10 id int64[],"
        "11 action_mask int32[], 13 observations Observations, 14 group_id int64[], 15 group_reward fixed32[]",
        "Observations": "1 shape int32[], 3 pngs bytes[], 4 floats Floats",
        "Floats": "1 bits fixed32[]",
    }
).Columns
_FLOAT_MARK, _BOOL_MARK, _INT_MARK = 0x7FA5C3E1, 2, 1 << 32
_SEPARATOR: bytes = _Columns(
    reward=[_FLOAT_MARK, 0],
    done=[_BOOL_MARK, 0],
    max_step_reached=[_BOOL_MARK, 0],
    id=[_INT_MARK, 0],
    action_mask=[_BOOL_MARK],
    observations={"floats": {"bits": [_FLOAT_MARK]}},
    group_id=[_INT_MARK, 0],
    group_reward=[_FLOAT_MARK, 0],
).SerializeToString()
_FLOAT_MARK_BYTES = _FLOAT_MARK.to_bytes(4, "little")


@dataclass(slots=True)
class Records:
    """N records in the order they came, decisions and endings alike."""

    agent_id: np.ndarray  # (N,) int32
    obs: tuple[np.ndarray, ...]  # (N, *shape) for each sensor; all finite
    reward: np.ndarray  # (N,) float32
    done: np.ndarray  # (N,) bool
    max_step_reached: np.ndarray  # (N,) bool
    forbidden: np.ndarray | None  # (N, choices) bool; None where no record has a mask
    group_id: np.ndarray  # (N,) int32; 0 = no group
    group_reward: np.ndarray  # (N,) float32


def read_action_spec(brain: Any) -> ActionSpec:
    """From a Brain message of any age. Raises SpaceError if no action can have those sizes."""
    sent, sizes = brain.action_spec, brain.deprecated_sizes
    if sent.continuous_size or sent.discrete_size:
        spec = ActionSpec(sent.continuous_size, tuple(sent.branch_sizes))
    elif brain.deprecated_is_continuous:
        spec = ActionSpec(sizes[0] if sizes else 0, ())
    else:
        spec = ActionSpec(0, tuple(sizes))
    if (size := spec.continuous_size + sum(spec.discrete_branches)) > MAX_ACTION_SIZE:
        raise SpaceError(f"The actions have {size:,} values and choices, over the limit of {MAX_ACTION_SIZE:,}.")
    return spec


class RecordDecoder:
    """Reads serialised AgentInfo records whose sensors are those of `first`.

    `place` opens every error message. Images are read as a player with that `package_version` and `image_layout`
    writes them, unless `image_order` says for each first `Observation` how. `Sensor` explains `png_dtype`.
    """

    def __init__(
        self,
        place: str,
        action_spec: ActionSpec,
        first: bytes,
        *,
        package_version: str = "",
        image_layout: str = "auto",
        png_dtype: Literal["float32", "uint8"] = "uint8",
        image_order: Callable[[Any], ImageOrder] | None = None,
    ) -> None:
        self._place = place
        observations = parse(wire.AgentInfo, first, place).observations
        if len(observations) > MAX_SENSORS:
            raise UnityObservationException(
                f"{place} has {len(observations):,} sensors, over the limit of {MAX_SENSORS:,}. Join some of them."
            )
        layout = float_layout(package_version, image_layout)
        image_order = image_order or partial(package_order, package_version=package_version, layout=layout)
        self._sensors = [
            Sensor(observation, f"{place}, sensor {index}", image_order(observation), png_dtype)
            for index, observation in enumerate(observations)
        ]
        self.spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), action_spec, image_layout=layout)
        self._shapes = [size for sensor in self._sensors for size in sensor.declared_shape]
        self._float_count = sum(sensor.float_count for sensor in self._sensors)
        self._png_count = sum(sensor.is_png for sensor in self._sensors)
        self._image_bytes = sum(sensor.nbytes for sensor in self._sensors if sensor.is_png)
        self.observation_bytes = sum(sensor.nbytes for sensor in self._sensors)  # of one record, once decoded
        self._mask_offsets = np.arange(-sum(action_spec.discrete_branches), 0)  # from the mark that follows a mask

    def decode(self, records: Sequence[bytes]) -> Records:
        columns = parse(_Columns, _SEPARATOR.join([b"", *records, b""]), self._place)
        count = len(records)
        agent_id = self._scalars(columns.id, count, _INT_MARK, np.int32)
        return Records(
            agent_id,
            self._observations(columns.observations, records, agent_id),
            self._rewards(columns.reward, "reward", agent_id),
            self._scalars(columns.done, count, _BOOL_MARK, bool),
            self._scalars(columns.max_step_reached, count, _BOOL_MARK, bool),
            self._masks(columns.action_mask, count),
            self._scalars(columns.group_id, count, _INT_MARK, np.int32),
            self._rewards(columns.group_reward, "group reward", agent_id),
        )

    def _scalars(self, column: Any, count: int, mark: int, dtype: type) -> np.ndarray:
        if len(column) == 2 * count + 2:  # nothing but separators
            return np.zeros(count, dtype)
        values = _integers(column)
        (before_marks,) = (values[1:] == mark).nonzero()
        if len(before_marks) != count:
            raise malformed(self._place)
        return values.take(before_marks).astype(dtype)

    def _rewards(self, column: Any, name: str, agent_id: np.ndarray) -> np.ndarray:
        rewards = self._scalars(column, len(agent_id), _FLOAT_MARK, np.uint32).view(np.float32)
        if not _all_finite(rewards):
            raise _not_finite(f"{self._place}, {name}", rewards[:, None], agent_id)
        return rewards

    def _masks(self, column: Any, count: int) -> np.ndarray | None:
        if len(column) == count + 1 or not len(self._mask_offsets):  # nothing but marks, or no branches
            return None
        flags = _integers(column)
        (marks,) = (flags == _BOOL_MARK).nonzero()
        if len(marks) != count + 1:
            raise malformed(self._place)
        if count * len(self._mask_offsets) > MAX_MASK_VALUES:
            raise UnityObservationException(
                f"{self._place}: the masks of {count:,} agents have more than the limit of {MAX_MASK_VALUES:,} "
                "choices. Use smaller branches or fewer agents."
            )
        complete = marks[1:] - marks[:-1] == len(self._mask_offsets) + 1  # other lengths forbid nothing
        return (flags.take(marks[1:, None] + self._mask_offsets, mode="clip") != 0) & complete[:, None]

    def _observations(self, columns: Any, records: Sequence[bytes], agent_id: np.ndarray) -> tuple[np.ndarray, ...]:
        count, stride = len(records), self._float_count + 1  # each record's floats, and a mark
        floats = _floats(columns.floats)
        if (
            len(floats) != count * stride + 1
            or floats[::stride].tobytes() != _FLOAT_MARK_BYTES * (count + 1)
            or len(columns.pngs) != count * self._png_count
            or columns.shape != self._shapes * count
        ):
            raise self._mismatch(records)
        if count * self._image_bytes > MAX_DECODED_IMAGE_BYTES:
            raise UnityObservationException(
                f"{self._place}: the images of {count} agents decode to more than the limit of "
                f"{MAX_DECODED_IMAGE_BYTES:,} bytes. Use smaller images or fewer agents."
            )
        floats = floats[1:].reshape(count, stride)
        observations, next_float, next_png = [], 0, 0
        for sensor in self._sensors:
            if sensor.is_png:
                observation = _images(sensor, columns.pngs[next_png :: self._png_count], agent_id)
                next_png += 1
            else:
                observation = sensor.from_floats(floats[:, next_float : next_float + sensor.float_count])
                next_float += sensor.float_count
                if not _all_finite(observation):
                    raise _not_finite(sensor.place, observation.reshape(count, -1), agent_id)
            observations.append(observation)
        return tuple(observations)

    def _mismatch(self, records: Sequence[bytes]) -> Exception:
        """The error that names the first record whose sensors differ from the behaviour's."""
        expected = [_describe(s.declared_shape, s.is_png, s.float_count) for s in self._sensors]
        for record in records:
            info = parse(wire.AgentInfo, record, self._place)
            sent = [_describe(tuple(o.shape), bool(o.png), len(o.floats.data)) for o in info.observations]
            if sent != expected:
                return UnityObservationException(
                    f"{self._place}: agent {info.id} sent [{', '.join(sent)}], but the behaviour has "
                    f"[{', '.join(expected)}]. Give all its agents the same sensors, and fill each exactly."
                )
        return malformed(self._place)


def _describe(shape: tuple[int, ...], is_png: bool, float_count: int) -> str:
    return f"{shape} as PNG" if is_png else f"{shape} as {float_count} floats"


def _images(sensor: Sensor, files: Sequence[bytes], agent_id: np.ndarray) -> np.ndarray:
    images = np.empty((len(files), *sensor.spec.shape), sensor.spec.dtype)
    for row, data in enumerate(files):
        try:
            images[row] = sensor.from_png(data)
        except BadImage as error:
            raise UnityObservationException(
                f"{sensor.place}: the image of agent {agent_id[row]} {error}. Check the sensor in Unity."
            ) from error
    return images


def _integers(column: Any) -> np.ndarray:
    # Protobuf's own conversion is quick for each value, but slow to begin.
    return np.fromiter(column[:], np.int64) if len(column) < 64 else np.asarray(column)


def _floats(message: Any) -> np.ndarray:
    """Serialised again, the message ends in all its floats side by side, which NumPy reads as they stand."""
    message.DiscardUnknownFields()
    data = message.SerializeToString()
    return np.frombuffer(data, "<f4", offset=len(data) - 4 * len(message.bits))


def _all_finite(values: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # on small arrays, quicker than all()


def _not_finite(place: str, values: np.ndarray, agent_id: np.ndarray) -> UnityObservationException:
    row, column = np.argwhere(~np.isfinite(values))[0]
    value = "NaN" if np.isnan(values[row, column]) else "infinity"
    index = f" at index {column}" if values.shape[1] > 1 else ""
    return UnityObservationException(
        f"{place}: agent {agent_id[row]} sent {value}{index}. "
        "Look in the game for a division by zero, or physics that has blown up."
    )
