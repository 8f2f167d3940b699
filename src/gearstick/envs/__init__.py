"""Gymnasium's and PettingZoo's environments and spaces, seen as the `Env` protocol and its specs."""

from gearstick.envs.adapter import BEHAVIOR, Adapter, CodecEnv
from gearstick.envs.config import EnvConfig
from gearstick.envs.names import reference
from gearstick.envs.roles import RoleRules
from gearstick.spaces.codec import Codec

__all__ = ["BEHAVIOR", "Adapter", "Codec", "CodecEnv", "EnvConfig", "RoleRules", "reference"]
