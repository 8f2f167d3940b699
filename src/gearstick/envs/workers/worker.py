"""The program of a worker process. It answers each request with a tick, until the trainer closes the pipe."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from gearstick.core import ActionTuple, Stream
from gearstick.envs.workers.channel import Channel, inherit
from gearstick.envs.workers.hosting import EnvSummary, on_host, portable_error
from gearstick.envs.workers.packing import pack_tick


class _TrainerGone(BaseException):
    """Unlike the pipe's own errors, no environment raises this."""


def main(pipe: str, memory: str) -> None:
    del sys.argv[1:]  # An environment may parse them.
    with suppress(_TrainerGone):
        _serve(inherit(pipe, memory))


def _serve(channel: Channel) -> None:
    """The first request is (number, PickledEnv, EnvConfig). Each later one is `PackedActions`, or None for a reset."""
    number, pickled, config = _talk(channel.receive)
    try:
        with closing(pickled.open(config)) as env:
            summary: EnvSummary | None = EnvSummary.of(env)
            while True:
                tick = on_host(env.receive(), number)
                _talk(channel.send_batches, summary or tick.stats, pack_tick(tick))  # The first tick has no stats.
                summary = None
                if (actions := _talk(channel.receive)) is None:
                    env.reset()
                else:
                    env.send({Stream(*stream): ActionTuple(*halves) for stream, halves in actions.items()})
    except Exception as error:
        _talk(channel.send_batches, portable_error(error, number), {})


def _talk(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except (EOFError, ConnectionError):
        raise _TrainerGone from None
