"""A Unity developer's folder: a build, a config and results."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gearstick.cli import main
from gearstick.settings.document import merge
from gearstick.storage.agents import find_checkpoint
from tests.unity.builds import Build, free_ports

SMALL = {
    "trainer_type": "ppo",
    "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 0.01},
    "network_settings": {"hidden_units": 16, "num_layers": 1},
    "reward_signals": {"extrinsic": {"gamma": 0.5}},
    "max_steps": 640,
    "summary_freq": 320,
}


def curriculum(values, **criteria):
    lessons = [{"name": f"L{i}", "value": value, "completion_criteria": criteria} for i, value in enumerate(values)]
    del lessons[-1]["completion_criteria"]
    return {"curriculum": lessons}


class Project:
    def __init__(self, folder):
        self.folder, self.build = folder, Build(folder / "build")
        self.config, self.results = folder / "config.yaml", folder / "results"
        self.run = self.results / "ppo"
        self.configure()

    def configure(self, parameters=None, behaviors=None, **settings):
        config = {"default_settings": merge(SMALL, settings), "behaviors": behaviors}
        self.config.write_text(yaml.safe_dump(config | {"environment_parameters": parameters}, sort_keys=False))

    def arguments(self, *flags, game="--scene quiz"):
        place = ["--results-dir", self.results, "--env", self.build.path, "--base-port", free_ports(2), "--seed", 1]
        return list(map(str, ["learn", self.config, *place, *flags, "--env-args", "--agents", 16, *game.split()]))

    def learn(self, *flags, game="--scene quiz"):
        return main(self.arguments(*flags, game=game))

    @contextmanager
    def running(self, *flags, game="--scene quiz"):
        """The command in a process of its own."""
        command = [sys.executable, "-m", "gearstick", *self.arguments(*flags, game=game)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def status(self, run=None):
        return json.loads(((run or self.run) / "run_logs/training_status.json").read_text())

    def saved(self, behavior="Quiz", run=None):
        return find_checkpoint(run or self.run).behaviors[behavior]

    def events(self, behavior="Quiz"):
        return EventAccumulator(str(self.run / behavior)).Reload()

    def curve(self, tag, behavior="Quiz"):
        return {event.step: event.value for event in self.events(behavior).Scalars(tag)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
