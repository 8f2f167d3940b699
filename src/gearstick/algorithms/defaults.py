"""The tuned defaults of `train` that algorithms share. They follow the spaces and the step budget, nothing else."""

from typing import Any

from gearstick.core import BehaviorSpec
from gearstick.networks.choices import described_sizes
from gearstick.networks.images import SMALLEST_SIDE

# Beyond this many outputs, a mean for each choice costs more than it teaches.
_MOST_CONDITIONED_OUTPUTS = 2048
# The same for scoring choices, by the features that are gathered for them all in each state.
_MOST_DESCRIBING_FEATURES = 2**15


def run_defaults(steps: int) -> dict[str, Any]:
    return {
        "max_steps": steps,
        "time_horizon": None,
        "summary_freq": min(max(steps // 100, 1), 100_000),
        "checkpoint_interval": min(max(steps // 10, 1), 100_000),
    }


def network_defaults(spec: BehaviorSpec) -> dict[str, Any]:
    sides = [min(image.shape[1:]) for image in spec.observation_specs if len(image.shape) == 3]
    described = sum(size * count for size, count in described_sizes(spec.observation_specs, spec.layout).items())
    return {
        "normalize": True,
        "vis_encode_type": "simple" if min(sides, default=99) >= SMALLEST_SIDE["simple"] else "fully_connected",
        "pad_images": True,
        "stretch_images": True,
        "condition_on_choice": spec.layout.choice_count * len(spec.layout.dimensions) <= _MOST_CONDITIONED_OUTPUTS,
        "score_choices": 0 < described <= _MOST_DESCRIBING_FEATURES,
    }
