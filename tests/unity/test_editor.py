"""The Editor as people use it: paused, stopped, played again, crashed and edited."""

import logging
import threading

import pytest

from gearstick.core import Stream
from gearstick.unity import (
    EngineConfigurationChannel,
    UnityCommunicatorStoppedException,
    UnityEnvironment,
    UnityEnvironmentException,
)
from tests.unity.client import GOODBYE, KEY, answer, brain, hello, next_tick, record, reply
from tests.unity.scenes import vector

WALKER = Stream("Walker")
RESET = 1


def deciding(env):
    """The ids in the next tick that has any. It is answered."""
    while not (tick := next_tick(env)).reports:
        pass
    answer(env, tick)
    return tick.reports[WALKER].deciding.agent_id.tolist()


def hurry(env, seconds):
    """Only once it has connected, which on a busy machine takes longer."""
    env._editor._settings.timeout_wait = seconds


@pytest.fixture
def playing(players, port, connect):
    """Opens the trainer's end, and an Editor that has taken one step."""
    opened = []

    def open_playing(**options):
        env, unity = players(**options), connect(port)
        opened.append(env)
        unity.shake_hands()
        unity.report(record(0))
        assert deciding(env) == [0]
        return env, unity

    yield open_playing
    for env in opened:
        env._editor.state = type(env._editor.state).DISCONNECTED  # so that closing need not wait for its next call


def test_a_paused_editor_is_waited_for_with_one_warning(playing, caplog):
    env, unity = playing()
    hurry(env, 0.05)
    assert [env.receive().reports for _ in range(2)] == [{}, {}]
    unity.report(record(1))
    assert (deciding(env), env.editor_restarts) == ([1], 0)
    assert caplog.text.count("has been silent for 0.05 s. Waiting") == 1


@pytest.mark.parametrize("goodbye", ["heard first", "just before", "none"])
def test_playing_again_is_a_restart_that_gets_the_settings_anew(playing, port, connect, caplog, goodbye):
    caplog.set_level(logging.INFO, "gearstick")
    env, unity = playing(time_scale=7)
    env.set_parameters({"mass": 2})
    lost = []
    if goodbye != "none":
        unity.call(GOODBYE)
    if goodbye == "heard first":
        lost += next_tick(env).lost_workers
    again = unity if goodbye == "just before" else connect(port)
    _, first_command = again.shake_hands()
    again.report(record(5))
    while not (tick := next_tick(env)).reports:
        lost += tick.lost_workers
    assert ([*lost, *tick.lost_workers], env.editor_restarts) == ([0], 1)
    assert tick.reports[WALKER].deciding.agent_id.tolist() == [5]
    sent = reply(first_command).input.step
    assert sent.command == RESET
    assert b"mass" in sent.side_channel and b"\0\0\xe0\x40" in sent.side_channel  # 7.0
    assert ("as after a crash or a domain reload" if goodbye == "none" else "has stopped playing") in caplog.text


def test_an_editor_that_another_has_replaced_is_told_to_stop(playing, port, connect):
    env, first = playing()
    second = connect(port)
    second.shake_hands()
    second.report(record(5))
    assert deciding(env) == [5]
    late = first.report(record(1))
    while not late.done():
        assert env.receive().reports == {}
    second.report(record(6))
    assert (reply(late).header.status, deciding(env)) == (400, [6])


def test_the_wait_for_play_ends_as_a_stop(playing):
    env, unity = playing()
    leaving = unity.call(GOODBYE)
    assert next_tick(env).lost_workers == [0]
    assert reply(leaving).header.status == 400
    hurry(env, 0.1)
    with pytest.raises(UnityCommunicatorStoppedException, match=r"not pressed again within 0\.1 s"):
        next_tick(env)


def test_a_stop_beyond_the_limits_ends_the_run(playing):
    env, unity = playing(max_lifetime_restarts=0)
    unity.call(GOODBYE)
    with pytest.raises(UnityCommunicatorStoppedException, match=r"stopped playing.*max_lifetime_restarts \(0\)"):
        next_tick(env)


def test_a_handshake_beyond_the_limits_is_an_error_and_is_answered(playing, port, connect):
    env, _ = playing(restarts_rate_limit_n=0)
    refused = connect(port).call(hello())
    with pytest.raises(UnityEnvironmentException, match=r"connected anew.*restarts_rate_limit_n"):
        next_tick(env)
    env.close()
    assert reply(refused).header.status == 400


@pytest.mark.parametrize(
    ("sensor", "branches", "expected"),
    [([0, 0], [3], r"to sensors \[\(2,\)\]"), ([0], [4], r"branches \[3\] to .* branches \[4\]")],
)
def test_a_behaviour_that_was_edited_between_plays_is_named(playing, port, connect, sensor, branches, expected):
    env, _ = playing()
    again = connect(port)
    again.shake_hands()
    again.report(record(0, vector(sensor)), brains=[brain(branches=branches)])
    with pytest.raises(UnityEnvironmentException, match=f"'Walker' has changed since the Editor last.*{expected}"):
        deciding(env)


def test_a_script_waits_through_a_pause_and_hears_of_a_crash(port, connect):
    unity = connect(port)
    unity.shake_hands()
    unity.report(record(0))
    with UnityEnvironment(base_port=port) as env:
        env.reset()
        hurry(env, 0.05)
        threading.Timer(0.3, unity.report, [record(1)]).start()
        env.step()
        assert list(env.get_steps(KEY)[0]) == [1]
        connect(port).call(hello())
        with pytest.raises(UnityEnvironmentException, match="connected anew"):
            env.step()


@pytest.mark.parametrize(("package", "warnings"), [("1.9.1-preview", 1), ("2.0.1", 0), ("", 0)])
def test_a_package_that_cannot_load_our_models_gets_a_warning(players, port, connect, caplog, package, warnings):
    env, unity = players(), connect(port)
    unity.shake_hands(package=package)
    unity.report(record(0))
    next_tick(env)
    assert caplog.text.count("cannot load the models") == warnings


@pytest.mark.parametrize(
    ("asked", "in_editor", "used"),
    [(0.5, True, 1), (0.5, False, 1), (150, True, 100), (150, False, None), (100, True, None), (1, True, None)],
)
def test_a_time_scale_that_unity_will_clamp_gets_a_warning(players, build, caplog, asked, in_editor, used):
    players(time_scale=asked, env_path=None if in_editor else build.path)
    expected = [f"time_scale is {asked}, but the game will run at {used}"] if used else []
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [message.partition(". Unity")[0] for message in warnings] == expected


def test_a_script_hears_of_its_time_scale_too_but_only_once(port, connect, caplog):
    unity, engine = connect(port), EngineConfigurationChannel()
    unity.shake_hands()
    for _ in range(2):
        unity.report(record(0))
    with UnityEnvironment(base_port=port, side_channels=[engine]) as env:
        for _ in range(2):
            engine.set_configuration_parameters(quality_level=500, time_scale=200)
            env.step()
    assert caplog.text.count("time_scale is") == caplog.text.count("200, but the game will run at 100") == 1
