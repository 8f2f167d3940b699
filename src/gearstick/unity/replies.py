"""The trainer's answers to Unity, as bytes."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from gearstick.core import ActionSpec, ActionTuple
from gearstick.unity.errors import UnityActionException, UnityCommunicationException
from gearstick.unity.messages import CARRY_ON, CLOSING, delimited, wire

PROTOCOL_VERSION = "1.5.0"
MAX_REPLY_BYTES = 4 << 20  # Unity's own limit, over which it quits

GOODBYE: bytes = wire.Message(header={"status": CLOSING}).SerializeToString()
_HEADER: bytes = wire.Message(header={"status": CARRY_ON}).SerializeToString()
_RESET: bytes = wire.StepInput(command=1).SerializeToString()


def greeting(seed: int, num_areas: int) -> bytes:
    init = wire.InitInput(
        seed=(seed + 2**31) % 2**32 - 2**31,
        protocol_version=PROTOCOL_VERSION,
        package_version="gearstick",
        capabilities={field.name: True for field in wire.Capabilities.DESCRIPTOR.fields},
        num_areas=num_areas,
    )
    return wire.Message(header={"status": CARRY_ON}, input={"init": init}).SerializeToString()


def reset_reply(side_channel: bytes) -> bytes:
    return _reply(_RESET, side_channel)


def step_reply(actions: Mapping[str, ActionTuple], side_channel: bytes, deprecated: bool) -> bytes:
    """`actions` has a row for each decision record, by key. Packages up to 1.6 need the `deprecated` form."""
    entries = [
        delimited(1, delimited(1, key.encode()) + delimited(2, _action_list(action, deprecated)))
        for key, action in actions.items()
        if len(action.continuous)
    ]
    return _reply(b"".join(entries), side_channel)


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


def _reply(step_input: bytes, side_channel: bytes) -> bytes:
    if side_channel:
        step_input += delimited(5, side_channel)
    reply = _HEADER + delimited(3, delimited(1, step_input))
    if len(reply) > MAX_REPLY_BYTES:
        raise UnityCommunicationException(
            f"A reply of {len(reply):,} bytes is over Unity's limit of {MAX_REPLY_BYTES:,}. "
            "Send less side-channel data at once, or put fewer agents in each player."
        )
    return reply


def _action_list(actions: ActionTuple, deprecated: bool) -> bytes:
    """Every agent's action takes the same number of bytes, so the whole list is one matrix."""
    values, choices = actions.continuous, actions.discrete
    if deprecated:
        values, choices = np.hstack([values, choices]), choices[:, :0]
    floats = np.ascontiguousarray(values, "<f4").view(np.uint8)
    varints = _varints(choices)
    template, floats_end = _template(1 if deprecated else 6, floats.shape[1], varints.shape[1])
    rows = template.repeat(len(floats), axis=0)
    rows[:, floats_end - floats.shape[1] : floats_end] = floats
    rows[:, rows.shape[1] - varints.shape[1] :] = varints
    return rows.tobytes()


def _varints(choices: np.ndarray) -> np.ndarray:
    """(N, D) choices as one byte each, or else all padded to five, which protobuf allows."""
    unsigned = choices.view(np.uint32)
    if not choices.size or unsigned.max() < 0x80:
        return choices
    groups = (unsigned[..., None] >> np.arange(0, 35, 7)) & 0x7F
    groups[..., :-1] |= 0x80
    return groups.reshape(len(choices), -1)


@lru_cache(maxsize=256)
def _template(floats_field: int, float_bytes: int, varint_bytes: int) -> tuple[np.ndarray, int]:
    """One entry of an ActionList with blank values, and where its floats end."""
    floats = delimited(floats_field, bytes(float_bytes)) if float_bytes else b""
    varints = delimited(7, bytes(varint_bytes)) if varint_bytes else b""
    entry = delimited(1, floats + varints)
    return np.frombuffer(entry, np.uint8)[None], len(entry) - len(varints)
