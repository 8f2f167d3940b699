"""A rollout: the steps since the last update, which are learned from a few times and then dropped.

Rows are drawn as (B,), or for recurrent networks as windows (T, B) that follow "next". Padding is NO_ROW.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gearstick.compiler.bursts import Rows
from gearstick.experience.batches import Columns, Outputs
from gearstick.experience.reward_outliers import RewardOutliers
from gearstick.experience.table import NO_ROW, Table, follow
from gearstick.settings import BehaviorSettings

# Rows evaluated in one call: enough to be quick, and few enough for images to fit in memory.
CHUNK = 1024


class Rollout:
    keeps_rows = False
    saved = False
    first_update_settings = "buffer_size"

    def __init__(self, table: Table, settings: BehaviorSettings, rng: np.random.Generator, *, epochs: int) -> None:
        self.table, self._settings, self._rng, self._epochs = table, settings, rng, epochs
        self._batch_size = settings.hyperparameters.batch_size
        self._length = settings.network_settings.memory.sequence_length if settings.network_settings.memory else None
        self._outliers = RewardOutliers()

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.table.end)

    def due(self, steps: int) -> bool:
        return self.table.transitions >= self._settings.hyperparameters.buffer_size

    def batches(self) -> np.ndarray:
        """Shuffled passes over the complete steps, one for each epoch. The first axis counts the batches."""
        return _shuffled(self.table, self._batch_size, self._length, self._epochs, self._rng)

    def batches_in_order(self) -> np.ndarray:
        """One pass over the same rows or windows. The last batch wraps round, so that all have one shape."""
        pool, width = _pool(self.table, self._batch_size, self._length)
        return _wrapped_batches(pool, width)

    def chunks(self) -> np.ndarray:
        """(count, B): every row in order, and then the first ones again to fill the last chunk."""
        return _wrapped_batches(self.rows, min(self._batch_size, CHUNK))

    def clip_outlying_rewards(self) -> None:
        table = self.table
        columns = [table[name] for name in ("reward", "mates_reward", "overlap") if name in table.columns]
        self._outliers.clip(columns, table["next"][table.complete])

    def traces(self, lambd: float) -> np.ndarray:
        """Lambda for each row, and 0 on the last step of each `time_horizon` steps of an episode."""
        if (horizon := self._settings.time_horizon) is None:
            return np.full(self.table.end, lambd)
        return lambd * ((self.table["age"] + 1) % horizon != 0)

    # Reward models and cloning take a turn after every update.

    def rows_for_models(self) -> np.ndarray:
        return self.rows

    def batches_for_models(self, steps: int) -> Iterator[np.ndarray]:
        return rollout_minibatches(self.table, self._batch_size, None, self._epochs, self._rng)

    def cloning_due(self, steps: int) -> bool:
        return True


def gather_batches(table: Table, names: Iterable[str], rows: np.ndarray) -> dict[str, Rows]:
    """The columns of many batches of rows or windows, along a first axis. Each step will gather its own.

    A window starts from the memory that was stored with its first row.
    """
    first = rows[:, 0] if rows.ndim == 3 else rows
    return {name: Rows(table[name], first if name == "memory" else rows) for name in names}


def gather_batch(table: Table, names: Iterable[str], rows: np.ndarray) -> Columns:
    """Likewise for one batch, as arrays."""
    return {name: column.at(0) for name, column in gather_batches(table, names, rows[None]).items()}


def in_chunks(compute: Callable[[np.ndarray], Outputs], rows: np.ndarray) -> Outputs:
    """`compute(rows)`, worked out for a few of the rows (N,) at a time."""
    chunks = [compute(chunk) for chunk in np.split(rows, range(CHUNK, len(rows), CHUNK))]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def standardised(advantage: np.ndarray, closed: np.ndarray) -> np.ndarray:
    """(rows,), scaled by the statistics of the `closed` rows: those whose step is complete."""
    return ((advantage - advantage[closed].mean()) / (advantage[closed].std() + 1e-10)).astype(np.float32)


class AdvantageScale:
    """Standardises each rollout's advantages, but divides by at least `floor` times their recent spread.

    A rollout with no reward, or one in which nothing goes wrong, holds only the critic's noise. Magnified to the usual
    size, that would move the policy as far as a real lesson does.
    """

    _SLOWEST_RATE = 0.03

    def __init__(self, floor: float) -> None:
        self._floor, self._variance, self._count = floor, 0.0, 0

    def standardised(self, advantage: np.ndarray, closed: np.ndarray) -> np.ndarray:
        variance = float(advantage[closed].var(dtype=np.float64))
        self._count += 1
        self._variance += max(1 / self._count, self._SLOWEST_RATE) * (variance - self._variance)
        least = self._floor**2 * self._variance
        return standardised(advantage, closed) * (math.sqrt(variance / least) if variance < least else 1.0)


def rollout_windows(table: Table, length: int) -> np.ndarray:
    """Windows that hold each transition of a rollout exactly once."""
    complete = table.complete
    is_first = complete.copy()
    is_first[table["next"][complete]] = False
    starts, windows = np.flatnonzero(is_first), []
    while len(starts):
        rows = follow(table, starts, length + 1)
        rows[~complete[rows]] = NO_ROW
        windows.append(rows[:-1])
        starts = rows[-1][rows[-1] != NO_ROW]
    return np.concatenate(windows, axis=1)


def rollout_minibatches(
    table: Table, batch_size: int, sequence_length: int | None, epochs: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shuffled passes over a rollout's transitions, as rows or windows of one fixed shape."""
    for _ in range(epochs):
        yield from _shuffled(table, batch_size, sequence_length, 1, rng)


def _shuffled(
    table: Table, batch_size: int, sequence_length: int | None, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, B) rows, or (count, T, B) windows."""
    pool, width = _pool(table, batch_size, sequence_length)
    if (missing := width - pool.shape[-1]) > 0:
        pool = np.concatenate([pool, np.full((*pool.shape[:-1], missing), NO_ROW)], axis=-1)
    used = pool.shape[-1] // width * width
    return _batches(pool, np.concatenate([rng.permutation(pool.shape[-1])[:used] for _ in range(epochs)]), width)


def _wrapped_batches(pool: np.ndarray, width: int) -> np.ndarray:
    return _batches(pool, np.arange(math.ceil(pool.shape[-1] / width) * width) % pool.shape[-1], width)


def _batches(pool: np.ndarray, order: np.ndarray, width: int) -> np.ndarray:
    return np.moveaxis(pool.take(order.reshape(-1, width), axis=-1), -2, 0)


def _pool(table: Table, batch_size: int, sequence_length: int | None) -> tuple[np.ndarray, int]:
    """All the rows or windows, and how many of them make a batch."""
    if sequence_length is None:
        return np.flatnonzero(table.complete), batch_size
    windows = rollout_windows(table, sequence_length)
    # Beyond the longest window all is padding. A power of two, so that few graphs are compiled.
    longest = int((windows != NO_ROW).any(1).sum())
    return windows[: 1 << (longest - 1).bit_length()], max(batch_size // sequence_length, 1)
