"""The program of a worker process. It answers each request with a tick, until the trainer closes the pipe."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from gearstick.core import ActionTuple, EnvError, Stream
from gearstick.envs.adapter import Original
from gearstick.envs.workers.channel import Channel, inherit
from gearstick.envs.workers.hosting import EnvSummary, on_host, pickled, portable_error
from gearstick.envs.workers.packing import pack_tick
from gearstick.godot.connection import GameLost


class _TrainerGone(BaseException):
    """Unlike the pipe's own errors, no environment raises this."""


def main(pipe: str, memory: str) -> None:
    del sys.argv[1:]  # An environment may parse them.
    with suppress(_TrainerGone):
        _serve(inherit(pipe, memory))


def _serve(channel: Channel) -> None:
    """The first request is (number, PickledEnv, EnvConfig). Each later one is `PackedActions`, or None for a reset.

    Before either, a pair (stream, row) asks for an agent's `Original`.
    """
    number, source, config = _talk(channel.receive)
    try:
        with closing(source.open(config)) as env:
            summary: EnvSummary | None = EnvSummary.of(env)
            while True:
                tick = on_host(env.receive(), number)
                _talk(channel.send_batches, summary or tick.stats, pack_tick(tick))  # The first tick has no stats.
                summary = None
                while type(request := _talk(channel.receive)) is tuple:
                    _talk(channel.send_batches, _pickled_original(env.original(*request)), {})
                if request is None:
                    env.reset()
                else:
                    env.send({Stream(*stream): ActionTuple(*halves) for stream, halves in request.items()})
    except GameLost as error:
        sys.exit(str(error))  # The trainer replaces this worker, and with it the game.
    except Exception as error:
        _talk(channel.send_batches, portable_error(error, number), {})


def _pickled_original(original: Original | None) -> bytes:
    try:
        return pickled(original)
    except Exception as error:
        raise EnvError(
            f"Cannot send an info to the adviser: {error}. Keep plain data in info, or train with no workers."
        ) from error


def _talk(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except (EOFError, ConnectionError):
        raise _TrainerGone from None
