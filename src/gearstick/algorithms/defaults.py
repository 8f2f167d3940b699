"""The tuned defaults of `train` that algorithms share. They follow the spaces and the step budget, nothing else."""

import math
from typing import Any

from gearstick.core import BehaviorSpec
from gearstick.networks.images import SMALLEST_SIDE

# Beyond this many outputs, a mean for each choice costs more than it teaches.
_MOST_CONDITIONED_OUTPUTS = 2048
# Beyond this many outputs an epoch is dear, and more than three add little.
_WIDE_ACTION = 512


def run_defaults(steps: int) -> dict[str, Any]:
    return {
        "max_steps": steps,
        "time_horizon": None,
        "summary_freq": min(max(steps // 100, 1), 100_000),
        "checkpoint_interval": min(max(steps // 10, 1), 100_000),
    }


def network_defaults(spec: BehaviorSpec) -> dict[str, Any]:
    sides = [min(image.shape[1:]) for image in spec.observation_specs if len(image.shape) == 3]
    return {
        "normalize": True,
        "vis_encode_type": "simple" if min(sides, default=99) >= SMALLEST_SIDE["simple"] else "fully_connected",
        "pad_images": True,
        "stretch_images": True,
        "condition_on_choice": spec.layout.choice_count * len(spec.layout.dimensions) <= _MOST_CONDITIONED_OUTPUTS,
    }


def on_policy_copies(steps: int) -> int:
    return _power_of_two(math.sqrt(steps) / 16, 4, 128)


def on_policy_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    """A longer run gets both larger rollouts and more of them."""
    buffer_size = _power_of_two(2.5 * math.sqrt(steps), 64, 8192)
    return run_defaults(steps) | {
        "hyperparameters": {
            "buffer_size": buffer_size,
            "batch_size": buffer_size // 4,
            "num_epoch": 3 if spec.layout.choice_count + len(spec.layout.dimensions) > _WIDE_ACTION else 6,
            "learning_rate": 3e-3,
            "beta": 0.1,
            # The second half sharpens the policy, so that its likeliest action is as good as its samples.
            "beta_fraction": 0.5,
            "beta_continuous_scale": 0.2,
            "beta_schedule": "linear",
            "epsilon_schedule": "constant",
            "kl_penalty": 1.0,
            "lambd": 0.9,
            "ratio": "joint",
            "max_grad_norm": 0.5,
            "normalize_returns": True,
        },
        "network_settings": network_defaults(spec) | {"hidden_units": 64, "activation": "tanh", "action_range": 2},
    }


def _power_of_two(near: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(near)), least), most)
