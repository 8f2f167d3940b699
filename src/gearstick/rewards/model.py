"""What curiosity, RND and GAIL share: a model that scores transitions, and learns from them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.compiler.context import Batch, Context
from gearstick.core import ObservationSpec
from gearstick.experience import NO_ROW, Table
from gearstick.experience.reservoir import Reservoir
from gearstick.networks import Adam, Body, Inputs, Policy
from gearstick.networks.critics import critic_inputs, taken
from gearstick.settings import CuriositySettings, NetworkSettings
from gearstick.settings.rewards import RewardModelSettings

Arrays = dict[str, np.ndarray]
ACTION = ("discrete", "continuous")

# Rows scored in one call: enough to be quick, and few enough for images to fit in memory.
_CHUNK = 1024


class RewardModel(nn.Module):
    """A batch holds the columns `now` of some rows, and as "next.<column>" the columns `later` of their next rows."""

    now: Sequence[str] = ()
    later: Sequence[str] = ()
    optimiser: Adam

    def __init__(self, policy: Policy, settings: RewardModelSettings, context: Context) -> None:
        super().__init__()
        self.settings, self._device = settings, context.device
        self.inputs = Inputs(policy.spec, settings.network_settings)
        self.action_size = policy.spec.layout.choice_count + len(policy.spec.layout.dimensions)
        self._action_inputs = partial(critic_inputs, policy)
        name = type(self).__name__
        self._score = context.step(torch.no_grad()(lambda batch: {"score": self.score(batch)}), name, batched=True)
        self._learn = context.step(self._gradient_step, f"{name} learning")

    def score(self, batch: Batch) -> Tensor:
        """(B,): how much each transition deserves a reward."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss over the transitions that are "valid", and its metrics."""
        raise NotImplementedError

    def scores(self, table: Table, rows: np.ndarray) -> np.ndarray:
        chunks = np.split(rows.ravel(), range(_CHUNK, rows.size, _CHUNK))
        return np.concatenate([self._score(self.batch(table, chunk))["score"] for chunk in chunks]).reshape(rows.shape)

    def rewards(self, scores: np.ndarray) -> np.ndarray:
        return self.settings.strength * scores

    def observe(self, table: Table, rows: np.ndarray) -> None:
        """Take the observations of new rows into the running statistics."""
        if self.settings.network_settings.normalize or self.settings.network_settings.stretch_images:
            self.inputs.observe(table.gather(self.inputs.columns, rows))

    def observe_scores(self, scores: np.ndarray) -> None:
        """Those of some new rows, from which the model has not learned yet."""

    def learn(self, table: Table, rows: np.ndarray) -> Arrays:
        """One gradient step on `rows` (B,), which may be padded with NO_ROW."""
        return self._learn(self.training_batch(table, rows) | {"valid": (rows != NO_ROW).astype(np.float32)})

    def batch(self, table: Table, rows: np.ndarray) -> Arrays:
        following = table.gather(self.later, table.get("next", rows))
        now = [*self.now, *table.bounds] if "continuous" in self.now else self.now
        return table.gather(now, rows) | {f"next.{name}": column for name, column in following.items()}

    def training_batch(self, table: Table, rows: np.ndarray) -> Arrays:
        return self.batch(table, rows)

    def action(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The one-hot choices (B, N) and the values (B, C), which are 0 for parts that are not in force."""
        return self._action_inputs(batch, taken(batch))

    def new_encoder(self, *more: ObservationSpec) -> "Embedding":
        chosen = self.settings.network_settings.model_dump() | {"memory": None}
        return Embedding([*self.inputs.specs, *more], NetworkSettings.model_validate(chosen))

    def optimise(self, *networks: nn.Module) -> None:
        self.to(self._device)
        self.optimiser = Adam([nn.ModuleList(networks)])

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        loss, metrics = self.loss(batch)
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

    def training_batch(self, table: Table, rows: np.ndarray) -> Arrays:
        batch = self.batch(table, rows)
        if self.settings.remembered_steps and not table.ring:
            self._past.offer({name: column[rows != NO_ROW] for name, column in batch.items()})
            for name, column in self._past.sample(len(rows) // 2).items():
                batch[name][: len(column)] = column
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
