"""Expectations over a policy's discrete choices, as weighted sums over K candidates."""

import torch
from torch import Generator, Tensor

from gearstick.maths.distribution import HybridDistribution
from gearstick.maths.families import gumbel_noise

# Each candidate costs a pass through a critic, so beyond this many choices a few are sampled instead.
MOST_SUMMED_CHOICES = 24
_SAMPLES = 8


def sample_choices(distribution: HybridDistribution, generator: Generator, *leading: int) -> Tensor:
    """(*leading, ..., D)"""
    log_probs = distribution.choice_log_probs
    return distribution.structure.argmax(log_probs + gumbel_noise((*leading, *log_probs.shape), generator))


def expectation_over_choices(distribution: HybridDistribution, generator: Generator) -> tuple[Tensor, Tensor]:
    """Choices (K, M, D) and weights (K, M) whose weighted sum of any f estimates E[f] and its gradient, unbiased.

    Each branch is summed over exactly while the others keep one sampled choice (Titsias and Lázaro-Gredilla 2015).
    So K is the sum of the branches' sizes and not their product, and with one branch nothing is left to chance.
    """
    branches, log_probs = distribution.structure.layout.branches, distribution.choice_log_probs
    flat = [(index, choice) for index, branch in enumerate(branches) for choice in range(branch.size)]
    tried = [(number, index, choice) for number, (index, choice) in enumerate(flat) if branches[index].size > 1]
    if len(tried) > MOST_SUMMED_CHOICES:
        return _sampled(distribution, generator)
    if not tried:
        return sample_choices(distribution, generator, 1), log_probs.new_ones(1, len(log_probs))
    numbers, indices, choices = torch.tensor(tried, device=log_probs.device).unbind(-1)
    is_summed = indices[:, None, None] == torch.arange(len(branches), device=log_probs.device)
    discrete = torch.where(is_summed, choices[:, None, None], sample_choices(distribution, generator))
    probabilities = log_probs.index_select(-1, numbers).exp().T
    # Every branch gives an estimate of the whole expectation, but only its own share of the gradient.
    estimates = sum(branch.size > 1 for branch in branches)
    return discrete, probabilities - (1 - 1 / estimates) * probabilities.detach()


def _sampled(distribution: HybridDistribution, generator: Generator) -> tuple[Tensor, Tensor]:
    """The score function's gradient, where each sample's baseline is the mean of the others."""
    discrete = sample_choices(distribution, generator, _SAMPLES)
    log_prob = (distribution.choices_in_force(discrete) * distribution.choice_log_probs).sum(-1)
    score = log_prob - log_prob.detach()
    return discrete, 1 / _SAMPLES + (score - score.mean(0)) / (_SAMPLES - 1)
