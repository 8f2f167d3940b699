"""Unity's endless play, cut into the episodes that PettingZoo knows.

In Unity an agent begins again as soon as it ends. In PettingZoo it may not come back before the next reset. So each
agent plays one episode in a round, and then idles in the game until the others have finished too.
"""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gearstick.core import ActionTuple, BehaviorSpec
from gearstick.unity.base_env import BaseEnv
from gearstick.unity.gym_spaces import Actions, UnityGymException
from gearstick.unity.steps import DecisionSteps, TerminalSteps


class Turn(NamedTuple):
    """One agent's decision or ending, as `AECEnv.last` gives it."""

    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class _Readings(tuple):
    """Of several sensors. PettingZoo's API test compares an observation's dtype with its space's, even a Tuple's."""

    dtype = None


class Behavior:
    """The spaces of one behaviour, and the names of its agents.

    An agent that Unity disables comes back with another id. It then takes a name that has fallen vacant, so that
    there are only as many names as there have been agents at once.
    """

    legal: np.ndarray  # (agents, choices), of those that are deciding
    pending: ActionTuple  # their actions

    def __init__(self, name: str, spec: BehaviorSpec) -> None:
        self.name, self.actions = name, Actions(name, spec)
        boxes = [spaces.Box(-np.inf, np.inf, sensor.shape, np.float32) for sensor in spec.observation_specs]
        self.observation_space: spaces.Space = boxes[0] if len(boxes) == 1 else spaces.Tuple(boxes)
        self._names: dict[int, str] = {}  # by Unity's id
        self._vacant: dict[int, str] = {}  # by the id that last had each

    def vacate(self, agent_id: int) -> str | None:
        """The name that it had, if any."""
        if (name := self._names.pop(agent_id, None)) is not None:
            self._vacant[agent_id] = name
        return name

    def vacate_all(self) -> None:
        self._names, self._vacant = {}, self._vacant | self._names

    def names_of(self, agent_ids: list[int]) -> list[str]:
        for agent_id in self._vacant.keys() & agent_ids:  # First, so that no newcomer takes their names.
            self._names[agent_id] = self._vacant.pop(agent_id)
        for agent_id in agent_ids:
            if agent_id not in self._names:
                self._names[agent_id] = self._name_for_newcomer(agent_id)
        return [self._names[agent_id] for agent_id in agent_ids]

    def _name_for_newcomer(self, agent_id: int) -> str:
        if self._vacant:
            return self._vacant.pop(next(iter(self._vacant)))
        names = (f"{self.name}?agent_id={number}" for number in count(agent_id))
        return next(name for name in names if name not in self._names.values())


class Rounds:
    """`playing` holds the agents that have begun their episode of this round, and not ended it."""

    def __init__(self, env: BaseEnv) -> None:
        self.env = env
        self.seed: int | None = None  # of the action spaces
        self.behaviors: dict[str, Behavior] = {}
        self.behavior_of: dict[str, Behavior] = {}  # for every agent so far
        self.playing: dict[str, Turn] = {}  # with the latest decision of each
        self._finished: set[str] = set()
        self._rows: dict[str, int] = {}  # of the playing agents that are deciding, within their behaviours

    def reset(self) -> dict[str, Turn]:
        """Begin a round. Returns the first decisions."""
        self.playing, self._finished = {}, set()
        for behavior in self.behaviors.values():
            behavior.vacate_all()
        self.env.reset()
        while not (turns := self._read()):
            self._step()
        return turns

    def act(self, agent: str, action: Any) -> None:
        """Keep a deciding agent's action for the next `advance`."""
        behavior, row = self.behavior_of[agent], self._rows[agent]
        try:
            values, choices = behavior.actions.read(action, behavior.legal[row])
        except UnityGymException as error:
            raise UnityGymException(f"Agent {agent!r}: {error}") from None
        behavior.pending.continuous[row], behavior.pending.discrete[row] = values, choices

    def is_deciding(self, agent: str) -> bool:
        return agent in self._rows

    def advance(self) -> dict[str, Turn]:
        """Run until a playing agent decides, or none is left. Returns the endings meanwhile, and then the decisions."""
        turns: dict[str, Turn] = {}
        while True:
            self._step()
            turns |= self._read()
            if self._rows or not self.playing:
                return turns

    def _step(self) -> None:
        for name, behavior in self.behaviors.items():
            if len(behavior.legal):
                self.env.set_actions(name, behavior.pending)
        self.env.step()

    def _read(self) -> dict[str, Turn]:
        ended: dict[str, Turn] = {}
        self._rows = {}
        for name, spec in self.env.behavior_specs.items():
            if name not in self.behaviors:
                self.behaviors[name] = Behavior(name, spec)
                self.behaviors[name].actions.space.seed(self.seed)
            decisions, endings = self.env.get_steps(name)
            ended |= self._end(self.behaviors[name], endings)
            self._decide(self.behaviors[name], decisions)
        return ended | {agent: self.playing[agent] for agent in self._rows}

    def _end(self, behavior: Behavior, endings: TerminalSteps) -> dict[str, Turn]:
        ended = {}
        for row, agent_id in enumerate(endings):
            if (agent := behavior.vacate(agent_id)) in self.playing:
                truncated = bool(endings.interrupted[row])
                obs, reward, info = _read_row(behavior, endings, row)
                ended[agent] = Turn(obs, reward, not truncated, truncated, info | {"interrupted": truncated})
                del self.playing[agent]
                self._finished.add(agent)
        return ended

    def _decide(self, behavior: Behavior, decisions: DecisionSteps) -> None:
        behavior.legal = behavior.actions.legal(decisions)
        behavior.pending = behavior.actions.idle(behavior.legal)
        for row, agent in enumerate(behavior.names_of(list(decisions))):
            if agent in self._finished:
                continue
            obs, reward, info = _read_row(behavior, decisions, row)
            if agent not in self.playing:  # What it earned before its first action belongs to no episode.
                reward = info["group_reward"] = 0.0
            self.playing[agent] = Turn(obs, reward, False, False, info | behavior.actions.info(behavior.legal[row]))
            self.behavior_of[agent], self._rows[agent] = behavior, row


def _read_row(behavior: Behavior, steps: DecisionSteps | TerminalSteps, row: int) -> tuple[Any, float, dict[str, Any]]:
    """One agent's observation, reward and info."""
    obs = steps.obs[0][row] if len(steps.obs) == 1 else _Readings(sensor[row] for sensor in steps.obs)
    info = {
        "behavior_name": behavior.name,
        "agent_id": int(steps.agent_id[row]),
        "group_id": int(steps.group_id[row]),
        "group_reward": float(steps.group_reward[row]),
    }
    return obs, float(steps.reward[row]), info
