"""The layout of a .demo file: Meta, padding, Brain, records, and Meta again with no length before it.

Fields from 100 up are ours, and ML-Agents skips them. They hold what Unity has no words for: Gymnasium's spaces
as JSON, the bounds on the values that are chosen next, and a mask that is too wide for Unity's as it has tables.
"""

from gearstick.core.protobuf import build_messages
from gearstick.unity.messages import SCHEMA

SUFFIX = ".demo"
BRAIN_OFFSET = 33
NOTES_VERSION = 1

messages = build_messages(
    SCHEMA
    | {
        "Meta": "1 api_version int32, 2 name string, 3 records int32, 4 episodes int32, 5 mean_reward float",
        "Brain": SCHEMA["Brain"] + ", 1 old_vector_size int32, 2 old_stacked int32, 4 cameras Camera[],"
        "100 notes string",
        "Camera": "1 width int32, 2 height int32, 3 grey bool",
        "AgentAction": SCHEMA["AgentAction"] + ", 100 low float[], 101 high float[], 102 legal bool[]",
        "Record": "1 info AgentInfo, 2 action AgentAction",
        "RawRecord": "1 info bytes, 2 action AgentAction",
        "OldRecord": "1 vector float[], 2 images bytes[], 4 action float[], 7 reward float, 8 done bool,"
        "9 max_step_reached bool, 10 id int32, 11 action_mask bool[], 13 observations Observation[]",
        # Only the first generation's records have any of these. Every one of them has an action or an id.
        "OldFields": "4 action float[], 10 id int32",
    }
)
