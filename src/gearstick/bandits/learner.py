"""Trains a method on rewards as they come, whether from life or from a log."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gearstick.bandits.method import Method
from gearstick.bandits.rounds import Arrays, Ring, rows_of
from gearstick.bandits.settings import BanditSettings
from gearstick.compiler import CompiledStep, Isolation
from gearstick.compiler.bursts import Rows, run_in_turn
from gearstick.compiler.context import Batch, Context
from gearstick.experience import with_prefix
from gearstick.networks import Adam, FlatParameters

_BATCH = 64
_FIRST_UPDATE, _USUAL_UPDATE, _LARGEST_UPDATE = 16, 32, 1024  # rewards
_MOST_ROWS = 1024  # in one call of a network
_LEAST_NOISE = 0.01


def steps_for(rewards: int) -> int:
    """The gradient steps to have taken after so many rewards. The first rewards get more, as there is more to learn."""
    return int(rewards / 16 + 15 * math.sqrt(rewards))


@dataclass
class Progress:
    learned: int = 0  # the rewards that updates have met
    observed: int = 0  # the contexts that the normalisers have
    steps: int = 0
    mean: float = 0.0  # of the rewards
    variance: float = 0.0
    error: float = 1.0  # the recent mean square error on new rewards, over their variance

    @property
    def scale(self) -> float:
        return math.sqrt(self.variance) or 1.0


class Learner:
    """`method` is what acts: a moving average of the weights that are trained, which evens out their noise."""

    def __init__(self, make: Callable[[], Method], settings: BanditSettings, seed: int) -> None:
        self._settings, self._context = settings, Context(seed, torch.device("cpu"), compile=True)
        self.rng, self.progress = self._context.rng, Progress()
        self.rounds = Ring(settings.buffer_size, "buffer_size")
        with Isolation(self._context.draw_seed()):
            self.trained = make()
            shared = (self.trained.inputs, self.trained.count, self.trained.noise)
            self.method = copy.deepcopy(self.trained, {id(each): each for each in shared})
            self._optimiser = Adam([self.trained], betas=(0.9, 0.99))
            self._weights, self._average = FlatParameters(self.trained), FlatParameters(self.method)
        self._modules = torch.nn.ModuleDict({"trained": self.trained, "average": self.method, "adam": self._optimiser})
        self._step = self._context.step(self._gradient_step, "bandit's learning")
        self._calls: dict[str, CompiledStep] = {}

    def call(self, function: str, batch: Mapping[str, np.ndarray]) -> Arrays:
        """One of the method's functions, compiled, on any number of rows."""
        if function not in self._calls:
            without_gradients = torch.no_grad()(getattr(self.method, function))
            self._calls[function] = self._context.step(without_gradients, f"bandit's {function}", batched=True)
        step, count = self._calls[function], len(batch["obs.0"])
        if count <= _MOST_ROWS:
            return step(batch)
        # The last piece is filled up, so that one program serves them all.
        pieces = np.resize(np.arange(count), (math.ceil(count / _MOST_ROWS), _MOST_ROWS))
        results = [step(rows_of(batch, piece)) for piece in pieces]
        return {name: np.concatenate([each[name] for each in results])[:count] for name in results[0]}

    def add(self, rounds: Mapping[str, np.ndarray]) -> None:
        """Learn from rounds that have their "reward"."""
        first = 0
        while first < len(rounds["reward"]):
            # A long run of rewards is met in pieces that grow, much as if it had come over time.
            size = min(max(self.rounds.end // 4, _USUAL_UPDATE), _LARGEST_UPDATE, self.rounds.capacity // 2)
            self.rounds.add(rows_of(rounds, slice(first, first + size)))
            first += size
            due = _USUAL_UPDATE if self.progress.learned > 16 * _USUAL_UPDATE else _FIRST_UPDATE
            if self.rounds.end - self.progress.learned >= due:
                self.update()

    def update(self, extra_steps: int = 0) -> None:
        progress, rounds = self.progress, self.rounds
        new = np.arange(progress.learned, rounds.end)
        steps = steps_for(rounds.end) - steps_for(progress.learned) + extra_steps
        self._observe(new)
        if not (progress.variance and steps):  # While all rewards are alike, the draws stay uniform.
            return
        self.trained.count.numpy()[...] = len(rounds)
        # The new rounds go first: their errors, before anything is learned from them, measure the noise.
        index = self.rng.integers(len(rounds), size=(steps, _BATCH))
        index.flat[: len(new)] = new
        errors = self._train(index).ravel()[: len(new)]
        if len(new):
            share = min(len(new) / min(rounds.end / 8 + 100, 5000), 1)
            progress.error += share * (float(np.mean(errors**2)) - progress.error)
            self.trained.noise.numpy()[...] = max(math.sqrt(progress.error), _LEAST_NOISE)

    def _observe(self, new: np.ndarray) -> None:
        progress, end = self.progress, self.rounds.end
        if len(new):
            rewards, share = self.rounds.columns["reward"][new % self.rounds.capacity].astype(float), len(new) / end
            gap = float(rewards.mean()) - progress.mean
            progress.mean += share * gap
            progress.variance = (1 - share) * (progress.variance + share * gap**2) + share * float(rewards.var())
        progress.learned = end
        if end - progress.observed > min(progress.observed // 8, _LARGEST_UPDATE):  # It is slow for a few rows.
            with Isolation():
                self.trained.inputs.observe(self.rounds.take(np.arange(progress.observed, end)))
            progress.observed = end

    def _train(self, index: np.ndarray) -> np.ndarray:
        progress = self.progress
        age = min(progress.steps, steps_for(self.rounds.capacity))  # With a full buffer, it keeps its pace.
        scalars = {
            "learning_rate": self._settings.learning_rate / math.sqrt(1 + age / 500),
            "averaging": max(10 / (age + 10), 0.002),
            "mean": progress.mean,
            "scale": progress.scale,
        }
        inputs: dict[str, Any] = {name: Rows(column, index) for name, column in self.rounds.columns.items()}
        inputs |= {name: np.array(value, np.float32) for name, value in scalars.items()}
        progress.steps += len(index)
        return run_in_turn([self._step] * len(index), inputs)["errors"]

    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        loss, errors = self.trained.loss({**batch, "reward": (batch["reward"] - batch["mean"]) / batch["scale"]})
        self._optimiser.minimise(loss, batch["learning_rate"])
        with torch.no_grad():
            self._average.move_towards(self._weights, batch["averaging"])  # type: ignore[arg-type]
        return {"errors": errors.detach()}

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """A copy of all that it has learned, as plain data and arrays."""
        arrays = {f"weights.{name}": x.numpy().copy() for name, x in self._modules.state_dict().items()}
        arrays |= {f"rounds.{name}": column for name, column in self.rounds.held().items()}
        return {"progress": asdict(self.progress), "end": self.rounds.end, "rng": self.rng.bit_generator.state}, arrays

    def restore(self, data: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.progress, self.rng.bit_generator.state = Progress(**data["progress"]), data["rng"]
        self.rounds.restore(with_prefix(arrays, "rounds."), data["end"])
        with Isolation():
            self._modules.load_state_dict(
                {name: torch.tensor(x) for name, x in with_prefix(arrays, "weights.").items()}
            )
