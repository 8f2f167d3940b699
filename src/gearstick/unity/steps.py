"""What `UnityEnvironment.get_steps` returns: arrays with a row per agent, which also map ids to rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from gearstick.core import BehaviorSpec


class DecisionStep(NamedTuple):
    """One agent that is waiting for an action."""

    obs: list[np.ndarray]
    reward: float
    agent_id: int
    action_mask: list[np.ndarray] | None
    group_id: int
    group_reward: float


class TerminalStep(NamedTuple):
    """One agent whose episode has ended."""

    obs: list[np.ndarray]
    reward: float
    interrupted: bool
    agent_id: int
    group_id: int
    group_reward: float


Step = TypeVar("Step")


class _ByAgent(Mapping[int, Step]):
    """Arrays with a row for each agent, seen as a mapping from an agent's id to its row."""

    agent_id: np.ndarray

    @cached_property
    def agent_id_to_index(self) -> dict[int, int]:
        return {agent: row for row, agent in enumerate(self)}

    def _row(self, agent_id: int) -> int:
        if agent_id not in self.agent_id_to_index:
            raise KeyError(f"Agent {agent_id} is not in these {type(self).__name__}.")
        return self.agent_id_to_index[agent_id]

    def __len__(self) -> int:
        return len(self.agent_id)

    def __iter__(self) -> Iterator[int]:
        return iter(np.asarray(self.agent_id).tolist())


@dataclass(eq=False)
class DecisionSteps(_ByAgent[DecisionStep]):
    """The agents that are waiting for actions.

    `obs` has an array for each sensor. `action_mask` has a bool array for each branch, where True means
    forbidden; it is None without branches or agents. Rewards are sums since the agent's previous report.
    """

    obs: list[np.ndarray]
    reward: np.ndarray
    agent_id: np.ndarray
    action_mask: list[np.ndarray] | None
    group_id: np.ndarray
    group_reward: np.ndarray

    def __getitem__(self, agent_id: int) -> DecisionStep:
        row = self._row(agent_id)
        mask = None if self.action_mask is None else [branch[row] for branch in self.action_mask]
        obs = [sensor[row] for sensor in self.obs]
        return DecisionStep(obs, self.reward[row], agent_id, mask, self.group_id[row], self.group_reward[row])

    @staticmethod
    def empty(spec: BehaviorSpec) -> "DecisionSteps":
        floats, ids = np.zeros(0, np.float32), np.zeros(0, np.int32)
        return DecisionSteps(_no_observations(spec), floats, ids, None, ids, floats)


@dataclass(eq=False)
class TerminalSteps(_ByAgent[TerminalStep]):
    """The agents whose episodes have ended. `interrupted` marks a time limit, rather than a true ending."""

    obs: list[np.ndarray]
    reward: np.ndarray
    interrupted: np.ndarray
    agent_id: np.ndarray
    group_id: np.ndarray
    group_reward: np.ndarray

    def __getitem__(self, agent_id: int) -> TerminalStep:
        row = self._row(agent_id)
        obs = [sensor[row] for sensor in self.obs]
        return TerminalStep(
            obs, self.reward[row], self.interrupted[row], agent_id, self.group_id[row], self.group_reward[row]
        )

    @staticmethod
    def empty(spec: BehaviorSpec) -> "TerminalSteps":
        floats, ids = np.zeros(0, np.float32), np.zeros(0, np.int32)
        return TerminalSteps(_no_observations(spec), floats, np.zeros(0, bool), ids, ids, floats)


def _no_observations(spec: BehaviorSpec) -> list[np.ndarray]:
    return [np.zeros((0, *sensor.shape), np.float32) for sensor in spec.observation_specs]
