"""Runs a PyTorch function fast: its operators are recorded once and replayed on ONNX Runtime."""

from gearstick.compiler.isolation import Isolation
from gearstick.compiler.step import CompiledStep

__all__ = ["CompiledStep", "Isolation"]
