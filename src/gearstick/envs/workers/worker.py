"""The program of a worker process. It answers each order with a tick, until the trainer closes the pipe."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from gearstick.envs.workers.channel import Channel, inherit
from gearstick.envs.workers.hosting import Description, on_host, portable_error
from gearstick.envs.workers.packing import pack_tick, unpack_actions


class _TrainerGone(BaseException):
    """Unlike the pipe's own errors, no environment raises this."""


def main(pipe: str, memory: str) -> None:
    del sys.argv[1:]  # An environment may parse them.
    with suppress(_TrainerGone):
        _serve(inherit(pipe, memory))


def _serve(channel: Channel) -> None:
    """The first order is (number, parcel, recipe). Each later one is the actions, or None for a reset."""
    number, parcel, recipe = _talk(channel.receive)
    try:
        with closing(parcel.open(recipe)) as env:
            description: Description | None = Description.of(env)
            while True:
                tick = on_host(env.receive(), number)
                _talk(channel.send_batches, description, pack_tick(tick))
                description = None
                if (actions := _talk(channel.receive)) is None:
                    env.reset()
                else:
                    env.send(unpack_actions(actions, tick))
    except Exception as error:
        _talk(channel.send_batches, portable_error(error, number), {})


def _talk(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except (EOFError, ConnectionError):
        raise _TrainerGone from None
