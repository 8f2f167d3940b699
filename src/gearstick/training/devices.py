"""Choosing where the networks live."""

import torch

from gearstick.core import ConfigError


def find_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ConfigError(f"Unknown device {str(name)!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"Cannot use {device}: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices. "
            "Use cpu, or install a CUDA build of torch."
        )
    return device if device.type == "cuda" else torch.device("cpu")
