"""One-shot decisions: a bandit that learns from its own choices, and what a log of someone else's can teach."""

from gearstick.bandits.bandit import Bandit, Choice
from gearstick.bandits.estimation import Estimate, estimate
from gearstick.bandits.fitting import fit

__all__ = ["Bandit", "Choice", "Estimate", "estimate", "fit"]
