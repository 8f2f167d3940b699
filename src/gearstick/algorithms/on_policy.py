"""The pieces of a clipped policy-gradient update, apart from its critic."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from gearstick.compiler import CompiledStep
from gearstick.compiler.context import Batch, Metrics
from gearstick.experience import NO_ROW, Table, rollout_minibatches
from gearstick.experience.sampling import rollout_windows
from gearstick.maths import (
    Action,
    HybridDistribution,
    Score,
    approximate_kl,
    clip_fraction,
    clipped_policy_loss,
    masked_mean,
    scheduled,
)
from gearstick.networks import Policy, decision
from gearstick.settings import BehaviorSettings, PPOHyperparameters

# Rows evaluated in one call: enough to be quick, and few enough for images to fit in memory.
_CHUNK = 1024
# The most that a step can count for being likelier now than when it was taken.
_LARGEST_WEIGHT = 2.0

# From row numbers of any shape to a batch.
Gather = Callable[[np.ndarray], dict[str, np.ndarray]]


def decide(
    distribution: HybridDistribution, memory: Tensor, noise: Generator | None, hyperparameters: PPOHyperparameters
) -> dict[str, Tensor]:
    """A `decision`, sampled unless there is no `noise`, with the "log_prob" that later ratios start from."""
    action = distribution.greedy() if noise is None else distribution.sample(noise)
    log_prob = ratio_terms(distribution.score(action), hyperparameters)
    return decision(distribution, action, memory) | {"log_prob": log_prob}


def ratio_terms(score: Score, hyperparameters: PPOHyperparameters) -> Tensor:
    """The log-probabilities (..., R) between which ratios are taken."""
    return score.log_prob.total()[..., None] if hyperparameters.ratio == "joint" else score.log_prob.joined()


def policy_loss(
    distribution: HybridDistribution, batch: Batch, hyperparameters: PPOHyperparameters
) -> tuple[Tensor, dict[str, Tensor]]:
    """The clipped surrogate, less the entropy bonus, plus any KL penalty; and its metrics."""
    score = distribution.score(Action(batch["discrete"], batch["continuous"]))
    valid = batch["valid"]
    counted = valid[..., None] if hyperparameters.ratio == "joint" else valid[..., None] * score.in_force.joined()
    log_ratio = ratio_terms(score, hyperparameters) - batch["log_prob"]
    surrogate = clipped_policy_loss(log_ratio, batch["advantage"], counted, clip=batch["epsilon"])
    # Summed over branches but averaged over dimensions, so that one beta suits a hand and a humanoid.
    continuous = score.entropy.continuous.sum(-1) / score.in_force.continuous.sum(-1).clamp(min=1)
    entropy = masked_mean(score.entropy.discrete.sum(-1) + hyperparameters.beta_continuous_scale * continuous, valid)
    kl = approximate_kl(log_ratio, counted)
    metrics = {
        "policy_loss": surrogate,
        "entropy": entropy,
        "approx_kl": kl,
        "clip_fraction": clip_fraction(log_ratio.detach(), counted, clip=batch["epsilon"]),
    }
    loss = surrogate - batch["beta"] * entropy
    # Clipping only stops pushing a ratio, and momentum or other steps can carry it on. The penalty pulls it back.
    return (loss + hyperparameters.kl_penalty * kl if hyperparameters.kl_penalty else loss), metrics


@torch.no_grad()
def score_actions(policy: Policy, hyperparameters: PPOHyperparameters, batch: Batch) -> dict[str, Tensor]:
    """The "log_prob" that `policy` gives the batch's actions."""
    score = policy(batch)[0].score(Action(batch["discrete"], batch["continuous"]))
    return {"log_prob": ratio_terms(score, hyperparameters)}


def current_log_probs(
    score: CompiledStep, table: Table, columns: Mapping[str, np.ndarray], settings: BehaviorSettings
) -> np.ndarray:
    """(rows, R), from a step of `score_actions`. Ratios that start from these are 1 at the first gradient step.

    The stored ones will not do. Since they were taken the normaliser has moved, and so have the weights if the step
    began before the last update or was played by a copy of the policy.
    """
    width, memory = settings.hyperparameters.batch_size, settings.network_settings.memory
    if memory:
        # The windows that will be learned from, because memory is replayed from the start of each.
        pool, width = rollout_windows(table, memory.sequence_length), max(width // memory.sequence_length, 1)
        longest = int((pool != NO_ROW).any(1).sum())
        pool = pool[: 1 << (longest - 1).bit_length()]
    else:
        pool = np.flatnonzero(table["next"] != NO_ROW)
    log_prob = table["log_prob"].copy()
    for first in range(0, pool.shape[-1], width):
        # The last batch wraps round, so that all have one shape.
        rows = pool.take(np.arange(first, first + width), axis=-1, mode="wrap")
        real = rows != NO_ROW
        log_prob[rows[real]] = score(_minibatch(columns, rows))["log_prob"][real]
    return log_prob


def importance_weights(log_prob: np.ndarray, acted_log_prob: np.ndarray) -> np.ndarray:
    """(rows,): how much likelier each action is now than when it was taken. Both arguments are (rows, R).

    Weighted by this, the clipped surrogate stays right for steps of an older policy (Hilton et al. 2022).
    """
    return np.exp(np.minimum((log_prob - acted_log_prob).sum(1), np.float32(np.log(_LARGEST_WEIGHT))))


def schedules(hyperparameters: PPOHyperparameters, progress: float) -> Metrics:
    h = hyperparameters
    return {
        "learning_rate": scheduled(h.learning_rate_schedule, h.learning_rate, 1e-10, progress),
        "epsilon": scheduled(h.epsilon_schedule, h.epsilon, 0.1, progress),
        "beta": scheduled(h.beta_schedule, h.beta, 1e-5, progress / h.beta_fraction),
    }


def traces(table: Table, lambd: float, time_horizon: int | None) -> np.ndarray:
    """Lambda for each row, and 0 on the last step of each `time_horizon` steps of an episode."""
    if time_horizon is None:
        return np.full(table.end, lambd)
    return lambd * ((table["age"] + 1) % time_horizon != 0)


def standardised(advantage: np.ndarray, closed: np.ndarray) -> np.ndarray:
    """(rows,), scaled by the statistics of the rows whose step is complete."""
    return ((advantage - advantage[closed].mean()) / (advantage[closed].std() + 1e-10)).astype(np.float32)


def over_all_rows(step: CompiledStep, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The outputs of a batched step for every row of `columns`."""
    count = len(next(iter(columns.values())))
    return in_chunks(step, lambda rows: {name: x[rows[0] : rows[-1] + 1] for name, x in columns.items()}, count)


def in_chunks(step: CompiledStep, gather: Gather, count: int) -> dict[str, np.ndarray]:
    """The outputs of a batched step for the first `count` rows."""
    chunks = [step(gather(np.arange(first, min(first + _CHUNK, count)))) for first in range(0, count, _CHUNK)]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def run_epochs(
    learn: CompiledStep,
    table: Table,
    columns: Mapping[str, np.ndarray],
    scalars: Metrics,
    settings: BehaviorSettings,
    rng: np.random.Generator,
    gather: Gather | None = None,
) -> Metrics:
    """Call `learn` on each minibatch of `columns` and `gather`, with "valid" and `scalars`. Gives its mean outputs."""
    hyperparameters, memory = settings.hyperparameters, settings.network_settings.memory
    assert isinstance(hyperparameters, PPOHyperparameters)
    constants = {name: np.array(value, np.float32) for name, value in scalars.items()}
    length = memory.sequence_length if memory else None
    outputs = []
    for rows in rollout_minibatches(table, hyperparameters.batch_size, length, hyperparameters.num_epoch, rng):
        batch = _minibatch(columns, rows) | (gather(rows) if gather else {})
        outputs.append(learn(batch | constants | {"valid": (rows != NO_ROW).astype(np.float32)}))
    return {name: float(np.mean([output[name] for output in outputs])) for name in outputs[0]}


def columns_of(table: Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: table[name] for name in names}


def _minibatch(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Of rows (B,) or windows (T, B). A window starts from the memory that was stored with its first row."""
    first = rows[0] if rows.ndim == 2 else rows
    return {name: column.take(first if name == "memory" else rows, axis=0) for name, column in columns.items()}
