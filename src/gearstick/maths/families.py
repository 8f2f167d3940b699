"""Families of distributions over continuous values, one independent value per dimension.

`parameters` is (..., K, C), with K the family's `size`. A *raw* sample (..., C) is what the table stores.
Its *unit* form lies in [-1, 1], and `Range` maps that onto the environment's bounds.
"""

import math
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
EDGE = 1 - 1e-6  # as near to 1 as a value may come where 1 itself would give infinity


class Family(Protocol):
    size: int

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor: ...

    def greedy(self, parameters: Tensor) -> Tensor: ...

    def log_prob(self, parameters: Tensor, raw: Tensor) -> Tensor: ...

    def entropy(self, parameters: Tensor) -> Tensor: ...

    def to_unit(self, raw: Tensor, open_ended: Tensor | None) -> Tensor:
        """Where `open_ended`, ±1 stands for infinity and must not be a likely value."""

    def from_unit(self, unit: Tensor, open_ended: Tensor | None) -> Tensor: ...


def gumbel_noise(shape: tuple[int, ...], generator: Generator) -> Tensor:
    """Added to logits, it makes their argmax a sample. It is bounded, so a masked logit can never win."""
    uniform = torch.rand(shape, generator=generator, device=generator.device)
    return -(-uniform.clamp(1e-12, 1 - 1e-7).log()).log()


def atanh(unit: Tensor) -> Tensor:
    unit = unit.clamp(-EDGE, EDGE)
    return 0.5 * ((1 + unit) / (1 - unit)).log()


class Gaussian:
    """Parameters: mean and log std. A sample is clipped to ±`action_range`, so the bounds can be hit exactly."""

    size = 2

    def __init__(self, action_range: float = 1.0) -> None:
        self.action_range = action_range

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        mean, log_std = parameters.unbind(-2)
        return mean + log_std.exp() * torch.randn(mean.shape, generator=generator, device=mean.device)

    def greedy(self, parameters: Tensor) -> Tensor:
        return parameters.unbind(-2)[0]

    def log_prob(self, parameters: Tensor, raw: Tensor) -> Tensor:
        mean, log_std = parameters.unbind(-2)
        z = (raw - mean) * (-log_std).exp()
        return -0.5 * z * z - (log_std + HALF_LOG_2PI)

    def entropy(self, parameters: Tensor) -> Tensor:
        return parameters.unbind(-2)[1] + (0.5 + HALF_LOG_2PI)

    def to_unit(self, raw: Tensor, open_ended: Tensor | None) -> Tensor:
        unit = raw.clamp(-self.action_range, self.action_range) / self.action_range
        return unit if open_ended is None else torch.where(open_ended, (raw / self.action_range).tanh(), unit)

    def from_unit(self, unit: Tensor, open_ended: Tensor | None) -> Tensor:
        return self.action_range * (unit if open_ended is None else torch.where(open_ended, atanh(unit), unit))


class TanhGaussian(Gaussian):
    """The raw sample is Gaussian; densities are those of its tanh (Haarnoja et al. 2018, appendix C)."""

    # Five-point Gauss-Hermite quadrature for a standard normal, as (point, weight).
    _QUADRATURE = (
        (0.0, 0.5333333),
        (1.3556262, 0.2220759),
        (-1.3556262, 0.2220759),
        (2.8569700, 0.0112574),
        (-2.8569700, 0.0112574),
    )

    def log_prob(self, parameters: Tensor, raw: Tensor) -> Tensor:
        return super().log_prob(parameters, raw) - self.log_jacobian(raw)

    def entropy(self, parameters: Tensor) -> Tensor:
        """The Gaussian's entropy plus the expected log Jacobian, which has no closed form."""
        mean, log_std = parameters.unbind(-2)
        entropy = super().entropy(parameters)
        for point, weight in self._QUADRATURE:
            entropy = entropy + weight * self.log_jacobian(mean + point * log_std.exp())
        return entropy

    def to_unit(self, raw: Tensor, open_ended: Tensor | None) -> Tensor:
        return raw.tanh()

    def from_unit(self, unit: Tensor, open_ended: Tensor | None) -> Tensor:
        return atanh(unit)

    @staticmethod
    def log_jacobian(raw: Tensor) -> Tensor:
        """log(1 - tanh²), in a form that stays finite far out."""
        return 2 * (math.log(2) - raw - F.softplus(-2 * raw))


class Beta:
    """Both shapes are 1 + softplus(parameter) (Chou et al. 2017). The raw sample lies in (0, 1)."""

    size = 2
    # Each try is accepted at least 95% of the time, so all fail in under 1 in 100,000 draws.
    _TRIES = 4

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        # If x ~ Gamma(alpha) and y ~ Gamma(beta), then x / (x + y) ~ Beta(alpha, beta).
        x, y = self._gamma(1 + F.softplus(parameters), generator).unbind(-2)
        return (x / (x + y)).clamp(1 - EDGE, EDGE)

    def greedy(self, parameters: Tensor) -> Tensor:
        alpha, beta = (1 + F.softplus(parameters)).unbind(-2)
        return alpha / (alpha + beta)

    def log_prob(self, parameters: Tensor, raw: Tensor) -> Tensor:
        alpha, beta = (1 + F.softplus(parameters)).unbind(-2)
        raw = raw.clamp(1 - EDGE, EDGE)
        return (alpha - 1) * raw.log() + (beta - 1) * (1 - raw).log() - _log_beta(alpha, beta)

    def entropy(self, parameters: Tensor) -> Tensor:
        alpha, beta = (1 + F.softplus(parameters)).unbind(-2)
        joint = (alpha + beta - 2) * _digamma(alpha + beta)
        return _log_beta(alpha, beta) - (alpha - 1) * _digamma(alpha) - (beta - 1) * _digamma(beta) + joint

    def to_unit(self, raw: Tensor, open_ended: Tensor | None) -> Tensor:
        return 2 * raw - 1

    def from_unit(self, unit: Tensor, open_ended: Tensor | None) -> Tensor:
        return (unit + 1) / 2

    def _gamma(self, alpha: Tensor, generator: Generator) -> Tensor:
        """Marsaglia and Tsang's (2000) rejection sampler, unrolled so that nothing branches on data."""
        d = alpha - 1 / 3
        sample = d
        for _ in range(self._TRIES):
            x = torch.randn(d.shape, generator=generator, device=d.device)
            u = torch.rand(d.shape, generator=generator, device=d.device)
            root = (1 + x / (9 * d).sqrt()).clamp(min=1e-6)
            v = root * root * root
            accepted = u.log() < 0.5 * x * x + d * (1 - v + v.log())
            sample = torch.where(accepted, d * v, sample)
        return sample


# ONNX has no gamma functions. Stirling's series at x + 3 is exact to float32 for x >= 1.
def _log_gamma(x: Tensor) -> Tensor:
    y = x + 3
    series = (1 / 12 - (1 / 360 - 1 / (1260 * y * y)) / (y * y)) / y
    return (y - 0.5) * y.log() - y + HALF_LOG_2PI + series - (x * (x + 1) * (x + 2)).log()


def _digamma(x: Tensor) -> Tensor:
    y = x + 3
    series = 0.5 / y + (1 / 12 - (1 / 120 - 1 / (252 * y * y)) / (y * y)) / (y * y)
    return y.log() - series - 1 / x - 1 / (x + 1) - 1 / (x + 2)


def _log_beta(alpha: Tensor, beta: Tensor) -> Tensor:
    return _log_gamma(alpha) + _log_gamma(beta) - _log_gamma(alpha + beta)


class Discretised:
    """A softmax over evenly spaced values, ends included (Tang and Agrawal 2020). The raw sample is the bin.

    With `ordinal`, neighbouring bins share evidence.
    """

    # On an open-ended dimension the outer bins stop short of infinity: at about ±20.
    _OPEN_REACH = 0.95

    def __init__(self, bins: int, *, ordinal: bool) -> None:
        self.size, self.ordinal = bins, ordinal

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        log_probs = self._log_probs(parameters)
        return (log_probs + gumbel_noise(log_probs.shape, generator)).argmax(-1).float()

    def greedy(self, parameters: Tensor) -> Tensor:
        return self._log_probs(parameters).argmax(-1).float()

    def log_prob(self, parameters: Tensor, raw: Tensor) -> Tensor:
        chosen = raw.long()[..., None] == torch.arange(self.size, device=raw.device)
        return (self._log_probs(parameters) * chosen.float()).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        log_probs = self._log_probs(parameters)
        return -(log_probs.exp() * log_probs).sum(-1)

    def to_unit(self, raw: Tensor, open_ended: Tensor | None) -> Tensor:
        unit = 2 * raw / (self.size - 1) - 1
        return unit if open_ended is None else torch.where(open_ended, unit * self._OPEN_REACH, unit)

    def from_unit(self, unit: Tensor, open_ended: Tensor | None) -> Tensor:
        unit = unit if open_ended is None else torch.where(open_ended, unit / self._OPEN_REACH, unit)
        return ((unit.clamp(-1, 1) + 1) * ((self.size - 1) / 2)).round()

    def _log_probs(self, parameters: Tensor) -> Tensor:
        """(..., C, bins)"""
        logits = parameters.transpose(-1, -2)
        # log sigmoid(x) - log(1 - sigmoid(x)) = x, so the paper's ordinal logits are a running sum plus a constant.
        return (logits.cumsum(-1) if self.ordinal else logits).log_softmax(-1)
