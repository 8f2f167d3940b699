"""Whether the best trial really beats the defaults, judged on seeds that played no part in choosing it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

import numpy as np

Verdict = Literal["better", "unclear", "worse"]

_CONFIDENCE = 0.95
_SENTENCES = {
    "better": "The tuned settings are better.",
    "unclear": "That is within the noise: the tuned settings have not been shown to be better.",
    "worse": "The defaults are better, and the best trial was lucky.",
}


@dataclass(frozen=True)
class Confirmation:
    """The return of each fresh seed, with the tuned settings and with the defaults. None is a run that failed."""

    tuned: Sequence[float | None]
    defaults: Sequence[float | None]

    @property
    def gain(self) -> float | None:
        """The mean of tuned minus defaults. None if a run failed."""
        return fmean(self._differences) if self._differences else None

    @property
    def margin(self) -> float | None:
        """Half the width of the gain's 95% interval, by Student's t on the paired differences."""
        if not (differences := self._differences):
            return None
        return t_quantile(len(differences) - 1) * stdev(differences) / math.sqrt(len(differences))

    @property
    def verdict(self) -> Verdict:
        if self.gain is None or self.margin is None or abs(self.gain) <= self.margin:
            return "unclear"
        return "better" if self.gain > 0 else "worse"

    @property
    def favours_tuned(self) -> bool:
        """The better bet, proven or not."""
        return self.tuned.count(None) < self.defaults.count(None) if self.gain is None else self.gain > 0

    @property
    def _differences(self) -> list[float]:
        pairs = list(zip(self.tuned, self.defaults, strict=True))
        found = [tuned - default for tuned, default in pairs if tuned is not None and default is not None]
        return found if len(found) == len(pairs) else []

    def __str__(self) -> str:
        scores = f"On {len(self.tuned)} fresh seeds: tuned {_summary(self.tuned)}, defaults {_summary(self.defaults)}."
        if self.gain is None:
            return f"{scores}\nRuns failed, so the two cannot be compared by their returns."
        return f"{scores}\nThe gain is {self.gain:+.4g} +/- {self.margin:.4g} (95%). {_SENTENCES[self.verdict]}"


def _summary(returns: Sequence[float | None]) -> str:
    found = [each for each in returns if each is not None]
    if len(found) < len(returns):
        return f"failed in {len(returns) - len(found)}"
    return f"{fmean(found):.4g} ({min(found):.4g} to {max(found):.4g})"


def t_quantile(freedom: int) -> float:
    """The t that holds 95% of Student's distribution between -t and t."""
    # With t = sqrt(freedom) × tan(angle), the density of the angle is proportional to cos(angle)^(freedom - 1).
    edges = np.linspace(0, math.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(_CONFIDENCE * mass[-1], mass, edges[1:]))
