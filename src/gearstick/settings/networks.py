"""The `network_settings` blocks."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from gearstick.core import ConfigError
from gearstick.settings.fields import ANY_CASE, Block, Integer, Real, derived, describe, parse_count, setting

ContinuousHead = Literal["gaussian", "tanh_gaussian", "beta", "discretised", "ordinal"]
ImageEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]

MOST_LAYERS = 1000


def _parse_reading(value: object) -> str | int:
    if (word := str(value).lower()) in ("vector", "image"):
        return word
    try:
        return parse_count(value)
    except ConfigError:
        raise ConfigError(
            f"expected vector, image or a Sequence's greatest length, but got {describe(value)}"
        ) from None


def _parse_width(value: object) -> int:
    if (width := parse_count(value)) < 1:
        raise ConfigError("a layer's width must be 1 or more")
    return width


def _parse_widths(value: object) -> int | list[int]:
    if not isinstance(value, list | tuple):
        return _parse_width(value)
    if not 1 <= len(value) <= MOST_LAYERS:
        raise ConfigError(f"expected 1 to {MOST_LAYERS:,} widths, such as [256, 128], but got {len(value):,}")
    return [_parse_width(width) for width in value]


@dataclass(frozen=True)
class EncoderClass:
    """A user's encoder that is at hand. A run stores only its `name`, and reading one imports nothing."""

    name: str
    kind: type
    unstored_args: dict[str, Any] = field(default_factory=dict, compare=False)  # those that are not plain data

    def __str__(self) -> str:
        return self.name


def parse_encoder(value: object) -> str | EncoderClass:
    if isinstance(value, type):
        return EncoderClass(f"{value.__module__}:{value.__qualname__}", value)
    if isinstance(value, EncoderClass) or (isinstance(value, str) and all(value.rpartition(":"))):
        return value
    raise ConfigError(
        f'expected an nn.Module class, "module:Name" or "file.py:Name", but got {describe(value)}. '
        "Its arguments go in encoder_args"
    )


NamedEncoder = Annotated[str | EncoderClass, PlainValidator(parse_encoder), PlainSerializer(lambda x: str(x))]
Reading = Annotated[str | int, PlainValidator(_parse_reading)]  # how an observation is to be read
Widths = Annotated[int | list[int], BeforeValidator(_parse_widths)]


class MemorySettings(Block):
    sequence_length: Integer = setting(64, "Steps in one training sequence; at most batch_size.", ge=1)
    memory_size: Integer = setting(128, "Size of the state; the LSTM is half as wide.", ge=2, multiple_of=2)


class EncoderSettings(Block):
    """The body of a network. A reward model has only this."""

    normalize: bool = setting(False, "Standardise vector observations with running statistics.")
    magnify: bool = setting(
        True, "Let `normalize` enlarge what varies by less than 1. For a [Godot game](godot.md) it is off."
    )
    hidden_units: Widths = setting(
        128, "Width of every hidden layer, or a list with one for each. An image's embedding has the first."
    )
    num_layers: Integer = setting(2, "Hidden layers, unless hidden_units lists them; 0 acts as 1.", ge=0)
    vis_encode_type: Annotated[ImageEncoder, ANY_CASE] = setting("simple", "The network that reads images.")
    pad_images: bool = setting(False, "Pad images so that strided convolutions reach their last rows and columns.")
    stretch_images: bool = setting(
        False, "Divide each channel of an image by its largest value so far, for grids of small codes."
    )
    memory: MemorySettings | None = setting(None, "Add an LSTM; `{}` takes its defaults.")
    goal_conditioning_type: Annotated[Literal["hyper", "none"], ANY_CASE] = setting(
        "hyper", "hyper generates the last hidden layer's weights from goal observations."
    )
    deterministic: bool = setting(False, "Take the likeliest action, also while training.")
    activation: Annotated[Literal["swish", "tanh", "relu"], ANY_CASE] = setting(
        "swish", "The function after each hidden layer."
    )

    @property
    def widths(self) -> list[int]:
        """The width of each hidden layer."""
        if isinstance(self.hidden_units, list):
            return list(self.hidden_units)
        return [self.hidden_units] * max(self.num_layers, 1)


class NetworkSettings(EncoderSettings):
    """A policy's body and its action heads."""

    continuous_head: Annotated[ContinuousHead, ANY_CASE] = derived(
        "gaussian", "gaussian; tanh_gaussian for sac", "The distribution of continuous actions."
    )
    bins: Integer = setting(11, "Values for each dimension of a discretised or ordinal head.", ge=2)
    action_range: Real = setting(
        3.0, "A Gaussian sample is clipped to ± this, which is mapped onto the action's bounds.", gt=0
    )
    initial_std: Real = setting(1.0, "A Gaussian's standard deviation at the start, before mapping.", gt=0)
    condition_on_choice: bool = setting(False, "Continuous actions get a mean for each discrete choice.")
    encoder: NamedEncoder | None = setting(
        None, "For `train` and `clone`: [your own nn.Module](networks.md), as its class, module:Name or file.py:Name."
    )
    encoder_args: dict[str, Any] | None = setting(None, "The encoder's arguments, after the observation space.")
    score_choices: bool = setting(
        False, "Score each of 8 or more choices by its own part of the observation, with weights that they all share."
    )
