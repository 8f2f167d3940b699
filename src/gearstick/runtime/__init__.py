"""Runs a PyTorch function fast: its operators are recorded once and replayed on ONNX Runtime."""

from gearstick.runtime.isolation import Isolation
from gearstick.runtime.step import Step

__all__ = ["Isolation", "Step"]
