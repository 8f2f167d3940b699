"""Gymnasium's environments and spaces, seen as the `Env` protocol and its specs."""

from gearstick.envs.actions import ActionPart
from gearstick.envs.adapter import BEHAVIOR, SpacesEnv
from gearstick.envs.codec import Codec
from gearstick.envs.observations import ObservationLeaf
from gearstick.envs.opening import open_env
from gearstick.envs.sources import reference

__all__ = ["BEHAVIOR", "ActionPart", "Codec", "ObservationLeaf", "SpacesEnv", "open_env", "reference"]
