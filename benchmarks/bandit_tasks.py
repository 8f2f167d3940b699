"""One-shot decisions whose best answer is known. Each takes and gives batches."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

Customers = dict[str, np.ndarray]


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


@dataclass(frozen=True)
class Pricing:
    """A customer buys one or none. The reward is the price, or 0."""

    low: float
    high: float
    demand: Callable[[Customers, np.ndarray], np.ndarray]  # the chance of a sale
    columns: tuple[str, ...]

    @property
    def context_space(self) -> Dict:
        sizes = {"segment": 3, "region": 12}
        return Dict(
            {name: Discrete(sizes[name]) if name in sizes else Box(-np.inf, np.inf, ()) for name in self.columns}
        )

    @property
    def action_space(self) -> Box:
        return Box(self.low, self.high, ())

    def customers(self, rng: np.random.Generator, count: int) -> Customers:
        everything = {
            "age": rng.uniform(18, 80, count),
            "income": rng.lognormal(10.8, 0.5, count),
            "days": rng.exponential(25, count),
            "segment": rng.choice(3, count, p=[0.5, 0.35, 0.15]),
            "region": rng.integers(12, size=count),
        } | {f"noise{i}": rng.normal(100, 30, count) for i in range(8)}
        return {name: everything[name] for name in self.columns}

    def revenue(self, customers: Customers, price: np.ndarray) -> np.ndarray:
        """What is to be expected."""
        return price * self.demand(customers, price)

    def sell(self, rng: np.random.Generator, customers: Customers, price: np.ndarray) -> np.ndarray:
        return price * (rng.random(len(price)) < self.demand(customers, price))

    def best(self, customers: Customers) -> tuple[float, float]:
        """The mean revenue of the best price for each customer, and of the best one for all."""
        revenues = self.revenue(customers, np.linspace(self.low, self.high, 500)[:, None])
        return revenues.max(0).mean(), revenues.mean(1).max()


def _subscription(x: Customers, price: np.ndarray) -> np.ndarray:
    worth = 12 + x["income"] / 4000 + 0.15 * x["age"] + np.array([0, 12, 30])[x["segment"]]
    return sigmoid((worth - price) / 6)


def _flight(x: Customers, price: np.ndarray) -> np.ndarray:
    typical = (120 + 300 * np.exp(-x["days"] / 10)) * np.array([1, 1.5, 2.2])[x["segment"]]
    return 0.9 * np.exp(-price / typical)


def _cents(x: Customers, price: np.ndarray) -> np.ndarray:
    highest = 0.1 + 0.004 * x["age"] + 0.03 * (x["region"] * 5 % 12)
    return np.clip(1 - price / highest, 0, 1)


def _cliff(x: Customers, price: np.ndarray) -> np.ndarray:
    worth = 9000 * (x["income"] / 50_000) ** 0.6
    return 0.8 * sigmoid((worth - price) / (0.06 * worth))


def _two_crowds(x: Customers, price: np.ndarray) -> np.ndarray:
    keen = 0.55 * sigmoid((x["age"] - 50) / 8)
    return keen * sigmoid((80 - price) / 5) + (0.9 - keen) * sigmoid((25 - price) / 3)


def _rare(x: Customers, price: np.ndarray) -> np.ndarray:
    return 0.1 * sigmoid((np.array([60, 110, 160])[x["segment"]] - price) / 20)


def _wide(x: Customers, price: np.ndarray) -> np.ndarray:
    return sigmoid((15 + 0.7 * x["age"] - price) / 8)


def _elastic(x: Customers, price: np.ndarray) -> np.ndarray:
    typical = 4 * (x["income"] / 50_000) ** 0.8 * np.array([1, 1.4, 0.6])[x["segment"]]
    return 1 / (1 + (price / typical) ** 3)


def _round_numbers(x: Customers, price: np.ndarray) -> np.ndarray:
    steps = 0.8 ** np.floor(price / 50)  # Each fifty puts off a fifth of the buyers.
    return steps * sigmoid((90 + 2.5 * x["age"] - price) / 25)


def _hotel(x: Customers, price: np.ndarray) -> np.ndarray:
    worth = 130 + 50 * np.sin(x["region"] * np.pi / 6) + 60 * (x["segment"] == 1) * (x["days"] < 10)
    return 0.7 * sigmoid((worth - price) / 18)


def _luxury(x: Customers, price: np.ndarray) -> np.ndarray:
    doubt = sigmoid((price - 600) / 150)  # What is too cheap seems fake.
    return 0.5 * doubt * sigmoid((1200 + x["income"] / 40 - price) / 300)


def _middle_aged(x: Customers, price: np.ndarray) -> np.ndarray:
    worth = 8 + 14 * np.exp(-(((x["age"] - 45) / 15) ** 2))
    return sigmoid((worth - price) / 1.5)


def _thin_margin(x: Customers, price: np.ndarray) -> np.ndarray:
    return 0.3 * np.exp(-((price / (40 + 0.6 * x["age"] + 15 * x["segment"])) ** 2))


_NOISE = tuple(f"noise{i}" for i in range(8))
PRICING = {
    "subscription": Pricing(5, 100, _subscription, ("age", "income", "segment")),
    "flight": Pricing(50, 1500, _flight, ("days", "segment")),
    "cents": Pricing(0.01, 0.99, _cents, ("age", "region")),
    "cliff": Pricing(2000, 30_000, _cliff, ("income", "age")),
    "two crowds": Pricing(1, 120, _two_crowds, ("age", "segment")),
    "rare sales": Pricing(10, 250, _rare, ("segment", "age")),
    "wide range": Pricing(0, 500, _wide, ("age", "income")),
    "idle columns": Pricing(5, 100, _subscription, ("age", "income", "segment", "region", *_NOISE)),
}
# No default was chosen with these in view.
UNSEEN_PRICING = {
    "elastic": Pricing(0.5, 15, _elastic, ("income", "segment", "age")),
    "round numbers": Pricing(20, 400, _round_numbers, ("age", "days")),
    "hotel": Pricing(40, 320, _hotel, ("region", "segment", "days")),
    "luxury": Pricing(100, 6000, _luxury, ("income", "region")),
    "middle-aged": Pricing(1, 30, _middle_aged, ("age", "income", "noise0")),
    "thin margin": Pricing(10, 200, _thin_margin, ("age", "segment")),
}


@dataclass(frozen=True)
class Losses:
    """Rows of features, and for each a loss of any action in [0, 1]."""

    features: np.ndarray
    loss: Callable[[Any, np.ndarray], np.ndarray]  # of the rows at an index, and an action for each

    def best_constant(self) -> float:
        return min(self.loss(slice(None), action).mean() for action in np.linspace(0, 1, 201))


def _regression(features: np.ndarray, target: np.ndarray) -> Losses:
    target = (target - target.min()) / np.ptp(target)
    return Losses(features.astype(np.float32), lambda rows, action: abs(action - target[rows]))


def diamonds(rng: np.random.Generator, rounds: int) -> Losses:
    """Guess a diamond's price. The data is ggplot2's (Wickham 2016), as the plotnine package ships it."""
    import pandas as pd

    package = find_spec("plotnine")
    assert package and package.origin, "pip install plotnine"
    table = pd.read_csv(Path(package.origin).parent / "data" / "diamonds.csv")
    table = table.iloc[rng.permutation(len(table))[:rounds]]
    return _regression(pd.get_dummies(table.drop(columns="price")).to_numpy(float), table["price"].to_numpy(float))


def synthetic(rng: np.random.Generator, rounds: int) -> Losses:
    """The linear task of the CATS paper."""
    features, weights = rng.normal(5, 1, (rounds, 5)), rng.normal(0, 5**-0.5, 5)
    return _regression(features, features @ weights + rng.normal(0, 0.2, rounds))


def two_peaks(rng: np.random.Generator, rounds: int) -> Losses:
    """Two narrow peaks move with the context, which also says which is the higher. The loss is noisy."""
    x, noise = rng.uniform(-1, 1, (rounds, 3)), rng.normal(0, 0.1, rounds)
    left, right, lead = 0.25 + 0.15 * x[:, 0], 0.75 + 0.15 * x[:, 1], sigmoid(6 * x[:, 2])

    def loss(rows: Any, action: np.ndarray) -> np.ndarray:
        first = (0.5 + 0.5 * lead[rows]) * np.exp(-(((action - left[rows]) / 0.08) ** 2))
        second = (1 - 0.5 * lead[rows]) * np.exp(-(((action - right[rows]) / 0.08) ** 2))
        return 1 - np.maximum(first, second) + noise[rows]

    return Losses(x.astype(np.float32), loss)


LOSSES = {"diamonds": diamonds, "synthetic": synthetic, "two peaks": two_peaks}
