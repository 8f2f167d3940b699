"""The `hyperparameters` block of each algorithm."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from gearstick.settings.fields import ANY_CASE, Block, Conflict, Idle, Integer, Real, derived, setting
from gearstick.settings.networks import ContinuousHead

if TYPE_CHECKING:
    from gearstick.settings.behavior import BehaviorSettings

Schedule = Annotated[Literal["linear", "constant"], ANY_CASE]


class Hyperparameters(Block):
    """What every algorithm has."""

    default_head: ClassVar[ContinuousHead] = "gaussian"
    has_groups: ClassVar[bool] = False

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

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        """The keys of `settings` for which this algorithm has no use. A user who writes one gets a warning."""
        yield from ()


class PPOHyperparameters(Hyperparameters):
    beta: Real = setting(0.005, "Weight of the entropy bonus.", ge=0)
    epsilon: Real = setting(0.2, "How far the probability ratio may leave 1 before it is clipped.", gt=0)
    lambd: Real = setting(0.95, "Lambda of the advantage estimate; lower trusts the critic more.", ge=0, le=1)
    num_epoch: Integer = setting(3, "Passes over the buffer in each update.", ge=1)
    beta_schedule: Schedule = derived("linear", "learning_rate_schedule", "linear takes beta to 1e-5 at max_steps.")
    epsilon_schedule: Schedule = derived(
        "linear", "learning_rate_schedule", "linear takes epsilon to 0.1 at max_steps."
    )
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")
    ratio: Annotated[Literal["per_component", "joint"], ANY_CASE] = setting(
        "per_component", "Clip one ratio for each branch and dimension, or one for the whole action."
    )
    max_grad_norm: Real | None = setting(None, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(False, "The critic learns standardised returns.")
    beta_fraction: Real = setting(1.0, "The share of max_steps over which a linear beta falls.", gt=0, le=1)
    beta_continuous_scale: Real = setting(1.0, "Weight of the continuous entropy relative to the discrete.", ge=0)
    kl_penalty: Real = setting(0.0, "Weight of a penalty on the KL divergence from the policy before the update.", ge=0)

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        for key in {"beta_schedule", "epsilon_schedule"} - self.model_fields_set:
            setattr(self, key, self.learning_rate_schedule)
        return self

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        if self.beta_schedule == "constant":
            yield "hyperparameters.beta_fraction", "beta_schedule is constant"


class POCAHyperparameters(PPOHyperparameters):
    has_groups: ClassVar[bool] = True
    refused: ClassVar[dict[str, str]] = {
        "shared_critic": "poca's critic sees the whole group, so it cannot share the actor's body"
    }


class OffPolicyHyperparameters(Hyperparameters):
    """What every algorithm that learns from replay has."""

    batch_size: Integer = setting(128, "Transitions in one gradient step; at most buffer_size.", ge=1)
    buffer_size: Integer = setting(50000, "Observations that the replay buffer holds.", ge=1)
    learning_rate_schedule: Schedule = setting("constant", "linear falls to 1e-10 at max_steps.")
    buffer_init_steps: Integer = setting(0, "Steps before the first update.", ge=0)
    tau: Real = setting(0.005, "How far the target networks move at each gradient step.", gt=0, le=1)
    steps_per_update: Real = setting(1.0, "Agent steps for each gradient step.", gt=0)
    reward_signal_steps_per_update: Real = derived(
        1.0, "steps_per_update", "Agent steps for each gradient step of the reward models.", gt=0
    )
    save_replay_buffer: bool = setting(False, "Save the replay buffer with checkpoints; load it on resume.")
    n_step: Integer = setting(1, "Rewards that a target sums before it bootstraps.", ge=1, le=1000)
    burn_in: Integer = setting(4, "With memory: steps replayed before each sequence, to refresh its state.", ge=0)
    max_grad_norm: Real | None = setting(None, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(False, "The critic learns standardised returns.")
    critic_layer_norm: bool = setting(False, "Normalise the critic's hidden layers.")

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        if "reward_signal_steps_per_update" not in self.model_fields_set:
            self.reward_signal_steps_per_update = self.steps_per_update
        return self

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        yield "time_horizon", f"{settings.trainer_type} learns from replay, and bootstraps after n_step"
        for signal in ("curiosity", "rnd"):
            yield f"reward_signals.{signal}.remembered_steps", "replay already holds old steps"
        if not settings.network_settings.memory:
            yield "hyperparameters.burn_in", "the network has no memory"
        has_models = settings.reward_signals.active().keys() != {"extrinsic"}
        if not has_models and self.reward_signal_steps_per_update != self.steps_per_update:
            yield "hyperparameters.reward_signal_steps_per_update", "there is no curiosity, rnd or gail"
        if settings.network_settings.deterministic:
            for key in ("exploration_noise", "noise_correlation", "final_epsilon", "exploration_fraction"):
                yield f"hyperparameters.{key}", "a deterministic policy does not explore"


def idle_with_action_noise(settings: "BehaviorSettings") -> Idle:
    """For an actor that gives one action, to which exploration_noise is added."""
    yield "network_settings.action_range", f"{settings.trainer_type}'s actor gives values between -1 and 1"
    yield "network_settings.initial_std", f"{settings.trainer_type} explores by exploration_noise"


_CORRELATION = "How much of one step's exploration noise carries over to the next."
_DELAY = "The critics' gradient steps for each of the actor's."
_NOISE = "Standard deviation of the exploration noise, where an action's bounds are -1 and 1."


class SACHyperparameters(OffPolicyHyperparameters):
    default_head: ClassVar[ContinuousHead] = "tanh_gaussian"

    init_entcoef: Real = setting(1.0, "Entropy coefficient at the start.", gt=0)
    discrete_entropy_target: Real = setting(0.2, "As a share of ln(legal choices), for each branch.", ge=0, lt=1)
    continuous_entropy_target: Real = setting(-1.0, "In nats for each dimension; uniform has 0.69.", lt=0.69)
    entropy_target_schedule: Schedule = setting("constant", "linear starts the targets high and ends at their values.")
    policy_delay: Integer = setting(1, _DELAY, ge=1)
    noise_correlation: Real = setting(0.0, _CORRELATION, ge=0, lt=1)


class TD3Hyperparameters(OffPolicyHyperparameters):
    critics: Integer = setting(2, "Critics, of whose estimates a target takes the lowest.", ge=1)
    policy_delay: Integer = setting(2, _DELAY, ge=1)
    exploration_noise: Real = setting(0.1, _NOISE, gt=0)
    noise_correlation: Real = setting(0.0, _CORRELATION, ge=0, lt=1)
    target_noise: Real = setting(0.2, "Standard deviation of the noise on a target's action.", ge=0)
    target_noise_clip: Real = setting(0.5, "That noise is clipped to ± this.", ge=0)

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        yield from super().idle_keys(settings)
        yield from idle_with_action_noise(settings)
        yield "network_settings.condition_on_choice", f"{settings.trainer_type} makes no discrete choices"
        if not self.target_noise:
            yield "hyperparameters.target_noise_clip", "target_noise is 0"


class DDPGHyperparameters(TD3Hyperparameters):
    critics: Integer = setting(1, "Critics, of whose estimates a target takes the lowest.", ge=1)
    policy_delay: Integer = setting(1, _DELAY, ge=1)
    target_noise: Real = setting(0.0, "Standard deviation of the noise on a target's action.", ge=0)


class PDQNHyperparameters(OffPolicyHyperparameters):
    multi_pass: bool = setting(True, "Value each choice with only its own parameters; false shows the critic all.")
    exploration_noise: Real = setting(0.1, _NOISE, gt=0)
    final_epsilon: Real = setting(0.02, "The chance of a random action falls from 1 to this.", ge=0, le=1)
    exploration_fraction: Real = setting(0.3, "The share of max_steps over which it falls.", gt=0, le=1)

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        yield from super().idle_keys(settings)
        yield from idle_with_action_noise(settings)


class MADDPGHyperparameters(OffPolicyHyperparameters):
    has_groups: ClassVar[bool] = True

    exploration_noise: Real = setting(0.1, _NOISE, gt=0)
    gumbel_temperature: Real = setting(1.0, "Temperature of the relaxed choices that carry the gradient.", gt=0)
    beta: Real = setting(0.1, "Weight of the entropy bonus on choices; it falls to a tenth at max_steps.", ge=0)

    def idle_keys(self, settings: "BehaviorSettings") -> Idle:
        yield from super().idle_keys(settings)
        yield from idle_with_action_noise(settings)


TRAINERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": POCAHyperparameters,
    "sac": SACHyperparameters,
    "td3": TD3Hyperparameters,
    "ddpg": DDPGHyperparameters,
    "pdqn": PDQNHyperparameters,
    "maddpg": MADDPGHyperparameters,
}
