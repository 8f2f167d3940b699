"""Settings that change over a run."""

from typing import Literal


def scheduled(schedule: Literal["linear", "constant"], initial: float, floor: float, progress: float) -> float:
    """The value when `progress` of the run is done. A value that starts below its floor stays where it is."""
    if schedule == "constant" or initial <= floor:
        return initial
    return floor + (initial - floor) * (1 - min(progress, 1.0))
