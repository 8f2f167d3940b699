"""The network that acts: raw observations in, a distribution over legal actions out."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Generator, Tensor, nn

from gearstick.core import BehaviorSpec
from gearstick.maths import (
    Action,
    ActionStructure,
    Beta,
    Discretised,
    Family,
    Gaussian,
    HybridDistribution,
    RuledDistribution,
    TanhGaussian,
)
from gearstick.networks.body import Body
from gearstick.networks.choices import ChoiceScorer, descriptions
from gearstick.networks.inputs import Inputs
from gearstick.networks.layers import dense
from gearstick.networks.parents import Children
from gearstick.settings import NetworkSettings


def _family(settings: NetworkSettings) -> Family:
    match settings.continuous_head:
        case "tanh_gaussian":
            return TanhGaussian()
        case "beta":
            return Beta()
        case "discretised" | "ordinal":
            return Discretised(settings.bins, ordinal=settings.continuous_head == "ordinal")
    return Gaussian(settings.action_range)


class ContinuousHead(nn.Module):
    """The family's parameters (..., K, C), plus an offset for each choice made where values are shared.

    Unless `state_dependent_std`, a Gaussian's log std is a free parameter and not an output of the network.
    """

    def __init__(
        self, width: int, structure: ActionStructure, settings: NetworkSettings, state_dependent_std: bool
    ) -> None:
        super().__init__()
        self.family = _family(settings)
        gaussian = isinstance(self.family, Gaussian)
        free_std = gaussian and not state_dependent_std
        size = len(structure.layout.dimensions)
        choices = structure.layout.choice_count if settings.condition_on_choice and structure.has_shared_values else 0
        self._shape = (1 if free_std else self.family.size, size)  # what the network puts out
        self._initial_log_std = math.log(settings.initial_std) if gaussian else None
        self.output = dense(width, math.prod(self._shape), gain=0.2)
        self.output_by_choice = dense(width, choices * math.prod(self._shape), gain=0.02) if choices else None
        self.log_std = nn.Parameter(torch.zeros(size)) if free_std else None
        self.log_std_by_choice = nn.Parameter(torch.zeros(choices, size)) if free_std and choices else None
        rules = structure.rules
        self.after_parents = Children(width, rules, discrete=False, per_column=self._shape[0]) if rules else None
        self.sees_choices = bool(choices or (self.after_parents and self.after_parents.parts))

    def forward(self, hidden: Tensor, chosen: Tensor) -> Tensor:
        """hidden: (..., width). chosen: (..., N) one-hot, which may have further leading axes."""
        output = self.output(hidden)
        if self.output_by_choice is not None:
            offsets = self.output_by_choice(hidden).unflatten(-1, (chosen.shape[-1], -1))
            output = output + (chosen[..., None] * offsets).sum(-2)
        output = output.expand(*chosen.shape[:-1], -1).unflatten(-1, self._shape)
        if self.after_parents is not None:
            output = self.after_parents.for_values(hidden, chosen, output)
        if self._initial_log_std is None:  # not a Gaussian
            return output
        mean, *rest = output.unbind(-2)
        log_std = rest[0] if self.log_std is None else self.log_std
        if self.log_std_by_choice is not None:
            log_std = log_std + chosen @ self.log_std_by_choice
        log_std = (log_std + self._initial_log_std).clamp(-20.0, 2.0)
        return torch.stack([mean, log_std.expand_as(mean)], -2)


class Policy(nn.Module):
    """A batch holds "obs.<i>" and "memory", and may hold "mask", "low" and "high": the table's columns.

    The batch's memory may be wider than `memory_size`: the policy's share comes first, a critic's after it.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, *, state_dependent_std: bool = False) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.structure = ActionStructure(spec.layout)
        self.inputs = Inputs(spec, settings)
        self.body = Body(self.inputs.specs, settings)
        self.logits = dense(self.body.size, spec.layout.choice_count, gain=0.1)
        self.continuous = ContinuousHead(self.body.size, self.structure, settings, state_dependent_std)
        rules = self.structure.rules
        self.after_parents = Children(self.body.size, rules, discrete=True) if rules else None
        self.described = descriptions(self.inputs.specs, spec.layout) if settings.score_choices else None
        self.scorer = ChoiceScorer(self.described) if self.described else None
        self.memory_size = self.body.memory_size
        # What the collector stores in every row, and all that a batch needs.
        self.columns = [*self.inputs.columns, "memory", *(["mask"] if spec.layout.branches else [])]

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[HybridDistribution, Tensor]:
        """The distribution of actions, and the policy's next memory."""
        hidden, memory = self.encode(self.inputs(batch), batch["memory"])
        return self.distribution(hidden, batch), memory

    def encode(self, features: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """The body's encoding, followed by a score for each choice if there is a `scorer`; and the next memory."""
        hidden, memory = self.body(features, memory[..., : self.memory_size])
        if self.scorer is not None:
            hidden = torch.cat([hidden, self.scorer(self.scorer.described(features)).squeeze(-2)], -1)
        return hidden, memory

    def distribution(self, hidden: Tensor, batch: Mapping[str, Tensor]) -> HybridDistribution:
        if self.scorer is None:
            logits = self.logits(hidden)
        else:
            hidden, scores = hidden.split([self.body.size, self.logits.out_features], -1)
            logits = self.scorer.joined(scores, self.logits(hidden))
        parts = (
            self.structure,
            logits,
            batch.get("mask"),
            self.continuous.family,
            partial(self.continuous, hidden),
            self.structure.bounds(batch.get("low"), batch.get("high")),
        )
        if self.after_parents is None:
            return HybridDistribution(*parts)
        return RuledDistribution(*parts, self.after_parents.tables(hidden), partial(self.after_parents, hidden))

    @torch.no_grad()
    def act(self, batch: Mapping[str, Tensor], generator: Generator | None) -> dict[str, Tensor]:
        """One step for the collector: sampled, or greedy without a generator."""
        distribution, memory = self(batch)
        action = distribution.greedy() if generator is None else distribution.sample(generator)
        return decision(distribution, action, memory)


def decision(distribution: HybridDistribution, action: Action, memory: Tensor) -> dict[str, Tensor]:
    """What every acting step gives the collector. "continuous" is raw; "scaled" goes to the environment."""
    return {
        "discrete": action.discrete_action,
        "continuous": action.continuous_action,
        "scaled": distribution.to_env(action.continuous_action, action.discrete_action),
        "next_memory": memory,
    }
