"""Small PettingZoo environments whose every step can be worked out by hand."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Scripted(ParallelEnv):
    """`lives` gives each agent's (first step, last step, how it ends). It sees the step, and earns ten times that."""

    metadata = {"render_fps": 5}  # noqa: RUF012

    def __init__(self, lives=None, *, listed=True, sizes=None, render_mode=None):
        self.lives = lives or {"a_0": (0, 4, "truncated"), "a_1": (0, 4, "truncated")}
        self.sizes, self.render_mode, self.acted = sizes or {}, render_mode, []
        if listed:
            self.possible_agents = list(self.lives)

    def observation_space(self, agent):
        return Box(0, 99, (self.sizes.get(agent, 1),))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, []
        self.buffers = getattr(self, "buffers", {name: self.observation_space(name).sample() for name in self.lives})
        observations, *_, infos = self._results()
        return observations, infos

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.acted.append(sorted(actions))
        self.time += 1
        return self._results()

    def _results(self):
        self.agents = [name for name, (first, last, _) in self.lives.items() if first <= self.time < last]
        ends = {name: how for name, (_, last, how) in self.lives.items() if last == self.time and how != "vanished"}
        names = [*self.agents, *ends]
        for name in names:
            self.buffers[name][:] = self.time
        return (
            {name: self.buffers[name] for name in names},
            dict.fromkeys(names, 10.0 * self.time),
            {name: ends.get(name) == "terminated" for name in names},
            {name: ends.get(name) == "truncated" for name in names},
            {name: {} for name in names},
        )

    def render(self):
        return np.full((8, 8, 3), 50 * self.time, np.uint8) if self.render_mode == "rgb_array" else None


class Market(ParallelEnv):
    """One step. The buyer is paid for the best legal item, and the seller for a price near 7."""

    possible_agents = ("buyer", "seller")

    def __init__(self, mask_in="info"):
        self.mask_in = mask_in

    def observation_space(self, agent):
        seen = Box(0, 1, (3,))
        return Dict(observation=seen, action_mask=Box(0, 1, (3,), np.int8)) if self.mask_in == "obs" else seen

    def action_space(self, agent):
        return Dict(item=Discrete(3), price=Box(0, 10, ())) if agent == "seller" else Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.mask = list(self.possible_agents), self.rng.permutation(np.int8([1, 1, 0]))
        self.obs = self.mask.astype(np.float32)
        if self.mask_in != "info":
            self.obs = {"observation": self.obs, "action_mask": self.mask}
        info = {"action_mask": self.mask} if self.mask_in == "info" else {}
        return dict.fromkeys(self.agents, self.obs), dict.fromkeys(self.agents, info)

    def step(self, actions):
        assert all(self.action_space(name).contains(action) for name, action in actions.items())
        assert self.mask[actions["buyer"]] and self.mask[actions["seller"]["item"]]
        best = actions["buyer"] == self.mask.nonzero()[0].max()
        rewards = {"buyer": float(best), "seller": 1 - abs(actions["seller"]["price"] - 7) / 5}
        names, self.agents = self.agents, []
        observations, infos = dict.fromkeys(names, self.obs), {"buyer": {"is_success": best}, "seller": {}}
        return observations, rewards, dict.fromkeys(names, True), dict.fromkeys(names, False), infos


class Relay(AECEnv):
    """Three take turns. Move n pays 1 to its maker and 100 to each other; "b" dies at move 5, and 7 is the last."""

    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent):
        return np.float32([self.moves])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {name: 1 if name == mover else 100 for name in self.agents}
        self._accumulate_rewards()
        if self.moves == 5:
            self.terminations["b"] = True
        self.truncations = dict.fromkeys(self.agents, self.moves == 7)
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self._deads_step_first()
