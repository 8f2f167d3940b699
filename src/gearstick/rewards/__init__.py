"""What is rewarded."""

from gearstick.rewards.signals import Signals

__all__ = ["Signals"]
