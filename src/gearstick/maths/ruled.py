"""The distribution of an action that has rules. Its parts are drawn in turn, each given the choices before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn

import torch
from torch import Generator, Tensor

from gearstick.core import ConfigError
from gearstick.core.rules import Part, Rules
from gearstick.maths.distribution import MASKED_LOGIT, HybridDistribution
from gearstick.maths.families import gumbel_noise
from gearstick.maths.picks import Independent, Noise, picks_of
from gearstick.maths.ranges import Range

Choices = Mapping[int, Tensor]  # (...) for each branch that is a parent or an arm
# Maps a part and the one-hot choices of its ancestors, side by side, to what is added to its logits.
Offsets = Callable[[Part, Tensor], Tensor]


@dataclass
class RuledDistribution(HybridDistribution):
    """`mask` and `bounds` are as the environment reported them, with tables.

    A child's logits are its share of `logits`, plus its row of `tables` (..., *given, n) or else its `offsets`.
    """

    tables: Mapping[Part, Tensor] = field(default_factory=dict)
    offsets: Offsets | None = None

    @property
    def choice_log_probs(self) -> NoReturn:  # type: ignore[override]
        raise _depends_on_choices()

    def masked(self, scores: Tensor) -> NoReturn:
        raise _depends_on_choices()

    def choose(self, scores: Tensor) -> NoReturn:
        raise _depends_on_choices()

    def greedy_choices(self) -> Tensor:
        return self._draw(None, ())

    def sample_choices(self, generator: Generator, *leading: int) -> Tensor:
        return self._draw(lambda shape: gumbel_noise((*leading, *self._batch, *shape), generator), leading)

    def uniform_choices(self, generator: Generator) -> Tensor:
        return self._uniform.sample_choices(generator)

    def log_probs_given(self, discrete: Tensor) -> Tensor:
        return _joined([picks.log_probs(own) for picks, own in self._each(discrete)], discrete)

    def most_entropy(self, discrete: Tensor) -> Tensor:
        return _joined([picks.uniform_entropy(own) for picks, own in self._uniform._each(discrete)], discrete)

    def allows(self, discrete: Tensor) -> Tensor:
        return self.choice_log_prob(discrete) > MASKED_LOGIT / 2

    def choice_log_prob(self, discrete: Tensor) -> Tensor:
        return self._score_choices(discrete, self.choices_in_force(discrete))[0].sum(-1)

    def bounds_given(self, discrete: Tensor | None) -> Range:
        return self.structure.bounds(self.bounds.low, self.bounds.high, discrete)

    def _score_choices(self, discrete: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        scores = [picks.score(own) for picks, own in self._each(discrete)]
        log_prob, entropy = (_joined([score[i] for score in scores], discrete) for i in range(2))
        return log_prob * self.structure.branches_in_force(chosen), entropy

    def _draw(self, noise: Noise, leading: tuple[int, ...]) -> Tensor:
        drawn: dict[Part, Tensor] = {}
        for part in self._rules.parts:
            if part.sizes:
                choices = {earlier.branches.start: own[..., 0] for earlier, own in drawn.items()}
                drawn[part] = self._picks(part, choices).draw(noise)
        in_order = [drawn[part] for part in self._rules.in_space_order if part.sizes]
        return torch.cat(in_order, -1) if in_order else self.logits.long().expand(*leading, *self._batch, 0)

    def _each(self, discrete: Tensor) -> list[tuple[Independent, Tensor]]:
        """Each discrete part's distribution given the other choices of `discrete`, with its own as one-hot."""
        parts = [part for part in self._rules.in_space_order if part.sizes]
        choices = {parent: discrete[..., parent] for part in parts for parent in part.ancestors}
        one_hot = self.structure.one_hot(discrete)
        return [(self._picks(part, choices), one_hot[..., part.choices]) for part in parts]

    def _picks(self, part: Part, choices: Choices) -> Independent:
        return self._after(part, choices) if part.ancestors else self._without_ancestors[part]

    @cached_property
    def _without_ancestors(self) -> dict[Part, Independent]:
        """These are the same whatever is chosen, so every draw and score shares their work and their gradient."""
        return {part: self._after(part, {}) for part in self._rules.parts if part.sizes and not part.ancestors}

    def _after(self, part: Part, choices: Choices) -> Independent:
        logits, mask = self.logits[..., part.choices], self._row(part, self._masks[part], choices)
        if part in self._additions:
            logits = logits + self._row(part, self._additions[part], choices)
        if part.ancestors and self.offsets and part not in self.tables:
            sizes = self.structure.layout.spec.discrete_branches
            seen = [choices[at][..., None] == torch.arange(sizes[at], device=logits.device) for at in part.ancestors]
            logits = logits + self.offsets(part, torch.cat(seen, -1).float())
        return picks_of(part, self.structure.of_part[part], logits, mask)

    def _row(self, part: Part, table: Tensor, choices: Choices) -> Tensor:
        """(..., n): the row of `table` (..., *given, n) that holds after these `choices`."""
        flat = table.flatten(len(self._batch))
        if flat.shape[-1] == part.width:
            return flat
        row: Tensor | int = 0
        for parent, size in zip(part.given, table.shape[len(self._batch) : -1], strict=True):
            if size > 1:
                row = row * size + choices[parent]
        assert isinstance(row, Tensor)
        columns = row[..., None] * part.width + torch.arange(part.width, device=flat.device)
        return flat.expand(*row.shape, -1).gather(-1, columns)

    @cached_property
    def _masks(self) -> dict[Part, Tensor]:
        """A row that leaves nothing legal is opened. It is read only in an arm that is not chosen, or at an ending."""
        mask, (low, high) = self.mask, self.bounds[:2]
        if mask is None:
            mask = torch.ones((*self._batch, self.structure.layout.mask_size), dtype=torch.bool, device=low.device)
        reported = (None, None) if low is self.structure.low else (low, high)
        masks, possible = self._rules.look_ahead(torch, mask, *reported)
        return {part: table | ~possible[part][..., None] for part, table in masks.items()}

    @cached_property
    def _additions(self) -> dict[Part, Tensor]:
        """`tables`, and for each choice of a parent the soft maximum of the logits that it leaves a Discrete child.

        So a unit is drawn to a good target within its reach, without learning to work that out from the observation.
        """
        rules, additions = self._rules, dict(self.tables)
        for part in reversed(rules.parts):
            if part.given and len(part.sizes) == 1 and not rules.hangs_on_its_arm(part):
                mask = self._masks[part]
                logits = self.logits[..., part.choices].reshape(*self._batch, *[1] * len(part.given), -1)
                logits = torch.where(mask, logits + additions.get(part, 0), MASKED_LOGIT)
                # A mean, so that at first a choice is no likelier for leaving more options.
                parent, prospect = rules.pass_up(part, logits.logsumexp(-1) - mask.float().sum(-1).log())
                additions[parent] = additions.get(parent, 0) + prospect.expand(*prospect.shape[:-1], parent.width)
        return additions

    @property
    def _uniform(self) -> "RuledDistribution":
        return replace(self, logits=torch.zeros_like(self.logits), tables={}, offsets=None)

    @property
    def _rules(self) -> Rules:
        assert self.structure.rules
        return self.structure.rules

    @property
    def _batch(self) -> torch.Size:
        return self.logits.shape[:-1]


def _joined(parts: list[Tensor], discrete: Tensor) -> Tensor:
    """Side by side, each with the leading axes of `discrete`."""
    return torch.cat([part.expand(*discrete.shape[:-1], -1) for part in parts], -1) if parts else discrete.float()


def _depends_on_choices() -> ConfigError:
    return ConfigError(
        "The algorithm scores every choice at once, but under action_rules a choice depends on the others. "
        "Draw with sample_choices and score with choice_log_prob, or use 'ppo' or 'sac'."
    )
