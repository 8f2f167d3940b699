"""What `UnityEnvironment` and `UnityPlayers` share: launching Unity, waiting for it, and shutting it down."""

import math
import time
import weakref
from collections.abc import Mapping
from typing import NoReturn, Self

from gearstick.spaces.warn_once import WarnOnce
from gearstick.unity import replies
from gearstick.unity.channels import read_time_scales
from gearstick.unity.connection import GRACE_SECONDS, Connection, State, UnityOutput
from gearstick.unity.errors import UnityEnvironmentException, UnityException
from gearstick.unity.options import PlayerOptions
from gearstick.unity.server import Server

_POLL_SECONDS = 0.05  # how often, while waiting, we look for players that have died
_FASTEST_IN_EDITOR = 100.0


class Session:
    """Listens and launches, without waiting for Unity."""

    def __init__(self, options: PlayerOptions) -> None:
        settings = options.env
        workers = range(options.first_worker, options.first_worker + settings.num_envs)
        if settings.image_layout not in ("auto", "hwc", "chw"):
            raise UnityEnvironmentException(f"image_layout is {settings.image_layout!r}. Use 'auto', 'hwc' or 'chw'.")
        if settings.env_path is None and list(workers) != [0]:
            raise UnityEnvironmentException("There is only one Editor. To run several games, give the path of a build.")
        connections = [Connection(worker, options) for worker in workers]
        self._connections = {connection.port: connection for connection in connections}
        self._editor = connections[0] if settings.env_path is None else None
        self._warn = WarnOnce()
        self._server = Server()
        self._checked_at = time.monotonic()
        self._shut_down = weakref.finalize(self, _shut_down, self._server, self._connections, settings.timeout_wait)
        try:
            # Every port is taken before any player starts, so a busy one costs no launch.
            for port in self._connections:
                self._server.listen(port, settings.listen_address)
            for connection in connections:
                connection.start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the games and free the ports. This also happens when Python exits."""
        self._shut_down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a running Unity game cannot be copied, or sent to another process")

    def _check_time_scale(self, side_channel: bytes) -> None:
        """Unity clamps it, and says nothing."""
        for asked in read_time_scales(side_channel):
            used = min(max(asked, 1.0), _FASTEST_IN_EDITOR if self._editor else math.inf)
            if used != asked:
                limit = "allows no less" if used > asked else "allows no more in the Editor; a built player does"
                self._warn(used, f"time_scale is {asked:g}, but the game will run at {used:g}. Unity {limit}.")

    def _next_output(self, timeout: float) -> UnityOutput | None:
        """The next output of any process, or None after `timeout` seconds. Meanwhile it notices those that are lost."""
        deadline = time.monotonic() + timeout
        while True:
            call = self._server.poll(min(timeout, _POLL_SECONDS))
            output = self._connections[call.port].accept(call) if call else None
            now = time.monotonic()
            # Only once no call is queued, since a process whose call we have yet to read is not silent.
            if call is None and now - self._checked_at >= _POLL_SECONDS:
                self._checked_at = now
                for connection in self._connections.values():
                    if not connection.waiting and (fault := connection.fault()):
                        self._on_lost(connection, fault)
            timeout = deadline - now
            if output or timeout <= 0:
                return output

    def _on_lost(self, connection: Connection, fault: UnityException) -> None:
        """A process has died, hung or quit."""
        self.close()
        raise fault


def _shut_down(server: Server, connections: Mapping[int, Connection], timeout: float) -> None:
    """Say goodbye to every process, give players `timeout` to exit, kill the rest, and free the ports."""

    def worth_waiting_for(connection: Connection) -> bool:
        elapsed = time.monotonic() - started
        if connection.player and connection.player.exit_code() is not None:
            return False
        if connection.port in mid_step:
            return elapsed < min(timeout, GRACE_SECONDS)
        return connection.player is not None and elapsed < timeout

    try:
        started = time.monotonic()
        playing = [each for each in connections.values() if each.state in (State.PLAYING, State.QUITTING)]
        # A goodbye can only be the answer to a call, so these must call once more to get it.
        mid_step = {each.port for each in playing if each.state is State.PLAYING and not each.waiting}
        for connection in connections.values():
            connection.say_goodbye()
        while playing := list(filter(worth_waiting_for, playing)):
            if call := server.poll(0.01):
                call.answer(replies.GOODBYE)
                mid_step.discard(call.port)
    finally:
        for connection in connections.values():
            if connection.player:
                connection.player.stop()
        server.close()
