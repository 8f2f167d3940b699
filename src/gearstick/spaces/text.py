"""Text as a vector of counts, by feature hashing (Weinberger et al. 2009), so that no vocabulary is needed.

Trained agents depend on every number here but `LONGEST_TEXT`. They must never change.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium.spaces import Space

LONGEST_TEXT = 1024  # characters
_BUCKETS = 128
TEXT_FEATURES = 2 * _BUCKETS
_PRIME = 2**31 - 1
_FACTORS = (1_103_515_245, 742_938_285, 1_343_714_438)


def is_text(space: Any) -> bool:
    """`Text`, or any other space that declares strings, as MiniGrid's `MissionSpace` does."""
    return isinstance(space, Space) and np.dtype(getattr(space, "dtype", None)).kind == "U"


def text_length(space: Space) -> int:
    """How many characters are read."""
    return min(getattr(space, "max_length", LONGEST_TEXT), LONGEST_TEXT)


def buckets(padded: Any, positions: Any) -> tuple[Any, Any]:
    """The two features that each of L characters counts towards. For int64 arrays or tensors.

    One is for the character with its two neighbours, which finds a word wherever it stands. The other is for the
    character at its position, which tells orders apart. `padded` (..., L + 2) holds code points between two zeros.
    """
    before, own, after = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    a, b, c = _FACTORS
    trigram = (a * before + b * own + c * after) % _PRIME % _BUCKETS
    placed = (a * positions + b * own) % _PRIME % _BUCKETS
    return trigram, placed + _BUCKETS


@lru_cache(maxsize=4096)  # A mission stays the same for a whole episode.
def text_features(text: str) -> np.ndarray:
    """(TEXT_FEATURES,) float32. Code point 0 is padding in an exported model, so it counts for nothing."""
    padded = np.array([0, *map(ord, text), 0], np.int64)
    counted = np.stack(buckets(padded, np.arange(len(text))))[:, padded[1:-1] != 0]
    return np.bincount(counted.ravel(), minlength=TEXT_FEATURES).astype(np.float32)
