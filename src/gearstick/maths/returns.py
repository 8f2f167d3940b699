"""Returns over linked rows. Each row has the number of the row that comes after it, or -1."""

import numpy as np


def discounted_sums(terms: np.ndarray, decay: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Solve x[i] = terms[i] + decay[i] * x[following[i]], with x = 0 past the end of a chain.

    terms, decay: (rows, S). Each pass doubles how far a row has looked ahead, so a chain of n takes log n.
    """
    # One more row, of zeros, is the row -1 that every chain ends in.
    total, reach = np.zeros((2, len(terms) + 1, *terms.shape[1:]))
    total[:-1], reach[:-1] = terms, decay
    ahead = np.append(following, -1)
    while ahead.max() >= 0:
        total += reach * total.take(ahead, 0)
        reach *= reach.take(ahead, 0)
        ahead = ahead.take(ahead)
    return total[:-1]


def generalised_advantages(
    reward: np.ndarray, value: np.ndarray, discount: np.ndarray, trace: np.ndarray, following: np.ndarray
) -> np.ndarray:
    """GAE (Schulman et al. 2016, eq. 16): the sum over l of (gamma lambda)^l times the TD error l steps later.

    reward, discount: (rows, S), of the step that leaves each row; the discount is gamma, or 0 into a terminal row.
    value: (rows, S). trace: (rows,), lambda, or 0 to cut the trace after that step.
    following: (rows,), the next row of each, or -1.
    The last row of a chain has advantage 0: its value is there for the row before it to bootstrap from.
    """
    td_error = np.where(following[:, None] >= 0, reward + discount * value.take(following, 0) - value, 0.0)
    return discounted_sums(td_error, discount * trace[:, None], following)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """1 - Var(returns - values) / Var(returns): 1 for a perfect critic, 0 for a constant or if returns do not vary."""
    variance = returns.var(dtype=np.float64)
    return float(1 - (returns - values).var(dtype=np.float64) / variance) if variance else 0.0
