"""The table that translates ATen operators to ONNX.

A rule takes its operator's arguments, with a `Value` for each tensor, and serves the in-place form too. The
tracer fits what it returns to the real result's type and shape, so a rule need not cast, reshape or broadcast.
"""

from collections.abc import Callable
from typing import Any

from gearstick.compiler.operators import encoders, layers, pointwise, reductions, structure

RULES: dict[str, Callable[..., Any]] = (
    pointwise.RULES | reductions.RULES | structure.RULES | layers.RULES | encoders.RULES
)
