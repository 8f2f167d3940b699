"""One file for each algorithm. They share functions, and none imports another."""

from gearstick.algorithms.ppo import PPO
from gearstick.algorithms.protocol import Algorithm, Context, Metrics
from gearstick.core import ConfigError

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
}


def find_algorithm(name: str) -> type[Algorithm]:
    try:
        return ALGORITHMS[str(name).lower()]
    except KeyError:
        raise ConfigError(f"Unknown algorithm {name!r}. Choose one of {', '.join(ALGORITHMS)}.") from None


__all__ = ["ALGORITHMS", "Algorithm", "Context", "Metrics", "find_algorithm"]
