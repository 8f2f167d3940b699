"""Pure functions and distributions. Nothing here has parameters of its own."""

from gearstick.maths.action import Action
from gearstick.maths.distribution import HybridDistribution, PerPart, Score
from gearstick.maths.families import Beta, Discretised, Family, Gaussian, TanhGaussian
from gearstick.maths.losses import approximate_kl, clip_fraction, clipped_policy_loss, masked_mean, squared_error
from gearstick.maths.ranges import Range
from gearstick.maths.returns import discounted_sums, explained_variance, generalised_advantages
from gearstick.maths.ruled import RuledDistribution
from gearstick.maths.schedules import scheduled
from gearstick.maths.structure import ActionStructure

__all__ = [
    "Action",
    "ActionStructure",
    "Beta",
    "Discretised",
    "Family",
    "Gaussian",
    "HybridDistribution",
    "PerPart",
    "Range",
    "RuledDistribution",
    "Score",
    "TanhGaussian",
    "approximate_kl",
    "clip_fraction",
    "clipped_policy_loss",
    "discounted_sums",
    "explained_variance",
    "generalised_advantages",
    "masked_mean",
    "scheduled",
    "squared_error",
]
