"""Columns that are not taken as context unasked: what only names a row, and what was not known beforehand.

Each function `by_...` gives the reason, which the user is told, or None.
"""

import re

import numpy as np
import pandas as pd

MAX_CATEGORIES = 1000
ID = re.compile(r"(?i:(^|[\W_])id$)|[a-z]I[dD]$")
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
_DENSITY = re.compile(r"density|pdf|propensity|pscore|probability|prob", re.IGNORECASE)
_FEW = 100  # An id with no more values than this names something that comes again, such as a shop.
_NEAR_ONE = 0.995
_FEWEST_SUMMED = 5


def totals(reward: np.ndarray) -> np.ndarray:
    """Which rows add up the others, as a spreadsheet's first or last may."""
    is_sum = np.isclose(reward, reward.sum() - reward, rtol=1e-3, atol=0) & (abs(reward) == abs(reward).max())
    is_sum[1:-1] = False
    return is_sum & (np.count_nonzero(reward) > _FEWEST_SUMMED)


def by_cells(name: str, cells: pd.Series, is_numeric: bool) -> str | None:
    texts = cells.astype(str)
    if texts.head(100).str.match(_DATE).mean() > 0.5:
        return "holds dates, which will not come again. A weekday or an hour would"
    if ID.search(name) and texts.nunique() > min(_FEW, len(cells) / 2):
        return "looks like an id"
    if not is_numeric and texts.nunique() > min(MAX_CATEGORIES, len(cells) / 2):
        return f"has {texts.nunique():,} different texts, too many to be categories"
    return None


def by_numbers(name: str, values: np.ndarray) -> str | None:
    if np.all(np.diff(np.sort(values)) == 1):
        return "numbers the rows"
    if values.min() > 1e9 and np.ptp(values) < values.min() / 4:
        return "looks like a timestamp, which will not come again. A weekday or an hour would"
    if _DENSITY.fullmatch(name) and 0 < values.min() <= 1:
        return "looks like the density of the action, which `density=` names"
    return None


def by_reward(values: np.ndarray, reward: np.ndarray, *, is_category: bool) -> str | None:
    """An outcome rises and falls with the reward, or tells which rows have the commonest one, such as no sale."""
    ranks = pd.Series(reward).rank()
    if is_category:
        # Each category stands for its mean, which would fit anything if it had only a few rows.
        groups = ranks.groupby(values)
        values = groups.transform("mean").where(groups.transform("size") >= 10, ranks.mean()).to_numpy()
    if np.ptp(values) == 0 or np.ptp(reward) == 0:
        return None
    own, commonest = pd.Series(values).rank(), reward == pd.Series(reward).mode()[0]
    likeness = abs(own.corr(ranks))
    if min(commonest.sum(), (~commonest).sum()) >= max(10, 0.005 * len(reward)):
        # The area under the ROC curve, from the mean ranks.
        likeness = max(likeness, 0.5 + abs(own[commonest].mean() - own[~commonest].mean()) / len(reward))
    return "gives the reward away, as only an outcome of the action could" if likeness > _NEAR_ONE else None
