"""Gymnasium's and PettingZoo's environments and spaces, seen as the `Env` protocol and its specs."""

from gearstick.envs.adapter import BEHAVIOR, Adapter, CodecEnv, SpacesEnv
from gearstick.envs.config import EnvConfig, open_env
from gearstick.envs.names import reference
from gearstick.envs.roles import RoleRules
from gearstick.spaces.actions import ActionPart
from gearstick.spaces.codec import Codec
from gearstick.spaces.observations import ObservationLeaf

__all__ = [
    "BEHAVIOR",
    "ActionPart",
    "Adapter",
    "Codec",
    "CodecEnv",
    "EnvConfig",
    "ObservationLeaf",
    "RoleRules",
    "SpacesEnv",
    "open_env",
    "reference",
]
