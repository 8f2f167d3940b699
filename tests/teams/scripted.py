"""Running the loop on environments that a generator scripts, with the learners in plain view."""

import numpy as np
import torch

from gearstick.algorithms import Context, find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Steps, Tick
from gearstick.settings import read_overrides, resolve_behavior
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (2,)))


def steps_of(ids, obs=0.0, reward=0.0, *, terminated=None, group=None, group_reward=None):
    def column(value, dtype):
        return None if value is None else np.broadcast_to(value, len(ids)).astype(dtype)

    return Steps(
        np.asarray(ids, np.int64),
        (np.broadcast_to(obs, (len(ids), 2)).astype(np.float32),),
        column(reward, np.float32),
        column(terminated, bool),
        group_id=column(group, np.int64),
        group_reward=column(group_reward, np.float32),
    )


class Scripted:
    """`script()` yields each tick's reports and is sent the actions. A reset starts it again."""

    def __init__(self, script, behaviors):
        self.behaviors = dict.fromkeys(behaviors, SPEC)
        self.resets, self._script = -1, script
        self.reset()

    def receive(self):
        return Tick(self._running.send(self._actions))

    def send(self, actions):
        self._actions = actions

    def reset(self):
        self._running, self._actions = self._script(), None
        self.resets += 1


def make_learner(name, algorithm, steps, settings=None, *, compile=False, seed=0):
    defaults = find_algorithm(algorithm).tuned_defaults(SPEC, steps)
    resolved = resolve_behavior(read_overrides(settings), algorithm, defaults)
    return Learner(name, SPEC, resolved, Context([*name.encode(), seed], torch.device("cpu"), compile=compile))


def run(script, learners, observers=(), until=lambda: False):
    by_name = {learner.name: learner for learner in learners}
    loop = Loop(Scripted(script, by_name), lambda name, _: by_name[name], observers, until)
    loop.run()
    return loop
