"""The actions that a node chooses among. They come from the policy's distribution, so all of them are legal."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from gearstick.core import ActionLayout
from gearstick.maths import HybridDistribution
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.maths.families import gumbel_noise
from gearstick.search.tree import unmasked

MOST_LISTED = 64
# The logit of a scout, where the policy's own draws have 0. It is played and learned only if it is clearly better.
_SCOUT_LOGIT = -2.0

Columns = dict[str, np.ndarray]


def can_be_listed(layout: ActionLayout) -> bool:
    return not layout.dimensions and (len(layout.branches) == 1 or math.prod(layout.sizes.tolist()) <= MOST_LISTED)


class Listed:
    """Every action, with its logit. Of a longer list a node keeps `MOST_LISTED`, drawn without replacement."""

    def __init__(self, layout: ActionLayout) -> None:
        every = np.array(list(itertools.product(*map(range, layout.sizes))))
        # Choices within an arm that is not taken would make one action count several times.
        self._actions = every[~(every * ~layout.in_force(every)[0]).any(-1)]
        self.width = min(len(self._actions), MOST_LISTED)

    def propose(self, distribution: HybridDistribution, generator: Generator) -> dict[str, Tensor]:
        """The part that is compiled with the network."""
        actions = torch.tensor(self._actions)[:, None].expand(-1, len(distribution.logits), -1)
        if actions.shape[-1] == 1:
            logits = distribution.log_probs_given(actions[0])
        else:
            logits = distribution.choice_log_prob(actions).T.clamp(min=MASKED_LOGIT)
        if len(self._actions) == self.width:
            return {"logits": logits}
        return {"logits": logits, "scores": logits + gumbel_noise(logits.shape, generator)}

    def finish(self, proposed: Columns) -> Columns:
        """The "logits" (W, K), "discrete" (W, K, D), and the raw "continuous" and the "scaled" values (W, K, C)."""
        logits = proposed["logits"]
        if "scores" in proposed:
            kept = np.argpartition(-proposed["scores"], self.width, -1)[:, : self.width]
            logits, discrete = np.take_along_axis(logits, kept, -1), self._actions[kept]
        else:
            discrete = self._actions[None].repeat(len(logits), 0)
        values = np.zeros((*logits.shape, 0), np.float32)
        return {"logits": logits, "discrete": discrete, "continuous": values, "scaled": values}

    def at_random(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(W,): for each node a legal candidate, whatever the policy thinks of it."""
        return np.where(unmasked(logits), rng.random(logits.shape), -1).argmax(-1)


class Drawn:
    """Draws from the policy, which count as equally likely (Hubert et al. 2021).

    The first is its greedy action. The last are `scouts`: uniform over the legal actions, so that the search can
    find what the policy has given up too early.
    """

    def __init__(self, width: int, scouts: int) -> None:
        self.width, self._own = width, width - scouts
        self._logits = np.where(np.arange(width) < self._own, 0.0, _SCOUT_LOGIT)

    def propose(self, distribution: HybridDistribution, generator: Generator) -> dict[str, Tensor]:
        family, scouts = distribution.family, self.width - self._own
        choices = [distribution.greedy_choices()[None], distribution.sample_choices(generator, self._own - 1)]
        if scouts:
            flat = replace(distribution, logits=torch.zeros_like(distribution.logits))
            choices.append(flat.sample_choices(generator, scouts))
        discrete = torch.cat(choices)
        parameters = distribution.parameters(discrete[: self._own])
        values = [family.greedy(parameters[:1]), family.sample(parameters[1:], generator)]
        if scouts:
            shape = (scouts, *values[0].shape[1:])
            unit = 2 * torch.rand(shape, generator=generator, device=discrete.device) - 1
            values.append(family.from_unit(unit, distribution.bounds_given(choices[-1]).open_ended))
        raw = torch.cat(values)
        columns = {"discrete": discrete, "continuous": raw, "scaled": distribution.to_env(raw, discrete)}
        return {name: column.transpose(0, 1) for name, column in columns.items()}

    def finish(self, proposed: Columns) -> Columns:
        return proposed | {"logits": self._logits[None].repeat(len(proposed["discrete"]), 0)}

    def at_random(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.full(len(logits), self.width - 1)
