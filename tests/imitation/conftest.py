import pytest

import gearstick as gs
from tests.imitation.games import Aim, aim


@pytest.fixture(scope="session")
def aim_demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "aim.demo"
    gs.record(Aim, aim, path, episodes=100)
    return path
