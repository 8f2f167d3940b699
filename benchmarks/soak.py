"""Random `kill -9`s of trainers, workers and Unity players, over every algorithm. Linux only.

After each kill the run must go on past its last checkpoint, which must be whole. After each kill of a trainer,
no process, port or shared-memory block may be left.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from gearstick.storage.checkpoints import load_checkpoint
from gearstick.storage.series import numbered_checkpoints
from tests.learn.project import Project

PLATFORM, HEIST = "gearstick/Platform-v0", "gearstick/Heist-v0"
REPLAY = ["hyperparameters.buffer_init_steps=100", "hyperparameters.save_replay_buffer=true"]
ROLLOUTS = ["hyperparameters.buffer_size=256", "hyperparameters.batch_size=128"]
SELF_PLAY = {"save_steps": 300, "team_change": 600, "swap_steps": 200}
# Few enough that no worker runs out of replacements.
MOST_CHILDREN_KILLED = 3


def train(env, algorithm, *settings):
    def case(folder):
        arguments = ["train", env, "--algorithm", algorithm, "--steps", "100M", "--envs", "8", "--workers", "2"]
        for setting in ("checkpoint_interval=300", "summary_freq=300", *settings):
            arguments += ["--set", setting]
        return [*arguments, "--out", str(folder), "--resume"], folder

    return case


def learn(scene, **settings):
    def case(folder):
        project = Project(folder)
        project.configure(max_steps=10**8, checkpoint_interval=300, **settings)
        project.run.mkdir(parents=True)
        flags = ("--resume", "--num-envs", 2, "--restarts-rate-limit-n", -1)
        return project.arguments(*flags, game=f"--scene {scene}"), project.run / scene.title()

    return case


CASES = {
    "ppo": train(PLATFORM, "ppo", *ROLLOUTS),
    "ppo, threaded": train(PLATFORM, "ppo", *ROLLOUTS, "threaded=true"),
    "sac": train(PLATFORM, "sac", *REPLAY),
    "td3": train("Pendulum-v1", "td3", *REPLAY),
    "pdqn": train(PLATFORM, "pdqn", *REPLAY),
    "poca": train(HEIST, "poca", *ROLLOUTS),
    "maddpg": train(HEIST, "maddpg", *REPLAY),
    "Unity, ppo with curiosity": learn("hybrid", reward_signals={"curiosity": {}}),
    "Unity, sac": learn("hybrid", trainer_type="sac", hyperparameters={"steps_per_update": 16}),
    "Unity, poca with self-play": learn("duel", trainer_type="poca", self_play=SELF_PLAY),
}


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Still waiting for {what}."
        time.sleep(0.05)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_victim(process):
    """A worker or a player, and not the small process that guards one."""
    with suppress(psutil.NoSuchProcess):
        command = process.cmdline()
        return "tests.unity.player" in command or any("gearstick.envs.workers" in word for word in command)
    return False


def listening_ports():
    return {(each.laddr.port, each.pid) for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN}


class Run:
    def __init__(self, case, folder):
        self.arguments, behavior = case(folder / "run")
        self.series, self.log = behavior / "checkpoints", folder / "log"
        self.saved = 0

    def start(self):
        self.blocks = set(Path("/dev/shm").iterdir())
        with self.log.open("a") as log:
            self.trainer = psutil.Popen([sys.executable, "-m", "gearstick", *self.arguments], stdout=log, stderr=log)

    def latest(self):
        return max((int(path.name) for path in numbered_checkpoints(self.series)), default=0)

    def see_progress(self):
        """Wait for a new checkpoint. A run that had lost steps would first write an earlier one."""
        earlier = set(numbered_checkpoints(self.series))
        wait_for(
            lambda: set(numbered_checkpoints(self.series)) - earlier or self.trainer.poll() is not None, "a checkpoint"
        )
        assert self.trainer.poll() is None, self.log.read_text()[-2000:]
        assert all(int(path.name) > self.saved for path in set(numbered_checkpoints(self.series)) - earlier)
        self.saved = self.latest()

    def victims(self):
        return list(filter(is_victim, self.trainer.children(recursive=True)))

    def kill_a_child(self, rng):
        (victim := rng.choice(self.victims())).kill()
        wait_for(lambda: len(set(self.victims()) - {victim}) == 2, "a replacement")
        self.see_progress()

    def kill_the_trainer(self):
        children = self.trainer.children(recursive=True)
        ports = {port for port, pid in listening_ports() if pid == self.trainer.pid}
        self.trainer.kill()
        self.trainer.wait()
        wait_for(lambda: not any(map(is_alive, children)), "the children to end", seconds=20)
        assert not ports & {port for port, _ in listening_ports()}
        assert set(Path("/dev/shm").iterdir()) <= self.blocks
        assert self.latest() >= self.saved
        for checkpoint in numbered_checkpoints(self.series):
            load_checkpoint(checkpoint)
        self.saved = self.latest()


def soak(run, kills, rng):
    done = Counter()
    while done.total() < kills:
        run.start()
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 4))  # while it starts up and resumes
        else:
            run.see_progress()
            for _ in range(min(rng.randint(0, MOST_CHILDREN_KILLED), kills - done.total() - 1)):
                time.sleep(rng.uniform(0, 0.3))
                run.kill_a_child(rng)
                done["workers or players"] += 1
            time.sleep(rng.uniform(0, 0.3))
        run.kill_the_trainer()
        done["trainers"] += 1
    run.start()
    run.see_progress()
    run.trainer.terminate()
    run.trainer.wait()
    log = run.log.read_text()
    assert "Traceback" not in log and "damaged" not in log, log[-2000:]
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kills", type=int, default=20, help="in each case")
    args = parser.parse_args()
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            run = Run(CASES[name], Path(folder))
            try:
                done = soak(run, args.kills, random.Random(name))
            finally:
                with suppress(psutil.NoSuchProcess):
                    run.trainer.kill()
            print(f"{name}: survived {dict(done)}, and reached step {run.latest():,}", flush=True)


if __name__ == "__main__":
    main()
