"""The pieces of an update from replay that SAC, TD3, P-DQN and MADDPG share."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor, nn

from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.compiler import CompiledStep
from gearstick.compiler.context import Batch, Context
from gearstick.core import NO_OWNER, BehaviorSpec, ConfigError
from gearstick.experience.replay import row_bytes
from gearstick.maths import Action, HybridDistribution, masked_mean, squared_error
from gearstick.maths.families import gumbel_noise
from gearstick.networks import Policy, flat_parameters
from gearstick.settings import BehaviorSettings, NetworkSettings

Network = TypeVar("Network", bound=nn.Module)

_DEFAULT_REPLAY_BYTES = 2**31
# A raw value of ±7 on a dimension with no bounds is about ±600,000.
_OPEN_REACH = 7.0


def default_copies(steps: int) -> int:
    return min(max(steps // 5000, 1), 16)


def replay_defaults(spec: BehaviorSpec, steps: int, **hyperparameters: Any) -> dict[str, Any]:
    """The tuned defaults that these algorithms share, with an algorithm's own `hyperparameters`."""
    shared = {
        "buffer_size": max(min(_DEFAULT_REPLAY_BYTES // row_bytes(spec), 1_000_000), 128),
        "buffer_init_steps": min(steps // 20, 2000),
        "batch_size": 128,
        "steps_per_update": min(max(round(math.sqrt(steps) / 50), 1), 8),
        "learning_rate": 3e-3,
        "learning_rate_schedule": "linear",
        "tau": 0.02,
        "n_step": 3,
        "normalize_returns": True,
        "critic_layer_norm": True,
    }
    return run_defaults(steps) | {
        "hyperparameters": shared | hyperparameters,
        "network_settings": network_defaults(spec) | {"hidden_units": 64, "activation": "relu"},
    }


def check_head(settings: BehaviorSettings) -> None:
    head, needed = settings.network_settings.continuous_head, settings.hyperparameters.default_head
    if head != needed:
        raise ConfigError(
            f"network_settings.continuous_head is {head!r}, but {settings.trainer_type} needs {needed!r}. "
            "Remove the key, or use 'ppo', which takes every head."
        )


def deterministic_actor(settings: BehaviorSettings, noise: float) -> NetworkSettings:
    """For a `Policy` whose mean is the action, with its bounds at ±1, and whose samples add `noise` to it."""
    check_head(settings)
    return settings.network_settings.model_copy(update={"action_range": 1.0, "initial_std": noise})


def delayed_cycle(gradient_step: Callable[..., dict[str, Tensor]], delay: int, context: Context) -> list[CompiledStep]:
    """`delay` steps, of which only the last calls `gradient_step(batch, with_actor=True)`."""
    critics_only = context.step(partial(gradient_step, with_actor=False), "critic")
    return [critics_only] * (delay - 1) + [context.step(partial(gradient_step, with_actor=True), "learn")]


def one_pass_serves(policy: Policy, *, all_values: bool = False) -> bool:
    """Whether there is one branch, and a critic sees the same continuous values with each of its choices."""
    layout = policy.spec.layout
    shared = all_values or all(dimension.owner == NO_OWNER for dimension in layout.dimensions)
    return len(layout.branches) == 1 and shared and not (layout.dimensions and policy.continuous.output_by_choice)


def target_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def move_towards(target: nn.Module, network: nn.Module, tau: float) -> None:
    """Polyak averaging. Call it once before any step is traced, with a `tau` of 1."""
    flat_parameters(target).lerp_(flat_parameters(network), tau)


def with_parameters(*networks: nn.Module) -> list[nn.Module]:
    """Those that an optimiser has something to do for. Plain vectors need no encoder."""
    return [network for network in networks if any(parameter.numel() for parameter in network.parameters())]


def lowest(estimates: Sequence[Tensor]) -> Tensor:
    return reduce(torch.minimum, estimates)


def critic_loss(estimates: Sequence[Tensor], next_value: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    """The critics' summed errors against the n-step target, and their metrics. All values are (M, S)."""
    target = batch["reward"] + batch["discount"] * next_value.detach()
    losses = [squared_error(estimate, target, batch["valid"]) for estimate in estimates]
    valid = batch["valid"][:, None]
    value = (target * valid).sum(0) / valid.sum().clamp(min=1)
    total = reduce(torch.add, losses)
    each = {f"q{number}_loss": loss for number, loss in enumerate(losses, 1)}
    return total, each | {"value_loss": total / len(losses), "value": value}


def within_bounds(distribution: HybridDistribution, mean: Tensor) -> Tensor:
    """A deterministic actor's `mean` (..., C), clipped, as a leaf by which a critic's value can be differentiated."""
    reach = _reach(distribution)
    return torch.maximum(torch.minimum(mean, reach), -reach).detach().requires_grad_()


def bounded_ascent_loss(distribution: HybridDistribution, mean: Tensor, slope: Tensor, valid: Tensor) -> Tensor:
    """A loss that moves `mean` (..., M, C) up a critic's `slope` without leaving its bounds.

    The slope fades towards the bound that it points at, and turns round beyond it (Hausknecht and Stone 2016).
    """
    position = mean.detach() / _reach(distribution)
    room = 0.5 * (1 - torch.where(slope > 0, position, -position))
    return -masked_mean((slope * room * mean).sum(-1), valid)


def random_action(distribution: HybridDistribution, generator: Generator) -> Action:
    """Uniform over the legal choices, and over a deterministic actor's values."""
    structure, logits = distribution.structure, distribution.logits
    noise = gumbel_noise(logits.shape, generator)
    discrete = structure.argmax(noise if distribution.mask is None else torch.where(distribution.mask, noise, -1e30))
    shape = (*logits.shape[:-1], len(structure.layout.dimensions))
    return Action(discrete, 2 * torch.rand(shape, generator=generator, device=logits.device) - 1)


def exploration_noise(
    memory: Tensor, size: int, correlation: float, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    """Standard normal noise (B, size), or 0 without a generator, and what to keep at the end of each `memory`."""
    shape = (len(memory), size)
    fresh = (
        memory.new_zeros(shape) if generator is None else torch.randn(shape, generator=generator, device=memory.device)
    )
    if not correlation:
        return fresh, fresh[:, :0]
    last = memory[:, memory.shape[1] - size :]
    # Memory is zero at the start of an episode.
    noise = torch.where(last == 0, fresh, correlation * last + (1 - correlation**2) ** 0.5 * fresh)
    return noise, noise


def _reach(distribution: HybridDistribution) -> Tensor:
    open_ended = distribution.bounds.open_ended
    return distribution.logits.new_ones(()) if open_ended is None else torch.where(open_ended, _OPEN_REACH, 1.0)
