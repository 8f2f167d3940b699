"""CATS (Majzoubi et al. 2020): a tree of classifiers picks a leaf, and the action is drawn from a window around it."""

import torch
from torch import Tensor, nn

from gearstick.bandits.method import Method, Network
from gearstick.bandits.parts import Interval
from gearstick.bandits.settings import CATSSettings
from gearstick.compiler.context import Batch
from gearstick.core import BehaviorSpec, ConfigError


def tournament(logits: Tensor, payoffs: Tensor) -> tuple[Tensor, Tensor]:
    """Each node passes up the payoff of the child that it prefers: the right one if its logit is positive.

    logits: (B, leaves - 1), from the root down. payoffs: (B, leaves). Returns what reaches the root, (B, 1), and for
    each node by how much its right child beats its left one, (B, leaves - 1).
    """
    leads: list[Tensor] = []
    while (nodes := payoffs.shape[-1] // 2) > 0:
        left, right = payoffs.unflatten(-1, (nodes, 2)).unbind(-1)
        payoffs = torch.where(logits[:, nodes - 1 : 2 * nodes - 1] > 0, right, left)
        leads.insert(0, right - left)
    return payoffs, torch.cat(leads, -1)


class CATS(Method):
    """The nodes share their hidden layers."""

    draws = 2

    def __init__(self, spec: BehaviorSpec, settings: CATSSettings) -> None:
        super().__init__(spec)
        part, *others = self.parts
        if others or not isinstance(part, Interval) or part.integer:
            raise ConfigError("cats chooses one continuous value, in a Box of floats. For any other action, use igw.")
        self._part, self._epsilon, self._reach = part, settings.epsilon, settings.bandwidth * part.span
        leaves = 2**settings.depth
        self._centres = part.low + part.span * (torch.arange(leaves) + 0.5) / leaves
        self.network = Network(self.inputs, self.parts, [leaves - 1], settings.hidden_units)

    def greedy(self, batch: Batch) -> dict[str, Tensor]:
        centres = self._centres.clamp(*self._part.bounds(batch))
        return {"scaled": tournament(self._logits(batch), centres)[0]}

    def explore(self, batch: Batch) -> dict[str, Tensor]:
        low, high = self._part.bounds(batch)
        left, right = self._window(self.greedy(batch)["scaled"], batch)
        epsilon = torch.where(self.count > 0, self._epsilon, 1.0)
        if "draws" in batch:
            coin, fraction = batch["draws"].split(1, -1)
            start, end = torch.where(coin < epsilon, low, left), torch.where(coin < epsilon, high, right)
            value = (start + fraction * (end - start)).clamp(start, end)
        else:
            value = self._part.taken(batch)
        density = (1 - epsilon) * _uniform(value, left, right) + epsilon * _uniform(value, low, high)
        return {"scaled": value, "densities": density}

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        windows = self._window(self._centres.clamp(*self._part.bounds(batch)), batch)
        # What each leaf would have earned, by importance sampling.
        payoffs = (batch["reward"] / batch["density"])[:, None] * _uniform(self._part.taken(batch), *windows)
        logits = self._logits(batch)
        _, leads = tournament(logits.detach(), payoffs)
        mistakes = leads.abs() * nn.functional.softplus(-leads.sign() * logits)
        loss = mistakes.sum(-1).mean() + self.network.squared_weights() / self.count
        return loss, batch["reward"]

    def _logits(self, batch: Batch) -> Tensor:
        return self.network(0, self.network.encode(self.inputs(batch)), [])

    def _window(self, centre: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        low, high = self._part.bounds(batch)
        return torch.maximum(centre - self._reach, low), torch.minimum(centre + self._reach, high)


def _uniform(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The density of a uniform draw. Bounds that meet leave one value, which is certain."""
    return ((value >= low) & (value <= high)).float() / torch.where(low < high, high - low, 1.0)
