"""What the adapters share. An adapter shows the copies of a Gymnasium or PettingZoo environment as one `Env`."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gearstick.core import ActionTuple, BehaviorSpec, Env, EnvError, Report, Steps, Stream, Tick
from gearstick.envs.interventions import INTERVENTION_KEY, read_interventions
from gearstick.envs.limit_warnings import LimitWatch
from gearstick.envs.metrics import Metrics
from gearstick.envs.reading import SUCCESS_KEY, AgentStep, other_successes, read_frame, read_successes, stack_rewards
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import RowError, column
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.warn_once import WarnOnce

BEHAVIOR = "agent"
STREAM = Stream(BEHAVIOR)


def copy_seeds(seed: int | None, count: int) -> list[int | None]:
    """Unrelated for neighbouring values of `seed`, and small enough for any generator even after `+ i`."""
    return [None] * count if seed is None else (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


class Original(NamedTuple):
    """What one agent was given by its environment."""

    obs: Any
    info: dict[str, Any]
    name: Hashable = None  # in PettingZoo


class CodecEnv(Env):
    """An `Env` over `num_envs` environments that have Gymnasium's spaces, wherever they run."""

    first_copy: Any = None  # without its wrappers, if it is in this process

    def __init__(self, codecs: Mapping[str, Codec], num_envs: int) -> None:
        self.codecs = dict(codecs)  # by behaviour; an entry is replaced when its first mask or bounds come
        self.num_envs = num_envs
        self.width = num_envs  # how many agents may decide at once
        self.behavior_of: Mapping[str, str] = {}  # for PettingZoo's agents that are known ahead

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {name: codec.spec for name, codec in self.codecs.items()}

    def original(self, stream: Stream, row: int) -> Original | None:
        """Of the agent in this `row` of the stream's deciding ones. None if its copy has been lost."""
        raise EnvError(f"{type(self).__name__} keeps no observations to show. Train without an adviser.")


class Adapter(CodecEnv):
    """Its copies run in this process, so they can be scored and filmed. `close` closes only those in `owned`."""

    index_bits = 0  # An agent's id is its copy's number, followed by this many bits for its index in that copy.
    render_fps = 30.0
    assumptions: tuple[str, ...] = ()  # what the environment has left for us to choose
    # The stream, id and reward of each agent whose game has just ended before its first turn. It has no report.
    bystanders: Sequence[tuple[Stream, int, float]] = ()
    before_reset: Callable[[], None] | None = None  # the last chance to see how an episode of copy 0 ended

    def __init__(self, codecs: Mapping[str, Codec], num_envs: int, owned: Sequence[Any]) -> None:
        super().__init__(codecs, num_envs)
        self._owned, self._steps = list(owned), 0
        self._warn = WarnOnce()
        self._watch, self._metrics = LimitWatch(self._warn), Metrics(self._warn)
        self._reports: dict[Stream, Report] = {}
        self._bounds: dict[Stream, Bounds | None] = {}  # of the deciding agents, in full precision

    def receive(self) -> Tick:
        return Tick(self._reports, (), self._metrics.take() if self._metrics.values else ())

    def close(self) -> None:
        while self._owned:
            self._owned.pop().close()

    @property
    def outermost(self) -> Any:
        """`first_copy`, with its wrappers where they are known."""
        return self.first_copy

    def infos(self) -> list[dict[str, Any]]:
        """One for each agent that this tick reports, endings first. They are empty where copies share one info."""
        return [{} for report in self._reports.values() for steps in filter(None, report) for _ in range(len(steps))]

    def positions(self, copies: Sequence[int]) -> list[tuple[Any, Any, dict[str, Any]]]:
        """For a search: each of these copies, with the observation and the info of the one agent that decides in it."""
        raise NotImplementedError

    def copy_of(self, agent_id: np.ndarray) -> np.ndarray:
        """The number of the copy that each agent is in."""
        return agent_id >> self.index_bits

    def index_of(self, agent_id: np.ndarray) -> np.ndarray:
        """Each agent's place in `behavior_of`, or a higher number if it has none."""
        return agent_id % (1 << self.index_bits)

    @abstractmethod
    def reset(self, seed: int | None = None) -> None:
        """With a `seed`, the episodes that follow are those of copies that were opened with it."""

    @abstractmethod
    def finished_copies(self) -> np.ndarray:
        """The copies in which this tick's endings leave no agent, so that the episode is over."""

    @abstractmethod
    def _frame(self) -> Any:
        """Whatever copy 0 renders."""

    def render(self) -> np.ndarray:
        """Copy 0 as (height, width, 3) uint8."""
        try:
            return read_frame(self._frame())
        except NotImplementedError:
            return read_frame(None)

    def _encode(
        self,
        stream: Stream,
        ids: np.ndarray,
        obs: Any,
        rewards: np.ndarray,
        masks: Any,
        bounds: Any,
        terminated: np.ndarray | None = None,
        successes: Any = None,
    ) -> Steps:
        """Agents that are deciding or, with `terminated`, that have ended. A `RowError`'s row is the agent's id."""
        codec, final = self.codecs[stream.behavior], terminated is not None
        try:
            steps, exact = codec.encode_batch(ids, obs, rewards, masks, bounds, self._warn, final=final)
            if successes is not None:
                steps.success = read_successes(successes, len(ids))
        except RowError as error:
            raise error.at(ids[error.row]) from None
        if final:
            steps.terminated = terminated
        else:
            self._bounds[stream] = exact
        if steps.mask is not None or exact is not None:
            self.codecs[stream.behavior] = codec.having_seen(steps)
        return steps

    def _encode_rows(self, stream: Stream, ids: np.ndarray, rows: Sequence[AgentStep], *, final: bool) -> Steps:
        """As `_encode`, from the step of each agent."""
        obs, rewards, terminated, _, infos = zip(*rows, strict=True)
        try:
            earned = stack_rewards(rewards)
        except RowError as error:
            raise error.at(ids[error.row]) from None
        masks = bounds = successes = interventions = None
        if any(infos):
            info = list(infos)
            masks, bounds = column(info, MASK_KEY), column(info, BOUNDS_KEY)
            interventions = column(info, INTERVENTION_KEY)
            if final and (successes := column(info, SUCCESS_KEY)) is None:
                successes = other_successes(info, len(info), self._warn)
        flags = np.array(terminated) if final else None
        steps = self._encode(stream, ids, list(obs), earned, masks, bounds, flags, successes)
        if interventions:
            read_interventions(steps, interventions, self.codecs[stream.behavior].actions, self._warn)
        return steps

    def _place(self, copy: int) -> str:
        """How an error message begins."""
        return f"Environment copy {copy}, step {self._steps}"


class GymnasiumAdapter(Adapter):
    """Each copy has one agent, whose id is the copy's number. So is the row of a `RowError` from a subclass."""

    def __init__(self, codec: Codec, num_envs: int, owned: Sequence[Any], *, mask_by_method: bool) -> None:
        super().__init__({BEHAVIOR: replace(codec, mask_by_method=mask_by_method)}, num_envs, owned)
        self._ids, self._decode = np.arange(num_envs, dtype=np.int64), codec.actions.decode

    @abstractmethod
    def _start(self, seed: int | None) -> Steps:
        """Begin an episode in every copy."""

    @abstractmethod
    def _step(self, actions: Mapping[Stream, ActionTuple]) -> Report: ...

    def finished_copies(self) -> np.ndarray:
        ended = self._reports[STREAM].ended
        return self._ids[:0] if ended is None else ended.agent_id

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        self._steps += 1
        try:
            self._reports = {STREAM: self._step(actions)}
        except RowError as error:
            raise EnvError(f"{self._place(error.row)}: {error}") from None

    def reset(self, seed: int | None = None) -> None:
        try:
            self._reports = {STREAM: Report(None, self._start(seed))}
        except RowError as error:
            raise EnvError(f"{self._place(error.row)}: {error}") from None
