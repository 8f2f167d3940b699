"""The conversation with one Unity process: the handshake, the steps, and the end."""

import logging
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from gearstick.core import ActionSpec, ActionTuple, SpaceError
from gearstick.unity import replies
from gearstick.unity.errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)
from gearstick.unity.launch import Player
from gearstick.unity.messages import CARRY_ON, CLOSING, malformed, parse, wire
from gearstick.unity.options import PlayerOptions
from gearstick.unity.records import RecordDecoder, read_action_spec
from gearstick.unity.sensors import version_numbers
from gearstick.unity.server import MAX_MESSAGE_BYTES, Call

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05
GRACE_SECONDS = 3.0
_SEND_LESS = "Compress its images as PNG, or put fewer agents in each player."


class News(NamedTuple):
    """What one call brings: serialised AgentInfo records by key, with no empty lists."""

    records: dict[str, list[bytes]]
    side_channel: bytes


class Stage(Enum):
    ABSENT = auto()
    GREETED = auto()  # until the first RESET, Unity takes a goodbye to mean "play on without a trainer"
    PLAYING = auto()
    LEAVING = auto()


class Connection:
    """`player` is None for the Editor. Once `accept` gives news, Unity waits for `step` or `reset`."""

    def __init__(self, port: int, player: Player | None, seed: int, options: PlayerOptions) -> None:
        self.port, self.player = port, player
        self.name = f"The player on port {port}" if player else "The Unity Editor"
        self.stage = Stage.ABSENT
        self.package_version: str | None = None
        self._greeting = replies.greeting(seed, options.num_areas)
        self._timeout, self._image_layout = options.timeout_wait, options.image_layout
        self._action_specs: dict[str, ActionSpec] = {}
        self._deprecated_actions = self._lost_message = False
        self._pending: Call | None = None
        self._silence, self._checked_at = 0.0, time.monotonic()

    @property
    def waiting(self) -> bool:
        """Whether Unity is waiting for our answer."""
        return self._pending is not None

    def start(self) -> None:
        """Launch the player, afresh if need be, or ask for the Editor. The port must be listening."""
        self.say_goodbye()
        self.stage, self._action_specs = Stage.ABSENT, {}
        self._lost_message = False
        self._silence, self._checked_at = 0.0, time.monotonic()
        if self.player:
            self.player.start()
        else:
            logger.info("Listening on port %d. Press Play in the Unity Editor.", self.port)

    def accept(self, call: Call) -> News | None:
        """Take a call. None means that it is dealt with."""
        if call.request is None:
            call.answer(replies.GOODBYE)
            restarting = self.stage is Stage.ABSENT and self.package_version is not None
            self._lost_message = not (restarting or self.waiting)  # or else it was another process's
            return None
        try:
            message = self._read(call.request)
            init = message.output.init
            if self.stage is Stage.ABSENT and init.protocol_version:
                self._greet(call, init)
                return None
        except UnityException:
            call.answer(replies.GOODBYE)
            raise
        if self.waiting or init.protocol_version or self.stage in (Stage.ABSENT, Stage.LEAVING):
            call.answer(replies.GOODBYE)  # a second process, or one that we have given up on
            return None
        self._pending, self._silence = call, 0.0
        if message.header.status == CLOSING:
            self.say_goodbye()
            self.stage = Stage.LEAVING
            return None
        for brain in init.brains:
            try:
                self._action_specs[brain.name] = read_action_spec(brain)
            except SpaceError as error:
                raise UnityEnvironmentException(
                    f"Behaviour {brain.name!r}: {error} Change its Behavior Parameters."
                ) from error
        step = message.output.step
        records = {entry.key: found for entry in step.infos if (found := entry.value.records[:])}
        return News(records, step.side_channel)

    def decoder(self, key: str, first: bytes, *, place: str, png_dtype: Literal["float32", "uint8"]) -> RecordDecoder:
        """For the records under `key`, of which `first` is one."""
        if key not in self._action_specs:
            raise UnityCommunicationException(f"{self.name} sent agents of {key!r} without describing it.")
        return RecordDecoder(
            place,
            self._action_specs[key],
            first,
            package_version=self.package_version or "",
            image_layout=self._image_layout,
            png_dtype=png_dtype,
        )

    def step(self, actions: Mapping[str, ActionTuple], side_channel: bytes) -> None:
        self._answer(replies.step_reply(actions, side_channel, self._deprecated_actions))

    def reset(self, side_channel: bytes) -> None:
        self._answer(replies.reset_reply(side_channel))
        self.stage = Stage.PLAYING

    def say_goodbye(self) -> None:
        if self.waiting:
            self._answer(replies.GOODBYE)

    def fault(self) -> UnityException | None:
        """Why this process is lost, if it is. To be asked regularly while waiting for it."""
        now = time.monotonic()
        # A long gap is the trainer's doing, or a sleeping laptop's, and is not held against Unity.
        self._silence += 0.0 if self.waiting else min(now - self._checked_at, 1.0)
        self._checked_at = now
        code = self.player.exit_code() if self.player else None
        log = f" See {self.player.log_file}." if self.player and self.player.log_file else ""
        if self.stage is Stage.LEAVING:
            if self.player and code is None and self._silence < GRACE_SECONDS:
                return None
            return UnityCommunicatorStoppedException(f"{self.name} has stopped playing.{log}")
        # A process that dies while it is sending looks the same, so the player may be restarted.
        if self._lost_message:
            return UnityCommunicationException(
                f"{self.name} sent a message over the limit of {MAX_MESSAGE_BYTES:,} bytes, or stopped in the "
                f"middle of one. {_SEND_LESS}{log}"
            )
        if code is not None:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            return UnityEnvironmentException(f"{self.name} {how}.{log}")
        if self._silence < self._timeout:
            return None
        if self.stage is Stage.ABSENT:
            first = "Check that the build starts" if self.player else f"Press Play (its port: {self.port})"
            return UnityTimeOutException(
                f"{self.name} did not connect within {self._timeout:g} s. {first}, with an agent whose "
                f"Behavior Type is Default, or raise timeout_wait.{log}"
            )
        return UnityTimeOutException(
            f"{self.name} has been silent for {self._timeout:g} s. Check that an agent requests decisions, "
            f"or raise timeout_wait.{log}"
        )

    def _read(self, request: bytes) -> Any:
        if len(request) > MAX_MESSAGE_BYTES:
            raise UnityCommunicationException(
                f"{self.name} sent {len(request):,} bytes at once, over the limit of {MAX_MESSAGE_BYTES:,}. "
                + _SEND_LESS
            )
        message = parse(wire.Message, request, self.name)
        if message.header.status not in (CARRY_ON, CLOSING):
            raise malformed(self.name)
        return message

    def _greet(self, call: Call, init: Any) -> None:
        version = version_numbers(init.protocol_version)
        if version[:1] != version_numbers(replies.PROTOCOL_VERSION)[:1]:
            raise UnityEnvironmentException(
                f"{self.name} speaks protocol {init.protocol_version!r}, and gearstick speaks "
                f"{replies.PROTOCOL_VERSION}. Use com.unity.ml-agents 1.0 to 4.x."
            )
        self.package_version = init.package_version
        self._deprecated_actions = version < (1, 3)
        self.stage, self._silence = Stage.GREETED, 0.0
        call.answer(self._greeting)
        logger.info("%s has connected, with ML-Agents package %s.", self.name, init.package_version)

    def _answer(self, reply: bytes) -> None:
        call, self._pending = self._pending, None
        assert call is not None, "Unity is not waiting for an answer"
        call.answer(reply)
