"""What a summary makes of episodes and of the environment's own figures."""

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.core import Stat, Steps
from gearstick.training.statistics import Statistics


def two_episodes(success):
    ones = np.ones(2)
    return Episodes(Steps(np.arange(2), (), ones, success=success), ones, 0 * ones, ones, ones > 0)


def test_the_success_rate_leaves_out_unknown_outcomes_though_the_environment_reuses_its_array():
    statistics, success = Statistics(), np.empty(2, np.float32)
    for success[:] in ([1, np.nan], [0, 1], [np.nan, 1]):
        statistics.add_episodes(two_episodes(success))
    assert statistics.summarise(6).scalars["success_rate"] == 0.75
    statistics.add_episodes(two_episodes(np.full(2, np.nan)))
    assert "success_rate" not in statistics.summarise(8).scalars


def test_an_environment_s_figures_are_aggregated_as_it_asks():
    statistics = Statistics()
    statistics.add_stats([Stat(way, value, way) for value in (1, 6, 2) for way in ("mean", "sum", "latest")])
    assert statistics.summarise(1).scalars == {"env/mean": 3, "env/sum": 9, "env/latest": 2}
