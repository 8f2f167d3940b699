"""Expectations over a policy's discrete choices, as weighted sums over K candidates."""

import numpy as np
import torch
from torch import Generator, Tensor

from gearstick.maths.distribution import HybridDistribution

# Each candidate costs a pass through a critic, so beyond this many choices a few are sampled instead.
MOST_SUMMED_CHOICES = 24
_SAMPLES = 8


def expectation_over_choices(distribution: HybridDistribution, generator: Generator) -> tuple[Tensor, Tensor]:
    """Choices (K, M, D) and weights (K, M) whose weighted sum of any f estimates E[f] and its gradient, unbiased.

    Each branch is summed over exactly while the others keep one sampled choice (Titsias and Lázaro-Gredilla 2015).
    So K is the sum of the branches' sizes and not their product, and with one branch nothing is left to chance.
    """
    layout, log_probs = distribution.structure.layout, distribution.choice_log_probs
    # A candidate for each column of the flat mask, except in a branch that offers nothing else.
    columns = np.flatnonzero(layout.sizes[layout.branch_of_choice] > 1)
    if len(columns) > MOST_SUMMED_CHOICES:
        return _sampled(distribution, generator)
    if len(columns) == 0:
        return distribution.sample_choices(generator, 1), log_probs.new_ones(1, len(log_probs))
    branches = layout.branch_of_choice[columns]
    candidates = np.stack([columns, branches, columns - layout.starts[branches]])
    column, branch, choice = torch.tensor(candidates.tolist(), device=log_probs.device)
    is_summed = branch[:, None, None] == torch.arange(len(layout.branches), device=log_probs.device)
    discrete = torch.where(is_summed, choice[:, None, None], distribution.sample_choices(generator))
    probabilities = log_probs.index_select(-1, column).exp().T
    # Every branch gives an estimate of the whole expectation, but only its own share of the gradient.
    estimates = int((layout.sizes > 1).sum())
    return discrete, probabilities - (1 - 1 / estimates) * probabilities.detach()


def _sampled(distribution: HybridDistribution, generator: Generator) -> tuple[Tensor, Tensor]:
    """REINFORCE, where each sample's baseline is the mean of the others (Kool et al. 2019)."""
    discrete = distribution.sample_choices(generator, _SAMPLES)
    log_prob = (distribution.choices_in_force(discrete) * distribution.choice_log_probs).sum(-1)
    score = log_prob - log_prob.detach()  # 0, with the gradient of log_prob
    return discrete, 1 / _SAMPLES + (score - score.mean(0)) / (_SAMPLES - 1)
