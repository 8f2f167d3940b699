"""A small hybrid task with masks and bounds, and what the tests of advice share."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import gearstick as gs
from gearstick.demos import load_recordings
from gearstick.settings import TRAINERS
from gearstick.settings.document import merge

FORCE = 6.0


class Workshop(gym.Env):
    """One of three tools is broken, and the force may be at most 8. No reward tells which action is wanted.

    `person(obs, info)` may take over. `done` lists the size that was seen, the tool and the force of each step.
    """

    observation_space = Dict(size=Box(0, 1, (1,), np.float64), broken=Discrete(3, start=1))
    action_space = Dict(tool=Discrete(3, start=1), force=Box(0, 10, (1,)))

    def __init__(self, person=None):
        self.person, self.done = person, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action) and action["tool"] != self.obs["broken"] and action["force"] <= 8
        own = self.person and self.person(self.obs, self.info)
        taken = own if isinstance(own, dict) else action
        self.done.append((self.obs["size"][0], taken["tool"], taken["force"][0]))
        self.time += 1
        obs, info = self._observe()
        return obs, 0.0, self.time == 4, False, info | ({"intervene_action": own} if own else {})

    def _observe(self):
        self.obs = {"size": self.np_random.random(1), "broken": int(self.np_random.integers(1, 4))}
        self.info = {
            "action_mask": {"tool": np.arange(1, 4) != self.obs["broken"]},
            "action_bounds": {"force": (0, 8)},
            "note": {"twice": 2 * self.obs["size"][0]},
        }
        return self.obs, self.info


def right(obs, info=None, proposal=None):
    """The tool after the broken one."""
    return {"tool": obs["broken"] % 3 + 1, "force": np.array([FORCE], np.float32)}


class Noting:
    """An adviser that keeps its questions."""

    def __init__(self, answer=right):
        self.answer, self.questions = answer, []

    def __call__(self, obs, info, proposal):
        self.questions.append((obs, info, proposal))
        return self.answer(obs, info, proposal)

    @property
    def sizes(self):
        return [obs["size"][0] for obs, *_ in self.questions]


def train(env=Workshop, *, algorithm="sac", steps=100, advice=None, settings=None, **options):
    """A tiny run. Returns its agent, and its last figures."""
    sizes = {"batch_size": 8, "buffer_size": 16, "num_epoch": 1}
    if TRAINERS[algorithm].uses_replay:
        sizes = {"batch_size": 8, "buffer_size": 1000, "steps_per_update": 32, "buffer_init_steps": 8}
    small = {"hyperparameters": sizes, "network_settings": {"hidden_units": 8, "num_layers": 1}}
    small |= {"summary_freq": 1000, "checkpoint_interval": 1000} | ({} if advice is None else {"advice": advice})
    figures = {}
    options = {"compile": False, "progress": False, "callback": lambda report: figures.update(report.metrics)} | options
    agent = gs.train(env, algorithm=algorithm, steps=steps, settings=merge(small, settings or {}), **options)
    # Advice may have come since the last update.
    counts = next(iter(agent._checkpoint.behaviors.values())).state.get("advice", {})
    return agent, figures | {f"advice/{name}": count for name, count in counts.items()}


def saved_answers(folder):
    """The size that was seen, the tool and the force."""
    (recording,) = load_recordings(folder / "advice.demo")
    sizes = recording.obs[[leaf.name for leaf in recording.codec.observations.leaves].index("obs.size")]
    columns = sizes[:, 0], recording.discrete[:, 0] + 1, recording.continuous[:, 0]
    return np.stack(columns, 1)[recording.decided]


def stored_steps(learner):
    """Likewise for the steps in the replay of SAC, whose raw values are squashed."""
    table = learner.algorithm.table
    sizes = table[f"obs.{[each.name for each in learner.spec.observation_specs].index('obs.size')}"]
    columns = sizes[:, 0], table["discrete"][:, 0] + 1, 4 + 4 * np.tanh(table["continuous"][:, 0])
    return np.stack(columns, 1)[table.complete]
