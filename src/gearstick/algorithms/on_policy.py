"""For algorithms that import `standardised` from here."""

from gearstick.experience.rollout import standardised

__all__ = ["standardised"]
