"""The one view of an environment that training has: agents report when they like, in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gearstick.core.actions import ActionTuple
from gearstick.core.specs import BehaviorSpec

WORKER_SHIFT = 32


def pack_ids(worker: int, local_ids: np.ndarray) -> np.ndarray:
    """Agent or group ids that are unique across workers: the worker above, the local id in the low bits."""
    return (worker << WORKER_SHIFT) | (local_ids.astype(np.int64) & ((1 << WORKER_SHIFT) - 1))


class Stream(NamedTuple):
    """The agents of one behaviour on one team."""

    behavior: str
    team: int = 0


@dataclass(slots=True)
class Steps:
    """What N agents report. No id appears twice, and their order is free. `None` means "not reported"."""

    agent_id: np.ndarray  # (N,) int64, from pack_ids
    obs: tuple[np.ndarray, ...]  # (N, *shape) for each ObservationSpec, in its dtype; all finite
    reward: np.ndarray  # (N,) float32, earned by the agent's previous action; ignored on its first report
    terminated: np.ndarray | None = None  # (N,) bool, on every ending; False there means truncated
    mask: np.ndarray | None = None  # (N, mask_size) bool, True = legal; some action is legal
    low: np.ndarray | None = None  # (N, bounds_size) float32, within the layout's bounds; given with `high`
    high: np.ndarray | None = None
    group_id: np.ndarray | None = None  # (N,) int64, from pack_ids; 0 = no group
    group_reward: np.ndarray | None = None  # (N,) float32
    success: np.ndarray | None = None  # (N,) float32, on endings: 1, 0, or NaN where unknown
    intervened: np.ndarray | None = None  # (N,) bool: a person took over from the agent's previous action
    intervention: np.ndarray | None = None  # (N, D + C): their choices and then their values; NaN if unreadable

    def __len__(self) -> int:
        return len(self.agent_id)

    def select(self, index: np.ndarray | slice) -> "Steps":
        columns = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "obs"}
        chosen = {name: column[index] for name, column in columns.items() if column is not None}
        return Steps(obs=tuple(column[index] for column in self.obs), **chosen)


class Report(NamedTuple):
    """One stream's news, `None` where there is none. An id in both has ended an episode and begun the next."""

    ended: Steps | None
    deciding: Steps | None


class Stat(NamedTuple):
    """A figure that the environment wants logged."""

    key: str
    value: Any  # a float; for a mean, also a list of them
    aggregation: Literal["mean", "latest", "sum", "histogram"] = "mean"


class Decision(NamedTuple):
    """What a copy of the policy has answered. An opponent's or an outdated one is not `usable` for learning."""

    outputs: dict[str, np.ndarray]
    usable: bool


@dataclass(slots=True)
class Tick:
    """Everything that has arrived since the last actions were sent."""

    reports: dict[Stream, Report]
    # Workers that were restarted before these reports: their earlier agents are gone, with no ending.
    lost_workers: Sequence[int] = ()
    stats: Sequence[Stat] = ()
    # Only in a tick that was played elsewhere, and is being replayed.
    decisions: Mapping[Stream, Decision] = field(default_factory=dict)


class Env(Protocol):
    """Calls alternate: `receive`, then `send` or `reset`. The first `receive` starts the first episodes.

    Only an adapter knows about autoreset modes, turn order, mask polarity and image layout. It raises
    `EnvError` for NaN and the like, so what it yields can be trusted. The arrays of a tick need to stay
    unchanged only until the next `send` or `reset`.
    """

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        """Every behaviour that has reported so far, and any that is known ahead."""

    def receive(self) -> Tick:
        """Wait until some agents have something to report. Slow workers are not waited for."""

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        """Answer the last tick's deciding agents, row for row, in the environment's units."""

    def reset(self) -> None:
        """Abandon every episode, with no endings. It may follow either `receive` or `send`."""

    def close(self) -> None: ...
