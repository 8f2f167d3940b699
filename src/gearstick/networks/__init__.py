"""Encoders, memory, heads, normalisers and their optimiser."""

from gearstick.networks.body import Body, Encoder
from gearstick.networks.flat import FlatParameters, flat_parameters
from gearstick.networks.inputs import Inputs, Normaliser
from gearstick.networks.optimiser import Adam
from gearstick.networks.policy import Policy, decision
from gearstick.networks.values import ValueHead

__all__ = [
    "Adam",
    "Body",
    "Encoder",
    "FlatParameters",
    "Inputs",
    "Normaliser",
    "Policy",
    "ValueHead",
    "decision",
    "flat_parameters",
]
