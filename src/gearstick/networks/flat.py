"""A network's parameters side by side in memory, so that one operation updates them all."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gearstick.core import GearstickError
from gearstick.networks.user_encoder import user_encoders


class Span(NamedTuple):
    """Parameters that lie side by side: `weights` is their memory, and `place` their part of the network's vector."""

    parameters: list[nn.Parameter]
    weights: Tensor
    place: slice


class FlatParameters:
    """A network's parameters as one vector, in the order of `network.parameters()`.

    Make it once the network is on its device, and before a step that uses the network is traced: it moves the
    parameters into one block of memory. Those that another `FlatParameters` has placed stay where they are, so
    any number of them can share layers. The vector is then made of several spans instead of one.

    What a user's encoder has frozen is left out: it may be large, and needs neither Adam's moments nor averaging.
    """

    def __init__(self, network: nn.Module) -> None:
        frozen = {parameter for encoder in user_encoders(network) for parameter in encoder.frozen}
        self.parameters = [each for each in network.parameters() if each.numel() and each not in frozen]
        self.size = sum(parameter.numel() for parameter in self.parameters)
        _move_together([parameter for parameter in self.parameters if not _is_placed(parameter)])
        self.spans = self.spans_of(lambda parameter: True)

    def spans_of(self, is_wanted: Callable[[nn.Parameter], bool]) -> list[Span]:
        """The wanted parameters, in as few spans as their memory allows."""
        spans: list[Span] = []
        stop = 0
        for parameter in self.parameters:
            start, stop = stop, stop + parameter.numel()
            if not is_wanted(parameter):
                continue
            members = [parameter]
            if spans and spans[-1].place.stop == start and _follows(parameter, spans[-1].weights):
                last = spans.pop()
                members, start = [*last.parameters, parameter], last.place.start
            weights = members[0].data.as_strided([stop - start], [1])
            spans.append(Span(members, weights, slice(start, stop)))
        return spans

    def read(self) -> Tensor:
        """A copy of the vector, (size,)."""
        return torch.cat([span.weights for span in self.spans])

    def write(self, vector: Tensor) -> None:
        for span in self.spans:
            span.weights.copy_(vector[span.place])

    def move_towards(self, other: "FlatParameters", tau: float) -> None:
        """Polyak averaging: self = (1 - tau) self + tau other."""
        if not self.spans:
            return
        vector = other.spans[0].weights if len(other.spans) == 1 else other.read()
        for span in self.spans:
            span.weights.lerp_(vector[span.place], tau)


def flat_parameters(network: nn.Module) -> Tensor:
    """One tensor of which all the network's parameters are views. Ask once it is on its device."""
    spans = FlatParameters(network).spans
    if len(spans) != 1:
        raise GearstickError(
            f"The parameters of {type(network).__name__} are not one tensor: it has none, or shares layers with "
            "another network. Use FlatParameters(network), which has read(), write() and move_towards()."
        )
    return spans[0].weights


def _move_together(parameters: list[nn.Parameter]) -> None:
    if not parameters:
        return
    block = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    pieces = block.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.data = piece.view_as(parameter)
        # An address and not a flag, so that it no longer holds for a copy, or after a move to another device.
        vars(parameter)["flat_address"] = parameter.data_ptr()


def _is_placed(parameter: nn.Parameter) -> bool:
    return vars(parameter).get("flat_address") == parameter.data_ptr()


def _follows(parameter: nn.Parameter, weights: Tensor) -> bool:
    """Whether `parameter` begins where `weights` ends, in the same block."""
    same_block = parameter.untyped_storage().data_ptr() == weights.untyped_storage().data_ptr()
    return same_block and parameter.storage_offset() == weights.storage_offset() + len(weights)
