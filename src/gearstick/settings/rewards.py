"""The `reward_signals` block."""

from typing import Self

from pydantic import model_validator

from gearstick.settings.fields import Block, Conflict, Integer, Real, Text, block, setting
from gearstick.settings.networks import EncoderSettings


class RewardSignalSettings(Block):
    gamma: Real = setting(0.99, "Discount for each step.", ge=0, le=1)
    strength: Real = setting(1.0, "The signal's reward is multiplied by this.")
    network_settings: EncoderSettings = block("The reward model's own network; extrinsic has no use for it.")


class CuriositySettings(RewardSignalSettings):
    learning_rate: Real = setting(3e-4, "Step size of the reward model.", ge=0)
    encoding_size: Integer | None = setting(
        None, "Older name for hidden_units; counts only if the signal has no network_settings.", ge=1
    )

    @model_validator(mode="after")
    def _apply_encoding_size(self) -> Self:
        if self.encoding_size is not None and not self.network_settings.model_fields_set:
            self.network_settings.hidden_units = self.encoding_size
        return self


class RNDSettings(CuriositySettings):
    learning_rate: Real = setting(1e-4, "Step size of the reward model.", ge=0)


class GAILSettings(CuriositySettings):
    demo_path: Text = setting(..., "A .demo file, or a folder of them.")
    use_actions: bool = setting(False, "The discriminator sees actions as well as observations.")
    use_vail: bool = setting(False, "Give the discriminator a variational bottleneck.")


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

    def active(self) -> dict[str, RewardSignalSettings]:
        """The signals that exist, by name, always in the same order."""
        return {name: signal for name, signal in self if signal is not None}
