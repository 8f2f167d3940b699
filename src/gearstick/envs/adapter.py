"""What the adapters share: all of them, and those of Gymnasium's single and vector environments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gearstick.core import ActionTuple, BehaviorSpec, EnvError, Report, Steps, Stream, Tick
from gearstick.envs.limit_warnings import LimitWatch
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import RowError, check_finite, describe, is_rows, leaf_array, numeric, snapshot
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY

BEHAVIOR = "agent"
STREAM = Stream(BEHAVIOR)
SUCCESS_KEY = "is_success"
OLD_API = (
    "That is the old gym interface. Subclass gymnasium.Env, with reset(self, *, seed=None, options=None) "
    "returning (obs, info) and step returning (obs, reward, terminated, truncated, info)."
)
NEEDS_PIXELS = 'It must take render_mode="rgb_array", and then return (height, width, 3) pixels from render().'
_ONE_REWARD = (
    "Training maximises one number, so weigh the parts into one: in step, or with a wrapper such as "
    "gymnasium.wrappers.TransformReward(env, lambda reward: reward @ weights)."
)
_PLAIN_FLAGS = (bool, np.bool_, int, type(None))
_INFO_KEYS = (MASK_KEY, BOUNDS_KEY, SUCCESS_KEY)


def is_old_gym(kind: type) -> bool:
    return any(base.__module__.startswith("gym.") for base in kind.__mro__)


def snapshot_info(info: Any) -> Any:
    """`info`, with copies of the entries that we read. One that is no dict is left for the caller to refuse."""
    if not (type(info) is dict or isinstance(info, Mapping)):
        return info
    if not info:
        return {}
    kept = dict(info)
    for key in _INFO_KEYS:
        if key in kept:
            kept[key] = snapshot(kept[key])
    return kept


def copy_seeds(seed: int, count: int) -> list[int]:
    """Unrelated for neighbouring values of `seed`, and small enough for any generator even after `+ i`."""
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


def check_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
        raise EnvError(f"The environment's reset returned no info. {OLD_API}")
    return result[0], result[1]


def _is_info(info: Any) -> bool:
    if isinstance(info, list):
        return all(isinstance(row, Mapping) for row in info)
    return info is None or isinstance(info, Mapping)


def step_error(result: Any) -> EnvError:
    if isinstance(result, tuple | list) and len(result) == 4:
        return EnvError(f"The environment's step returned 4 values. {OLD_API}")
    return EnvError(
        f"What the environment's step returned {describe(result)}. Return (obs, reward, terminated, truncated, info)."
    )


def read_rewards(rewards: Any, count: int) -> np.ndarray:
    """(count,) float32. Raises `RowError`."""
    try:
        values = leaf_array(rewards, count, (), "The reward")
    except RowError as error:
        if _has_parts(rewards, count, error.row):
            raise RowError(f"{error} {_ONE_REWARD}", error.row) from None
        raise
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    check_finite(values, "The reward")
    return values


def _has_parts(rewards: Any, count: int, row: int) -> bool:
    """Whether an agent has several rewards."""
    if is_rows(rewards) and len(rewards) == count:
        rewards, count = rewards[row], 1
    values = numeric(rewards)
    return isinstance(rewards, Mapping) or (values is not None and values.size > count)


def read_flag(value: Any, name: str) -> bool:
    """`terminated` or `truncated` of one agent. Raises `RowError`."""
    if type(value) in _PLAIN_FLAGS:
        return bool(value)
    flag = numeric(value)
    if flag is None or flag.size != 1:
        raise RowError(f"{name} {describe(value)}, but should be one True or False.")
    return bool(flag.item())


def read_flags(values: Any, count: int, name: str) -> np.ndarray:
    """(count,) bool, from a batch or from one value for all. Raises `RowError`."""
    flags = numeric(values)
    if flags is not None and flags.shape == (count,):
        return flags.astype(bool)
    if values is None or (flags is not None and flags.size == 1):
        return np.full(count, read_flag(values, name))
    return leaf_array(values, count, (), name).astype(bool)


def read_outcomes(terminated: Any, success: Any, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """As `Steps` has them. `success` is None, or holds None or NaN where it is unknown. Raises `RowError`."""
    deaths = leaf_array(terminated, count, (), "terminated").astype(bool)
    if success is None:
        return deaths, None
    if numeric(success) is None:
        success = [np.nan if value is None else value for value in success]
    known = leaf_array(success, count, (), f'info["{SUCCESS_KEY}"]').astype(np.float32)
    return deaths, np.where(np.isnan(known), known, known != 0)


class CodecEnv(ABC):
    """An `Env` over `copies` environments that have Gymnasium's spaces, wherever they run."""

    def __init__(self, codecs: Mapping[str, Codec], copies: int) -> None:
        self.codecs, self.copies = codecs, copies
        self.width = copies  # how many agents may decide at once
        self.behavior_of: Mapping[str, str] = {}  # for PettingZoo's agents that are known ahead

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {name: codec.spec for name, codec in self.codecs.items()}

    @abstractmethod
    def receive(self) -> Tick: ...

    @abstractmethod
    def send(self, actions: Mapping[Stream, ActionTuple]) -> None: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Adapter(CodecEnv):
    """Its copies run in this process, so they can be scored and filmed."""

    render_fps = 30.0
    assumptions: tuple[str, ...] = ()  # what the environment has left for us to choose
    before_reset: Callable[[], None] | None = None  # the last chance to see how an episode of copy 0 ended

    @abstractmethod
    def copy_of(self, agent_id: np.ndarray) -> np.ndarray:
        """The number of the copy that each agent is in."""

    def seat_of(self, agent_id: np.ndarray) -> np.ndarray:
        """Each agent's place in `behavior_of`, or a higher number if it has none."""
        return np.zeros_like(agent_id)

    @abstractmethod
    def finished_copies(self) -> np.ndarray:
        """The copies in which this tick's endings leave no agent, so that the episode is over."""

    @abstractmethod
    def _frame(self) -> Any:
        """Whatever copy 0 renders."""

    def render(self) -> np.ndarray:
        """Copy 0 as (height, width, 3) uint8."""
        try:
            rendered = self._frame()
        except NotImplementedError:
            rendered = None
        frame = numeric(rendered)
        if frame is not None and frame.ndim == 4 and len(frame):  # "rgb_array_list"
            frame = frame[-1]
        if frame is None or frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,), (4,)):
            raise EnvError(
                f"The environment gives no picture: what its render() returns {describe(rendered)}. {NEEDS_PIXELS}"
            )
        if frame.dtype.kind in "fb" and frame.max() <= 1:
            frame = frame * 255.0
        pixels = np.atleast_3d(frame if frame.dtype == np.uint8 else frame.clip(0, 255))[..., :3]
        return np.broadcast_to(pixels, (*frame.shape[:2], 3)).astype(np.uint8)


class SpacesEnv(Adapter):
    """Gymnasium's environments. Each copy has one agent, whose id is the copy's number."""

    def __init__(self, codec: Codec, copies: int, seed: int) -> None:
        super().__init__({BEHAVIOR: codec}, copies)
        self._codec, self._all = codec, np.arange(copies, dtype=np.int64)
        self._bounds: Bounds | None = None  # of the deciding agents
        self._steps, self._watch = 0, LimitWatch()
        self._report = Report(None, self._start(seed))
        if self._bounds is not None:
            codec.expect_bounds()

    @abstractmethod
    def _start(self, seed: int | None) -> Steps:
        """Begin an episode in every copy."""

    @abstractmethod
    def _step(self, actions: ActionTuple | None) -> Report:
        """`actions` is None if nobody was deciding."""

    def copy_of(self, agent_id: np.ndarray) -> np.ndarray:
        return np.asarray(agent_id)

    def finished_copies(self) -> np.ndarray:
        return self._all[:0] if self._report.ended is None else self._report.ended.agent_id

    def receive(self) -> Tick:
        return Tick({STREAM: self._report})

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        self._steps += 1
        self._report = self._step(None if self._report.deciding is None else actions[STREAM])

    def reset(self) -> None:
        self._report = Report(None, self._start(None))

    def _rewards(self, rewards: Any) -> np.ndarray:
        """The rewards of all copies, checked."""
        try:
            return read_rewards(rewards, self.copies)
        except RowError as error:
            raise self._located(error, self._all) from None

    def _deciding(self, copies: np.ndarray, obs: Any, reward: np.ndarray, masks: Any, bounds: Any) -> Steps:
        try:
            steps, self._bounds = self._codec.encode_batch(copies, obs, reward, masks, bounds)
        except RowError as error:
            raise self._located(error, copies) from None
        return steps

    def _ended(
        self,
        copies: np.ndarray,
        obs: Any,
        reward: np.ndarray,
        masks: Any,
        bounds: Any,
        terminated: Any,
        success: Any,
    ) -> Steps:
        try:
            steps, _ = self._codec.encode_batch(copies, obs, reward, masks, bounds, final=True)
            steps.terminated, steps.success = read_outcomes(terminated, success, len(copies))
        except RowError as error:
            raise self._located(error, copies) from None
        return steps

    def _located(self, error: RowError, copies: np.ndarray) -> EnvError:
        return EnvError(f"Environment copy {copies[error.row]}, step {self._steps}: {error}")
