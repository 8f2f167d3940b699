"""Runs a PyTorch function fast: its operators are recorded once and compiled to machine code."""

from gearstick.compiler.isolation import Isolation
from gearstick.compiler.step import CompiledStep

__all__ = ["CompiledStep", "Isolation"]
