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
from gearstick.maths.sums import Shares, with_columns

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

    `choice_log_probs`, `noisy_log_probs`, `masked` and `choose` take the branches to be independent. The other methods
    also serve an action that has rules: see `RuledDistribution`.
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
        discrete = self.greedy_choices()
        return Action(discrete, self.family.greedy(self.parameters(discrete)))

    def greedy_choices(self) -> Tensor:
        return self.choose(self.masked(self.logits))

    def choose(self, scores: Tensor) -> Tensor:
        """(..., D): the choices with the highest masked `scores` (..., N)."""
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

    def choice_log_prob(self, discrete: Tensor) -> Tensor:
        """(...): of making all these choices."""
        return (self.choices_in_force(discrete) * self.choice_log_probs).sum(-1)

    def log_probs_given(self, discrete: Tensor) -> Tensor:
        """(..., N): of every choice, given those of `discrete` that are made before it."""
        return self.choice_log_probs

    def most_entropy(self, discrete: Tensor) -> Tensor:
        """(..., D): each branch's entropy if all its legal choices were as likely."""
        legal = torch.ones_like(self.logits) if self.mask is None else self.mask.float()
        return self.structure.sum(legal).clamp(min=1).log()

    def allows(self, discrete: Tensor) -> Tensor:
        """(...) bool: whether the choices that are in force are legal."""
        illegal = torch.zeros_like(self.logits) if self.mask is None else 1 - self.mask.float()
        return (self.choices_in_force(discrete) * illegal).sum(-1) == 0

    def bounds_given(self, discrete: Tensor | None) -> Range:
        """The bounds that hold after these choices."""
        return self.bounds

    def score(self, action: Action) -> Score:
        """The log-probability of each part of `action`, and each part's entropy given its choices."""
        structure = self.structure
        chosen = self.choices_in_force(action.discrete_action)
        branches = structure.branches_in_force(chosen)
        dimensions = structure.dimensions_in_force(chosen, self.bounds_given(action.discrete_action))
        parameters = self.parameters_given(chosen)
        choice_log_prob, choice_entropy = self._score_choices(action.discrete_action, chosen)
        value_log_prob = self.family.log_prob(parameters, action.continuous_action) * dimensions
        value_entropy = self.family.entropy(parameters) * dimensions
        return Score(
            log_prob=PerPart(choice_log_prob, value_log_prob),
            entropy=PerPart(choice_entropy * branches, value_entropy),
            in_force=PerPart(branches, dimensions),
        )

    def _score_choices(self, discrete: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Each branch's log-probability, which is 0 unless it is in force, and its entropy."""
        log_probs = self.choice_log_probs
        return self.structure.sum(chosen * log_probs), -self.structure.sum(log_probs.exp() * log_probs)

    def to_unit(self, raw: Tensor, discrete: Tensor | None = None) -> Tensor:
        """Raw samples (..., C) with their bounds at ±1. Bounds that come after a choice need the choices `discrete`."""
        bounds = self.bounds_given(discrete)
        unit = self.family.to_unit(raw, bounds.open_ended)
        for part in self.structure.summed:
            fractions = Shares(part, self.family, bounds).fractions(raw[..., part.dimensions])
            unit = with_columns(unit, part.dimensions, 2 * fractions - 1)
        return unit

    def to_env(self, raw: Tensor, discrete: Tensor | None = None) -> Tensor:
        """Likewise in the environment's units, within its bounds."""
        bounds = self.bounds_given(discrete)
        values = bounds.scale(self.family.to_unit(raw, bounds.open_ended))
        for part in self.structure.summed:
            shares = Shares(part, self.family, bounds).to_env(raw[..., part.dimensions])
            values = with_columns(values, part.dimensions, shares)
        return values

    def masked(self, scores: Tensor) -> Tensor:
        """`scores` (..., N), with those of illegal choices so low that they never win."""
        return scores if self.mask is None else torch.where(self.mask, scores, MASKED_LOGIT)
