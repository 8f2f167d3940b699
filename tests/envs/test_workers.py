import linecache
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import gearstick as gs
from gearstick.core import WORKER_SHIFT, ActionTuple, ConfigError, EnvError, Stream
from gearstick.envs import EnvConfig, RoleRules
from gearstick.envs.names import resolve
from gearstick.envs.workers import channel, pool
from gearstick.envs.workers.channel import create, inherit
from gearstick.envs.workers.pool import Workers
from tests.envs.games import Scripted
from tests.envs.simulators import Anonymous, Crashing, Echo, Faulty, NotANumber, Singled, Stillborn

AGENT = Stream("agent")
QUICK = {"progress": False, "compile": False}


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def started(source, count, copies=None, *, default=1, timeout=60, **roles):
    return closing(Workers(EnvConfig(source, copies, default, 0, roles=RoleRules(**roles)), count, timeout))


def ticks(env):
    """Each agent answers with an amount that tells who it is. Fails rather than waits for ever."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        tick = env.receive()
        yield tick
        deciding = {stream: report.deciding for stream, report in tick.reports.items() if report.deciding}
        env.send({stream: answer(steps, env.behaviors[stream.behavior]) for stream, steps in deciding.items()})
    pytest.fail("What the test waits for has not happened.")


def answer(steps, spec):
    amounts = signature(steps.agent_id)[:, None].repeat(spec.action_spec.continuous_size, 1)
    return ActionTuple(amounts, np.ones((len(steps), 1)))


def signature(ids):
    return 10 * (ids >> WORKER_SHIFT) + (ids & 0xFF)


def hosts(tick):
    return set((tick.reports[AGENT].deciding.agent_id >> WORKER_SHIFT).tolist()) if tick.reports else set()


def test_each_action_reaches_its_own_copy_and_each_copy_has_its_own_seed():
    with started(Echo, 2, 5) as env:
        first = env.receive().reports[AGENT].deciding
        assert env.num_envs == 5 and sorted(signature(first.agent_id)) == [0, 1, 2, 10, 11]
        assert len(set(first.obs[0][:, 0]) - {os.getpid()}) == 2 and len(set(first.obs[0][:, 2])) == 5
        finished = set()
        for tick in ticks(env):
            if tick.reports and (ended := tick.reports[AGENT].ended):
                assert (ended.obs[0][:, 1] == signature(ended.agent_id)).all()
                assert (ended.reward == 1).all() and not ended.terminated.any()
                finished |= set(ended.agent_id)
            if len(finished) == 5:
                break


def test_a_busy_worker_holds_nobody_up_and_a_reset_still_reaches_it(tmp_path):
    with started(partial(Singled, tmp_path, "waits"), 2) as env:
        answers = np.zeros(2, int)
        for tick in ticks(env):
            answers[list(hosts(tick))] += 1
            if answers.max() >= 50 and answers.min() == 2:
                break
        env.reset()
        (tmp_path / "go").touch()
        tick = next(tick for tick in ticks(env) if answers.argmin() in hosts(tick))
        steps = tick.reports[AGENT].deciding
        assert steps.obs[0][steps.agent_id >> WORKER_SHIFT == answers.argmin(), 1] == -1
    assert len(list(tmp_path.glob("closed-*"))) == 2


@pytest.mark.parametrize(("fate", "message"), [("dies", "exited with code 3"), ("waits", "no answer for 2 seconds")])
def test_a_dead_or_hung_worker_is_replaced(tmp_path, caplog, fate, message):
    with started(partial(Singled, tmp_path, fate), 1, timeout=2) as env:
        before = env.receive().reports[AGENT].deciding.obs[0][0]
        played = ticks(env)
        assert next(tick.lost_workers for tick in played if tick.lost_workers) == [0]
        after = next(tick for tick in played if tick.reports).reports[AGENT].deciding.obs[0][0]
        assert not psutil.pid_exists(int(before[0]))
    assert after[1] == -1 and after[2] != before[2]
    assert message in caplog.text


def test_a_worker_that_dies_just_after_a_wait_is_replaced_though_polling_its_pipe_raises(monkeypatch):
    def poll_as_on_windows(pipe, timeout=0):
        raise BrokenPipeError(109, "The pipe has been ended")

    with started(Echo, 1) as env:
        played, (worker,) = ticks(env), env._workers
        next(played)
        worker.group.process.kill()
        worker.group.process.wait()
        waits = [[]]  # The first wait ends just before the death.
        monkeypatch.setattr(pool, "readable", lambda *given: waits.pop() if waits else channel.readable(*given))
        monkeypatch.setattr(pool, "_CHECK_SECONDS", 0)
        monkeypatch.setattr(type(worker.channel.pipe), "poll", poll_as_on_windows)
        assert next(tick.lost_workers for tick in played if tick.lost_workers) == [0]


@pytest.mark.parametrize("ready", [[], [0], [63], [5, 70, 199]])
def test_more_workers_are_heard_than_windows_can_wait_for_at_once(monkeypatch, ready):
    calls = []

    def wait_as_on_windows(handles, timeout):
        if len(handles) > 63:
            raise ValueError(f"need at most 63 handles, got a sequence of length {len(handles)}")
        calls.append(timeout)
        return [handle for handle in handles if handle in ready and len(calls) > 8]  # They answer after a while.

    monkeypatch.setattr(channel.connection, "wait", wait_as_on_windows)
    assert channel.wait_in_groups(range(200), 60 if ready else 0.01) == ready
    assert set(calls) == {0}  # A silent group must not hold up the others.


def test_training_outlives_a_worker(tmp_path):
    assert gs.train(partial(Singled, tmp_path, "dies"), steps=100, workers=1, **QUICK).trained_steps >= 100


def test_masks_and_bounds_from_one_worker_leave_the_other_free(tmp_path):
    with started(partial(Singled, tmp_path, "is limited"), 2) as env:
        steps = env.receive().reports[AGENT].deciding
        assert env.behaviors["agent"].bounded and env.codecs["agent"].masked
    rows = sorted(zip(steps.mask.tolist(), steps.low[:, 0], steps.high[:, 0], strict=True))
    assert rows == [([False, True, False], 4, 5), ([True, True, True], 0, 100)]


def test_pettingzoo_keeps_its_streams_and_no_group_spans_workers():
    source = partial(Scripted, {"cat": (0, 2, "terminated"), "dog": (0, 5, "truncated")}, sizes={"dog": 2})
    with started(source, 2, default=8, opposed=True) as env:
        assert (env.num_envs, env.width, env.behavior_of) == (4, 8, {"cat": "cat", "dog": "dog"})
        cats, dogs = (env.receive().reports[stream].deciding for stream in (("cat", 0), ("dog", 1)))
        assert cats.group_id.tolist() == dogs.group_id.tolist() and len(set(cats.group_id)) == 4
        ended = next(report.ended for tick in ticks(env) if (report := tick.reports.get(("dog", 1))) and report.ended)
        assert (ended.obs[0] == 5).all() and (ended.reward == 50).all()


@pytest.mark.skipif(sys.platform == "win32", reason="duplicates descriptors")
def test_shared_memory_grows_with_the_batches():
    near, far = create()
    with closing(near), far.pipe, closing(inherit(*(str(os.dup(int(x))) for x in far.arguments))) as worker:
        for rows in (1, 2, 3, 5000, 1):
            columns = {"image": np.random.default_rng(rows).integers(0, 255, (rows, 3, 5), np.uint8)}
            batches = {"a": columns | {"none": np.zeros((rows, 0))}, f"b{rows % 2}": {"x": np.arange(rows)}}
            worker.send_batches(rows, batches)
            np.testing.assert_equal(near.receive_batches(), (rows, batches))


def test_one_worker_gives_the_result_of_none_also_after_a_resume(tmp_path):
    for count in (0, 1):
        for steps in (150, 300):
            gs.train(Anonymous, steps=steps, workers=count, out=tmp_path / str(count), resume=steps > 150, **QUICK)
    # A weights file is named by its checksum.
    here, there = ([path.name for path in sorted(tmp_path.glob(f"{n}/checkpoints/*/weights-*"))] for n in (0, 1))
    assert here == there and len(set(here)) > 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Faulty, r"worker 0:\nTraceback.*\n  File .*simulators.py.*in step\n    return \{(.|\n)*KeyError: 'fule'$"),
        (NotANumber, "^Worker 0: Environment copy 0, step 1: The reward is nan"),
        (Stillborn, "Worker 0 exited with code 9 while it opened the environment"),
        (Crashing, "Worker 0 exited with code 7, after 1 restarts in a row"),
    ],
)
def test_a_failure_stops_the_run_and_says_why(monkeypatch, source, message):
    monkeypatch.setattr(pool, "MOST_RESTARTS", 1)
    with pytest.raises(EnvError, match=message):
        gs.train(source, steps=100, workers=1, **QUICK)


def test_what_cannot_work_is_refused_before_any_worker_starts():
    with pytest.raises(ConfigError, match="envs is 2, too few for 3 workers"):
        gs.train(Echo, steps=100, envs=2, workers=3)
    with pytest.raises(ConfigError, match="worker_timeout is 0"):
        gs.train(Echo, steps=100, workers=1, worker_timeout=0)
    (env := Echo()).lock = threading.Lock()
    with pytest.raises(EnvError, match=r"Cannot send the environment.*lock.*Pass its class"):
        gs.train(env, steps=100, workers=1)


CELL = """
import gymnasium as gym

class Cell(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        raise OSError("no " + "simulator")
"""


@pytest.mark.parametrize("form", ["instance", "id", "factory"])
def test_a_class_from_a_notebook_arrives_with_its_source_lines(monkeypatch, form):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, CELL.splitlines(True), "<cell 1>"))
    exec(compile(CELL, "<cell 1>", "exec"), notebook := {"__name__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Cell", notebook["Cell"], raising=False)
    monkeypatch.setitem(gym.registry, "Cell-v0", gym.envs.registration.EnvSpec("Cell-v0", "__main__:Cell"))
    source = {"instance": notebook["Cell"](), "id": "Cell-v0", "factory": partial(gym.make, "Cell-v0")}[form]
    with pytest.raises(EnvError, match=r'"<cell 1>", line 8, in reset\n    raise OSError\("no " \+'):
        started(source, 1)


@pytest.mark.parametrize("as_text", [True, False])
def test_a_file_that_cannot_be_imported_by_name_reaches_the_workers(tmp_path, monkeypatch, as_text):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "my game.py").write_text(CELL.replace('raise OSError("no " + "simulator")', "return 1, {}"))
    with started(str(file) if as_text else resolve(file), 1) as env:
        assert env.receive().reports[AGENT].deciding.obs[0] == 1


SCRIPT = """
import itertools, os, subprocess, sys
import gymnasium as gym
import gearstick as gs

print("the script runs", flush=True)

class Stuck(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        os.write(1, f"{'torch' in sys.modules} {os.getpid()} {simulator.pid}\\n".encode())
        sum(itertools.repeat(0))  # for ever, and holding the interpreter's lock

gs.train(Stuck, steps=100, workers=1, progress=False, compile=False)
"""


def test_a_script_needs_no_guard_and_nothing_outlives_its_kill(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as trainer:
        try:
            assert trainer.stdout.readline() == "the script runs\n"
            has_torch, *pids = trainer.stdout.readline().split()
            family = psutil.Process(trainer.pid).children(recursive=True)
            mapped = [m.path for m in psutil.Process(trainer.pid).memory_maps()] if psutil.LINUX else []
        finally:
            trainer.kill()
    assert has_torch == "False" and {int(pid) for pid in pids} <= {process.pid for process in family}
    assert not [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]
    deadline = time.monotonic() + 30
    while (left := list(filter(is_alive, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert not left


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
