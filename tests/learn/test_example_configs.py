"""Each of Unity's example configs trains: as written, but for the sizes that only cost time."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

from gearstick.algorithms import Context
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps, Stream, Tick
from gearstick.settings import read_run_settings
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from tests.imitation.files import HYBRID, demo, hybrid_records, write

CONFIGS = sorted((Path(__file__).parents[3] / "shared/unity/data/configs").glob("*/*.yaml"))
VECTOR, IMAGE, AGENTS = ObservationSpec((2,)), ObservationSpec((3, 36, 36)), 4


class Noise:
    """Pairs of agents, on two teams under self-play, whose episodes all end on every fifth tick."""

    def __init__(self, settings, sensors):
        self.behaviors = dict.fromkeys(settings.behaviors, BehaviorSpec(sensors, ActionSpec(1, (3,))))
        sides = [name for name, behavior in settings.behaviors.items() if behavior.self_play]
        teams = sides * 2 if len(sides) == 1 else self.behaviors
        self._streams = [Stream(name, team) for team, name in enumerate(teams)]
        self._sensors, self._rng, self._ticks = sensors, np.random.default_rng(0), 0

    def receive(self):
        self._ticks += 1
        ending = self._ticks % 5 == 0
        return Tick(
            {each: Report(self._steps(each, True) if ending else None, self._steps(each)) for each in self._streams}
        )

    def _steps(self, stream, ending=False):
        ids = np.arange(AGENTS) + AGENTS * stream.team
        obs = tuple(self._rng.random((AGENTS, *sensor.shape), np.float32) for sensor in self._sensors)
        reward, terminated = self._rng.random(AGENTS, np.float32), np.ones(AGENTS, bool) if ending else None
        return Steps(ids, obs, reward, terminated, group_id=ids // 2 + 1, group_reward=reward)

    def send(self, actions):
        pass

    def reset(self):
        pass


class FirstUpdates(Observer):
    def __init__(self):
        self.metrics = {}

    def on_update(self, loop, learner, metrics):
        self.metrics[learner.name] = metrics
        loop.stopping = len(self.metrics) == len(loop.learners)


def shrink(behavior, demo_path):
    hyperparameters, network = behavior.hyperparameters, behavior.network_settings
    hyperparameters.batch_size, hyperparameters.buffer_size, network.hidden_units = 16, 32, 16
    behavior.max_steps = 400
    if network.memory:
        network.memory.sequence_length = 4
    if behavior.trainer_type == "sac":
        hyperparameters.buffer_init_steps = 0
    if behavior.self_play:
        behavior.self_play.team_change = 40
    for imitation in filter(None, (behavior.reward_signals.gail, behavior.behavioral_cloning)):
        imitation.demo_path = str(demo_path)


@pytest.mark.skipif(not CONFIGS, reason="Unity's example configs are not beside this repository")
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_behaviour_makes_an_update(path, tmp_path):
    settings = read_run_settings(path, {})
    write(tmp_path, demo(HYBRID, hybrid_records()))
    for behavior in settings.behaviors.values():
        shrink(behavior, tmp_path)
    sees_images = path.stem.startswith(("Visual", "Grid", "Match3"))
    first_weights, updates = {}, FirstUpdates()

    def make_learner(name, spec):
        learner = Learner(name, spec, settings.behavior(name), Context(0, torch.device("cpu"), compile=False))
        first_weights[name] = learner.algorithm.policy.logits.weight.clone()
        return learner

    loop = Loop(Noise(settings, (VECTOR, IMAGE) if sees_images else (VECTOR,)), make_learner, [updates], bool)
    loop.run()
    for name, learner in loop.learners.items():
        assert math.isfinite(updates.metrics[name]["policy_loss"])
        assert not learner.algorithm.policy.logits.weight.equal(first_weights[name])
