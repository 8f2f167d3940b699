from contextlib import ExitStack, closing

import pytest

from gearstick.unity.players import UnityPlayers
from tests.unity.builds import Build, free_ports, player_options
from tests.unity.client import Client


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path / "my build")


@pytest.fixture
def port():
    return free_ports(4)


@pytest.fixture
def connect():
    """Makes scripted clients. They outlive `players`, to hear its goodbye."""
    with ExitStack() as stack:
        yield lambda *address: stack.enter_context(closing(Client(*address)))


@pytest.fixture
def players(port, connect):
    """Opens `UnityPlayers` on free ports, and closes them after the test."""
    with ExitStack() as stack:

        def open_players(**options):
            options = {"base_port": port, "editor_port": port} | options
            return stack.enter_context(UnityPlayers(player_options(**options)))

        yield open_players


@pytest.fixture
def editor(players, port, connect):
    """The trainer's end and a scripted Editor, whose handshake is under way."""
    env, unity = players(), connect(port)
    unity.shake_hands()
    yield env, unity
    unity.call(b"")  # so that closing need not wait for its next call
