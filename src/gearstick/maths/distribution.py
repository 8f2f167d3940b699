"""The distribution of a hybrid action: first the choices, then the continuous values given those choices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gearstick.maths.action import Action
from gearstick.maths.families import Family, gumbel_noise
from gearstick.maths.ranges import Range
from gearstick.maths.structure import ActionStructure

# Finite, so that probability × log-probability is 0 and not NaN.
MASKED_LOGIT = -1e30


class PerPart(NamedTuple):
    """One figure for each branch (..., D) and each continuous dimension (..., C)."""

    discrete: Tensor
    continuous: Tensor

    def total(self) -> Tensor:
        return self.discrete.sum(-1) + self.continuous.sum(-1)

    def joined(self) -> Tensor:
        return torch.cat([self.discrete, self.continuous], -1)


class Score(NamedTuple):
    """A part that is not in force has 0 in all three."""

    log_prob: PerPart
    entropy: PerPart
    in_force: PerPart


@dataclass
class HybridDistribution:
    """Masks and bounds live in here, so whatever it gives is legal. Its `Action`s hold raw samples.

    logits, mask: (..., N), True = legal. `parameters_given` maps the one-hot choices in force (..., N) to the
    family's parameters (..., K, C). Choices may have extra leading axes, to try several in the same states.
    """

    structure: ActionStructure
    logits: Tensor
    mask: Tensor | None
    family: Family
    parameters_given: Callable[[Tensor], Tensor]
    bounds: Range

    @cached_property
    def choice_log_probs(self) -> Tensor:
        """(..., N)"""
        return self.structure.log_softmax(self.masked(self.logits))

    def sample(self, generator: Generator) -> Action:
        discrete = self.sample_choices(generator)
        return Action(discrete, self.family.sample(self.parameters(discrete), generator))

    def greedy(self) -> Action:
        discrete = self.choose(self.masked(self.logits))
        return Action(discrete, self.family.greedy(self.parameters(discrete)))

    def choose(self, scores: Tensor) -> Tensor:
        """(..., D): the choices with the highest masked `scores` (..., N). Every action's choices are made here."""
        return self.structure.argmax(scores)

    def noisy_log_probs(self, generator: Generator, *leading: int) -> Tensor:
        """(*leading, ..., N): scores for which `choose` gives a sample (the Gumbel-max trick)."""
        return self.choice_log_probs + gumbel_noise((*leading, *self.logits.shape), generator)

    def sample_choices(self, generator: Generator, *leading: int) -> Tensor:
        """(*leading, ..., D): independent samples of the choices."""
        return self.choose(self.noisy_log_probs(generator, *leading))

    def uniform_choices(self, generator: Generator) -> Tensor:
        """(..., D): every legal choice is as likely as the others, whatever the logits."""
        return self.choose(self.masked(gumbel_noise(self.logits.shape, generator)))

    def parameters(self, discrete: Tensor) -> Tensor:
        """The family's parameters (..., K, C) that go with these choices."""
        return self.parameters_given(self.choices_in_force(discrete))

    def choices_in_force(self, discrete: Tensor) -> Tensor:
        return self.structure.choices_in_force(discrete)

    def score(self, action: Action) -> Score:
        """The log-probability of each part of `action`, and each part's entropy given its choices."""
        structure, log_probs = self.structure, self.choice_log_probs
        chosen = self.choices_in_force(action.discrete_action)
        branches = structure.branches_in_force(chosen)
        dimensions = structure.dimensions_in_force(chosen, self.bounds)
        parameters = self.parameters_given(chosen)
        choice_log_prob = structure.sum(chosen * log_probs)
        value_log_prob = self.family.log_prob(parameters, action.continuous_action) * dimensions
        choice_entropy = -structure.sum(log_probs.exp() * log_probs) * branches
        value_entropy = self.family.entropy(parameters) * dimensions
        return Score(
            log_prob=PerPart(choice_log_prob, value_log_prob),
            entropy=PerPart(choice_entropy, value_entropy),
            in_force=PerPart(branches, dimensions),
        )

    def to_unit(self, raw: Tensor) -> Tensor:
        return self.family.to_unit(raw, self.bounds.open_ended)

    def to_env(self, raw: Tensor) -> Tensor:
        """Raw samples (..., C) in the environment's units, within its bounds."""
        return self.bounds.scale(self.to_unit(raw))

    def masked(self, scores: Tensor) -> Tensor:
        """`scores` (..., N), with those of illegal choices so low that they never win."""
        return scores if self.mask is None else torch.where(self.mask, scores, MASKED_LOGIT)
