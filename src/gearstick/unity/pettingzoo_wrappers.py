"""A Unity game with any number of agents, as a PettingZoo environment. `rounds.py` says what an episode is."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Space

from gearstick.unity.base_env import BaseEnv
from gearstick.unity.gym_spaces import UnityGymException
from gearstick.unity.rounds import Rounds, Turn
from gearstick.unity.side_channel import SideChannel

try:
    from pettingzoo import AECEnv, ParallelEnv
except ModuleNotFoundError as error:
    error.add_note("UnityAECEnv and UnityParallelEnv need gearstick's `pettingzoo` extra: pip install pettingzoo")
    raise


class _Wrapper:
    """What the two share."""

    render_mode = None
    agents: list[str]
    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[str, Any]]

    def __init__(self, env: BaseEnv, seed: int | None = None) -> None:
        """`seed` is for sampling from the action spaces. Closing the wrapper closes `env`."""
        self._env, self._rounds = env, Rounds(env)
        self.metadata = {"name": type(self).__name__, "render_modes": []}
        self.seed(seed)
        self._begin()  # Unity describes its agents only once they play.

    @property
    def possible_agents(self) -> list[str]:
        """Those seen so far."""
        return list(self._rounds.behavior_of)

    def observation_space(self, agent: str) -> Space:
        return self._rounds.behavior_of[agent].observation_space

    def action_space(self, agent: str) -> Space:
        return self._rounds.behavior_of[agent].actions.space

    @property
    def observation_spaces(self) -> dict[str, Space]:
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @property
    def action_spaces(self) -> dict[str, Space]:
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    @property
    def dones(self) -> dict[str, bool]:
        return {agent: terminated or self.truncations[agent] for agent, terminated in self.terminations.items()}

    @property
    def side_channel(self) -> dict[str, SideChannel]:
        """The game's side channels, by the names of their classes."""
        return {type(channel).__name__: channel for channel in getattr(self._env, "side_channels", ())}

    def seed(self, seed: int | None = None) -> None:
        """Seed the action spaces."""
        self._rounds.seed = seed
        for behavior in self._rounds.behaviors.values():
            behavior.actions.space.seed(seed)

    def render(self) -> None:
        """There is nothing to do, because Unity draws its own window."""

    def close(self) -> None:
        self._env.close()

    def _begin(self) -> None:
        self._show(self._rounds.reset())

    def _show(self, turns: dict[str, Turn]) -> None:
        """Fill the dicts from Unity's latest reports. An agent that has made none is shown its last observation."""
        waiting = {
            agent: Turn(last.obs, 0.0, False, False, last.info | {"group_reward": 0.0, "waiting": True})
            for agent, last in self._rounds.playing.items()
            if agent not in turns
        }
        shown = turns | waiting
        columns = (dict(zip(shown, column, strict=True)) for column in zip(*shown.values(), strict=True))
        self._observations, self.rewards, self.terminations, self.truncations, self.infos = columns
        self.agents = [agent for agent in self.possible_agents if agent in self._rounds.playing]


class UnityParallelEnv(_Wrapper, ParallelEnv):
    """All agents step together. One that has not asked for a decision has `info["waiting"]`, and is not heard."""

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """`seed` does not reach the game. Give that one to `UnityEnvironment`."""
        self._begin()
        return self._observations, self.infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """An agent with no action idles. Once all have ended, a step without actions begins the next episode."""
        if actions and not self.agents:
            raise UnityGymException("Every agent's episode has ended. Call reset() before the next actions.")
        for agent, action in actions.items():
            if agent not in self._rounds.behavior_of:
                raise UnityGymException(f"There is no agent {agent!r}. Use those in `agents`, like {self.agents[0]!r}.")
            if self._rounds.is_deciding(agent):
                self._rounds.act(agent, action)
        self._show(self._rounds.advance() if self.agents else self._rounds.reset())
        return self._observations, self.rewards, self.terminations, self.truncations, self.infos


class UnityAECEnv(_Wrapper, AECEnv):
    """Agents take turns as they ask for decisions. The game moves on once all that asked together have acted."""

    agent_selection: str
    _queue: deque[str]
    _rewards_are_new: bool

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        """`seed` does not reach the game. Give that one to `UnityEnvironment`."""
        self._begin()

    def observe(self, agent: str) -> Any:
        return self._observations[agent]

    def step(self, action: Any) -> None:
        """The action of `agent_selection`. If its episode has ended, give None."""
        if not self.agents:
            raise UnityGymException("Every agent's episode has ended. Call reset() before the next step.")
        agent = self.agent_selection
        if self._rounds.is_deciding(agent):
            self._rounds.act(agent, action)
            self._cumulative_rewards[agent] = 0.0
        else:
            self.agents.remove(agent)
            for column in (self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos):
                del column[agent]
        if self._rewards_are_new:  # They belong to the one step on which the game moved.
            self.rewards, self._rewards_are_new = dict.fromkeys(self.agents, 0.0), False
        if self._queue:
            self.agent_selection = self._queue.popleft()
        elif self.agents:
            self._show(self._rounds.advance())

    def _show(self, turns: dict[str, Turn]) -> None:
        super()._show(turns)
        self.agents += [agent for agent in turns if agent not in self._rounds.playing]  # until their last turn
        self._cumulative_rewards, self._rewards_are_new = dict(self.rewards), True
        self._queue = deque(turns)
        self.agent_selection = self._queue.popleft()
