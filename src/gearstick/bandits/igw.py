"""Capped inverse-gap weighting (Rucker et al. 2023) on a learned reward, for one part of the action after another.

Each part has a curve: for each of its cells, the reward to expect if the parts after it are chosen well.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gearstick.bandits.method import Method, Network
from gearstick.bandits.parts import Choices, Part, Turns
from gearstick.bandits.settings import IGWSettings
from gearstick.bandits.support import Support
from gearstick.compiler.context import Batch
from gearstick.core import BehaviorSpec

_BUMPS = (3, 7, 14)  # how many there are of each width
_PRIOR = 1.5
_BISECTIONS = 14
_NEVER = -1e30


def capped_igw(gaps: Tensor, shares: Tensor, cap: float) -> Tensor:
    """The probability of each cell, (B, K): shares / max(1 / cap, gaps + λ), with the λ that makes them add up to 1.

    gaps: how far each cell falls short of the best, in units of the regret to be spent. shares: of the uniform draw.
    """

    def weights(level: Tensor) -> Tensor:
        return shares / (gaps + 2 - level.exp()).clamp(min=1 / cap)

    # λ = 2 - exp(level), which is finest where the gaps are small. The weights add up to 1 or more at `level`.
    level = step = (gaps.amax(-1, keepdim=True) + 2).log()
    for _ in range(_BISECTIONS):
        step = step / 2
        level = torch.where(weights(level - step).sum(-1, keepdim=True) >= 1, level - step, level)
    return weights(level) / weights(level).sum(-1, keepdim=True)


class Curves:
    """A level, and bumps of several widths that the context raises and moves. Wide ones are the quicker to grow."""

    def __init__(self) -> None:
        self._centres = torch.cat([torch.linspace(0, 1, count) for count in _BUMPS])
        self._widths = torch.cat([torch.full((count,), 1 / (count - 1)) for count in _BUMPS])
        self._gains = (2 * self._widths) ** 1.25

    def size(self, part: Part) -> int:
        return 1 + part.cells if isinstance(part, Choices) else 2 + 2 * len(self._centres)

    def at(self, part: Part, outputs: Tensor, value: Tensor | None = None) -> Tensor:
        """(B, 1) at `value`, or (B, K) at every cell."""
        level, rest = outputs[:, :1], outputs[:, 1:]
        if isinstance(part, Choices):
            return level + (rest if value is None else (rest * part.features(value)).sum(-1, keepdim=True))
        shift, heights, moves = rest[:, None].split([1, len(self._centres), len(self._centres)], -1)
        unit = part.unit(part.points[None] if value is None else value)[..., None]
        z = (unit - (self._centres + 0.25 * shift + moves * self._widths)) * (1 / self._widths)
        return level + (heights * self._gains / (1 + z * z)).sum(-1)


@dataclass
class _Turn:
    """What the networks say of one part, given those before it."""

    part: Part
    outputs: Tensor
    logged: Tensor | None  # the outputs of the support


class IGW(Method):
    """With `support`, it also learns what a log's actions were, and keeps to those."""

    def __init__(self, spec: BehaviorSpec, settings: IGWSettings, *, support: bool = False) -> None:
        super().__init__(spec)
        self._settings, self._curves = settings, Curves()
        sizes = [self._curves.size(part) for part in self.parts]
        self.network = Network(self.inputs, self.parts, sizes, settings.hidden_units)
        self.support = Support(self.inputs, self.parts, settings.hidden_units) if support else None

    @property
    def draws(self) -> int:
        return sum(part.cells + 1 for part in self.parts)

    def greedy(self, batch: Batch) -> dict[str, Tensor]:
        turns = Turns(self.parts, self.spec.layout, batch)
        for turn in self._through(turns, batch):
            scores, _ = self._scores(turn, batch)
            turns.take(turn.part.point_in(scores.argmax(-1, keepdim=True), batch))
        return turns.action()

    def explore(self, batch: Batch) -> dict[str, Tensor]:
        turns, densities = Turns(self.parts, self.spec.layout, batch), []
        draws = iter(batch["draws"].split([part.cells + 1 for part in self.parts], -1) if "draws" in batch else ())
        for turn in self._through(turns, batch):
            part, (scores, widths) = turn.part, self._scores(turn, batch)
            probabilities = self._probabilities(part, scores, widths)
            if "draws" in batch:
                uniform = next(draws)
                # A race of exponential times, which a cell without probability cannot win.
                cell = (probabilities / (1e-9 - uniform[:, 1:].clamp(min=1e-9).log())).argmax(-1, keepdim=True)
                turns.take(part.point_in(cell, batch, uniform[:, :1]))
            else:
                cell = part.cell_of(part.taken(batch))
                turns.take(part.taken(batch))
            density = probabilities.gather(-1, cell) / widths.gather(-1, cell).clamp(min=1e-30)
            densities.append(torch.where(turns.in_force[-1] > 0, density, 1.0))
        return turns.action() | {"densities": torch.cat(densities, -1)}

    def predict(self, batch: Batch) -> dict[str, Tensor]:
        """The "reward" (B,) of the batch's action. With a support, also how "usual" each part is: see `Support`."""
        turns, usual = Turns(self.parts, self.spec.layout, batch), []
        reward = torch.zeros(1, 1)
        for turn in self._through(turns, batch):
            turns.take(value := turn.part.taken(batch))
            reward = torch.where(turns.in_force[-1] > 0, self._curves.at(turn.part, turn.outputs, value), reward)
            if self.support and turn.logged is not None:
                usual.append(self.support.log_ratio(turn.part, turn.logged, value).exp())
        return {"reward": reward[:, 0]} | ({"usual": torch.cat(usual, -1)} if usual else {})

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        turns, errors = Turns(self.parts, self.spec.layout, batch), list[Tensor]()
        surprise, last_error = torch.zeros(()), torch.zeros(1, 1)
        for turn in self._through(turns, batch):
            turns.take(value := turn.part.taken(batch))
            guess, in_force = self._curves.at(turn.part, turn.outputs, value), turns.in_force[-1]
            if errors:  # The parts before this one are credited with what its best value would have added.
                best = self._scores(turn, batch)[0].argmax(-1, keepdim=True)
                regret = self._curves.at(turn.part, turn.outputs, turn.part.point_in(best, batch)) - guess
                errors = [error - in_force * regret.detach() for error in errors]
            errors.append(guess - batch["reward"][:, None])
            last_error = torch.where(in_force > 0, errors[-1], last_error)
            if self.support and turn.logged is not None:
                surprise = surprise - self.support.log_ratio(turn.part, turn.logged, value).mean()
        squares = torch.cat([error.square() * counts for error, counts in zip(errors, turns.in_force, strict=True)], -1)
        # A Gaussian prior on the weights: it counts for more when rewards are few or noisy.
        loss = squares.sum(-1).mean() + _PRIOR * self.noise**2 / self.count * self.network.squared_weights()
        if self.support:
            loss = loss + surprise + self.support.prior() / self.count
        return loss, last_error[:, 0]

    def _through(self, turns: Turns, batch: Batch) -> Iterator[_Turn]:
        features = self.inputs(batch)
        state, logged = self.network.encode(features), self.support.encode(features) if self.support else None
        for index, part in turns:
            known = turns.known()
            yield _Turn(
                part, self.network(index, state, known), self.support(index, logged, known) if self.support else None
            )

    def _scores(self, turn: _Turn, batch: Batch) -> tuple[Tensor, Tensor]:
        """(B, K) each: how good each cell is, and how much of it may be chosen."""
        scores, widths = self._curves.at(turn.part, turn.outputs), turn.part.widths(batch)
        if self.support and turn.logged is not None:
            doubt, widths = self.support.restrict(turn.part, turn.logged, widths)
            scores = scores - doubt * self.noise / self.count.clamp(min=1).sqrt()
        return torch.where(widths > 0, scores, _NEVER), widths

    def _probabilities(self, part: Part, scores: Tensor, widths: Tensor) -> Tensor:
        h, shares = self._settings, widths / widths.sum(-1, keepdim=True)
        greed = self.count.sqrt() / (h.exploration * self.noise)
        gaps = torch.where(widths > 0, scores.amax(-1, keepdim=True) - scores, 0.0) * greed
        cap = part.cells if isinstance(part, Choices) else h.cap
        return (1 - h.epsilon) * capped_igw(gaps, shares, cap) + h.epsilon * shares
