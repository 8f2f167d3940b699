"""The contract between an algorithm and training."""

import copy
from collections.abc import Collection
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from gearstick.acting.actor import Actor
from gearstick.algorithms.estimates import Estimator
from gearstick.compiler.context import Context, Metrics
from gearstick.core import BehaviorSpec, ConfigError, Env
from gearstick.experience import Experience, Replay, Table
from gearstick.maths import scheduled
from gearstick.networks import Adam, FlatParameters, Policy
from gearstick.networks.user_encoder import user_encoders
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings, Hyperparameters

Network = TypeVar("Network", bound=nn.Module)


class Target(Generic[Network]):
    """A frozen `copy` that trails a network. Make it once the network is on its device."""

    def __init__(self, network: Network) -> None:
        self.copy, self._network = copy.deepcopy(network).requires_grad_(False), network
        self._trailing, self._leading = FlatParameters(self.copy), FlatParameters(network)
        self._statistics = list(zip(_statistics(self.copy), _statistics(network), strict=True))

    def move(self, tau: float) -> None:
        """Polyak averaging."""
        self._trailing.move_towards(self._leading, tau)
        for trailing, leading in self._statistics:
            trailing.lerp_(leading, tau)

    def reset(self) -> None:
        self.copy.load_state_dict(self._network.state_dict())


def _statistics(network: nn.Module) -> list[Tensor]:
    return [buffer for encoder in user_encoders(network) for buffer in encoder.statistics()]


class BaseAlgorithm(nn.Module):
    """Its state dict is everything that a resumed run needs.

    A subclass names its `Hyperparameters`, gives its defaults, sets `experience` in its constructor, and has an
    `update`. The rest serves as it is for a plain policy that explores by sampling.
    """

    Hyperparameters: ClassVar[type[Hyperparameters]]
    estimator: ClassVar[type[Estimator] | None] = None  # what values a state for `agent.explain`
    # It may say so if it leaves drawing and scoring actions to the policy's distribution, which obeys `action_rules`.
    takes_rules: ClassVar[bool] = False
    experience: Experience  # The collector fills its table.

    @staticmethod
    def default_copies(steps: int) -> int:
        """How many copies of an environment `train` runs."""
        raise NotImplementedError

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        """The settings that `train` puts beneath the user's."""
        raise NotImplementedError

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        """The network that acts, which is all that a loaded agent has. Refuses what the algorithm cannot learn."""
        return Policy(spec, settings.network_settings)

    @classmethod
    def make_actor(cls, policy: Policy, hyperparameters: Any, context: Context) -> Actor:
        """What acts while training."""
        return Actor(policy, context, deterministic=policy.settings.deterministic)

    @classmethod
    def actor_for(cls, policy: Policy, settings: BehaviorSettings, context: Context) -> Actor:
        """The same, for an actor that needs more of the settings."""
        return cls.make_actor(policy, settings.hyperparameters, context)

    @classmethod
    def actor_alone(cls, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> Actor:
        """For a thread or a host, which needs nothing else of the algorithm."""
        return cls.actor_for(cls.make_policy(spec, settings), settings, context)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        check_takes_rules(type(self), spec, settings)
        self.settings, self.hyperparameters = settings, settings.hyperparameters
        self.policy = self.make_policy(spec, settings)
        self.actor = self.actor_for(self.policy, settings, context)
        self.signals = Signals(self.policy, settings, context)
        self._targets: list[Target] = []

    def update(self, steps: int) -> Metrics | None:
        """Learn from `experience` if that is due after so many agent `steps`. Called after each tick, unless idle."""
        raise NotImplementedError

    def enter(self, env: Env) -> None:
        """Called once before training, to refuse an environment or to keep hold of it."""

    def totals(self) -> Metrics:
        """Figures that are logged as they stand at each summary, and not as means over its updates."""
        return {}

    def is_idle(self, steps: int) -> bool:
        """Whether `update` would surely do nothing now. It is asked outside `Isolation`, which takes time to enter."""
        return False

    def sees(self, other: "BaseAlgorithm") -> bool:
        """Whether the critic should see groupmates of a behaviour that `other` trains."""
        return False

    def meet(self, behavior: str, other: "BaseAlgorithm") -> None:
        """From now on it does. The column "mates.<behavior>" will point into the table of `other`."""

    @property
    def table(self) -> Table:
        return self.experience.table

    def learning_rate(self, progress: float) -> float:
        h = self.hyperparameters
        return scheduled(h.learning_rate_schedule, h.learning_rate, 1e-10, progress)

    def add_target(self, network: Network) -> Network:
        """A copy of `network` that follows it at each `move_targets`. Keep it in an attribute, so that it is saved."""
        self._targets.append(Target(network))
        return self._targets[-1].copy

    def move_targets(self, tau: float) -> None:
        for target in self._targets:
            target.move(tau)

    def all_targets(self) -> list[Target]:
        """Those to reset when the networks are given other weights."""
        return list(self._targets)

    def networks(self) -> dict[str, dict[str, Tensor]]:
        """What another run may start from: the tensors of each network, without targets, optimisers or counters."""
        return learned_tensors(self, [target.copy for target in self.all_targets()])


def check_takes_rules(kind: type, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
    if spec.layout.rules and not getattr(kind, "takes_rules", False):
        raise ConfigError(
            f"The environment declares action_rules, but {settings.trainer_type} cannot obey them. Use 'ppo' or 'sac'. "
            "An algorithm of your own that draws and scores with the policy's distribution may set takes_rules = True."
        )


def learned_tensors(algorithm: nn.Module, skipped: Collection[nn.Module]) -> dict[str, dict[str, Tensor]]:
    """By the attribute that holds them, and then by their names in the state dict. Each reward model is apart."""
    networks = {name: {name: x.detach()} for name, x in algorithm.named_parameters(recurse=False)}
    parts = algorithm.named_modules()
    left_out = tuple(f"{name}." for name, part in parts if isinstance(part, Adam | Replay) or part in skipped)
    for name, child in algorithm.named_children():
        models = {f"{name}.{key}": part for key, part in child.named_children()}
        for path, network in (models if isinstance(child, Signals) else {name: child}).items():
            state = network.state_dict(prefix=f"{path}.")
            networks[path] = {key: x for key, x in state.items() if not key.startswith(left_out)}
    return {name: tensors for name, tensors in networks.items() if tensors}
