"""The mean and the spread of continuous values as the environment gets them: squashed, clipped, scaled and rounded.

Those steps leave no closed form, so each family is summed over a fine grid of its raw samples.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gearstick.maths.distribution import HybridDistribution
from gearstick.maths.families import Beta, Discretised, Family

_POINTS, _SAMPLES = 2048, 8192
# How many standard deviations the grid reaches from the mean. A skewed Beta has a longer tail.
_GAUSSIAN_REACH, _BETA_REACH = 8, 16


def mean_and_std(distribution: HybridDistribution, discrete: Tensor) -> tuple[Tensor, Tensor]:
    """(C,) float64 each, for a distribution over one state, given the choices `discrete` (1, D)."""
    family, (parameters,) = distribution.family, distribution.parameters(discrete)
    if distribution.structure.summed:  # Shares depend on each other, so no grid serves.
        raw = family.sample(parameters.expand(_SAMPLES, -1, -1), torch.Generator().manual_seed(0)).double()
        log_weights = torch.zeros_like(raw)
    else:
        raw, log_weights = _grid(family, parameters.double())
    values, weights = distribution.to_env(raw, discrete), log_weights.softmax(0)
    mean = (weights * values).sum(0)
    return mean, (weights * (values - mean) ** 2).sum(0).sqrt()


def _grid(family: Family, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Evenly spaced raw samples (points, C), and their log-probabilities up to a constant."""
    if isinstance(family, Discretised):
        bins = torch.arange(family.size).double()[:, None].expand_as(parameters)
        return bins, family._log_probs(parameters).T
    midpoints = (torch.arange(_POINTS).double()[:, None] + 0.5) / _POINTS
    if isinstance(family, Beta):
        mean, total = family.greedy(parameters), (1 + F.softplus(parameters)).sum(0)
        reach = _BETA_REACH * (mean * (1 - mean) / (total + 1)).sqrt()
        low, high = (mean - reach).clamp(min=0), (mean + reach).clamp(max=1)
        raw = low + (high - low) * midpoints
        return raw, family.log_prob(parameters, raw)
    mean, log_std = parameters
    z = _GAUSSIAN_REACH * (2 * midpoints - 1)
    return mean + log_std.exp() * z, -0.5 * z * z
