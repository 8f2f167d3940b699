"""Drive Unity from your own script. The names and signatures are those of `mlagents_envs`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gearstick.core import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from gearstick.unity.base_env import AgentId as AgentId
from gearstick.unity.base_env import BaseEnv, BehaviorMapping
from gearstick.unity.base_env import BehaviorName as BehaviorName
from gearstick.unity.base_env import GroupId as GroupId
from gearstick.unity.channels import (
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    RawBytesChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)
from gearstick.unity.errors import (
    UnityActionException,
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityException,
    UnityObservationException,
    UnitySideChannelException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from gearstick.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel
from gearstick.unity.steps import DecisionStep, DecisionSteps, TerminalStep, TerminalSteps

if TYPE_CHECKING:
    from gearstick.unity.environment import UnityEnvironment
    from gearstick.unity.gym_spaces import UnityGymException
    from gearstick.unity.gym_wrapper import UnityToGymWrapper
    from gearstick.unity.pettingzoo_wrappers import UnityAECEnv, UnityParallelEnv

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "BaseEnv",
    "BehaviorMapping",
    "BehaviorSpec",
    "DecisionStep",
    "DecisionSteps",
    "DimensionProperty",
    "EngineConfig",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "IncomingMessage",
    "ObservationSpec",
    "ObservationType",
    "OutgoingMessage",
    "RawBytesChannel",
    "SideChannel",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "TerminalStep",
    "TerminalSteps",
    "UnityActionException",
    "UnityCommunicationException",
    "UnityCommunicatorStoppedException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityGymException",
    "UnityObservationException",
    "UnitySideChannelException",
    "UnityTimeOutException",
    "UnityToGymWrapper",
    "UnityWorkerInUseException",
]
if find_spec("pettingzoo"):  # It is an extra, and `import *` must work without it.
    __all__ += ["UnityAECEnv", "UnityParallelEnv"]

# Only these names need gRPC, Gymnasium or PettingZoo, so their modules are imported when they are asked for.
_MODULES = {
    "UnityEnvironment": "environment",
    "UnityGymException": "gym_spaces",
    "UnityToGymWrapper": "gym_wrapper",
    "UnityAECEnv": "pettingzoo_wrappers",
    "UnityParallelEnv": "pettingzoo_wrappers",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
