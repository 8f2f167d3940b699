"""The program of a worker process. It answers each order with a tick, until the trainer closes the pipe."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from gearstick.envs.channel import Channel, inherit
from gearstick.envs.hosting import Description, on_host, portable_error
from gearstick.envs.packing import pack_tick, unpack_actions


class _TrainerGone(BaseException):
    """Unlike the pipe's own errors, no environment raises this."""


def serve(channel: Channel) -> None:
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


if __name__ == "__main__":
    link = inherit(sys.argv.pop(1), sys.argv.pop(1))
    with suppress(_TrainerGone):
        serve(link)
