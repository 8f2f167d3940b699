"""Expectations over a policy's discrete choices, as weighted sums over K candidates."""

import math
from itertools import product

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
    layout = distribution.structure.layout
    if layout.rules:
        few = math.prod(layout.spec.discrete_branches) <= MOST_SUMMED_CHOICES
        return _enumerated(distribution) if few else _sampled(distribution, generator)
    log_probs = distribution.choice_log_probs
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


def _enumerated(distribution: HybridDistribution) -> tuple[Tensor, Tensor]:
    """Every combination, since under rules one branch cannot be varied while the others keep their choices."""
    structure, logits = distribution.structure, distribution.logits
    combinations = list(product(*map(range, structure.layout.spec.discrete_branches)))
    discrete = torch.tensor(combinations, dtype=torch.int64, device=logits.device)[:, None].expand(-1, len(logits), -1)
    # Combinations that differ only in parts that are not in force are one action, which counts once.
    idle = 1 - structure.branches_in_force(structure.one_hot(discrete))
    is_first = (discrete * idle).sum(-1) == 0
    return discrete, distribution.choice_log_prob(discrete).exp() * is_first.float()


def _sampled(distribution: HybridDistribution, generator: Generator) -> tuple[Tensor, Tensor]:
    """REINFORCE, where each sample's baseline is the mean of the others (Kool et al. 2019)."""
    discrete = distribution.sample_choices(generator, _SAMPLES)
    log_prob = distribution.choice_log_prob(discrete)
    score = log_prob - log_prob.detach()  # 0, with the gradient of log_prob
    return discrete, 1 / _SAMPLES + (score - score.mean(0)) / (_SAMPLES - 1)
