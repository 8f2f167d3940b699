"""The `reward_signals` block."""

from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from gearstick.settings.fields import Block, Conflict, Integer, PathText, Real, block, setting
from gearstick.settings.networks import EncoderSettings


class RewardSignalSettings(Block):
    gamma: Real = setting(0.99, "Discount for each step.", ge=0, le=1)
    strength: Real = setting(1.0, "The signal's reward is multiplied by this.")
    network_settings: EncoderSettings = block("The reward model's own network; extrinsic has no use for it.")


class RewardModelSettings(RewardSignalSettings):
    """What the signals that learn have in common."""

    learning_rate: Real = setting(3e-4, "Step size of the reward model.", ge=0)
    encoding_size: Integer | None = setting(
        None, "Older name for hidden_units; counts only if the signal has no network_settings.", ge=1
    )

    @model_validator(mode="after")
    def _apply_encoding_size(self) -> Self:
        if self.encoding_size is not None and not self.network_settings.model_fields_set:
            self.network_settings.hidden_units = self.encoding_size
        return self


class CuriositySettings(RewardModelSettings):
    normalize_bonus: bool = setting(False, "Divide the error by its recent mean, so that strength is the usual bonus.")
    remembered_steps: Integer = setting(
        0, "Without replay: old steps that are kept for half of each batch, so that old places stay familiar.", ge=0
    )


class RNDSettings(CuriositySettings):
    learning_rate: Real = setting(1e-4, "Step size of the reward model.", ge=0)


class GAILSettings(RewardModelSettings):
    demo_path: PathText = setting(..., "A .demo file, a folder of them, or a Minari dataset.")
    use_actions: bool = setting(False, "The discriminator sees actions as well as observations.")
    use_vail: bool = setting(False, "Give the discriminator a variational bottleneck.")
    gradient_penalty: Real = setting(10.0, "Weight of the penalty that keeps the discriminator smooth.", ge=0)
    absorb_endings: bool = setting(
        False, "An episode's last reward counts as if paid for ever, so that the agent gains nothing by lingering."
    )


class RewardSignals(Block):
    extrinsic: RewardSignalSettings | None = setting(None, "The environment's reward.")
    curiosity: CuriositySettings | None = setting(None, "A bonus for transitions that a model mispredicts.")
    rnd: RNDSettings | None = setting(None, "A bonus for rarely seen observations.")
    gail: GAILSettings | None = setting(None, "A bonus for resembling demonstrations.")

    @model_validator(mode="after")
    def _need_a_signal(self) -> Self:
        if not self.model_fields_set:
            self.extrinsic = RewardSignalSettings()
        if not self.active():
            raise Conflict("no signal is left to learn from. Add one, such as `extrinsic: {}`")
        return self

    @model_serializer(mode="wrap")
    def _list_active_signals(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """As in ML-Agents. A missing extrinsic is spelt out, since `train` would add it again."""
        return {name: signal for name, signal in dump(self).items() if signal is not None or name == "extrinsic"}

    def active(self) -> dict[str, RewardSignalSettings]:
        """The signals that exist, by name, always in the same order."""
        return {name: signal for name, signal in self if signal is not None}
