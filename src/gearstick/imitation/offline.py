"""Cloning with no environment: fit a policy to some episodes, stop by others, and score it on the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.context import Batch, Context
from gearstick.core import GearstickError
from gearstick.experience import NO_ROW, Table
from gearstick.experience.rollout import CHUNK
from gearstick.experience.table import ACTION
from gearstick.imitation.cloning import Cloning, cloning_loss
from gearstick.imitation.demonstrations import episode_starts, only
from gearstick.networks import FlatParameters, Policy
from gearstick.networks.critics import taken
from gearstick.settings import BehaviorSettings

_VALIDATION_SHARE = 0.1
_FEWEST_EPISODES = 5
_STEPS_PER_CHECK = (25, 500)
# After this many checks with no gain the learning rate is cut, and at the last cut the fit ends.
_PATIENCE, _CUTS, _CUT = 8, 3, 0.3
_MOST_CHECKS = 400


@dataclass(frozen=True)
class HeldOut:
    """How well a clone predicts steps that it never saw. A figure is None if the action has no such part.

    `accuracy` is the share of steps with every choice right, and its baseline that of the commonest action.
    `continuous_error` is a root mean square, with the bounds at ±1, and its baseline that of the mean action.
    """

    episodes: int
    steps: int
    accuracy: float | None
    baseline_accuracy: float | None
    continuous_error: float | None
    baseline_continuous_error: float | None


def split(table: Table, share: float, rng: np.random.Generator) -> tuple[Table, Table]:
    """The rest, and about `share` of the steps: whole episodes or, if there are too few, the end of each."""
    starts = episode_starts(table)
    episode = (starts.searchsorted(np.arange(table.end), "right") - 1).clip(0)
    if len(starts) >= _FEWEST_EPISODES:
        wanted = min(math.ceil(share * len(starts) - 1e-9), len(starts) - 1)
        apart = np.isin(episode, rng.permutation(len(starts))[:wanted])
    else:
        lengths = np.bincount(episode[table.complete], minlength=len(starts))
        apart = np.arange(table.end) - starts[episode] >= np.ceil((1 - share) * lengths)[episode]
    return only(table, ~apart), only(table, apart)


def fit(
    policy: Policy, table: Table, settings: BehaviorSettings, batch_size: int, learning_rate: float, context: Context
) -> Iterator[tuple[int, float, float]]:
    """Leaves the best weights in `policy`. Yields (gradient steps, loss, validation loss) as it goes."""
    training, validation = split(table, _VALIDATION_SHARE, context.rng)
    validation = validation if validation.transitions else training
    # A teacher may idle in one place for most of a recording, and the few steps elsewhere must still be told apart.
    policy.inputs.observe(table.gather(policy.inputs.columns, np.flatnonzero(table.complete)), cover=True)
    cloning, scorer = Cloning(policy, training, batch_size, settings, context), Scorer(policy, context)
    batches = chain.from_iterable(cloning.one_pass() for _ in count())
    period = int(np.clip(training.transitions // cloning.batch_size, *_STEPS_PER_CHECK))
    weights = FlatParameters(policy)
    best, lowest, waited, cuts = weights.read(), math.inf, 0, 0
    for check in range(1, _MOST_CHECKS + 1):
        loss = float(np.mean([cloning.learn(rows, learning_rate * _CUT**cuts) for rows in islice(batches, period)]))
        if not math.isfinite(loss):
            raise GearstickError("Cloning diverged. Lower hyperparameters.learning_rate, or set normalize: true.")
        validation_loss = float(scorer.predict(validation)["loss"].mean())
        yield check * period, loss, validation_loss
        waited = 0 if validation_loss < lowest - 1e-3 else waited + 1
        if validation_loss < lowest:
            best, lowest = weights.read(), validation_loss
        if waited == _PATIENCE:
            weights.write(best)
            waited, cuts = 0, cuts + 1
            if cuts == _CUTS:
                break
    weights.write(best)


class Scorer:
    """Compares a policy's greedy actions with demonstrated ones."""

    def __init__(self, policy: Policy, context: Context) -> None:
        self._policy = policy
        self._compare = context.step(partial(_compare, policy), "comparing", batched=True)

    def predict(self, table: Table) -> dict[str, np.ndarray]:
        """The outputs of `_compare` for every step. Memory runs from the start of each episode."""
        policy, next_row, outputs = self._policy, table["next"], []
        names = [name for name in (*policy.columns, *ACTION) if name in table.columns]
        firsts = episode_starts(table) if policy.memory_size else np.flatnonzero(table.complete)
        for rows in np.split(firsts, range(CHUNK, len(firsts), CHUNK)):
            memory = np.zeros((len(rows), policy.memory_size), np.float32)
            while len(rows):
                outputs.append(self._compare(table.gather(names, rows) | {"memory": memory}))
                going_on = (next_row[next_row[rows]] != NO_ROW) & bool(policy.memory_size)
                rows, memory = next_row[rows][going_on], outputs[-1].pop("memory")[going_on]
        return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}

    def score(self, table: Table) -> HeldOut:
        found = self.predict(table)
        accuracy = commonest = error = spread = None
        if found["chosen"].size:
            accuracy = float(found["right"].mean())
            commonest = float(np.unique(found["chosen"], axis=0, return_counts=True)[1].max() / table.transitions)
        if (in_force := found["in_force"].astype(np.float64)).any():
            mean = (found["value"] * in_force).sum(0) / in_force.sum(0).clip(1)
            error, spread = (
                math.sqrt(((guess - found["value"]) ** 2 * in_force).sum() / in_force.sum())
                for guess in (found["guess"], mean)
            )
        return HeldOut(len(episode_starts(table)), table.transitions, accuracy, commonest, error, spread)


@torch.no_grad()
def _compare(policy: Policy, batch: Batch) -> dict[str, Tensor]:
    """Values are guessed given the demonstrated choices, so that a wrong choice is counted once."""
    (distribution, memory), action = policy(batch), taken(batch)
    chosen = distribution.choices_in_force(action.discrete_action)
    greedy, discrete = distribution.greedy(), action.discrete_action
    return {
        "loss": cloning_loss(distribution, action),
        "chosen": chosen,
        "right": ((distribution.choices_in_force(greedy.discrete_action) - chosen).abs().sum(-1) == 0).float(),
        "in_force": policy.structure.dimensions_in_force(chosen, distribution.bounds_given(discrete)),
        "value": distribution.to_unit(action.continuous_action, discrete),
        "guess": distribution.to_unit(distribution.family.greedy(distribution.parameters(discrete)), discrete),
        "memory": memory,
    }
