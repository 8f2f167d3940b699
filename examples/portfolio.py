"""Rebalance a portfolio that is always fully invested, under caps. Run with `python examples/portfolio.py [STEPS]`."""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

import gearstick as gs

ASSETS, WEEKS = 8, 26
CAP, STRESSED_CAP = 0.3, 0.05
FEE = 0.001  # of whatever is bought or sold


class Portfolio(gymnasium.Env):
    """Each asset has a trend that changes slowly, and that the agent sees. The reward is the week's gain in percent."""

    def __init__(self):
        self.observation_space = spaces.Box(-1, 1, (2 * ASSETS,))
        self.action_space = spaces.Box(0, CAP, (ASSETS,))
        self.metadata = {"action_rules": {"action": {"sum": 1.0}}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.trends, self.weights, self.week = self.np_random.normal(0, 0.01, ASSETS), np.full(ASSETS, 1 / ASSETS), 0
        return self.observe()

    def step(self, weights):
        gain = weights @ self.np_random.normal(self.trends, 0.01) - FEE * abs(weights - self.weights).sum()
        self.weights, self.week = weights, self.week + 1
        self.trends = 0.8 * self.trends + self.np_random.normal(0, 0.006, ASSETS)
        obs, info = self.observe()
        return obs, 100 * gain, False, self.week == WEEKS, info

    def observe(self):
        # Each week the risk desk allows only a little of one asset.
        caps = np.full(ASSETS, CAP)
        caps[self.np_random.integers(ASSETS)] = STRESSED_CAP
        return np.concatenate([self.trends, self.weights], dtype=np.float32), {"action_bounds": (0, caps)}


if __name__ == "__main__":
    agent = gs.train(Portfolio, steps=int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    print(agent.evaluate())
    obs, info = Portfolio().reset(seed=0)
    for trend, cap, weight in zip(obs[:ASSETS], info["action_bounds"][1], agent.act(obs, info), strict=True):
        print(f"trend {trend:+.2%}, cap {cap:4.0%}: hold {weight:5.1%}")
