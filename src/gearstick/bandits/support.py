"""Where a log has support: a model of the actions that were taken in each context."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gearstick.bandits.method import Network
from gearstick.bandits.parts import Choices, Interval, Part
from gearstick.networks import Inputs

RAREST = 0.02  # A cell has support if the log visits it this often, where a uniform draw counts as 1.
_COMPONENTS = 8
_STRETCHES = 10  # A continuous value's curve is about as hard to learn as so many choices.
_CAUTION = 1.5  # standard errors
_PRIOR = 2.0


class Support(Network):
    """A softmax for each branch, and a mixture of truncated Gaussians for each continuous value."""

    def __init__(self, inputs: Inputs, parts: Sequence[Part], width: int) -> None:
        sizes = [part.cells if isinstance(part, Choices) else 3 * _COMPONENTS + 2 for part in parts]
        super().__init__(inputs, parts, sizes, width)

    def prior(self) -> Tensor:
        return _PRIOR * self.squared_weights()

    def log_ratio(self, part: Part, outputs: Tensor, value: Tensor | None = None) -> Tensor:
        """The logarithm of the logged density over the uniform one: (B, 1) at `value`, or (B, K) at every cell."""
        if isinstance(part, Interval):
            return _log_mixture(part, outputs, part.points[None] if value is None else value)
        ratios = outputs.log_softmax(-1) + math.log(part.cells)
        return ratios if value is None else (ratios * part.features(value)).sum(-1, keepdim=True)

    def restrict(self, part: Part, outputs: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, K) each: the doubt about each cell's reward, in units of noise / √rows, and the `widths` with support.

        If no legal cell has support, those that come nearest to it are left.
        """
        log_ratio = self.log_ratio(part, outputs).detach()
        likeliest = torch.where(widths > 0, log_ratio, -1e30).amax(-1, keepdim=True)
        supported = log_ratio >= (likeliest - 1).clamp(max=math.log(RAREST))
        unknowns = part.cells if isinstance(part, Choices) else _STRETCHES
        doubt = _CAUTION * (unknowns / log_ratio.exp().clamp(min=RAREST)).sqrt()
        return doubt, torch.where(supported, widths, 0.0)


def _log_mixture(part: Interval, outputs: Tensor, value: Tensor) -> Tensor:
    """The components start side by side. The context can also move them, and draw them together, all at once."""
    shift, spread, logits, moves, log_stds = outputs[:, None].split([1, 1, *[_COMPONENTS] * 3], -1)
    scale = spread.clamp(-6, 1).exp()
    offsets = torch.linspace(-0.45, 0.45, _COMPONENTS) + 0.1 * moves
    mean = 0.5 + 0.25 * shift + scale * offsets
    std = 0.1 * scale * log_stds.clamp(-6, 2).exp() + 0.5 / part.cells
    margin = 0.5 / part.span if part.integer else 0.0  # A whole number stands for half a unit to each side.
    below, above = (torch.erf((edge - mean) / (std * math.sqrt(2))) for edge in (-margin, 1 + margin))
    mass = ((above - below) / 2).clamp(min=1e-3)
    log_heights = logits.log_softmax(-1) - (mass * std * math.sqrt(2 * math.pi) / (1 + 2 * margin)).log()
    return (log_heights - 0.5 * ((part.unit(value)[..., None] - mean) / std).square()).logsumexp(-1)
