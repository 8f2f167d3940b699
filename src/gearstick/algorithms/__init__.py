"""One file for each algorithm, with its settings, defaults, networks, losses and update. `base` has their contract."""

from pkgutil import resolve_name

from gearstick.acting.actor import Actor
from gearstick.algorithms.base import BaseAlgorithm, Target
from gearstick.algorithms.plain import Algorithm, adapted
from gearstick.compiler import Isolation
from gearstick.compiler.context import Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import ALGORITHMS, known_algorithm


def find_algorithm(name: str) -> type[BaseAlgorithm]:
    kind = resolve_name(ALGORITHMS[known_algorithm(name)])
    return kind if issubclass(kind, BaseAlgorithm) else adapted(kind)


def make_actor(spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> Actor:
    """An actor that explores as the algorithm's own does, once it has loaded that one's weights."""
    with Isolation():
        return find_algorithm(settings.trainer_type).actor_alone(spec, settings, context)


def policy_actor(spec: BehaviorSpec, settings: BehaviorSettings, context: Context, *, deterministic: bool) -> Actor:
    """The policy alone, with weights that are yet to be loaded."""
    with Isolation():
        policy = find_algorithm(settings.trainer_type).make_policy(spec, settings)
        return Actor(policy, context, deterministic=deterministic)


__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "BaseAlgorithm",
    "Context",
    "Metrics",
    "Target",
    "find_algorithm",
    "make_actor",
    "policy_actor",
]
