"""The interface of `UnityEnvironment`, which the wrappers also accept from a class of the user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from gearstick.core import ActionTuple, BehaviorSpec
from gearstick.unity.steps import DecisionSteps, TerminalSteps

AgentId = int
GroupId = int
BehaviorName = str


class BehaviorMapping(dict[BehaviorName, BehaviorSpec]):
    """The spec of each behaviour, by a name such as "Walker?team=0"."""

    def __init__(self, specs: Mapping[BehaviorName, BehaviorSpec]) -> None:
        super().__init__(specs)


class BaseEnv(ABC):
    """A game whose agents ask for decisions, and end their episodes, each in its own time."""

    @property
    @abstractmethod
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """The behaviours seen so far."""

    @abstractmethod
    def reset(self) -> None:
        """Restart every episode, and run until some agent has something to report."""

    @abstractmethod
    def step(self) -> None:
        """Carry out the actions, and run until some agent has something to report."""

    @abstractmethod
    def get_steps(self, behavior_name: BehaviorName) -> tuple[DecisionSteps, TerminalSteps]:
        """The agents that need actions, and those whose episodes have ended."""

    @abstractmethod
    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        """Set the actions of all deciding agents."""

    @abstractmethod
    def set_action_for_agent(self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple) -> None:
        """Set one agent's action."""

    @abstractmethod
    def close(self) -> None:
        """End the game."""
