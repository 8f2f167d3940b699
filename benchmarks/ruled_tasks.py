"""Tasks whose actions have rules, and the ways in which people train them without. Each step is a new problem."""

import itertools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

PENALTY = -1.0


class Problems(gymnasium.Env):
    """A subclass draws a problem, and says what an action earns, what the best one does and what a random one does."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.draw()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self.earns(action)
        return np.zeros(self.observation_space.shape, np.float32), float(reward), True, False, {}

    def draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        raise NotImplementedError

    def earns(self, action: Any) -> float:
        raise NotImplementedError

    def best_and_random(self) -> tuple[float, float]:
        raise NotImplementedError


class UnitAndTarget(Problems):
    """A unit hits a target that it can reach, for its strength times the target's worth."""

    def __init__(self, units: int = 5, targets: int = 8) -> None:
        self.units, self.targets = units, targets
        self.observation_space = spaces.Box(0, 1, (units + targets + units * targets,))
        self.action_space = spaces.Dict(unit=spaces.Discrete(units), target=spaces.Discrete(targets))
        self.metadata = {"action_rules": {"action.target": {"after": "action.unit"}}}

    def draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        strength, worth = self.np_random.random(self.units), self.np_random.random(self.targets)
        self.reach = self.np_random.random((self.units, self.targets)) < 0.4
        self.reach[self.np_random.integers(self.units), self.np_random.integers(self.targets)] = True
        self.damage = np.outer(strength, worth)
        return np.concatenate([strength, worth, self.reach.ravel()], dtype=np.float32), self.limits()

    def limits(self) -> dict[str, Any]:
        return {"action_mask": {"target": self.reach}}

    def earns(self, action: Any) -> float:
        assert self.reach[action["unit"], action["target"]]
        return self.damage[action["unit"], action["target"]]

    def best_and_random(self) -> tuple[float, float]:
        return self.damage[self.reach].max(), self.damage[self.reach].mean()


class FlatUnitAndTarget(UnitAndTarget):
    """One choice among all the pairs, with a mask."""

    def __init__(self, units: int = 5, targets: int = 8) -> None:
        super().__init__(units, targets)
        self.action_space, self.metadata = spaces.Discrete(units * targets), {}

    def limits(self) -> dict[str, Any]:
        return {"action_mask": self.reach.ravel()}

    def earns(self, action: Any) -> float:
        return self.damage.flat[action]


class PenalisedUnitAndTarget(UnitAndTarget):
    """Two independent choices, and a penalty for a target that is out of reach."""

    def __init__(self, units: int = 5, targets: int = 8) -> None:
        super().__init__(units, targets)
        self.metadata = {}

    def limits(self) -> dict[str, Any]:
        return {}

    def earns(self, action: Any) -> float:
        return super().earns(action) if self.reach[action["unit"], action["target"]] else PENALTY


class Doors(Problems):
    """Open so many doors, and earn the mean of the prizes that are seen behind them."""

    def __init__(self, doors: int = 20, opened: int = 3) -> None:
        self.doors, self.opened = doors, opened
        self.observation_space, self.action_space = spaces.Box(0, 1, (doors,)), spaces.MultiBinary(doors)
        self.metadata = {"action_rules": {"action": {"count": opened}}}

    def draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        self.prizes = self.np_random.random(self.doors, np.float32)
        return self.prizes, {}

    def earns(self, action: Any) -> float:
        assert np.count_nonzero(action) == self.opened
        return self.prizes @ action / self.opened

    def best_and_random(self) -> tuple[float, float]:
        return np.sort(self.prizes)[-self.opened :].mean(), self.prizes.mean()


class DistinctDoors(Doors):
    """The doors are named one by one."""

    def __init__(self, doors: int = 20, opened: int = 3) -> None:
        super().__init__(doors, opened)
        self.action_space = spaces.MultiDiscrete([doors] * opened)
        self.metadata = {"action_rules": {"action": {"distinct": True}}}

    def earns(self, action: Any) -> float:
        assert len(set(action)) == self.opened
        return self.prizes[action].sum() / self.opened


class PenalisedDistinctDoors(DistinctDoors):
    def __init__(self, doors: int = 20, opened: int = 3) -> None:
        super().__init__(doors, opened)
        self.metadata = {}

    def earns(self, action: Any) -> float:
        return super().earns(action) if len(set(action)) == self.opened else PENALTY


class PenalisedDoors(Doors):
    """Free bits, and a penalty for each door too many or too few."""

    def __init__(self, doors: int = 20, opened: int = 3) -> None:
        super().__init__(doors, opened)
        self.metadata = {}

    def earns(self, action: Any) -> float:
        excess = abs(np.count_nonzero(action) - self.opened)
        return PENALTY * excess if excess else super().earns(action)


class FlatDoors(Doors):
    """One choice among all the sets."""

    def __init__(self, doors: int = 20, opened: int = 3) -> None:
        super().__init__(doors, opened)
        self.sets = np.array(list(itertools.combinations(range(doors), opened)))
        self.action_space, self.metadata = spaces.Discrete(math.comb(doors, opened)), {}

    def earns(self, action: Any) -> float:
        return self.prizes[self.sets[action]].sum() / self.opened


class Portfolio(Problems):
    """Share out 1 among assets whose returns are seen, with no more than `cap` in any."""

    def __init__(self, assets: int = 10, cap: float = 0.3) -> None:
        self.assets, self.cap = assets, cap
        self.observation_space, self.action_space = spaces.Box(-9, 9, (assets,)), spaces.Box(0, cap, (assets,))
        self.metadata = {"action_rules": {"action": {"sum": 1.0}}}

    def draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        self.returns = self.np_random.standard_normal(self.assets, np.float32)
        return self.returns, {}

    def earns(self, action: Any) -> float:
        assert abs(action.sum() - 1) < 1e-6
        return self.returns @ action

    def best_and_random(self) -> tuple[float, float]:
        shares = np.clip(1 - self.cap * np.arange(self.assets), 0, self.cap)
        return np.sort(self.returns)[::-1] @ shares, self.returns.mean()


class SoftmaxPortfolio(Portfolio):
    """`step` takes a softmax. What is over a cap stays in cash, and earns nothing."""

    def __init__(self, assets: int = 10, cap: float = 0.3) -> None:
        super().__init__(assets, cap)
        self.action_space, self.metadata = spaces.Box(-5, 5, (assets,)), {}

    def earns(self, action: Any) -> float:
        weights = np.exp(action)
        return self.returns @ np.minimum(weights / weights.sum(), self.cap)


class Budget(Problems):
    """Share out 100 among channels with falling returns. Unlike a portfolio's, the best shares are all above 0."""

    def __init__(self, channels: int = 10) -> None:
        self.channels = channels
        self.observation_space, self.action_space = spaces.Box(0, 1, (channels,)), spaces.Box(0, 100, (channels,))
        self.metadata = {"action_rules": {"action": {"sum": 100}}}

    def draw(self) -> tuple[np.ndarray, dict[str, Any]]:
        self.rates = self.np_random.random(self.channels, np.float32)
        return self.rates, {}

    def earns(self, action: Any) -> float:
        return self.rates @ np.sqrt(action / 100)

    def best_and_random(self) -> tuple[float, float]:
        random = np.sqrt(self.np_random.dirichlet(np.ones(self.channels)))
        return float(np.linalg.norm(self.rates)), self.rates @ random


class SoftmaxBudget(Budget):
    def __init__(self, channels: int = 10) -> None:
        super().__init__(channels)
        self.action_space, self.metadata = spaces.Box(-5, 5, (channels,)), {}

    def earns(self, action: Any) -> float:
        weights = np.exp(action)
        return super().earns(100 * weights / weights.sum())


def share_of_best(agent: Any, env: Problems, problems: int = 2000) -> float:
    """How far the greedy agent gets from a random legal action to the best one."""
    earned = best = random = 0.0
    for problem in range(problems):
        obs, info = env.reset(seed=None if problem else 1234)
        earned += env.earns(agent.act(obs, info))
        best, random = np.add((best, random), env.best_and_random())
    return float((earned - random) / (best - random))
