"""A user's own `nn.Module` in the place of the built-in encoders.

It always runs as in evaluation: dropout is off, and batch norm uses its running statistics. So the network that acts
is the one that learns and the one that is exported. Those statistics are learned as the normaliser's are, from new
observations and between updates.
"""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.core import BehaviorSpec, ConfigError, ObservationSpec
from gearstick.networks.encoder_inputs import as_declared, example_rows
from gearstick.settings.networks import EncoderClass, NetworkSettings
from gearstick.spaces.codec import reading_of
from gearstick.spaces.observations import ObservationCodec

MODULE_KEY = "user.module."  # in a state dict, within the name of each of the user's tensors
_TRIAL_ROWS = 5
_ROWS_FOR_STATISTICS = 256


class EncoderFactory:
    """Builds one behaviour's encoders, as its policy and its critics each have their own, and keeps track of them."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        if spec.observation_space is None:
            raise ConfigError(
                "network_settings.encoder is built from a Gymnasium space, which a behaviour of Unity's does not "
                "have. Remove the key, and choose among the built-in encoders with vis_encode_type."
            )
        if not isinstance(settings.encoder, EncoderClass):  # Only the API imports a name, as it knows whose word it is.
            raise ConfigError(
                f"The encoder {settings.encoder!r:.200} has not been imported. Give network_settings.encoder its class."
            )
        self.kind, self.name = settings.encoder.kind, settings.encoder.kind.__name__
        self.arguments = (settings.encoder_args or {}) | settings.encoder.unstored_args
        self.space = spec.observation_space
        readings = {each.name: reading_of(each) for each in spec.observation_specs}
        self.leaves = ObservationCodec(self.space, readings).leaves
        self.with_statistics: WeakSet[UserEncoder] = WeakSet()
        self._waiting: list[list[Tensor]] = []

    def __deepcopy__(self, memo: dict) -> Self:
        """A target network must not take copies of the critics' encoders with it."""
        return self

    def module(self) -> nn.Module:
        try:
            # Copies, or a pretrained network among the arguments would be shared, and trained in the user's hands.
            return self.kind(copy.deepcopy(self.space), **copy.deepcopy(self.arguments)).float().cpu()
        except Exception as error:
            call = ", ".join(["observation_space", *(f"{name}=..." for name in self.arguments)])
            raise ConfigError(
                f"network_settings.encoder: {self.name}({call}) raised {error!r:.500}. "
                f"Correct the class or encoder_args. The space is {self.space!s:.300}."
            ) from error

    def observe(self, features: list[Tensor], *, last: bool) -> None:
        """Learn statistics from new rows, once there are enough of them or they are the `last`."""
        self._waiting.append(features)
        count = sum(len(each[0]) for each in self._waiting)
        if count < (2 if last else _ROWS_FOR_STATISTICS):
            return
        columns, batches = [torch.cat(each) for each in zip(*self._waiting, strict=True)], count // _ROWS_FOR_STATISTICS
        self._waiting = []
        for rows in torch.randperm(count, generator=torch.Generator().manual_seed(0)).tensor_split(batches or 1):
            for encoder in self.with_statistics:
                encoder.learn_statistics([column[rows] for column in columns])


@dataclass(frozen=True)
class EncodedSpec(ObservationSpec):
    """An input that goes to the encoder that `factory` builds."""

    factory: EncoderFactory | None = field(default=None, compare=False, repr=False)


class UserEncoder(nn.Module):
    """Maps the stored form (B, *shape) of each leaf of the observation to (B, size)."""

    def __init__(self, factory: EncoderFactory) -> None:
        super().__init__()
        self._factory, self.module = factory, factory.module()
        _register_loose_tensors(self.module)
        # By way of train(), since a class may override that to keep a pretrained part as it is.
        self.module.train()
        self._norms: list[Any] = [layer for layer in self.module.modules() if _learns_statistics(layer)]
        _set_to_evaluation(self.module)
        self.size = self._try_out()
        self.frozen = [parameter for parameter in self.module.parameters() if not parameter.requires_grad]
        if self._norms:
            factory.with_statistics.add(self)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return self.module(self.observations(features)).float()

    def observations(self, features: Sequence[Tensor]) -> Any:
        return as_declared(self._factory.space, self._factory.leaves, features)

    def train(self, mode: bool = True) -> Self:
        return self

    def statistics(self) -> list[Tensor]:
        """The running means and variances that `learn_statistics` moves."""
        return [buffer for layer in self._norms for buffer in (layer.running_mean, layer.running_var)]

    @torch.no_grad()
    def learn_statistics(self, features: Sequence[Tensor]) -> None:
        with ExitStack() as hooks:
            for layer in self._norms:
                hooks.enter_context(layer.register_forward_pre_hook(_move_statistics))
            self(features)

    @torch.no_grad()
    def _try_out(self) -> int:
        """The number of features. Refuses what would fail later, or would go wrong in silence."""
        rng = np.random.default_rng(0)
        rows = [torch.from_numpy(example_rows(leaf, _TRIAL_ROWS, rng)) for leaf in self._factory.leaves]
        together = self._try_on(rows)
        if not together.isfinite().all():
            raise self._error("returns NaN or infinity. Correct its forward")
        if not _alike(together, self._try_on(rows)):
            raise self._error(
                "gives another result each time, in evaluation mode. Use nn.Dropout, or pass training=self.training"
            )
        if not _alike(together[-2:], self._try_on([x[-2:] for x in rows])):
            raise self._error(
                "mixes the rows of a batch, which are different agents. Give attention and recurrent layers "
                "batch_first=True, and let batch norm track running statistics"
            )
        if not self._try_on([torch.zeros_like(x[:1]) for x in rows]).isfinite().all():
            raise self._error(
                "returns NaN or infinity for an observation of zeros, with which batches are padded. "
                "Keep it from dividing by zero, as with count.clamp(min=1)"
            )
        return together.shape[1]

    def _try_on(self, rows: list[Tensor]) -> Tensor:
        count, obs = len(rows[0]), self.observations(rows)
        given = _described(obs)
        try:
            result = self.module(obs)
        except Exception as error:
            raise self._error(f"raised {error!r:.500} when given {given:.300}. Correct its forward") from error
        is_matrix = isinstance(result, Tensor) and result.ndim == 2 and result.is_floating_point()
        if not (is_matrix and len(result) == count and result.shape[1]):
            raise self._error(
                f"returns {_described(result):.300} when given {given:.300}. "
                f"Return one float tensor of shape ({count}, features)"
            )
        return result.float()

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"network_settings.encoder: {self._factory.name} {problem}.")


def user_encoders(network: nn.Module) -> list[UserEncoder]:
    return [part for part in network.modules() if isinstance(part, UserEncoder)]


def all_finite(tensors: dict[str, Tensor]) -> bool:
    """Of a state dict. A user's encoder may hold infinities, as an attention mask does."""
    return all(not x.isnan().any() if MODULE_KEY in name else x.isfinite().all() for name, x in tensors.items())


def _register_loose_tensors(module: nn.Module) -> None:
    """A tensor in a plain attribute would not be saved, and a random one would differ in the loaded agent."""
    for part in module.modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, Tensor) and not value.requires_grad:
                delattr(part, name)
                part.register_buffer(name, value.contiguous())


def _learns_statistics(layer: Any) -> bool:
    is_frozen = any(not parameter.requires_grad for parameter in layer.parameters(recurse=False))
    return (
        isinstance(layer, nn.modules.batchnorm._NormBase)
        and layer.track_running_stats
        and layer.training
        and not is_frozen
    )


def _move_statistics(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    """Move a batch norm's statistics towards those of its input, and its weights so that its output stays as it was.

    Otherwise each move would undo some of what has been learned, and PPO fails to learn even simple tasks.
    Only a new layer's first batch changes its output.
    """
    old_mean, old_std = layer.running_mean.clone(), (layer.running_var + layer.eps).sqrt()
    is_new = not old_mean.any() and bool((layer.running_var == 1).all())
    layer.num_batches_tracked += 1
    share = 1.0 if is_new else layer.momentum or 1 / int(layer.num_batches_tracked)
    nn.functional.batch_norm(inputs[0], layer.running_mean, layer.running_var, training=True, momentum=share)
    if not is_new and layer.weight is not None and layer.bias is not None:
        layer.bias.add_(layer.weight * (layer.running_mean - old_mean) / old_std)
        layer.weight.mul_((layer.running_var + layer.eps).sqrt() / old_std)


def _set_to_evaluation(module: nn.Module) -> None:
    module.eval()
    for layer in module.modules():
        layer.training = isinstance(layer, nn.RNNBase)  # cuDNN has no gradient for one in evaluation mode.
        if isinstance(layer, nn.RNNBase):
            layer.dropout = 0.0
        elif isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False  # Its test for that shortcut reads the mask, and so cannot be compiled.


def _alike(a: Tensor, b: Tensor) -> bool:
    """But for rounding, which depends on the size of the batch."""
    return a.shape == b.shape and bool((a - b).abs().max() <= 1e-3 * a.abs().max() + 1e-6)


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_described(part)}" for key, part in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "(" + ", ".join(map(_described, value)) + ")"
    return f"a {type(value).__name__}"
