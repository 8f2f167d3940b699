"""What curiosity, RND and GAIL share: a model that scores transitions, and learns from them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.compiler.context import Batch, Context
from gearstick.core import ObservationSpec
from gearstick.experience import NO_ROW, Experience, Table, typed_step
from gearstick.experience.batches import Columns, Outputs
from gearstick.experience.reservoir import Reservoir
from gearstick.experience.rollout import in_chunks
from gearstick.networks import Adam, Body, Inputs, Policy
from gearstick.networks.critics import critic_inputs, taken
from gearstick.settings import CuriositySettings, NetworkSettings
from gearstick.settings.rewards import RewardModelSettings


class RowPairs(NamedTuple):
    """The two ends of B steps."""

    now: Columns
    next: Columns


class RewardModel(nn.Module):
    """It reads the columns `now` of the row that a step leaves, and the columns `next` of the row that it reaches."""

    now: Sequence[str] = ()
    next: Sequence[str] = ()
    optimiser: Adam

    def __init__(self, policy: Policy, settings: RewardModelSettings, context: Context) -> None:
        super().__init__()
        self.settings, self._device = settings, context.device
        self.inputs = Inputs(policy.spec, settings.network_settings)
        self.action_size = policy.spec.layout.choice_count + len(policy.spec.layout.dimensions)
        self._action_inputs = partial(critic_inputs, policy)
        name = type(self).__name__
        self._score = typed_step(context, self._score_step, name, batched=True)
        self._learn = typed_step(context, self._gradient_step, f"{name} learning")

    def score(self, batch: RowPairs) -> Tensor:
        """(B,): how much each transition deserves a reward."""
        raise NotImplementedError

    def loss(self, batch: Any, valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss over the `valid` steps of a `training_batch`, and its metrics."""
        raise NotImplementedError

    def scores(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return in_chunks(lambda chunk: self._score(self.batch(table, chunk)), rows.ravel())["score"].reshape(rows.shape)

    def rewards(self, scores: np.ndarray) -> np.ndarray:
        return self.settings.strength * scores

    def observe(self, table: Table, rows: np.ndarray) -> None:
        """Take the observations of new rows into the running statistics."""
        if self.settings.network_settings.normalize or self.settings.network_settings.stretch_images:
            self.inputs.observe(table.gather(self.inputs.columns, rows))

    def observe_scores(self, scores: np.ndarray) -> None:
        """Those of some new rows, from which the model has not learned yet."""

    def learn(self, experience: Experience, rows: np.ndarray) -> Outputs:
        """One gradient step on `rows` (B,), which may be padded with NO_ROW."""
        return self._learn(self.training_batch(experience, rows), (rows != NO_ROW).astype(np.float32))

    def batch(self, table: Table, rows: np.ndarray) -> RowPairs:
        now = [*self.now, *table.bounds] if "continuous" in self.now else self.now
        return RowPairs(table.gather(now, rows), table.gather(self.next, table.get("next", rows)))

    def training_batch(self, experience: Experience, rows: np.ndarray) -> Any:
        return self.batch(experience.table, rows)

    def action(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The one-hot choices (B, N) and the values (B, C), which are 0 for parts that are not in force."""
        return self._action_inputs(batch, taken(batch))

    def new_encoder(self, *more: ObservationSpec) -> "Embedding":
        chosen = self.settings.network_settings.model_dump() | {"memory": None}
        return Embedding([*self.inputs.specs, *more], NetworkSettings.model_validate(chosen))

    def optimise(self, *networks: nn.Module) -> None:
        self.to(self._device)
        self.optimiser = Adam([nn.ModuleList(networks)])

    @torch.no_grad()
    def _score_step(self, batch: RowPairs) -> dict[str, Tensor]:
        return {"score": self.score(batch)}

    def _gradient_step(self, batch: Any, valid: Tensor) -> dict[str, Tensor]:
        loss, metrics = self.loss(batch, valid)
        self.optimiser.minimise(loss, self.settings.learning_rate)
        return metrics


class Embedding(nn.Module):
    """A body with no memory."""

    def __init__(self, specs: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.body = Body(specs, settings)
        self.size = self.body.size

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return self.body(features, features[0].new_zeros(0))[0]


class Novelty(RewardModel):
    """A model whose score is its own error."""

    settings: CuriositySettings
    usual_error: Tensor  # 0 until the first update
    _RATE = 0.25
    # In usual errors. One glimpse of something wholly new must not drown every other reward.
    _MOST_NOVEL = 20.0

    def __init__(self, policy: Policy, settings: CuriositySettings, context: Context) -> None:
        super().__init__(policy, settings, context)
        self.register_buffer("usual_error", torch.zeros(()))
        self._past = Reservoir(settings.remembered_steps, context.rng)

    def training_batch(self, experience: Experience, rows: np.ndarray) -> RowPairs:
        """Half of it is from earlier rollouts, or a place that the agent has left would come to seem new again."""
        batch = self.batch(experience.table, rows)
        if self.settings.remembered_steps and not experience.keeps_rows:
            columns = {(end, name): column for end, part in enumerate(batch) for name, column in part.items()}
            self._past.offer({key: column[rows != NO_ROW] for key, column in columns.items()})
            for key, column in self._past.sample(len(rows) // 2).items():
                columns[key][: len(column)] = column
        return batch

    def rewards(self, scores: np.ndarray) -> np.ndarray:
        if self.settings.normalize_bonus:
            usual = float(self.usual_error)
            scores = np.minimum(scores / usual, self._MOST_NOVEL) if usual else np.zeros_like(scores)
        return super().rewards(scores)

    def observe_scores(self, scores: np.ndarray) -> None:
        usual, mean = float(self.usual_error), max(float(scores.mean()), 1e-20)
        # On a log scale, because the error falls by orders of magnitude in the first few updates.
        self.usual_error.fill_(usual * (mean / usual) ** self._RATE if usual else mean)
