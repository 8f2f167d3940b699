"""The list of algorithms, and what their `hyperparameters` blocks share. Each has the rest in its own file."""

from collections import UserDict
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from gearstick.core import ConfigError
from gearstick.settings.fields import ANY_CASE, Block, Conflict, Idle, Integer, Real, derived, setting
from gearstick.settings.networks import ContinuousHead

if TYPE_CHECKING:
    from gearstick.settings.behavior import BehaviorSettings

# The one place where an algorithm is registered. By name, so that only using it imports PyTorch.
ALGORITHMS = {
    "ppo": "gearstick.algorithms.ppo:PPO",
    "poca": "gearstick.algorithms.poca:POCA",
    "sac": "gearstick.algorithms.sac:SAC",
    "td3": "gearstick.algorithms.td3:TD3",
    "ddpg": "gearstick.algorithms.td3:DDPG",
    "pdqn": "gearstick.algorithms.pdqn:PDQN",
    "dqn": "gearstick.algorithms.pdqn:DQN",
    "maddpg": "gearstick.algorithms.maddpg:MADDPG",
    "alphazero": "gearstick.algorithms.alphazero:AlphaZero",
    "a0c": "gearstick.algorithms.alphazero:A0C",
}

Schedule = Annotated[Literal["linear", "constant"], ANY_CASE]


def known_algorithm(name: object) -> str:
    """The key of `ALGORITHMS` that `name` is, in any case."""
    key = str(name).lower()
    if key not in ALGORITHMS:
        raise ConfigError(f"Unknown algorithm {name!r}. Choose one of {', '.join(ALGORITHMS)}.")
    return key


class Hyperparameters(Block):
    """What every algorithm has. Its class variables tell the layers below the algorithms what they need to know."""

    default_head: ClassVar[ContinuousHead] = "gaussian"
    has_groups: ClassVar[bool] = False
    uses_replay: ClassVar[bool] = False
    searches: ClassVar[bool] = False  # It acts by planning in copies of the environment.
    learns_std: ClassVar[bool] = True  # False if the policy's spread is a setting
    cannot_clone: ClassVar[str] = ""  # why not, and what to do instead
    limits: ClassVar[dict[str, int]] = {}  # the most that training takes, by key

    batch_size: Integer = setting(1024, "Transitions in one gradient step; at most buffer_size.", ge=1)
    buffer_size: Integer = setting(10240, "Transitions gathered for each update.", ge=1)
    learning_rate: Real = setting(3e-4, "Adam's step size at the start.", ge=0)
    learning_rate_schedule: Schedule = setting("linear", "linear falls to 1e-10 at max_steps.")

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.batch_size > self.buffer_size:
            raise Conflict(
                f"batch_size ({self.batch_size}) is larger than buffer_size ({self.buffer_size}), "
                "so no batch could be drawn. Lower batch_size or raise buffer_size",
                "batch_size",
                "buffer_size",
            )
        return self

    @property
    def critic_count(self) -> int:
        """About how many networks of the policy's size training builds beside it."""
        return 1

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        """The keys of `settings` for which this algorithm has no use. A user who writes one gets a warning."""
        yield from ()


class HindsightSettings(Block):
    share: Real = setting(0.8, "The share of a batch whose goal is swapped for one achieved later.", gt=0, le=1)


class OffPolicyHyperparameters(Hyperparameters):
    """What every algorithm that learns from replay has."""

    uses_replay: ClassVar[bool] = True
    limits: ClassVar[dict[str, int]] = {"critics": 100, "policy_delay": 10_000, "burn_in": 10_000}

    batch_size: Integer = setting(128, "Transitions in one gradient step; at most buffer_size.", ge=1)
    buffer_size: Integer = setting(50000, "Observations that the replay buffer holds.", ge=1)
    learning_rate_schedule: Schedule = setting("constant", "linear falls to 1e-10 at max_steps.")
    buffer_init_steps: Integer = setting(0, "Steps before the first update.", ge=0)
    policy_warmup_steps: Integer = setting(0, "The policy's learning rate rises from 0 over this many steps.", ge=0)
    tau: Real = setting(0.005, "How far the target networks move at each gradient step.", gt=0, le=1)
    steps_per_update: Real = setting(1.0, "Agent steps for each gradient step.", gt=0)
    reward_signal_steps_per_update: Real = derived(
        1.0, "steps_per_update", "Agent steps for each gradient step of the reward models.", gt=0
    )
    save_replay_buffer: bool = setting(False, "Save the replay buffer with checkpoints; load it on resume.")
    n_step: Integer | None = setting(
        1, "Rewards that a target sums before it bootstraps; null follows the rewards.", ge=1, le=1000
    )
    burn_in: Integer = setting(4, "With memory: steps replayed before each sequence, to refresh its state.", ge=0)
    max_grad_norm: Real | None = setting(None, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(False, "The critic learns standardised returns.")
    critic_layer_norm: bool = setting(False, "Normalise the critic's hidden layers.")
    critic_weight_norm: bool = setting(False, "With critic_layer_norm: keep those layers' weights at their first size.")
    categorical_critic: bool = setting(False, "With normalize_returns: the critic learns by cross-entropy, over atoms.")
    hindsight: HindsightSettings | None = setting(
        None, "For `train` only: replay steps as if aimed at the goals that they led to; `{}` takes its defaults."
    )

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        if "reward_signal_steps_per_update" not in self.model_fields_set:
            self.reward_signal_steps_per_update = self.steps_per_update
        return self

    @property
    def critic_count(self) -> int:
        return 2

    @property
    def has_atoms(self) -> bool:
        return self.categorical_critic and self.normalize_returns

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        yield "time_horizon", f"{settings.trainer_type} learns from replay, and bootstraps after n_step"
        for signal in ("curiosity", "rnd"):
            yield f"reward_signals.{signal}.remembered_steps", "replay already holds old steps"
        if not settings.network_settings.memory:
            yield "hyperparameters.burn_in", "the network has no memory"
        if not self.critic_layer_norm:
            yield "hyperparameters.critic_weight_norm", "critic_layer_norm is off"
        if not self.normalize_returns:
            yield "hyperparameters.categorical_critic", "atoms need normalize_returns"
        has_models = settings.reward_signals.active().keys() != {"extrinsic"}
        if not has_models and self.reward_signal_steps_per_update != self.steps_per_update:
            yield "hyperparameters.reward_signal_steps_per_update", "there is no curiosity, rnd or gail"
        if getattr(self, "noise_correlation", 0):
            yield "hyperparameters.pink_warmup", "noise_correlation takes its place"
        if settings.network_settings.deterministic:
            for key in (
                "exploration_noise",
                "noise_correlation",
                "pink_warmup",
                "final_epsilon",
                "exploration_fraction",
            ):
                yield f"hyperparameters.{key}", "a deterministic policy does not explore"


class _Trainers(UserDict[str, type[Hyperparameters]]):
    """For each of `ALGORITHMS`, the class of its hyperparameters: the one that it names, unless one is assigned."""

    def __missing__(self, name: str) -> type[Hyperparameters]:
        return resolve_name(ALGORITHMS[name]).Hyperparameters

    def __contains__(self, name: object) -> bool:
        return name in ALGORITHMS

    def __iter__(self) -> Iterator[str]:
        return iter(ALGORITHMS)

    def __len__(self) -> int:
        return len(ALGORITHMS)

    def copy(self) -> dict[str, type[Hyperparameters]]:  # type: ignore[override]
        return dict(self)

    def clear(self) -> None:
        self.data.clear()


TRAINERS = _Trainers()
