"""Unity's protobuf messages.

Only numbers and types travel, so the names are ours, and one message can be read under several schemas.
"""

from typing import Any

from google.protobuf.message import DecodeError

from gearstick.core.protobuf import build_messages
from gearstick.unity.errors import UnityCommunicationException

STATUS_OK, STATUS_CLOSING = 200, 400

# A field is "number name type", with [] for repeated. A map is a repeated entry, and an enum an int32.
SCHEMA = {
    "Message": "1 header Header, 2 output Output, 3 input Input",
    "Header": "1 status int32",
    "Output": "1 step StepOutput, 2 init InitOutput",
    "Input": "1 step StepInput, 2 init InitInput",
    "InitOutput": "1 name string, 2 protocol_version string, 5 brains Brain[], 7 package_version string,"
    "8 capabilities Capabilities",
    "InitInput": "1 seed int32, 2 protocol_version string, 3 package_version string,"
    "4 capabilities Capabilities, 5 num_areas int32",
    # Scripts read these, as `academy_capabilities`, so they have Unity's names.
    "Capabilities": "1 baseRLCapabilities bool, 2 concatenatedPngObservations bool, 3 compressedChannelMapping bool,"
    "4 hybridActions bool, 5 trainingAnalytics bool, 6 variableLengthObservation bool, 7 multiAgentGroups bool",
    "StepOutput": "2 infos InfoEntry[], 3 side_channel bytes",
    "InfoEntry": "1 key string, 2 value InfoList",
    "InfoList": "1 records bytes[]",  # each an AgentInfo, left unparsed for `RecordDecoder`
    "StepInput": "1 actions ActionEntry[], 4 command int32, 5 side_channel bytes",
    "ActionEntry": "1 key string, 2 value ActionList",
    "ActionList": "1 actions AgentAction[]",
    "AgentInfo": "7 reward float, 8 done bool, 9 max_step_reached bool, 10 id int32, 11 action_mask bool[],"
    "13 observations Observation[], 14 group_id int32, 15 group_reward float",
    "AgentAction": "1 deprecated float[], 6 continuous float[], 7 discrete int32[]",
    "Observation": "1 shape int32[], 2 compression int32, 3 png bytes, 4 floats FloatData,"
    "5 channel_mapping int32[], 6 dimension_properties int32[], 7 observation_type int32, 8 name string",
    "FloatData": "1 data float[]",
    "Brain": "3 deprecated_sizes int32[], 6 deprecated_is_continuous int32, 7 name string,"
    "8 is_training bool, 9 action_spec ActionSpec",
    "ActionSpec": "1 continuous_size int32, 2 discrete_size int32, 3 branch_sizes int32[]",
}


wire = build_messages(SCHEMA)


def parse(kind: Any, data: bytes, source: str) -> Any:
    """`data` as a message of class `kind`. `source` says where it came from, for the error."""
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise malformed(source) from error


def malformed(source: str) -> UnityCommunicationException:
    return UnityCommunicationException(f"{source}: the data is malformed, or is not from Unity ML-Agents.")
