"""The life of a server and its Unity processes, from the first port taken to the last one freed."""

import time
import weakref
from collections.abc import Sequence
from typing import Self

from gearstick.unity import replies
from gearstick.unity.connection import GRACE_SECONDS, Connection, Stage
from gearstick.unity.errors import UnityEnvironmentException
from gearstick.unity.launch import Player, find_executable
from gearstick.unity.options import PlayerOptions
from gearstick.unity.server import Server, any_free_port, free_addresses, open_server


class Session:
    """Listens and launches, without waiting for Unity."""

    def __init__(self, options: PlayerOptions) -> None:
        self._server = open_server()
        self._connections: list[Connection] = []
        self._shut_down = weakref.finalize(self, _shut_down, self._server, self._connections, options.timeout_wait)
        try:
            # Every port is taken before any player starts, so a busy one costs no launch.
            for worker in range(options.first_worker, options.first_worker + options.num_envs):
                self._connections.append(_open_connection(self._server, options, worker))
            for connection in self._connections:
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


def _open_connection(server: Server, options: PlayerOptions, worker: int) -> Connection:
    """Listen for one worker, which is not yet started."""
    if options.image_layout not in ("auto", "hwc", "chw"):
        raise UnityEnvironmentException(f"image_layout is {options.image_layout!r}. Use 'auto', 'hwc' or 'chw'.")
    if options.env_path is None:
        if worker != 0:
            raise UnityEnvironmentException("There is only one Editor. To run several games, give the path of a build.")
        port, player = options.editor_port, None
    else:
        port = any_free_port() if options.base_port is None else options.base_port + worker
        player = Player(
            find_executable(options.env_path),
            worker,
            port,
            no_graphics=options.no_graphics or (options.no_graphics_monitor and worker != 0),
            log_folder=options.log_folder,
            arguments=[str(argument) for argument in options.env_args or ()],
        )
    server.listen(port, free_addresses(port, options.listen_address))
    return Connection(port, player, options.seed + worker, options)


def _shut_down(server: Server, connections: Sequence[Connection], timeout: float) -> None:
    """Say goodbye to every process, give players `timeout` to exit, kill the rest, and free the ports.

    A process that does not call to hear it gets only a few seconds.
    """
    try:
        started = time.monotonic()
        busy = {c.port for c in connections if c.stage is Stage.PLAYING and not c.waiting}
        staying = [c for c in connections if c.stage in (Stage.PLAYING, Stage.LEAVING)]
        for connection in connections:
            connection.say_goodbye()
        while True:
            elapsed = time.monotonic() - started
            staying = [
                c
                for c in staying
                if (c.player.exit_code() is None if c.player else c.port in busy)
                and elapsed < (min(timeout, GRACE_SECONDS) if c.port in busy else timeout)
            ]
            if not staying:
                return
            if call := server.poll(0.01):
                call.answer(replies.GOODBYE)
                busy.discard(call.port)
    finally:
        for connection in connections:
            if connection.player:
                connection.player.stop()
        server.close()
