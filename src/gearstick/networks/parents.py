"""The layers by which a part of the action sees the choices that it comes after."""

import math

import torch
from torch import Tensor, nn

from gearstick.core.rules import Part, Rules
from gearstick.networks.layers import dense

# Beyond this many entries, each is met too seldom to learn an output of its own.
_LARGEST_TABLE = 4096


class AfterParents(nn.Module):
    """What is added to a part's outputs. The choices gate the features, so each can read different ones."""

    def __init__(self, width: int, choices: int, outputs: int) -> None:
        super().__init__()
        self.features = dense(width, width)
        self.gates = dense(choices, width, std=1.0)
        self.output = dense(width, outputs, gain=0.1)

    def forward(self, hidden: Tensor, seen: Tensor) -> Tensor:
        """hidden: (..., width). seen: (..., choices), one-hot for each ancestor, which may have more leading axes."""
        return self.output((self.features(hidden) + self.gates(seen)).relu())


class Children(nn.Module):
    """A head for each discrete part, or for each Box, that has ancestors. A Box has `per_column` outputs for a value.

    A small table of choices gets an output for each entry, which learns fastest. Any other part gets `AfterParents`.
    """

    def __init__(self, width: int, rules: Rules, *, discrete: bool, per_column: int = 1) -> None:
        super().__init__()
        self._layout = layout = rules.layout
        children = [part for part in rules.in_space_order if part.ancestors and bool(part.sizes) == discrete]
        shapes = {part: (*layout.sizes[list(part.given)].tolist(), part.width) for part in children}
        self._shapes = {
            part: shape
            for part, shape in shapes.items()
            if discrete and part.ancestors == part.given and math.prod(shape) <= _LARGEST_TABLE
        }
        self.entries = nn.ModuleList(dense(width, math.prod(shape), gain=0.1) for shape in self._shapes.values())
        self.parts = [part for part in children if part not in self._shapes]
        self.heads = nn.ModuleList(
            AfterParents(width, int(layout.sizes[list(part.ancestors)].sum()), per_column * part.width)
            for part in self.parts
        )

    def forward(self, hidden: Tensor, part: Part, seen: Tensor) -> Tensor:
        return self.heads[self.parts.index(part)](hidden, seen)

    def tables(self, hidden: Tensor) -> dict[Part, Tensor]:
        """(..., *given, n) each."""
        layers = zip(self._shapes.items(), self.entries, strict=True)
        return {part: layer(hidden).unflatten(-1, shape) for (part, shape), layer in layers}

    def for_values(self, hidden: Tensor, chosen: Tensor, output: Tensor) -> Tensor:
        """`output` (..., K, C), with what the choices `chosen` (..., N) add for each Box."""
        starts, sizes = self._layout.starts.tolist(), self._layout.spec.discrete_branches
        for part in self.parts:
            seen = torch.cat([chosen[..., starts[at] : starts[at] + sizes[at]] for at in part.ancestors], -1)
            offsets = self(hidden, part, seen).unflatten(-1, (-1, part.width))
            output = output + nn.functional.pad(
                offsets, (part.dimensions.start, output.shape[-1] - part.dimensions.stop)
            )
        return output
