"""What the trainer tells its players: how they are launched and run, and their environment parameters."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gearstick.settings.run import EngineSettings, EnvSettings
from gearstick.unity.channels import EngineConfig, EngineConfigurationChannel, EnvironmentParametersChannel
from gearstick.unity.side_channel import take_frames


@dataclass(frozen=True)
class PlayerOptions:
    """It can be sent to another process. Worker `w` gets the port `env.base_port + w` and the seed `env.seed + w`."""

    env: EnvSettings
    engine: EngineSettings
    log_folder: str | os.PathLike[str] | None = None
    first_worker: int = 0  # the workers count up from it

    def engine_frames(self) -> bytes:
        channel = EngineConfigurationChannel()
        channel.set_configuration(EngineConfig(*(getattr(self.engine, name) for name in EngineConfig._fields)))
        return take_frames([channel])


class Sampler(NamedTuple):
    """An environment parameter that Unity draws afresh whenever the game reads it.

    `values` is (min, max) for uniform, (mean, st_dev) for gaussian, and (min0, max0, min1, ...) for multi-range.
    """

    kind: Literal["uniform", "gaussian", "multirangeuniform"]
    values: Sequence[float]
    seed: int


def parameter_frames(parameters: Mapping[str, float | Sampler]) -> bytes:
    channel = EnvironmentParametersChannel()
    for name, value in parameters.items():
        match value:
            case Sampler("uniform", (low, high), seed):
                channel.set_uniform_sampler_parameters(name, low, high, seed)
            case Sampler("gaussian", (mean, st_dev), seed):
                channel.set_gaussian_sampler_parameters(name, mean, st_dev, seed)
            case Sampler(_, edges, seed):
                intervals = list(zip(edges[::2], edges[1::2], strict=True))
                channel.set_multirangeuniform_sampler_parameters(name, intervals, seed)
            case _:
                channel.set_float_parameter(name, value)
    return take_frames([channel])
