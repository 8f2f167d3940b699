"""Gymnasium's and PettingZoo's environments and spaces, seen as the `Env` protocol and its specs."""

from gearstick.envs.adapter import BEHAVIOR, Adapter, CodecEnv, SpacesEnv
from gearstick.envs.casting import Casting
from gearstick.envs.opening import Recipe, open_env
from gearstick.envs.sources import reference
from gearstick.envs.translation.actions import ActionPart
from gearstick.envs.translation.codec import Codec
from gearstick.envs.translation.observations import ObservationLeaf

__all__ = [
    "BEHAVIOR",
    "ActionPart",
    "Adapter",
    "Casting",
    "Codec",
    "CodecEnv",
    "ObservationLeaf",
    "Recipe",
    "SpacesEnv",
    "open_env",
    "reference",
]
