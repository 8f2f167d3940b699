"""Replay is the experience table as a ring. These functions size it and draw from it."""

import math

import numpy as np

from gearstick.core import BehaviorSpec
from gearstick.experience.limits import check_fits
from gearstick.experience.sampling import follow
from gearstick.experience.table import NO_ROW, Table


def row_bytes(spec: BehaviorSpec, memory_size: int = 0) -> int:
    """The size of one row of the table."""
    observations = sum(math.prod(obs.shape) * np.dtype(obs.dtype).itemsize for obs in spec.observation_specs)
    values = spec.action_spec.continuous_size * (3 if spec.bounded else 1)
    choices = 8 * spec.action_spec.discrete_size + spec.layout.choice_count
    links_and_outcome = 8 + 8 + 4 + 1  # next, age, reward, terminated
    return observations + 4 * (values + memory_size) + choices + links_and_outcome


def replay_table(spec: BehaviorSpec, capacity: int, memory_size: int) -> Table:
    check_fits("A replay buffer", capacity, row_bytes(spec, memory_size), "hyperparameters.buffer_size")
    return Table(capacity, ring=True)


def sample_transitions(table: Table, count: int, rng: np.random.Generator, *, stride: int = 1) -> np.ndarray:
    """Rows whose step is complete, uniformly and with replacement; empty if there are none.

    With a `stride`, only every so-manieth step of an episode is drawn, unless the table holds no such step.
    """
    # Up to half of the rows are final ones, which lead nowhere.
    rows = _complete(table, rng.integers(table.start, table.end, (2 * count + count // 4 + 32) * stride), stride)
    if len(rows) >= count:
        return rows[:count]
    everything = np.arange(table.start, table.end)
    if not len(rows := _complete(table, everything, stride)):
        rows = _complete(table, everything, 1)
    return rng.choice(rows, count) if len(rows) else rows


def look_ahead(table: Table, rows: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The path (steps + 1, ...) from each row, which stays put where its chain ends, and whether each step moved."""
    path = follow(table, rows, steps + 1)
    moved = path[1:] != NO_ROW
    # Row numbers rise along a chain, so the running maximum repeats the last one.
    return np.maximum.accumulate(path), moved


def n_step_sums(rewards: np.ndarray, discounts: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The discounted reward along a path, and the discount of the value at its end.

    rewards, discounts: (steps, ..., S). moved: (steps, ...), False where a step does not exist.
    """
    total, discount = np.zeros_like(rewards[0]), np.ones_like(discounts[0])
    for reward, decay, real in zip(rewards, discounts, moved[..., None], strict=True):
        total += np.where(real, discount * reward, 0)
        discount = np.where(real, discount * decay, discount)
    return total, discount


def _complete(table: Table, rows: np.ndarray, stride: int) -> np.ndarray:
    if stride > 1:
        rows = rows[table.get("age", rows) % stride == 0]
    return rows[table.get("next", rows) != NO_ROW]
