"""Ways to draw rows from a table. A window is (T, B) rows that follow "next", padded with NO_ROW."""

from collections.abc import Iterator

import numpy as np

from gearstick.experience.table import NO_ROW, Table


def follow(table: Table, starts: np.ndarray, length: int) -> np.ndarray:
    """The windows of `length` rows that begin at `starts`."""
    rows = [starts]
    for _ in range(length - 1):
        rows.append(np.where(rows[-1] == NO_ROW, NO_ROW, table.get("next", rows[-1])))
    return np.stack(rows)


def rollout_windows(table: Table, length: int) -> np.ndarray:
    """Windows that hold each transition of a rollout exactly once."""
    following = table["next"]
    closed = following != NO_ROW
    is_first = closed.copy()
    is_first[following[closed]] = False
    starts, windows = np.flatnonzero(is_first), []
    while len(starts):
        rows = follow(table, starts, length + 1)
        rows[~closed[rows]] = NO_ROW
        windows.append(rows[:-1])
        starts = rows[-1][rows[-1] != NO_ROW]
    return np.concatenate(windows, axis=1)


def rollout_minibatches(
    table: Table, batch_size: int, sequence_length: int | None, epochs: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shuffled passes over a rollout's transitions, as rows (B,) or windows (T, B) of one fixed shape."""
    if sequence_length is None:
        pool, width = np.flatnonzero(table["next"] != NO_ROW), batch_size
    else:
        pool, width = rollout_windows(table, sequence_length), max(batch_size // sequence_length, 1)
        # Beyond the longest window all is padding. A power of two, so that few graphs are compiled.
        longest = int((pool != NO_ROW).any(1).sum())
        pool = pool[: 1 << (longest - 1).bit_length()]
    if (missing := width - pool.shape[-1]) > 0:
        pool = np.concatenate([pool, np.full((*pool.shape[:-1], missing), NO_ROW)], axis=-1)
    for _ in range(epochs):
        shuffled = pool[..., rng.permutation(pool.shape[-1])]
        for first in range(0, pool.shape[-1] - width + 1, width):
            yield shuffled[..., first : first + width]
