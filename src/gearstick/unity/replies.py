"""The trainer's answers to Unity, as bytes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from gearstick.core import ActionSpec, ActionTuple
from gearstick.core.protobuf import build_messages
from gearstick.unity.errors import UnityActionException, UnityCommunicationException
from gearstick.unity.messages import SCHEMA, STATUS_CLOSING, STATUS_OK, wire

PROTOCOL_VERSION = "1.5.0"
MAX_REPLY_BYTES = 4 << 20  # Unity's own limit, over which it quits

GOODBYE: bytes = wire.Message(header={"status": STATUS_CLOSING}).SerializeToString()
_RESET_COMMAND = 1

# The same messages, but with bytes in place of the fields that NumPy encodes for all agents at once.
_raw = build_messages(
    SCHEMA
    | {
        "ActionEntry": "1 key string, 2 action_list bytes",
        "AgentAction": "1 deprecated bytes, 6 continuous bytes, 7 discrete bytes",
    }
)


def greeting(seed: int, num_areas: int) -> bytes:
    init = wire.InitInput(
        seed=(seed + 2**31) % 2**32 - 2**31,  # wrapped into an int32
        protocol_version=PROTOCOL_VERSION,
        package_version="gearstick",
        capabilities={field.name: True for field in wire.Capabilities.DESCRIPTOR.fields},
        num_areas=num_areas,
    )
    return wire.Message(header={"status": STATUS_OK}, input={"init": init}).SerializeToString()


def reset_reply(side_channel: bytes) -> bytes:
    message = _raw.Message()
    message.input.step.command = _RESET_COMMAND
    return _reply(message, side_channel)


def step_reply(actions: Mapping[str, ActionTuple], side_channel: bytes, deprecated: bool) -> bytes:
    """`actions` has a row for each decision record, by key. Packages up to 1.6 need the `deprecated` form."""
    message = _raw.Message()  # filled in field by field, which is quicker than from dicts
    for key, action in actions.items():
        if len(action.continuous):
            entry = message.input.step.actions.add()
            entry.key, entry.action_list = key, _action_list(action, deprecated)
    return _reply(message, side_channel)


def check_actions(behavior: str, spec: ActionSpec, agents: int, actions: ActionTuple) -> None:
    for half, received, size in (
        ("continuous", actions.continuous, spec.continuous_size),
        ("discrete", actions.discrete, spec.discrete_size),
    ):
        if received.shape != (agents, size) and (size or received.size):
            raise UnityActionException(
                f"Behaviour {behavior!r} needs {half} actions of shape {(agents, size)}, as (agents, size), "
                f"but received {received.shape}."
            )


def _reply(message: Any, side_channel: bytes) -> bytes:
    message.header.status = STATUS_OK
    message.input.step.side_channel = side_channel
    reply = message.SerializeToString()
    if len(reply) > MAX_REPLY_BYTES:
        raise UnityCommunicationException(
            f"A reply of {len(reply):,} bytes is over Unity's limit of {MAX_REPLY_BYTES:,}. "
            "Send less side-channel data at once, or put fewer agents in each player."
        )
    return reply


def _action_list(actions: ActionTuple, deprecated: bool) -> bytes:
    """A serialised ActionList. Every agent's entry takes the same number of bytes, so it is built as one matrix."""
    values, choices = actions.continuous, actions.discrete
    if deprecated:  # which has the choices among the floats
        values, choices = np.hstack([values, choices]), choices[:, :0]
    floats = np.ascontiguousarray(values, "<f4").view(np.uint8)
    varints = _varints(choices)
    blank, floats_end = _blank_entry("deprecated" if deprecated else "continuous", floats.shape[1], varints.shape[1])
    rows = blank.repeat(len(floats), axis=0)
    rows[:, floats_end - floats.shape[1] : floats_end] = floats
    rows[:, rows.shape[1] - varints.shape[1] :] = varints
    return rows.tobytes()


def _varints(choices: np.ndarray) -> np.ndarray:
    """(N, D) choices as protobuf's varints: one byte each if all fit, or else all padded to five bytes."""
    unsigned = choices.view(np.uint32)
    if not choices.size or not np.count_nonzero(unsigned >> 7):
        return choices
    groups = (unsigned[..., None] >> np.arange(0, 35, 7)) & 0x7F  # seven bits to a byte
    groups[..., :-1] |= 0x80  # "another byte follows"
    return groups.reshape(len(choices), -1)


@lru_cache(maxsize=256)
def _blank_entry(floats_field: str, float_bytes: int, varint_bytes: int) -> tuple[np.ndarray, int]:
    """One agent's entry as a row of bytes, with zeros for its values, and the column at which its floats end."""
    action = {floats_field: bytes(float_bytes), "discrete": bytes(varint_bytes)}
    entry = _raw.ActionList(actions=[action]).SerializeToString()
    floats_end = len(entry) - _raw.AgentAction(discrete=action["discrete"]).ByteSize()
    return np.frombuffer(entry, np.uint8)[None], floats_end
