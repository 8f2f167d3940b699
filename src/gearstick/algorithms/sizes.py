"""Limits on the sizes in a behaviour's settings. They are checked by arithmetic, before any memory is spent.

Networks built on PyTorch's meta device would count their own weights, but its first use imports PyTorch's compiler,
which takes about as long as importing PyTorch.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

from torch import Tensor

from gearstick.core import NO_OWNER, BehaviorSpec, ConfigError, ObservationSpec, ObservationType, StorageError
from gearstick.experience.limits import check_fits, memory_bytes
from gearstick.experience.replay import row_bytes
from gearstick.networks.images import SMALLEST_SIDE
from gearstick.settings import BehaviorSettings, CuriositySettings, NetworkSettings
from gearstick.settings.networks import MOST_LAYERS, EncoderSettings
from gearstick.settings.rewards import RewardModelSettings

MOST_WEIGHTS = 250_000_000

# While it trains, a float32 weight also has a gradient, two moments, and a working copy.
_BYTES_PER_WEIGHT = 5 * 4
# A hidden unit has a value before and after its activation, and a gradient.
_BYTES_PER_UNIT = 3 * 4
# Any checkpoint may claim this many weights, as an algorithm need not build the usual policy.
_FEW_WEIGHTS = 2**22
# The filters of each image encoder's last convolution, and the stride of all of them together.
_IMAGE_OUTPUTS = {"simple": (32, 8), "nature_cnn": (64, 8), "resnet": (32, 8), "match3": (144, 1)}


def check_sizes(spec: BehaviorSpec, settings: BehaviorSettings) -> None:
    """Refuse settings whose networks, buffers or batches are beyond the limits or the machine's memory."""
    h, network = settings.hyperparameters, settings.network_settings
    for key, count in h:
        if key in h.limits and count > h.limits[key]:
            raise ConfigError(f"hyperparameters.{key} is {count:,}, but the limit is {h.limits[key]:,}. Lower it.")
    _check_network(spec, network, "network_settings", copies=1 + h.critic_count)

    row = row_bytes(spec, network.memory.memory_size if network.memory else 0)
    # A rollout's table is copied when it grows. Replay checks its own, whose rows it knows exactly.
    if not h.uses_replay:
        check_fits("A rollout", h.buffer_size, 2 * row, "hyperparameters.buffer_size")
    units = (1 + h.critic_count) * sum(network.widths) + _outputs(spec, network)
    check_fits("A batch", h.batch_size, 2 * row + _BYTES_PER_UNIT * units, "hyperparameters.batch_size")

    for name, signal in settings.reward_signals.active().items():
        if isinstance(signal, RewardModelSettings):
            encoder = signal.network_settings.model_copy(update={"memory": None})
            _check_network(spec, encoder, f"reward_signals.{name}.network_settings", copies=2)
        if isinstance(signal, CuriositySettings) and not h.uses_replay:
            check_fits("A sample", signal.remembered_steps, 2 * row, f"reward_signals.{name}.remembered_steps")


def check_saved_size(spec: BehaviorSpec, settings: BehaviorSettings, tensors: Mapping[str, Tensor]) -> None:
    """Refuse a checkpoint whose settings describe a policy with more weights than its `tensors` hold."""
    network = settings.network_settings
    held = sum(tensor.numel() for tensor in tensors.values())
    if network.num_layers > MOST_LAYERS or count_weights(spec, network) > max(held, _FEW_WEIGHTS):
        raise StorageError(
            f"The checkpoint's {held:,} weights do not fit its settings, which describe a far larger network. "
            "Undo any edit to its JSON."
        )


def count_weights(spec: BehaviorSpec, settings: EncoderSettings) -> int:
    """The weights of a policy's or a reward model's dense layers, which are all that can grow large."""
    widths, observations = settings.widths, spec.observation_specs
    if isinstance(settings, NetworkSettings) and settings.encoder:
        observations = ()  # Only building a user's encoder would tell its size.
    images = [each for each in observations if len(each.shape) == 3]
    vectors = [each for each in observations if len(each.shape) == 1]
    inputs = sum(sum(each.categories or each.shape) for each in vectors) + widths[0] * len(images)
    sizes, width = [inputs, *widths], widths[-1]
    weights = sum(_image_features(image, settings.vis_encode_type) for image in images) * widths[0]
    weights += sum(before * after for before, after in pairwise(sizes))
    has_goal = any(each.observation_type is ObservationType.GOAL_SIGNAL for each in (*images, *vectors))
    if has_goal and settings.goal_conditioning_type == "hyper":
        weights += sizes[-2] * width**2  # A layer generates the last layer's weights.
    if settings.memory:
        cells = settings.memory.memory_size // 2
        weights += 4 * cells * (width + cells)
        width = cells
    return weights + width * _outputs(spec, settings)


def _check_network(spec: BehaviorSpec, settings: EncoderSettings, place: str, *, copies: int) -> None:
    """Training builds about `copies` networks of this size."""
    if settings.num_layers > MOST_LAYERS:
        raise ConfigError(f"{place}.num_layers is {settings.num_layers:,}, but the limit is {MOST_LAYERS:,}. Lower it.")
    most = min(MOST_WEIGHTS, memory_bytes() // (copies * _BYTES_PER_WEIGHT))
    if (weights := count_weights(spec, settings)) > most:
        sizes = [f"hidden_units ({max(settings.widths):,})"]
        if isinstance(settings.hidden_units, int):
            sizes.append(f"num_layers ({settings.num_layers:,})")
        if settings.memory:
            sizes.append(f"memory_size ({settings.memory.memory_size:,})")
        if (bins := _bins(settings)) > 1:
            sizes.append(f"bins ({bins:,})")
        limit = "the limit is" if most == MOST_WEIGHTS else "this machine's memory can train"
        raise ConfigError(
            f"{place} describes a network of {weights:,} weights for these spaces, but {limit} {most:,}. "
            f"Lower {' or '.join(sizes)}."
        )


def _image_features(image: ObservationSpec, kind: str) -> int:
    if kind not in _IMAGE_OUTPUTS:
        return math.prod(image.shape)
    filters, stride = _IMAGE_OUTPUTS[kind]
    return filters * math.prod(max((side - SMALLEST_SIDE[kind]) // stride + 1, 0) for side in image.shape[1:])


def _outputs(spec: BehaviorSpec, settings: EncoderSettings) -> int:
    choices, values = spec.layout.choice_count, len(spec.layout.dimensions) * _bins(settings)
    conditioned = isinstance(settings, NetworkSettings) and settings.condition_on_choice
    if conditioned and any(dimension.owner == NO_OWNER for dimension in spec.layout.dimensions):
        values *= 1 + choices
    return choices + values


def _bins(settings: EncoderSettings) -> int:
    if isinstance(settings, NetworkSettings) and settings.continuous_head in ("discretised", "ordinal"):
        return settings.bins
    return 1
