"""Choosing where the networks live."""

import logging

import torch

from gearstick.core import ConfigError

logger = logging.getLogger(__name__)


def find_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise ConfigError(f"Unknown device {str(name)!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"Cannot use {device}: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices. "
            "Use cpu, or install a CUDA build of torch."
        )
    if device.type == "mps":
        logger.warning("The run uses the CPU, because mps lacks the float64 in which statistics are kept.")
    return device if device.type == "cuda" else torch.device("cpu")
