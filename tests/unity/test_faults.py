"""Players that die, hang or lie, and trainers that are killed."""

import socket
import subprocess
import sys
import time

import psutil
import pytest

from gearstick.unity import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityObservationException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from tests.unity.builds import ROOT
from tests.unity.client import play, play_until_heard, workers_in


def play_to_the_end(env, lost):
    for tick in play(env):
        lost += tick.lost_workers


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("fault", "cause"), [("crash", "exited with code 9"), ("quit", "has stopped playing")])
def test_a_lost_player_is_restarted_while_the_other_plays_on(players, build, tmp_path, caplog, fault, cause):
    arguments = ["--fault", fault, "--once", tmp_path / "once", "--delay", 0.01]
    env = players(env_path=build.path, num_envs=2, env_args=arguments, log_folder=tmp_path)
    env.set_parameters({"prize": 3})
    tick = next(tick for tick in play(env) if tick.lost_workers)
    (lost,) = tick.lost_workers
    assert lost not in workers_in(tick)
    play_until_heard(env, 0, 1)
    env.close()
    assert f"{cause}. See {tmp_path / f'Player-{lost}.log'}. Restarting it." in caplog.text
    assert (tmp_path / f"Player-{lost}-prev.log").exists()
    survivors = build.reports()
    assert len(survivors) == (2 if fault == "crash" else 3)
    assert all(report["parameters"] == {"prize": [3]} and report["engine"] for report in survivors)
    assert all(report["resets"] == 0 for report in survivors)


def test_a_hung_player_is_killed_and_restarted(players, build, tmp_path, caplog):
    env = players(env_path=build.path, env_args=["--fault", "hang", "--once", tmp_path / "once"], log_folder=tmp_path)
    play_until_heard(env, 0)
    hung = psutil.Process(int((tmp_path / "Player-0.log").read_text()))
    (connection,) = env._connections.values()
    connection._settings.timeout_wait = 0.5  # a start-up on a busy machine needs longer
    assert next(tick for tick in play(env) if tick.lost_workers).lost_workers == [0]
    connection._settings.timeout_wait = 60
    assert not is_running(hung)
    assert "has been silent for 0.5 s" in caplog.text
    play_until_heard(env, 0)


@pytest.mark.parametrize(
    ("limits", "restarts", "expected"),
    [
        ({}, 1, r"restarts_rate_limit_n \(1 in 60 s\)"),
        ({"max_lifetime_restarts": 0}, 0, r"max_lifetime_restarts \(0\)"),
        ({"max_lifetime_restarts": 2, "restarts_rate_limit_n": -1}, 2, r"max_lifetime_restarts \(2\)"),
        ({"max_lifetime_restarts": 2, "restarts_rate_limit_period_s": 0.01}, 2, r"max_lifetime_restarts \(2\)"),
        ({"max_lifetime_restarts": -1, "restarts_rate_limit_n": 2}, 2, "restarts_rate_limit_n"),
    ],
)
def test_restarts_stop_at_the_limits(players, build, port, limits, restarts, expected):
    env, lost = players(env_path=build.path, env_args=["--fault", "crash"], **limits), []
    with pytest.raises(UnityEnvironmentException, match=f"port {port} exited with code 9.*{expected}"):
        play_to_the_end(env, lost)
    assert lost == [0] * restarts


@pytest.mark.parametrize(
    ("arguments", "error", "expected"),
    [
        (["--scene", "none"], UnityEnvironmentException, "exited with code 2"),
        (["--fault", "garbage"], UnityCommunicationException, "the data is malformed"),
        (["--fault", "nan-reward"], UnityObservationException, "Behaviour 'Hybrid', reward: agent 7 sent NaN"),
    ],
)
def test_what_a_restart_would_not_cure_ends_the_run(players, build, arguments, error, expected):
    env, lost = players(env_path=build.path, env_args=arguments, max_lifetime_restarts=-1), []
    with pytest.raises(error, match=expected):
        play_to_the_end(env, lost)
    assert lost == []


def test_a_nan_among_several_players_names_the_player_too(players, build):
    env = players(env_path=build.path, num_envs=2, env_args=["--fault", "nan-observation"])
    expected = r"Player [01]: Behaviour 'Hybrid', sensor 1 \('target'\): agent 7 sent NaN"
    with pytest.raises(UnityObservationException, match=expected):
        play_to_the_end(env, [])


def test_a_quit_beyond_the_limits_is_told_apart_from_a_crash(players, build):
    with pytest.raises(UnityCommunicatorStoppedException):
        play_to_the_end(players(env_path=build.path, env_args=["--fault", "quit"], max_lifetime_restarts=0), [])


@pytest.mark.skipif(sys.platform == "win32", reason="the player is a shell script")
def test_a_player_that_never_connects_is_killed_with_its_children(players, tmp_path):
    deaf = tmp_path / "deaf.x86_64"
    deaf.write_text('#!/bin/sh\nsleep 60 &\necho $! > "$0.new"; mv "$0.new" "$0.pid"\nwait\n')
    deaf.chmod(0o755)
    env = players(env_path=deaf, timeout_wait=0.3)
    with pytest.raises(UnityTimeOutException, match=r"did not connect within 0\.3 s\. Check that the build starts"):
        play_to_the_end(env, [])
    wait_until((tmp_path / "deaf.x86_64.pid").exists)
    child = psutil.Process(int((tmp_path / "deaf.x86_64.pid").read_text()))
    env.close()
    wait_until(lambda: not is_running(child))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_busy_port_is_named_before_anything_is_launched(players, build, port):
    before = psutil.Process().children()
    with socket.create_server(("127.0.0.1", port + 1)), pytest.raises(UnityWorkerInUseException) as error:
        players(env_path=build.path, num_envs=2)
    assert f"Port {port + 1} is in use" in str(error.value)
    assert psutil.Process().children() == before
    socket.create_server(("127.0.0.1", port)).close()


def test_two_trainers_cannot_share_a_port(players, port):
    players()
    with pytest.raises(UnityWorkerInUseException, match=f"Port {port}"):
        players()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"env_path": "no such game"}, "There is no Unity player at .*no such game"),
        ({"num_envs": 2}, "There is only one Editor"),
        ({"editor_port": 70_000}, "Cannot listen on port 70000"),
        ({"listen_address": "everywhere"}, "Give an IP address"),
        ({"image_layout": "whc"}, "Use 'auto', 'hwc' or 'chw'"),
    ],
)
def test_impossible_options_are_refused_at_once(players, options, expected):
    with pytest.raises(UnityEnvironmentException, match=expected):
        players(**options)


TRAINER = """
import sys
from gearstick.unity.players import UnityPlayers
from tests.unity.builds import player_options
from tests.unity.client import play_until_heard
hang = ["--fault", "hang", "--fault-tick", "1"]
env = UnityPlayers(player_options(env_path=sys.argv[1], env_args=hang, base_port=int(sys.argv[2]), num_envs=2))
play_until_heard(env, 0, 1)
print("playing", flush=True)
input()
"""


def test_a_killed_trainer_leaves_no_player_and_no_port(build, port):
    """The players hang, so they cannot notice for themselves that the trainer has gone."""
    command = [sys.executable, "-c", TRAINER, str(build.path), str(port)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as trainer:
        assert trainer.stdout.readline() == "playing\n"
        family = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    assert len(family) >= 2
    wait_until(lambda: not any(map(is_running, family)))
    assert build.reports() == []
    for held in (port, port + 1):
        socket.create_server(("127.0.0.1", held)).close()
