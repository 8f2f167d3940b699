"""What SAC, TD3, P-DQN and MADDPG share: the update from replay, and the pieces of their losses.

M counts the transitions of a batch, and S the reward signals.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Generator, Tensor, nn

from gearstick.acting.actor import ExploringActor, Memory
from gearstick.algorithms.base import BaseAlgorithm
from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.algorithms.estimates import Estimator
from gearstick.algorithms.warm_up import warmed_up
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import NO_OWNER, BehaviorSpec, ConfigError
from gearstick.experience import Replay, Transitions, typed_step
from gearstick.experience.batches import Outputs, TypedStep, in_turn, means
from gearstick.experience.replay import replay_table, row_bytes
from gearstick.experience.return_scale import ReturnScale
from gearstick.maths import Action, HybridDistribution, masked_mean
from gearstick.maths.noise import PINK, WHITE, Colour
from gearstick.networks import Policy
from gearstick.networks.critics import Critics, Future, QNetwork, StateEncoder, critic_inputs
from gearstick.settings import BehaviorSettings, NetworkSettings
from gearstick.settings.fields import Idle, Real, setting
from gearstick.settings.hyperparameters import OffPolicyHyperparameters

logger = logging.getLogger(__name__)

# From features and memory to an encoding and the next memory.
Encode = Callable[[Sequence[Tensor], Tensor], tuple[Tensor, Tensor]]

ABOUT_CORRELATION = "How much of one step's exploration noise carries over to the next."
ABOUT_PINK = "Until the first gradient step, explore with wide noise that drifts over many steps."
ABOUT_PESSIMISM = "1 takes the lowest of the critics' estimates, and 0 their mean."
ABOUT_DELAY = "The critics' gradient steps for each of the actor's."

_DEFAULT_REPLAY_BYTES = 2**31
_SHORT_RUN, _LONG_RUN = 16_000, 100_000
# A raw value of ±7 on a dimension with no bounds is about ±600,000.
_OPEN_LIMIT = 7.0


class ActionNoiseHyperparameters(OffPolicyHyperparameters):
    """For a policy that gives one action, to which noise is added."""

    learns_std: ClassVar[bool] = False

    exploration_noise: Real = setting(
        0.1, "Standard deviation of the exploration noise, where an action's bounds are -1 and 1.", gt=0
    )

    def idle_keys(self, settings: BehaviorSettings) -> Idle:
        yield from super().idle_keys(settings)
        yield "network_settings.action_range", f"{settings.trainer_type}'s actor gives values between -1 and 1"
        yield "network_settings.initial_std", f"{settings.trainer_type} explores by exploration_noise"


def replay_defaults(spec: BehaviorSpec, steps: int, **hyperparameters: Any) -> dict[str, Any]:
    """The tuned defaults that these algorithms share, with an algorithm's own `hyperparameters`."""
    width = _width(spec, steps)
    shared = {
        "buffer_size": max(min(_DEFAULT_REPLAY_BYTES // row_bytes(spec), 1_000_000), 128),
        "buffer_init_steps": min(steps // 15, 20_000),
        "batch_size": 128,
        "steps_per_update": 1 if steps < _SHORT_RUN else min(max(round(steps**0.5 / 300), 2), 8),
        "learning_rate": round(0.128 / width, 5),
        "learning_rate_schedule": "linear",
        # A short run has too few updates for news of a reward to travel back one step at a time.
        "n_step": 2 if steps < _LONG_RUN else None,
        "tau": 0.05,
        "normalize_returns": True,
        "critic_layer_norm": True,
        "critic_weight_norm": True,
        "categorical_critic": True,
    }
    return run_defaults(steps) | {
        "hyperparameters": shared | hyperparameters,
        "network_settings": network_defaults(spec) | {"hidden_units": width, "activation": "relu"},
        # A longer run has the time to learn what pays further ahead.
        "reward_signals": {"extrinsic": {"gamma": round(1 - 1 / (100 * min(max(steps / _LONG_RUN, 1), 2)), 4)}},
    }


def _width(spec: BehaviorSpec, steps: int) -> int:
    """It grows with all the numbers that a run will see. An image counts as the features that it is reduced to."""
    seen = sum(min(math.prod(observation.shape), 64) for observation in spec.observation_specs)
    numbers = steps * (seen + spec.action_spec.continuous_size + spec.action_spec.discrete_size)
    return 32 * min(max(round(numbers**0.25 / 12), 2), 8)


def check_head(settings: BehaviorSettings) -> None:
    head, needed = settings.network_settings.continuous_head, settings.hyperparameters.default_head
    if head != needed:
        raise ConfigError(
            f"network_settings.continuous_head is {head!r}, but {settings.trainer_type} needs {needed!r}. "
            "Remove the key, or use 'ppo', which takes every head."
        )


def action_noise_network(settings: BehaviorSettings) -> NetworkSettings:
    """For a `Policy` whose mean is the action, with its bounds at ±1, and whose samples add exploration_noise to it."""
    assert isinstance(settings.hyperparameters, ActionNoiseHyperparameters)
    check_head(settings)
    changes = {"action_range": 1.0, "initial_std": settings.hyperparameters.exploration_noise}
    return settings.network_settings.model_copy(update=changes)


class ReplayActor(ExploringActor):
    """Has the critics' `encoder`, and explores by `warm_up` until the first gradient step, if it `warms_up`.

    Of its noise, the share `correlation` carries over to the next step. With none, that of a warm-up may be `pink`.
    """

    def __init__(
        self, policy: Policy, context: Context, correlation: float = 0.0, *, warms_up: bool = True, pink: bool = False
    ) -> None:
        self.encoder = StateEncoder(policy)
        self.colour = Colour((correlation,), 1.0) if correlation else WHITE
        self.first_colour = PINK if pink and not correlation else self.colour
        size = len(self.first_colour.correlations) * policy.spec.action_spec.continuous_size
        super().__init__(policy, context, critic=self.encoder, noise_size=size)
        self.gradient_steps = torch.zeros((), dtype=torch.int64)  # An algorithm puts its replay's count here.
        warm_up = partial(self.decide, self.warm_up)
        self._warm_up = context.step(warm_up, "warm-up", batched=True) if warms_up else self._act

    def noise(self, like: Tensor, memory: Memory, colour: Colour) -> Tensor:
        """Standard normal, or 0 if the actor is deterministic."""
        if self.generator is None:
            return torch.zeros_like(like)
        noise, memory.noise = colour.draw(like, memory.noise, self.generator)
        return noise

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch) if self.gradient_steps else self._warm_up(batch)

    def warm_up(self, distribution: HybridDistribution, memory: Memory) -> Action:
        return distribution.greedy() if self.generator is None else random_action(distribution, self.generator)

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"gradient_steps": self.gradient_steps}


def make_critics(count: int, state_size: int, policy: Policy, settings: BehaviorSettings) -> Critics:
    h = settings.hyperparameters
    assert isinstance(h, OffPolicyHyperparameters)
    signals = len(settings.reward_signals.active())
    return Critics(count, state_size, policy, signals, layer_norm=h.critic_layer_norm, categorical=h.has_atoms)


class ReplayEstimator(Estimator):
    """Undoes the scale that replay has put on the returns."""

    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        super().__init__(policy, settings)
        returns = ReturnScale(len(settings.reward_signals.active()), for_atoms=self.hyperparameters.has_atoms)
        self.replay: Any = nn.ModuleDict({"returns": returns})

    def forward(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        q = self.q(policy, batch, action)
        if not self.hyperparameters.normalize_returns:
            return q
        return torch.from_numpy(self.replay.returns.in_reward_units(q.numpy()))

    def q(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        """(B, S), on the scale on which it was learned."""
        raise NotImplementedError


class FirstCritic(ReplayEstimator):
    """Twin critics learn the same target, so one will do."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, further_inputs: int = 0) -> None:
        super().__init__(policy, settings)
        self.encoder = StateEncoder(policy)
        self.critics = make_critics(1, self.encoder.size + further_inputs, policy, settings)

    @property
    def trunk(self) -> nn.Module:
        return self.encoder

    def state(self, policy: Policy, batch: Batch) -> Tensor:
        return self.encoder(policy.inputs(batch), batch["memory"][:, policy.memory_size :])[0]

    def q(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        return self.critics(self.state(policy, batch), *critic_inputs(policy, batch, action))[0]


class OffPolicy(BaseAlgorithm):
    """Takes the gradient steps that replay says are due. Their output "value" (S,) is reported for each signal."""

    hyperparameters: OffPolicyHyperparameters
    policy_pace = 1.0  # The share of its learning rate that advice leaves to the policy.
    _cycle: list[TypedStep]  # the steps to take in turn, each on `Transitions` and the `_schedules`

    @staticmethod
    def default_copies(steps: int) -> int:
        return min(max(steps // 5000, 1), 16)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h = self.hyperparameters
        self.replay = Replay(replay_table(spec, h.buffer_size, self.actor.memory_size), settings, context.rng)
        self._is_between_bursts = self.replay.is_between_bursts  # Looking up a submodule is slow for every tick.
        if h.buffer_init_steps >= settings.max_steps:
            logger.warning(
                "hyperparameters.buffer_init_steps (%s) is not below the run's %s steps, so nothing will be learned. "
                "Lower it, or train for longer.",
                f"{h.buffer_init_steps:,}",
                f"{settings.max_steps:,}",
            )

    @property
    def experience(self) -> Replay:  # type: ignore[override]  # Checkpoints know it as "replay".
        return self.replay

    def is_idle(self, steps: int) -> bool:
        return self._is_between_bursts(steps)

    def update(self, steps: int) -> Metrics | None:
        replay = self.replay
        if not (due := replay.due(steps)):
            return None
        inputs = self.policy.inputs
        for states in replay.states_for_policy(inputs.columns):
            inputs.observe(states)

        scalars = self._schedules(steps / self.settings.max_steps)
        outputs = [self._learn(*burst, scalars) for burst in replay.bursts(due, self.signals, inputs.columns)]
        metrics = means(*outputs)
        values = replay.returns.offset + replay.returns.scale * np.array(metrics.pop("value"))
        if self.hyperparameters.n_step is None:
            metrics["n_step"] = replay.n_step
        return metrics | self.signals.by_name("value", values) | {"learning_rate": scalars["learning_rate"]}

    def _schedules(self, progress: float) -> dict[str, Any]:
        rate = self.learning_rate(progress)
        share = warmed_up(progress * self.settings.max_steps, self.hyperparameters.policy_warmup_steps)
        return {"learning_rate": rate, "policy_learning_rate": self.policy_pace * share * rate}

    def _learn(self, numbers: range, batches: Transitions, scalars: dict[str, Any]) -> Outputs:
        return in_turn([self._cycle[number % len(self._cycle)] for number in numbers], batches, scalars)

    def _normalise_weights(self, critics: Iterable[QNetwork]) -> None:
        if self.hyperparameters.critic_weight_norm and self.hyperparameters.critic_layer_norm:
            for critic in critics:
                critic.normalise_weights()

    def _encode_now(self, encode: Encode, memory: Tensor, batch: Transitions) -> Tensor:
        """What `encode` makes of the state (M, size) that each transition leaves."""
        if batch.window is None:
            return encode(self.policy.inputs(batch.now), memory)[0]
        return encode(self.policy.inputs(batch.window.observations), memory)[0].flatten(0, 1)[: len(batch.valid)]

    @torch.no_grad()
    def _encode_next(self, encode: Encode, memory: Tensor, batch: Transitions) -> Tensor:
        """What `encode` makes of the state (M, size) that each transition bootstraps from."""
        if batch.window is None:
            return encode(self.policy.inputs(batch.next), memory)[0]
        # A compiled step encodes the window once, however often it is asked to.
        window = encode(self.policy.inputs(batch.window.observations), memory)[0].flatten(0, 1)
        return window.index_select(0, batch.window.next_index)


class TwinValues(OffPolicy):
    """Has two estimates of what an action is worth. Where they differ, it is unsure."""

    def twin_values(self, batch: Batch, action: Action) -> tuple[Tensor, Tensor]:
        """(B, S) each, for a network with no memory."""
        raise NotImplementedError


class TwinCritics(TwinValues):
    """Its critics are apart from its policy. The twin of a lone critic is its target."""

    encoder: StateEncoder
    critics: Critics
    target_critics: Critics

    def twin_values(self, batch: Batch, action: Action) -> tuple[Tensor, Tensor]:
        first, second, *_ = *self.critics, *self.target_critics
        state, _ = self.encoder(self.policy.inputs(batch), batch["memory"])
        inputs = state, *critic_inputs(self.policy, batch, action)
        return first(*inputs), second(*inputs)


def delayed_cycle(gradient_step: Callable[..., dict[str, Tensor]], delay: int, context: Context) -> list[TypedStep]:
    """`delay` steps, of which only the last calls `gradient_step` with `with_actor=True`."""
    critics_only = typed_step(context, partial(gradient_step, with_actor=False), "critic")
    return [critics_only] * (delay - 1) + [typed_step(context, partial(gradient_step, with_actor=True), "learn")]


def one_pass_serves(policy: Policy, *, all_values: bool = False) -> bool:
    """Whether there is one branch, and a critic sees the same continuous values with each of its choices."""
    layout = policy.spec.layout
    shared = all_values or all(dimension.owner == NO_OWNER for dimension in layout.dimensions)
    return len(layout.branches) == 1 and shared and not (layout.dimensions and policy.continuous.output_by_choice)


def lowest(estimates: Sequence[Tensor], pessimism: float = 1.0) -> Tensor:
    """With less `pessimism` it lies nearer to their mean."""
    least = reduce(torch.minimum, estimates)
    return least if pessimism == 1 else torch.lerp(reduce(torch.add, estimates) / len(estimates), least, pessimism)


def critic_loss(
    critics: Iterable[QNetwork], inputs: tuple[Tensor, Tensor, Tensor], future: Future, batch: Transitions
) -> tuple[Tensor, dict[str, Tensor]]:
    """The summed losses of the critics' estimates for `inputs` against the n-step target (M, S), and their metrics."""
    target = batch.reward + batch.discount * future.value.detach()
    fits = [critic.fit(*inputs, future._replace(value=target), batch.discount) for critic in critics]
    loss = masked_mean(reduce(torch.add, [fit.loss for fit in fits]).mean(-1), batch.valid)
    errors = [masked_mean(fit.squared_error.mean(-1), batch.valid) for fit in fits]
    valid = batch.valid[:, None]
    value = (target * valid).sum(0) / valid.sum().clamp(min=1)
    each = {f"q{number}_loss": error for number, error in enumerate(errors, 1)}
    return loss, each | {"value_loss": reduce(torch.add, errors) / len(errors), "value": value}


def within_bounds(distribution: HybridDistribution, mean: Tensor) -> Tensor:
    """A deterministic actor's `mean` (..., C), clipped, as a leaf by which a critic's value can be differentiated."""
    limit = _limit(distribution)
    return torch.maximum(torch.minimum(mean, limit), -limit).detach().requires_grad_()


def bounded_ascent_loss(distribution: HybridDistribution, mean: Tensor, grad: Tensor, valid: Tensor) -> Tensor:
    """A loss that moves `mean` (..., M, C) up a critic's gradient `grad` without leaving its bounds.

    The gradient fades towards the bound that it points at, and turns round beyond it (Hausknecht and Stone 2016).
    """
    position = mean.detach() / _limit(distribution)
    fade = 0.5 * (1 - torch.where(grad > 0, position, -position))
    return -masked_mean((grad * fade * mean).sum(-1), valid)


def random_action(distribution: HybridDistribution, generator: Generator) -> Action:
    """Uniform over the legal choices, and over a deterministic actor's values."""
    discrete = distribution.uniform_choices(generator)
    shape = (len(discrete), len(distribution.structure.layout.dimensions))
    return Action(discrete, 2 * torch.rand(shape, generator=generator, device=discrete.device) - 1)


def _limit(distribution: HybridDistribution) -> Tensor:
    """The largest raw value of each dimension."""
    open_ended = distribution.bounds.open_ended
    return distribution.logits.new_ones(()) if open_ended is None else torch.where(open_ended, _OPEN_LIMIT, 1.0)
