"""Reinforcement learning for actions that mix discrete choices with continuous values."""

from gearstick.core import ActionSpec, ActionTuple, GearstickError

__version__ = "0.1.0"
__all__ = ["ActionSpec", "ActionTuple", "GearstickError"]
