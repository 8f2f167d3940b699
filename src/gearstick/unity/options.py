"""How the trainer runs Unity, as plain values that can be sent to another process."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gearstick.unity.channels import EngineConfig, EngineConfigurationChannel, EnvironmentParametersChannel
from gearstick.unity.side_channel import take_frames

EDITOR_PORT, BASE_PORT = 5004, 5005


@dataclass(frozen=True)
class PlayerOptions:
    """The keys of `env_settings` and `engine_settings`, and a few of our own."""

    env_path: str | os.PathLike[str] | None = None  # None waits for the Editor
    env_args: Sequence[str] | None = ()
    base_port: int | None = BASE_PORT  # None takes any free ports
    num_envs: int = 1
    num_areas: int = 1
    seed: int = 0
    timeout_wait: float = 60
    max_lifetime_restarts: int = 10  # for each worker; -1 is unlimited
    restarts_rate_limit_n: int = 1  # the same, within each period
    restarts_rate_limit_period_s: float = 60

    width: int = 84
    height: int = 84
    quality_level: int = 5
    time_scale: float = 20
    target_frame_rate: int = -1
    capture_frame_rate: int = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False

    log_folder: str | os.PathLike[str] | None = None
    listen_address: str | None = None  # besides loopback
    image_layout: Literal["auto", "hwc", "chw"] = "auto"
    editor_port: int = EDITOR_PORT
    first_worker: int = 0  # a worker's number decides its port, seed, log file and agent ids

    def engine_frames(self) -> bytes:
        channel = EngineConfigurationChannel()
        channel.set_configuration(EngineConfig(*(getattr(self, name) for name in EngineConfig._fields)))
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
