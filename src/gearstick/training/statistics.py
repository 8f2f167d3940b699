"""Figures gathered between two summaries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.core import Stat

RECENT_EPISODES = 100
# Fewer say too little to stop a run or to crown a checkpoint.
_ENOUGH_EPISODES = 20


@dataclass(frozen=True)
class Summary:
    """Means over the period that ends at `steps`, and the `samples` behind some of them."""

    steps: int
    scalars: dict[str, float]
    samples: dict[str, np.ndarray]


class Statistics:
    def __init__(self) -> None:
        self.recent_returns = np.empty(0)
        self.latest: dict[str, float] = {}  # each figure's value in the last summary that had it
        self._totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._samples: dict[str, list[np.ndarray]] = defaultdict(list)

    @property
    def recent_return(self) -> float | None:
        """The mean over the last `RECENT_EPISODES` episodes."""
        return float(self.recent_returns.sum()) / count if (count := len(self.recent_returns)) else None

    @property
    def settled_return(self) -> float | None:
        """`recent_return`, once it rests on enough episodes."""
        return self.recent_return if len(self.recent_returns) >= _ENOUGH_EPISODES else None

    def add_episodes(self, episodes: Episodes) -> None:
        self.recent_returns = np.concatenate([self.recent_returns, episodes.returns])[-RECENT_EPISODES:]
        self._samples["return"].append(episodes.returns)
        self._samples["episode_length"].append(episodes.lengths)
        if (success := episodes.endings.success) is not None:
            self._samples["success_rate"].append(success.copy())
        if (groups := episodes.endings.group_id) is not None and episodes.endings.group_reward is not None:
            # A member that left early has not seen all of it.
            self._samples["group_return"].append(episodes.group_returns[(groups != 0) & episodes.group_over])

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total = self._totals[name]
            total[0] += value
            total[1] += 1

    def add_stats(self, stats: Iterable[Stat]) -> None:
        """The environment's own figures. They are logged as "env/<key>"."""
        for key, value, aggregation in stats:
            name = f"env/{key}"
            if aggregation == "histogram":
                self._samples[name].append(np.array([value]))
            elif aggregation == "mean":
                values, total = value if isinstance(value, list) else [value], self._totals[name]
                total[0] += sum(values)
                total[1] += len(values)
            else:
                self._totals[name] = [value + (self._totals[name][0] if aggregation == "sum" else 0), 1]

    def summarise(self, steps: int) -> Summary:
        """End the period."""
        joined = {name: np.concatenate(parts) for name, parts in self._samples.items()}
        if (success := joined.get("success_rate")) is not None:
            joined["success_rate"] = success[~np.isnan(success)]
        samples = {name: values for name, values in joined.items() if len(values)}
        scalars = {name: float(values.mean()) for name, values in samples.items()}
        scalars |= {name: total / count for name, (total, count) in self._totals.items()}
        self.latest |= scalars
        self._totals.clear()
        self._samples.clear()
        return Summary(steps, scalars, samples)
