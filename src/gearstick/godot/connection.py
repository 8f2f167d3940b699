"""One game process: launching it, and the frames that pass between us. We ask, and it only answers."""

import json
import logging
import socket
import subprocess
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from select import select
from threading import Thread
from time import monotonic
from typing import IO, Any

from gearstick.core import EnvError
from gearstick.core.processes import ProcessGroup
from gearstick.godot.game import EDITOR_PORT, Game

logger = logging.getLogger(__name__)

MAX_FRAME_BYTES = 1 << 28
_LOOPBACK = "127.0.0.1"  # the only address that the plugin dials
_POLL_SECONDS, _EXIT_SECONDS = 0.25, 3.0
_KEPT_LINES, _LONGEST_LINE = 8, 300  # of what a game prints


class GameLost(EnvError):
    """A game that had connected has quit, crashed or hung."""


class Connection:
    """Listens and launches at once, but waits for the game only in `accept`, so that several can start together."""

    def __init__(self, game: Game, number: int, seed: int, arguments: Mapping[str, Any]) -> None:
        self._running: ProcessGroup | None = None
        self._socket: socket.socket | None = None
        self._printed: deque[str] = deque(maxlen=_KEPT_LINES)
        self._timeout = game.timeout if game.path else None  # Someone may pause the editor for as long as they like.
        self._listener = _listen(game.port + number if game.port else 0 if game.path else EDITOR_PORT)
        port = self._listener.getsockname()[1]
        if game.path is None:
            self.name = "The game in the editor"
            logger.info("Listening on port %d. Press Play in the Godot editor.", port)
            return
        self.name = f"The game {game.path}" + (f" (process {number})" if number else "")
        try:
            self._launch(game, game.command(arguments, port=port, seed=seed))
        except BaseException:
            self._listener.close()
            raise

    def accept(self) -> None:
        """Wait for the game to dial, and greet it."""
        began = monotonic()
        self._listener.settimeout(_POLL_SECONDS)
        with self._listener:
            while self._socket is None:
                try:
                    self._socket, _ = self._listener.accept()
                except TimeoutError:
                    self._check_start(monotonic() - began)
        self._socket.settimeout(self._timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._incoming = self._socket.makefile("rb")
        self.send("handshake", major_version="0", minor_version="7")

    def send(self, kind: str, **fields: Any) -> None:
        assert self._socket is not None
        text = json.dumps({"type": kind, **fields}, separators=(",", ":")).encode()
        with suppress(OSError):  # The game's end shows when its answer is read.
            self._socket.sendall(len(text).to_bytes(4, "little") + text)

    def is_paused(self) -> bool:
        """Whether the editor stays silent for a moment. A game that we have launched has its timeout instead."""
        assert self._socket is not None
        return self._timeout is None and not select([self._socket], [], [], _POLL_SECONDS)[0]

    def receive(self, kind: str) -> dict[str, Any]:
        while self.is_paused():  # On Windows, Ctrl-C would not end a read.
            pass
        size = int.from_bytes(self._read(4), "little")
        if size > MAX_FRAME_BYTES:
            raise EnvError(
                f"{self.name} sent {size:,} bytes at once, over the limit of {MAX_FRAME_BYTES:,}. "
                "Use smaller images, or fewer agents in each process."
            )
        frame = self._read(size)
        try:
            message = json.loads(frame)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or message.get("type") != kind:
            raise self.fault(f"sent {frame[:80]!r}, where the RL Agents plugin sends a {kind!r} message.")
        return message

    def fault(self, problem: str, kind: type[EnvError] = EnvError) -> EnvError:
        """An error that ends with what the game has printed, where a script's own errors are."""
        printed = "".join(f"\n  {line}" for line in self._printed.copy())
        return kind(f"{self.name} {problem}" + (f" Its last output:{printed}" if printed else ""))

    def hang_up(self) -> None:
        """Ask the game to quit, without waiting for it."""
        self._listener.close()
        if self._socket:
            self._socket.setblocking(False)
            self.send("close")

    def close(self) -> None:
        """Call it after `hang_up`. The game gets a moment to write its files, and then it is killed."""
        try:
            if self._socket:
                self._incoming.close()
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
                self._exit_code(_EXIT_SECONDS)
                self._socket.close()
        finally:
            self._kill()

    def _launch(self, game: Game, command: list[str]) -> None:
        try:
            self._running = ProcessGroup(command, cwd=game.project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        except OSError as error:
            raise EnvError(
                f"Cannot launch {command[0]}: {error.strerror or error}. "
                "Check that it is built for this system, and may be executed (chmod +x)."
            ) from error
        self._reader = Thread(target=self._keep_output, args=[self._running.process.stdout], daemon=True)
        self._reader.start()

    def _keep_output(self, output: IO[bytes]) -> None:
        with output:
            for line in iter(partial(output.readline, _LONGEST_LINE), b""):
                if text := line.decode(errors="replace").strip():
                    logger.debug("Godot: %s", text)
                    self._printed.append(text)

    def _check_start(self, waited: float) -> None:
        fix = "Its main scene needs a Sync node whose control mode is Training, and an agent."
        if (code := self._exit_code(0)) is not None:
            raise self.fault(f"{_ending(code)} before it connected. {fix}")
        if self._timeout and waited > self._timeout:
            raise self.fault(f"did not connect within {self._timeout:g} seconds. {fix}")

    def _read(self, size: int) -> bytes:
        try:
            data = self._incoming.read(size)
        except TimeoutError:
            self._kill()
            raise self.fault(f"gave no answer for {self._timeout:g} seconds.", GameLost) from None
        except OSError:
            data = b""
        if len(data) < size:
            code = self._exit_code(_EXIT_SECONDS)
            raise self.fault("has stopped." if code is None else f"{_ending(code)}.", GameLost)
        return data

    def _exit_code(self, patience: float) -> int | None:
        """None if it still runs after `patience` seconds, or is not ours."""
        if self._running is None:
            return None
        try:
            code = self._running.process.wait(patience)
        except subprocess.TimeoutExpired:
            return None
        self._kill()
        return code

    def _kill(self) -> None:
        """Also whatever the game has started. Afterwards all its output has been read."""
        running, self._running = self._running, None
        if running:
            running.kill()
            self._reader.join(_EXIT_SECONDS)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise EnvError(
            f"Cannot listen for the game on port {port}: {error}. Stop the trainer that uses it, or choose another "
            "(`port=`). A game that is given by its path needs none."
        ) from error


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
