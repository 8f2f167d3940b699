"""Drive Unity from your own script. The names and signatures are those of `mlagents_envs`."""

from typing import TYPE_CHECKING, Any

from gearstick.core import (
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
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

__all__ = [
    "ActionSpec",
    "ActionTuple",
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
    "UnityObservationException",
    "UnitySideChannelException",
    "UnityTimeOutException",
    "UnityWorkerInUseException",
]


def __getattr__(name: str) -> Any:
    if name == "UnityEnvironment":  # only this name needs gRPC, protobuf and Pillow
        from gearstick.unity.environment import UnityEnvironment

        return UnityEnvironment
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
