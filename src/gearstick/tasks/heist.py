"""A PettingZoo team task with hybrid actions, masks and members that drop out."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from gearstick.tasks import canvas
from gearstick.tasks.task import uniform_points

WALK, GRAB, SHORT = range(3)
CREW, GEMS, TIME_LIMIT = 3, 4, 30
STRIDE, REACH = 0.25, 0.25
# The vault fills the top of the room, behind a laser fence. The fuse box that feeds it is at the bottom.
FENCE, FUSE_BOX = 0.2, -0.8j


class Heist(ParallelEnv):
    """Three thieves want the gems behind a laser fence, which puts out anyone who touches it.

    A thief at the fuse box can short it. That ends the fence, and that thief's episode before any gem is taken.
    Each gem pays its taker 1. So the team's best plan costs one member all that it could have earned.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "heist_v0", "render_modes": ["rgb_array"], "render_fps": 6}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.possible_agents = [f"thief_{number}" for number in range(CREW)]
        self.agents: list[str] = []
        self._actions = spaces.Dict(deed=spaces.Discrete(3), stride=spaces.Box(-1, 1, (2,)))
        self._observations = spaces.Box(-2, 2, (10,))
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observations

    def action_space(self, agent: str) -> spaces.Dict:
        return self._actions

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        thieves, gems = uniform_points(self._rng, 1, CREW), uniform_points(self._rng, 1, GEMS)
        self.thieves = dict(
            zip(self.agents, (0.8 * thieves.real + 1j * (0.2 * thieves.imag - 0.5)).tolist(), strict=True)
        )
        self.gems = (0.8 * gems.real + 1j * (0.15 * gems.imag + 0.7)).tolist()
        self.fence_on, self.steps = True, 0
        return self._report(self.agents)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        acting, out = self.agents, set()
        rewards = dict.fromkeys(acting, 0.0)
        self.steps += 1
        for name in acting:
            deed, here = int(actions[name]["deed"]), self.thieves[name]
            if deed == WALK:
                right, up = actions[name]["stride"].tolist()
                there = here + STRIDE * complex(right, up)
                self.thieves[name] = complex(min(max(there.real, -1), 1), min(max(there.imag, -1), 1))
                if self.fence_on and there.imag >= FENCE:
                    out.add(name)
            elif not self._legal(here, _to_nearest(self.gems, here))[deed]:  # A mate was quicker.
                continue
            elif deed == GRAB:
                self.gems.remove(min(self.gems, key=lambda gem: abs(gem - here)))
                rewards[name] = 1.0
            else:
                self.fence_on = False
                out.add(name)
        terminated = {name: name in out or not self.gems for name in acting}
        truncated = {name: self.steps >= TIME_LIMIT and not terminated[name] for name in acting}
        self.agents = [name for name in acting if not (terminated[name] or truncated[name])]
        observations, infos = self._report(acting)
        return observations, rewards, terminated, truncated, infos

    def render(self) -> np.ndarray:
        picture = canvas.Canvas(-1.1 - 1.1j, 1.1 + 1.1j, 240)
        picture.box(complex(-1.05, FENCE), complex(2.1, 1.05 - FENCE), canvas.TARGET_AREA, 0.04)
        fence = canvas.RIVAL if self.fence_on else canvas.FAINT
        picture.line([complex(-1.05, FENCE), complex(1.05, FENCE)], fence, 4)
        picture.box(FUSE_BOX - 0.09 - 0.09j, 0.18 + 0.18j, canvas.GROUND, 0.03)
        picture.disc(FUSE_BOX, 0.04, fence)
        for gem in self.gems:
            picture.disc(gem, 0.05, canvas.TARGET)
        for name, place in self.thieves.items():
            picture.disc(place, 0.07, canvas.AGENT if name in self.agents or not self.gems else canvas.TRAIL)
        return picture.frame()

    def _legal(self, here: complex, to_gem: complex) -> list[bool]:
        return [True, bool(self.gems) and abs(to_gem) < REACH, self.fence_on and abs(FUSE_BOX - here) < REACH]

    def _report(self, names: list[str]) -> tuple[dict, dict]:
        observations, infos = {}, {}
        from_fuse = min([abs(FUSE_BOX - self.thieves[name]) for name in self.agents], default=np.inf)
        for name in names:
            here = self.thieves[name]
            gem = _to_nearest(self.gems, here)
            mate = _to_nearest([self.thieves[other] for other in self.agents if other != name], here)
            state = [self.fence_on, abs(FUSE_BOX - here) <= from_fuse, len(self.gems) / GEMS, self.steps / TIME_LIMIT]
            observations[name] = np.array(
                [here.real, here.imag, gem.real, gem.imag, mate.real, mate.imag, *state], np.float32
            )
            infos[name] = {"action_mask": {"deed": np.array(self._legal(here, gem), np.int8), "stride": None}}
        return observations, infos


def _to_nearest(places: list[complex], here: complex) -> complex:
    """The way to the nearest of `places`, or 0 if there are none."""
    return min([place - here for place in places], key=abs, default=0j)
