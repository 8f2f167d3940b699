"""How a learning test is judged: by the median of three seeds, so that neither good nor bad luck decides it."""

from statistics import median


def assert_median_above(bar, score):
    """`score` takes a seed. If two seeds fall on one side of `bar`, a third cannot move the median across it."""
    scores = [score(0), score(1)]
    if (scores[0] > bar) != (scores[1] > bar):
        scores.append(score(2))
    assert median(scores) > bar, f"The median of {scores} is not above {bar}."
