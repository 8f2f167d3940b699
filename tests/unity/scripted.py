"""A `BaseEnv` that reports what a test has written down, with no socket."""

from itertools import cycle

import numpy as np

from gearstick.unity import ActionSpec, BaseEnv, BehaviorSpec, DecisionSteps, ObservationSpec, TerminalSteps

NAME = "Walker?team=0"


def ask(agent, reward=0.0, forbidden=None):
    return {"agent": agent, "reward": reward, "forbidden": forbidden, "done": False}


def end(agent, reward=0.0, interrupted=False):
    return {"agent": agent, "reward": reward, "interrupted": interrupted, "done": True}


class Scripted(BaseEnv):
    """Each message is a list of `ask` and `end`. They repeat, and a reset goes back to the first.

    Sensor i reads the message's number plus i / 10, all times `scale`. `sent` has the actions of each step.
    """

    def __init__(self, *messages, shapes=((1,),), continuous=0, branches=(3,), scale=1):
        self.spec = BehaviorSpec([ObservationSpec(shape) for shape in shapes], ActionSpec(continuous, branches))
        self.messages, self.scale, self.sent, self.closed = messages, scale, [], False

    @property
    def behavior_specs(self):
        return {NAME: self.spec}

    def reset(self):
        self._coming = cycle(enumerate(self.messages))
        self._number, self._message = next(self._coming)
        self._actions = []

    def step(self):
        self.sent.append(self._actions)
        self._number, self._message = next(self._coming)
        self._actions = []

    def get_steps(self, behavior_name):
        asking, ended = ([each for each in self._message if each["done"] is done] for done in (False, True))
        branches, masks = self.spec.action_spec.discrete_branches, None
        if branches and asking:
            flat = np.array([each["forbidden"] or [0] * sum(branches) for each in asking], bool)
            masks = np.split(flat, np.cumsum(branches)[:-1], axis=1)
        interrupted = np.array([each["interrupted"] for each in ended], bool)
        decisions = DecisionSteps(action_mask=masks, **self._fields(asking))
        return decisions, TerminalSteps(interrupted=interrupted, **self._fields(ended))

    def set_actions(self, behavior_name, action):
        self._actions = np.hstack([action.continuous, action.discrete]).tolist()

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise AssertionError("the wrappers set all actions at once")

    def close(self):
        self.closed = True

    def _fields(self, records):
        rewards = np.array([each["reward"] for each in records], np.float32)
        return {
            "obs": [
                np.full((len(records), *sensor.shape), (self._number + index / 10) * self.scale, np.float32)
                for index, sensor in enumerate(self.spec.observation_specs)
            ],
            "reward": rewards,
            "agent_id": np.array([each["agent"] for each in records], np.int32),
            "group_id": np.ones(len(records), np.int32),
            "group_reward": 10 * rewards,
        }
