"""The `hyperparameters` block of each algorithm."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from gearstick.settings.fields import ANY_CASE, Block, Conflict, Integer, Real, derived, setting
from gearstick.settings.networks import ContinuousHead

Schedule = Annotated[Literal["linear", "constant"], ANY_CASE]


class Hyperparameters(Block):
    """What every algorithm has."""

    default_head: ClassVar[ContinuousHead] = "gaussian"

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


class PPOHyperparameters(Hyperparameters):
    beta: Real = setting(0.005, "Weight of the entropy bonus.", ge=0)
    epsilon: Real = setting(0.2, "How far the probability ratio may leave 1 before it is clipped.", gt=0)
    lambd: Real = setting(0.95, "Lambda of the advantage estimate; lower trusts the critic more.", ge=0, le=1)
    num_epoch: Integer = setting(3, "Passes over the buffer in each update.", ge=1)
    beta_schedule: Schedule = derived("linear", "learning_rate_schedule", "linear takes beta to 1e-5 at max_steps.")
    epsilon_schedule: Schedule = derived(
        "linear", "learning_rate_schedule", "linear takes epsilon to 0.1 at max_steps."
    )
    shared_critic: bool = setting(False, "Put the value heads on the actor's body (ppo only).")
    ratio: Annotated[Literal["per_component", "joint"], ANY_CASE] = setting(
        "per_component", "Clip one ratio for each branch and dimension, or one for the whole action."
    )
    max_grad_norm: Real | None = setting(None, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(False, "The critic learns standardised returns.")
    beta_continuous_scale: Real = setting(1.0, "Weight of the continuous entropy relative to the discrete.", ge=0)

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        for key in {"beta_schedule", "epsilon_schedule"} - self.model_fields_set:
            setattr(self, key, self.learning_rate_schedule)
        return self


class POCAHyperparameters(PPOHyperparameters):
    @model_validator(mode="after")
    def _refuse_shared_critic(self) -> Self:
        if self.shared_critic:
            raise Conflict(
                "poca's critic sees the whole group, so it cannot share the actor's body. Remove this key",
                "shared_critic",
            )
        return self


class SACHyperparameters(Hyperparameters):
    default_head: ClassVar[ContinuousHead] = "tanh_gaussian"

    batch_size: Integer = setting(128, "Transitions in one gradient step; at most buffer_size.", ge=1)
    buffer_size: Integer = setting(50000, "Transitions that the replay buffer holds.", ge=1)
    learning_rate_schedule: Schedule = setting("constant", "linear falls to 1e-10 at max_steps.")
    buffer_init_steps: Integer = setting(0, "Steps before the first update.", ge=0)
    tau: Real = setting(0.005, "How far the target networks move at each gradient step.", gt=0, le=1)
    steps_per_update: Real = setting(1.0, "Agent steps for each gradient step.", gt=0)
    reward_signal_steps_per_update: Real = derived(
        1.0, "steps_per_update", "Agent steps for each gradient step of the reward models.", gt=0
    )
    init_entcoef: Real = setting(1.0, "Entropy coefficient at the start.", gt=0)
    save_replay_buffer: bool = setting(False, "Save the replay buffer with checkpoints; load it on resume.")

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        if "reward_signal_steps_per_update" not in self.model_fields_set:
            self.reward_signal_steps_per_update = self.steps_per_update
        return self


TRAINERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": POCAHyperparameters,
    "sac": SACHyperparameters,
}
