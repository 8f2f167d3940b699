"""Launched players."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from gearstick.acting import roster
from gearstick.acting.collector import Collector
from gearstick.core import WORKER_SHIFT, Stream
from gearstick.unity.options import Sampler
from tests.unity.builds import player_options
from tests.unity.client import answer, next_tick, play, play_until_heard, record, workers_in
from tests.unity.player import stat_frame


def test_each_player_gets_its_port_seed_arguments_and_settings(players, build, port, tmp_path):
    env = players(
        env_path=build.path.with_suffix("") if sys.platform != "win32" else build.path,
        env_args=["--scene", "quiz", "two words"],
        num_envs=2,
        seed=7,
        no_graphics_monitor=True,
        log_folder=tmp_path / "logs",
        width=320,
        time_scale=2.5,
    )
    env.set_parameters({"prize": 2, "a": Sampler("uniform", (1, 2), 3), "b": Sampler("gaussian", (4, 5), 6)})
    play_until_heard(env, 0, 1)
    env.set_parameters({"prize": Sampler("multirangeuniform", (1, 2, 5, 6), 8)})
    play_until_heard(env, 0, 1)
    env.close()
    first, second = build.reports()
    assert [(report["port"], report["seed"], report["ended"]) for report in (first, second)] == [
        (port, 7, "closed"),
        (port + 1, 8, "closed"),
    ]
    log = str(tmp_path / "logs" / "Player-1.log")
    expected = ["-nographics", "-batchmode", "--mlagents-port", str(port + 1), "-logFile", log]
    assert second["arguments"][2:] == [*expected, "--scene", "quiz", "two words"]
    assert "-nographics" not in first["arguments"]
    for report in (first, second):
        assert report["engine"] == {
            "resolution": [320, 84],
            "quality_level": 5,
            "time_scale": 2.5,
            "target_frame_rate": -1,
            "capture_frame_rate": 60,
        }
        assert report["parameters"] == {
            "prize": [2, {"multirangeuniform": [1, 2, 5, 6], "seed": 8}],
            "a": [{"uniform": [1, 2], "seed": 3}],
            "b": [{"gaussian": [4, 5], "seed": 6}],
        }


def test_actions_reach_the_right_agents_of_every_player_and_behaviour(players, build):
    env = players(env_path=build.path, env_args=["--scene", "late", "--agents", 3], num_envs=2)
    late_ticks, shared_ticks = Counter(), 0
    while min(late_ticks[0], late_ticks[1]) < 10 or not shared_ticks:
        tick, actions = next_tick(env), {}
        shared_ticks += len(workers_in(tick)) == 2
        for stream, (_, deciding) in tick.reports.items():
            if deciding:
                best = actions[stream] = env.behaviors[stream.behavior].action_spec.empty_action(len(deciding))
                best.discrete[:, 0] = deciding.obs[0].argmax(axis=1)
                if stream.behavior == "Hybrid":
                    best.continuous[:], best.discrete[:, 1:] = deciding.obs[1], deciding.obs[1] > 0
                else:
                    late_ticks.update(set((deciding.agent_id >> WORKER_SHIFT).tolist()))
        env.send(actions)
    env.close()
    assert [report["mean_return"] for report in build.reports()] == [{"Hybrid": 1, "Late": 1}] * 2


def test_groups_of_different_players_stay_apart(players, build, port):
    options = {"env_args": ["--scene", "group", "--agents", 4], "first_worker": 2, "num_envs": 2}
    groups = set()
    for tick in play(players(env_path=build.path, **options)):
        groups.update(tick.reports[Stream("Group")].deciding.group_id.tolist())
        if len(groups) >= 4:
            break
    assert groups == {worker << WORKER_SHIFT | group for worker in (2, 3) for group in (1, 2)}


def test_a_slow_player_holds_nobody_up_and_the_others_are_batched(players, build, port):
    env = players(env_path=build.path, num_envs=4, env_args=["--agents", 2, "--delay", 0.005, "--slow-port", port])
    play_until_heard(env, 0, 1, 2, 3)
    ticks = [workers_in(tick) for tick in islice(play(env), 150)]
    steps = Counter(worker for workers in ticks for worker in workers)
    assert 0 < 1.5 * steps[0] < min(steps[1], steps[2], steps[3])  # equal in lock-step; nearly ten times if idle
    assert any(len(workers) >= 3 for workers in ticks)


@pytest.mark.skipif(sys.platform == "win32", reason="the player is a shell script")
def test_only_the_first_players_latest_values_count(players, port, connect, tmp_path):
    idle = tmp_path / "idle.x86_64"
    idle.write_text('#!/bin/sh\nwhile [ -e "$0" ]; do sleep 0.1; done\n')
    idle.chmod(0o755)
    env, stats = players(env_path=idle, num_envs=2, timeout_wait=60), []
    for worker in (0, 1):
        unity = connect(port + worker)
        unity.shake_hands()
        unity.report(record(0), side_channel=stat_frame("level", worker, 1) + stat_frame("score", worker))
    while len(stats) < 3:
        tick = next_tick(env)
        stats += tick.stats
        answer(env, tick)
    idle.unlink()
    assert sorted(stats) == [("level", 0, "latest"), ("score", 0, "mean"), ("score", 1, "mean")]


def test_memory_levels_off_over_100_000_ids_of_which_some_vanish(editor, monkeypatch):
    monkeypatch.setattr(roster, "_PATIENCE", 50)  # ticks until a silent agent is forgotten
    env, unity = editor
    collector, used = None, []

    def actor(state):
        count = len(state["memory"])
        return {"next_memory": state["memory"], "scaled": np.zeros((count, 1)), "discrete": np.zeros((count, 1))}

    for step in range(500):
        if step == 300:
            tracemalloc.start()
        fresh = range(200 * step, 200 * step + 200)
        unity.report(*[record(agent - 200, done=True) for agent in fresh[::2]], *map(record, fresh))
        ((stream, report),) = next_tick(env).reports.items()
        actor.spec, actor.memory_size = env.behaviors["Walker"], 4
        actor.answer = lambda batch, _: actor(batch)
        collector = collector or Collector(actor)
        env.send({stream: collector.step(report)[0]})
        if step in (320, 499):
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 250_000  # remembering the 18,000 that vanished meanwhile would take a megabyte


def test_options_can_be_sent_to_another_process_and_nothing_needs_torch():
    options = player_options(env_path="game", env_args=["-x"], width=320)
    assert pickle.loads(pickle.dumps(options)) == options
    code = "import sys, gearstick.unity.players, gearstick.unity.environment; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
