"""The adapter and the wire, against the stand-in."""

import json
import socket
import subprocess
from contextlib import closing

import numpy as np
import psutil
import pytest

from gearstick.core import ActionTuple, ConfigError, EnvError, Stream
from gearstick.envs import EnvConfig, RoleRules
from gearstick.envs.adapter import STREAM
from gearstick.godot import Game
from gearstick.godot.connection import Connection
from tests.unity.builds import free_ports


def opened(game, copies=None, seed=0, **arguments):
    return closing(EnvConfig(game, copies, seed=seed, kwargs=arguments).open())


def play(env, steps):
    """The ticks that follow the first, under actions of zero."""
    ticks = [env.receive()]
    for _ in range(steps):
        counts = {stream: len(report.deciding) for stream, report in ticks[-1].reports.items()}
        env.send({stream: env.behaviors[stream.behavior].action_spec.empty_action(n) for stream, n in counts.items()})
        ticks.append(env.receive())
    return ticks[1:]


@pytest.mark.parametrize("scene", ["new", "old"])
def test_hybrid_actions_keep_the_games_order_and_reach_it_by_name(mock, scene):
    with opened(mock.game, scene=scene) as env:
        assert list(env.codecs["agent"].action_space) == ["throttle", "gear", "aim"]
        env.receive()
        env.send({STREAM: ActionTuple(np.tile(np.float32([0.5, -0.25, 3]), (4, 1)), np.array([[0], [1], [2], [1]]))})
        env.receive()
    assert [each["type"] for each in mock.heard()][1:] == [
        "handshake",
        "env_info",
        "reset",
        "action",
        "action",
        "close",
    ]
    expected = [{"throttle": [0.5, -0.25], "gear": gear, "aim": [1.0]} for gear in (0, 1, 2, 1)]
    assert mock.heard("action")[-1]["action"] == expected


@pytest.mark.parametrize(
    ("scene", "gears", "advice"),
    [
        ("new", 3, []),
        ("old", 2, ["godot-old"]),
        ("old", 3, ["Update the plugin"]),
        ("oldest", 2, ["godot-old", "in this order: aim, gear, throttle"]),
    ],
)
def test_a_plugin_that_would_misread_the_model_gets_a_warning(mock, scene, gears, advice, caplog):
    with opened(mock.game, scene=scene, gears=gears):
        pass
    assert all(words in message for words, message in zip(advice, caplog.messages, strict=True))


def test_the_step_after_a_reset_is_not_reported(mock):
    with opened(mock.game) as env:
        for _ in range(2):
            first = env.receive().reports[STREAM]
            assert first.ended is None and not first.deciding.reward.any()
            assert all(tick.reports[STREAM].deciding.reward.max() <= 1 for tick in play(env, 2))
            env.send({STREAM: env.behaviors["agent"].action_spec.empty_action(4)})
            env.reset()


def test_an_ending_without_a_last_observation_is_final(mock):
    with opened(mock.game) as env:
        first, second = (tick.reports[STREAM] for tick in play(env, 2))
        assert env.finished_copies().tolist() == [0]
    assert first.ended is None
    assert second.ended.terminated.tolist() == [True]
    assert second.ended.reward.tolist() == [float(first.deciding.obs[0][0, 0] == 0)]
    assert second.deciding.obs[0][:, 2].tolist() == [0, 2, 2, 2] and second.deciding.reward[0] == 0


def test_a_time_limit_is_bootstrapped_only_from_a_last_observation(mock):
    with opened(mock.game, scene="limits") as env:
        ticks = play(env, 4)
    truncated, won, both = (tick.reports[STREAM].ended for tick in ticks[1:])
    assert (truncated.terminated.tolist(), truncated.obs[0][0, 2], truncated.success[0]) == ([False], 2, 0)
    assert (won.terminated.tolist(), won.obs[0][0, 2], won.success[0]) == ([True], 3, 1)
    assert both.obs[0][:, 1].tolist() == [0, 2] and both.terminated.tolist() == [False, True]
    assert ticks[0].stats[0][:2] == ("fuel", [2.0] * 4)


def test_each_policy_is_a_behaviour_in_every_process(mock):
    with opened(mock.game, 2, scene="teams") as env:
        reports = play(env, 1)[0].reports
        assert env.behaviors["gunner"].action_spec.continuous_size == 0
        assert env.original(Stream("gunner"), 1).name == "gunner_3"
        drivers, gunners = (reports[Stream(name)].deciding for name in ("driver", "gunner"))
        assert drivers.obs[0][:, 1].tolist() == [0, 1, 2] * 2 and gunners.obs[0][:, 1].tolist() == [3, 3]
        # A short evaluation meets both.
        assert env.copy_of(gunners.agent_id).tolist() == [1, 3]
        assert env.copy_of(drivers.agent_id).tolist() == [0, 2, 4, 5, 6, 7]
    one, other = (launch["arguments"][-2:] for launch in mock.heard("launch"))
    assert set(one).isdisjoint(other)  # ports and seeds


@pytest.mark.parametrize("fault", ["none", "alpha"])
def test_a_cameras_bytes_have_their_channels_last(mock, fault):
    with opened(mock.game, scene="camera", fault=fault) as env:
        _, image, floor = env.receive().reports[STREAM].deciding.obs
    rows, columns = np.indices((6, 8))
    assert image.dtype == np.uint8 and np.array_equal(image[3], [rows, columns, np.full((6, 8), 200)])
    assert floor.tolist() == [[4]] * 4


def test_a_seed_gives_the_same_episodes_again(mock):
    def cues(env):
        return [tick.reports[STREAM].deciding.obs[0].tolist() for tick in play(env, 3)]

    with opened(mock.game, seed=5) as env:
        env.reset(5)
        assert len(mock.heard("launch")) == 1
        first = cues(env)
        env.reset(6)
        assert cues(env) != first
        env.reset(5)
        assert cues(env) == first


def test_a_project_runs_in_its_engine_as_fast_as_it_can(mock, tmp_path, monkeypatch):
    project = tmp_path / "100%20 --mine"
    project.mkdir()
    (project / "project.godot").touch()
    port = free_ports()
    monkeypatch.setenv("GODOT", str(mock.path))
    with opened(Game(project / "project.godot", port=port), action_repeat=4, level="a b", hard=True):
        pass
    with opened(Game(project, viz=True)):
        pass
    hidden, shown = mock.heard("launch")
    assert hidden["folder"] == str(project)
    assert hidden["arguments"][1:-1] == [
        *["--path", ".", "--headless", "--disable-render-loop", "--fixed-fps", "60"],
        *["--action_repeat=4", "--level=a b", "--hard=true", f"--port={port}"],
    ]
    assert "--headless" not in shown["arguments"]

    (project / "addons").mkdir()
    with pytest.raises(EnvError, match=r"not been imported.*--import"):
        opened(Game(project))
    with pytest.raises(EnvError, match="no program 'godot-9'"):
        opened(Game(project, engine="godot-9"))


def test_a_macos_application_is_started_by_its_program(tmp_path):
    program = tmp_path / "My.app" / "Contents" / "MacOS" / "My Game"
    program.parent.mkdir(parents=True)
    program.touch()
    assert Game(tmp_path / "My.app").command({}, port=1, seed=1)[0] == str(program)


def test_the_editor_is_awaited_on_loopback_without_a_time_limit(mock):
    port = free_ports()
    connection = Connection(Game(port=port, timeout=1e-3), 0, 0, {})
    listening = [each.laddr for each in psutil.Process().net_connections() if each.laddr.port == port]
    with subprocess.Popen([*mock.command, f"--port={port}"]) as editor:
        connection.accept()
        connection.send("env_info")
        assert connection.receive("env_info")["n_agents"] == 4
        editor.kill()
    with pytest.raises(EnvError, match="The game in the editor has stopped"):
        connection.receive("step")
    connection.hang_up()
    connection.close()
    assert listening == [("127.0.0.1", port)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("null", r"step 3, agent 2: obs.obs\[1\] is null. That is how Godot sends NaN"),
        ("infinity", r"step 3, agent 2: obs.obs\[1\] is inf"),
        ("vector", r"agent 2: obs.obs\[1\] is the text '\(1, 2\)'"),
        ("null_reward", "agent 2: The reward is null"),
        ("fewer", "has 4 agents, but sent .* as their done"),
        ("nothing", "sent b'null', where .* 'step'"),
        ("huge", "4,294,967,295 bytes at once, over the limit"),
        ("crash", r"exited with code 7. Its last output:\n  SCRIPT ERROR: \\x1b\[31mno such node"),
        ("broken", r"(?s)exited with code 1 before it connected.*Cannot open the main scene"),
    ],
)
def test_a_faulty_game_is_named(mock, fault, message):
    with pytest.raises(EnvError, match=message) as caught, opened(mock.game, fault=fault) as env:
        play(env, 3)
    assert str(mock.path) in str(caught.value)


def test_a_game_that_never_connects_or_hangs_or_will_not_quit_is_killed(mock, monkeypatch):
    monkeypatch.setattr("gearstick.godot.connection._EXIT_SECONDS", 0.05)
    with pytest.raises(EnvError, match=r"did not connect within 0\.2 seconds"):
        opened(Game(mock.path, timeout=0.2), fault="deaf")
    with opened(mock.game, fault="hang") as env:
        env._connections[0]._socket.settimeout(0.5)  # not sooner, since a busy machine starts a game slowly
        with pytest.raises(EnvError, match="gave no answer"):
            play(env, 3)
    with opened(mock.game, fault="stubborn"):
        pass


@pytest.mark.parametrize(
    ("env_info", "message"),
    [
        ({"n_agents": 0}, "n_agents is 0"),
        ({"n_agents": 3}, "4 entries, but there are 3 agents"),
        ({"action_space": {"a": {"size": 2, "action_type": "binary"}}}, "a.action_type is 'binary'"),
        ({"action_space": {"a": {"size": 10**9, "action_type": "continuous"}}}, "over the limit"),
        ({"observation_space": {"obs": {"size": [10**6, 10**6], "space": "box"}}}, "over the limit"),
        ({"observation_space": {"obs": {"size": [5], "space": "box"}}}, r"agent 0: obs.obs has shape \(3,\)"),
        ({"observation_space": {}}, "observation space is empty"),
        ({"agent_policy_names": ["one"] * 4}, "Agents 0 and 3 have other spaces"),
    ],
)
def test_spaces_that_cannot_be_right_are_refused(mock, env_info, message):
    with pytest.raises(EnvError, match=message):
        opened(mock.game, scene="teams", env_info=json.dumps(env_info))


def test_a_camera_that_sees_nothing_asks_for_a_window(mock):
    with pytest.raises(EnvError, match=r"144 bytes in hexadecimal.*viz"):
        opened(mock.game, scene="camera", fault="blind")


def test_what_a_game_cannot_do_is_refused_before_it_is_launched(mock, tmp_path):
    for options, message in [
        ({"render": True}, "no picture"),
        ({"searched": True}, "A search copies"),
        ({"roles": RoleRules(opposed=True)}, "no teams"),
        ({"kwargs": {"env_seed": 3}}, "`seed=`"),
        ({"kwargs": {"script x": 1}}, "cannot read"),
        ({"kwargs": {"rule": "a=b"}}, "cannot read"),
    ]:
        with pytest.raises(ConfigError, match=message):
            EnvConfig(mock.game, **options).open()
    with pytest.raises(ConfigError, match="The editor plays one game"):
        opened(Game(port=free_ports()), 2)
    with pytest.raises(ConfigError, match="runs a project"):
        Game(mock.path, engine="godot")
    for path, message in [(tmp_path / "none", "There is no game"), (tmp_path, "holds no project.godot")]:
        with pytest.raises(EnvError, match=message):
            opened(Game(path))
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(EnvError, match="Cannot listen"):
        opened(Game(mock.path, port=busy.getsockname()[1]))
    assert not mock.heard()
