"""What a policy would have earned, from the rewards of another (Dudík et al. 2011; Kallus and Zhou 2018).

Each row has a weight: the policy's density at the logged action, over the density with which that was chosen.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_Z = 1.96


@dataclass(frozen=True)
class Interval:
    """An estimate of the mean reward, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_mean(cls, terms: np.ndarray, bias: float = 0.0) -> Self:
        """`bias` is how far the mean may lie from the truth, however many the rows."""
        value, reach = float(terms.mean()), _Z * float(terms.std(ddof=1)) / math.sqrt(len(terms)) + abs(bias)
        return cls(value, value - reach, value + reach)


def ips(weights: np.ndarray, rewards: np.ndarray, bias: float = 0.0) -> Interval:
    return Interval.of_mean(weights * rewards, bias)


def snips(weights: np.ndarray, rewards: np.ndarray, bias: float = 0.0) -> Interval:
    """Its interval is by the delta method. With no weight at all, it can only give the range of the rewards."""
    if not weights.any():
        return Interval(float(rewards.mean()), float(rewards.min()), float(rewards.max()))
    value = weights @ rewards / weights.sum()
    return Interval.of_mean(value + weights / weights.mean() * (rewards - value), bias)


def doubly_robust(weights: np.ndarray, errors: np.ndarray, expected: np.ndarray, bias: float = 0.0) -> Interval:
    """expected: a model's reward for the policy's action. errors: the logged rewards, less the model's for those."""
    return Interval.of_mean(expected + weights * errors, bias)


def effective_rows(weights: np.ndarray) -> float:
    """How many rows of equal weight would tell as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
