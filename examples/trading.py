"""Buy, sell or hold, and how much. Run with `python examples/trading.py [STEPS]`.

Prices and rewards are plain dollars: nothing needs scaling. The environment says through `info` which orders
are possible and how large they may be, and the agent never sends any other.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

HOLD, BUY, SELL = range(3)
LARGEST_ORDER = 20_000.0


class Trader(gymnasium.Env):
    """Trade one asset for 100 days, given a noisy forecast of tomorrow's change in price."""

    def __init__(self):
        self.action_space = spaces.Dict(order=spaces.Discrete(3), dollars=spaces.Box(0, LARGEST_ORDER, (1,)))
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.cash, self.invested = 0, 50_000.0, 0.0
        self.price = self.np_random.uniform(9_000, 11_000)
        self.forecast = self.np_random.normal(0, 20)
        return self._open_market()

    def step(self, action):
        order, dollars = action["order"], float(action["dollars"][0])
        assert self.possible[order] and 0 <= dollars <= self.liquidity
        wealth = self.cash + self.invested

        # An order is filled as far as the account allows, and a large one gets a worse price.
        bought = {HOLD: 0.0, BUY: min(dollars, self.cash), SELL: -min(dollars, self.invested)}[order]
        fee = 2e-7 * bought**2
        self.cash -= bought + fee
        self.invested += bought

        change = self.forecast + self.np_random.normal(0, 10)
        self.invested *= 1 + change / self.price
        self.price += change
        self.forecast = 0.9 * self.forecast + self.np_random.normal(0, 9)
        self.day += 1

        obs, info = self._open_market()
        return obs, self.cash + self.invested - wealth, False, self.day == 100, info

    def _open_market(self):
        self.liquidity = float(self.np_random.integers(5_000, LARGEST_ORDER))
        self.possible = np.array([True, self.cash >= 1, self.invested >= 1], np.int8)
        obs = np.array([self.price, self.forecast, self.cash, self.invested, self.liquidity], np.float32)
        return obs, {
            "action_mask": {"order": self.possible, "dollars": None},
            "action_bounds": {"dollars": (0.0, self.liquidity)},
        }


if __name__ == "__main__":
    import gearstick as gs

    agent = gs.train(Trader, steps=int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    print(f"Profit in 100 days: ${agent.evaluate(episodes=100).mean_return:,.0f}")
    print("First order:", agent.act(*Trader().reset(seed=0)))
    agent.export("trader.onnx")
