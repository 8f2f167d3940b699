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
from gearstick.unity.launch import Player, find_executable
from gearstick.unity.messages import STATUS_CLOSING, STATUS_OK, malformed, parse, wire
from gearstick.unity.options import PlayerOptions
from gearstick.unity.records import RecordDecoder, read_action_spec
from gearstick.unity.sensors import version_numbers
from gearstick.unity.server import MAX_MESSAGE_BYTES, Call

logger = logging.getLogger(__name__)

GRACE_SECONDS = 3.0  # for a player to exit after it has quit, or to call once more when we close
_SEND_LESS = "Compress its images as PNG, or put fewer agents in each player."


class UnityOutput(NamedTuple):
    """What Unity sends with one call."""

    sender: "Connection"
    records: dict[str, list[bytes]]  # serialised AgentInfo messages, by keys such as "Walker?team=0"; none is empty
    side_channel: bytes


class State(Enum):
    DISCONNECTED = auto()
    CONNECTED = auto()  # but not yet reset. A goodbye now would mean "play on without a trainer".
    PLAYING = auto()
    QUITTING = auto()
    REPLACED = auto()  # the Editor has begun again with no goodbye


class Connection:
    """With one worker: a player, or the Editor if `player` is None.

    Unity makes every call. Once `accept` has returned its output, Unity waits for `step` or `reset`.
    """

    def __init__(self, worker: int, options: PlayerOptions) -> None:
        self.worker, self._settings = worker, options.env
        path = options.env.env_path
        self.player = None if path is None else Player(find_executable(path), worker, options)
        self.port = self.player.port if self.player else options.env.editor_port
        self.name = f"The player on port {self.port}" if self.player else "The Unity Editor"
        self.state = State.DISCONNECTED
        self.package_version: str | None = None
        self.capabilities: Any = None
        self.outgoing = b""  # side-channel frames, which leave with the next step or reset
        self.answered_at = self.step_seconds = 0.0  # when its step began, and how long the one before took
        self._action_specs: dict[str, ActionSpec] = {}
        self._deprecated_actions = self._lost_message = False
        self._unanswered: Call | None = None
        self._silent_seconds, self._checked_at = 0.0, time.monotonic()
        self._restart_times: list[float] = []
        self._early_handshake: Call | None = None  # the Editor's, which waits for the restart
        self._peer = b""
        self._former_peers: set[bytes] = set()

    @property
    def restarts(self) -> int:
        return len(self._restart_times)

    @property
    def waiting(self) -> bool:
        """Whether Unity is waiting for our answer."""
        return self._unanswered is not None

    def start(self) -> None:
        """Launch the player, or ask for the Editor. The port must be listening."""
        self.state, self._action_specs = State.DISCONNECTED, {}
        self._lost_message = False
        self._silent_seconds, self._checked_at = 0.0, time.monotonic()
        if self.player:
            self.player.start()
        elif call := self._early_handshake:
            self._early_handshake = None
            self.accept(call)
        else:
            seconds = self._settings.timeout_wait
            logger.info("Listening on port %d. Press Play in the Unity Editor within %g s.", self.port, seconds)

    def restart(self, fault: UnityException) -> None:
        """Start again after `fault`, or raise it if the limits on restarts allow no more."""
        settings, now = self._settings, time.monotonic()
        period = settings.restarts_rate_limit_period_s
        recent = sum(now - moment < period for moment in self._restart_times)
        exceeded = None
        if 0 <= settings.max_lifetime_restarts <= self.restarts:
            exceeded = f"max_lifetime_restarts ({settings.max_lifetime_restarts})"
        elif 0 <= settings.restarts_rate_limit_n <= recent:
            exceeded = f"restarts_rate_limit_n ({settings.restarts_rate_limit_n} in {period:g} s)"
        if exceeded:
            fix = "fix the game, or raise that limit" if self.player else "raise that limit to play more often"
            raise type(fault)(f"{fault} Another restart would exceed {exceeded}: {fix}.")
        if self.player:
            logger.warning("%s Restarting it.", fault)
        else:
            logger.info("%s", fault)
        self._restart_times.append(now)
        self.start()

    def accept(self, call: Call) -> UnityOutput | None:
        """None if the call has been answered here: a handshake, a goodbye, or one that is turned away."""
        if call.request is None:
            call.answer(replies.GOODBYE)
            # It may have come from the process that a restart has just killed, or from a second one.
            restarting = self.state is State.DISCONNECTED and self.package_version is not None
            self._lost_message = not (restarting or self.waiting)
            return None
        try:
            message = self._parse(call.request)
            init = message.output.init
            if init.protocol_version:
                self._take_handshake(call, init)
                return None
        except UnityException:
            call.answer(replies.GOODBYE)
            raise
        is_former = self._former_peers and call.peer() in self._former_peers
        if is_former or self.waiting or self.state not in (State.CONNECTED, State.PLAYING):
            call.answer(replies.GOODBYE)  # a second process, or one that we have given up on
            return None
        self._unanswered, self._silent_seconds = call, 0.0
        self.step_seconds = time.monotonic() - self.answered_at
        if message.header.status == STATUS_CLOSING:
            self.say_goodbye()
            self.state = State.QUITTING
            return None
        for brain in init.brains[:]:  # a slice is quicker to loop over
            try:
                self._action_specs[brain.name] = read_action_spec(brain)
            except SpaceError as error:
                raise UnityEnvironmentException(
                    f"Behaviour {brain.name!r}: {error} Change its Behavior Parameters."
                ) from error
        step = message.output.step
        records = {entry.key: found for entry in step.infos[:] if (found := entry.value.records[:])}
        return UnityOutput(self, records, step.side_channel)

    def decoder(self, key: str, first: bytes, *, name: str, png_dtype: Literal["float32", "uint8"]) -> RecordDecoder:
        """For the records under `key`, of which `first` is one. Its errors call the behaviour `name`."""
        if key not in self._action_specs:
            raise UnityCommunicationException(f"{self.name} sent agents of {key!r} without describing it.")
        return RecordDecoder(
            f"Behaviour {name!r}",
            self._action_specs[key],
            first,
            package_version=self.package_version or "",
            image_layout=self._settings.image_layout,
            png_dtype=png_dtype,
        )

    def step(self, actions: Mapping[str, ActionTuple]) -> None:
        frames, self.outgoing = self.outgoing, b""
        self._answer(replies.step_reply(actions, frames, self._deprecated_actions))

    def reset(self) -> None:
        frames, self.outgoing = self.outgoing, b""
        self._answer(replies.reset_reply(frames))
        self.state = State.PLAYING

    def say_goodbye(self) -> None:
        if self.waiting:
            self._answer(replies.GOODBYE)
        if call := self._early_handshake:
            self._early_handshake = None
            call.answer(replies.GOODBYE)

    def fault(self) -> UnityException | None:
        """Why this process is lost, if it is. Ask regularly while we wait for it, since that runs the timeout."""
        now = time.monotonic()
        # A long gap is the trainer's doing, or a sleeping laptop's, and is not held against Unity.
        silent_before = self._silent_seconds
        self._silent_seconds += min(now - self._checked_at, 1.0)
        self._checked_at = now
        code = self.player.exit_code() if self.player else None
        log = f" See {self.player.log_file}." if self.player and self.player.log_file else ""
        if self.state is State.QUITTING:
            if self.player and code is None and self._silent_seconds < GRACE_SECONDS:
                return None
            return UnityCommunicatorStoppedException(f"{self.name} has stopped playing.{log}")
        if self.state is State.REPLACED:
            return UnityEnvironmentException(
                f"{self.name} has connected anew without stopping first, as after a crash or a domain reload."
            )
        if self._lost_message:  # gRPC does not tell these two causes apart
            return UnityCommunicationException(
                f"{self.name} sent a message over the limit of {MAX_MESSAGE_BYTES:,} bytes, or stopped in the "
                f"middle of one. {_SEND_LESS}{log}"
            )
        if code is not None:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            return UnityEnvironmentException(f"{self.name} {how}.{log}")
        timeout = self._settings.timeout_wait
        if self._silent_seconds < timeout:
            return None
        if self.player or self.state is State.DISCONNECTED:
            return self._timed_out(log)
        if silent_before < timeout:
            logger.warning(
                "%s has been silent for %g s. Waiting, since it may be paused. If it is playing, check that an agent "
                "whose Behavior Type is Default requests decisions. Ctrl-C ends the wait.",
                self.name,
                timeout,
            )
        return None

    def _timed_out(self, log: str) -> UnityException:
        timeout = self._settings.timeout_wait
        if self.restarts and not self.player:
            return UnityCommunicatorStoppedException(
                f"Play was not pressed again within {timeout:g} s. To have longer, raise timeout_wait."
            )
        if self.state is State.DISCONNECTED:
            fix = "Check that the build starts" if self.player else f"Press Play (its port: {self.port})"
            return UnityTimeOutException(
                f"{self.name} did not connect within {timeout:g} s. {fix}, with an agent whose "
                f"Behavior Type is Default, or raise timeout_wait.{log}"
            )
        return UnityTimeOutException(
            f"{self.name} has been silent for {timeout:g} s. Check that an agent requests decisions, "
            f"or raise timeout_wait.{log}"
        )

    def _parse(self, request: bytes) -> Any:
        if len(request) > MAX_MESSAGE_BYTES:
            raise UnityCommunicationException(
                f"{self.name} sent {len(request):,} bytes at once, over the limit of {MAX_MESSAGE_BYTES:,}. "
                + _SEND_LESS
            )
        message = parse(wire.Message, request, self.name)
        if message.header.status not in (STATUS_OK, STATUS_CLOSING):
            raise malformed(self.name)
        return message

    def _take_handshake(self, call: Call, init: Any) -> None:
        if self.state is State.DISCONNECTED:
            self._shake_hands(call, init)
        elif self.player:
            logger.warning("Turned away a second Unity on port %d, which a player of ours already uses.", self.port)
            call.answer(replies.GOODBYE)
        else:  # `fault` reports the end of the Editor's last play, and then this call is taken up or turned away.
            self.say_goodbye()
            self._early_handshake = call
            if self.state is not State.QUITTING:
                self.state = State.REPLACED

    def _shake_hands(self, call: Call, init: Any) -> None:
        version = version_numbers(init.protocol_version)
        if version[:1] != version_numbers(replies.PROTOCOL_VERSION)[:1]:
            raise UnityEnvironmentException(
                f"{self.name} speaks protocol {init.protocol_version!r}, and gearstick speaks "
                f"{replies.PROTOCOL_VERSION}. Use com.unity.ml-agents 1.0 to 4.x."
            )
        self.package_version, self.capabilities = init.package_version, init.capabilities
        if self.restarts and not self.player:  # The one before may be another Editor, which is still playing.
            self._former_peers = (self._former_peers | {self._peer}) - {call.peer()}
        self._peer = call.peer()
        self._deprecated_actions = version < (1, 3)
        self.state, self._silent_seconds = State.CONNECTED, 0.0
        call.answer(replies.greeting(self._settings.seed + self.worker, self._settings.num_areas))
        logger.info("%s has connected, with ML-Agents package %s.", self.name, init.package_version)

    def _answer(self, reply: bytes) -> None:
        call, self._unanswered = self._unanswered, None
        assert call is not None, "Unity is not waiting for an answer"
        call.answer(reply)
        self.answered_at = time.monotonic()
