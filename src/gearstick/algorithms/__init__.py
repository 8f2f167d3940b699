"""One file for each algorithm, with its settings, defaults, networks, losses and update. `base` has their contract."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from torch import Tensor

from gearstick.acting.actor import Actor
from gearstick.algorithms.base import BaseAlgorithm, Target
from gearstick.algorithms.estimates import Estimator
from gearstick.algorithms.plain import Algorithm, adapted
from gearstick.compiler import Isolation
from gearstick.compiler.context import Context, Metrics
from gearstick.core import BehaviorSpec, StorageError
from gearstick.experience import with_prefix
from gearstick.networks import Policy
from gearstick.search.planner import Planner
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


def restore_planner(
    policy: Policy, settings: BehaviorSettings, tensors: Mapping[str, Tensor], context: Context, *, deterministic: bool
) -> Planner:
    """The actor of a trained agent that searches."""
    with Isolation():
        planner = Planner(policy, settings, context, deterministic=deterministic)
        try:
            planner.critic.load_state_dict(with_prefix(tensors, "critic."))
        except RuntimeError as error:
            raise StorageError(
                "The checkpoint's critic does not fit its settings. Undo any edit to its JSON."
            ) from error
    planner.simulations = usual_simulations(settings)
    planner.random_share.zero_()
    return planner


def usual_simulations(settings: BehaviorSettings) -> int:
    """Those with which a trained agent plays, unless it is told otherwise."""
    h: Any = settings.hyperparameters
    if not h.searches:
        return 0
    return h.simulations if h.evaluation_simulations is None else h.evaluation_simulations


def restore_estimator(
    policy: Policy, settings: BehaviorSettings, tensors: Mapping[str, Tensor], *, alone: bool
) -> Estimator | None:
    """None if there is no critic in `tensors`, or if it needs the groupmates of an agent that was not `alone`."""
    kind = find_algorithm(settings.trainer_type).estimator
    if kind is None or (kind.sees_group and not alone):
        return None
    with Isolation():
        estimator = kind(policy, settings)
        return estimator if estimator.restore(tensors) else None


__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "BaseAlgorithm",
    "Context",
    "Estimator",
    "Metrics",
    "Target",
    "find_algorithm",
    "make_actor",
    "policy_actor",
    "restore_estimator",
    "restore_planner",
    "usual_simulations",
]
