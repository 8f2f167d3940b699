"""Refuses what cannot fit in memory. Pages are only claimed as they fill, so otherwise a run would die hours in."""

import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import psutil

from gearstick.core import ConfigError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """The most that this process may use."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_fits(what: str, steps: int, step_bytes: int, key: str) -> None:
    """`key` is the setting that gave the number of `steps`."""
    memory = memory_bytes()
    if steps * step_bytes > memory:
        size = Decimal(steps * step_bytes) / 2**30  # it may be too large for a float
        raise ConfigError(
            f"{what} of {steps:,} steps at {step_bytes:,} bytes each takes {size:,.1f} GiB, "
            f"but this machine has {memory / 2**30:,.1f} GiB. "
            f"Lower {key}; {memory // 2 // step_bytes:,} would take half of that."
        )
