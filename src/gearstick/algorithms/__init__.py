"""One file for each algorithm. They share functions, and none imports another."""

from pkgutil import resolve_name

from gearstick.algorithms.protocol import Algorithm
from gearstick.compiler.context import Context, Metrics
from gearstick.core import ConfigError

ALGORITHMS = {
    "ppo": "gearstick.algorithms.ppo:PPO",
    "sac": "gearstick.algorithms.sac:SAC",
    "td3": "gearstick.algorithms.td3:TD3",
    "ddpg": "gearstick.algorithms.td3:TD3",
    "pdqn": "gearstick.algorithms.pdqn:PDQN",
    "poca": "gearstick.algorithms.poca:POCA",
    "maddpg": "gearstick.algorithms.maddpg:MADDPG",
}


def find_algorithm(name: str) -> type[Algorithm]:
    if str(name).lower() not in ALGORITHMS:
        raise ConfigError(f"Unknown algorithm {name!r}. Choose one of {', '.join(ALGORITHMS)}.")
    return resolve_name(ALGORITHMS[str(name).lower()])


__all__ = ["ALGORITHMS", "Algorithm", "Context", "Metrics", "find_algorithm"]
