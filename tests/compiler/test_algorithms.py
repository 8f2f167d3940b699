"""Short runs in native code and in plain PyTorch. tests/algorithms/test_runs.py has longer ones on vectors alone."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gearstick as gs
from gearstick.compiler import CompiledStep
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps, Stream, Tick
from gearstick.storage.agents import find_checkpoint
from gearstick.training.loop import Loop
from tests.algorithms.suite import CONTINUOUS_ONLY, REPLAYING, every_algorithm, make_learner
from tests.compiler.steps import assert_native
from tests.imitation.games import Workshop, train, work

AGENTS = 4
IMAGE, ENTITIES = ObservationSpec((2, 7, 6), dtype="uint8"), ObservationSpec((3, 2))
MEMORY = {"memory": {"sequence_length": 2, "memory_size": 6}}
# What each reads beside a vector. They share their networks, so not every pairing is needed.
FORMS = {
    "ppo": ([IMAGE, ENTITIES], MEMORY),
    "poca": ([], MEMORY),
    "sac": ([IMAGE], MEMORY),
    "td3": ([], MEMORY),
    "ddpg": ([ENTITIES], {}),
    "pdqn": ([IMAGE], {}),
    "maddpg": ([], {}),
}


@pytest.fixture
def native_steps(monkeypatch):
    """The names of the steps that have been compiled. It fails at once for one that falls back."""
    names, compile = set(), CompiledStep._compile

    def checked(step, *arguments):
        outputs = compile(step, *arguments)
        assert_native(step)
        names.add(step._name)
        return outputs

    monkeypatch.setattr(CompiledStep, "_compile", checked)
    return names


class Teams:
    """Two pairs of agents that see noise, with masks and bounds. Episodes last three steps."""

    def __init__(self, spec):
        self.behaviors, self.actions = {"agent": spec}, []
        self._spec, self._rng = spec, np.random.default_rng(0)

    def receive(self):
        ends = self.actions and len(self.actions) % 3 == 0
        ended = self._steps(terminated=np.arange(AGENTS) < 2) if ends else None
        low = self._rng.uniform(-1, 0, (AGENTS, 2)).astype(np.float32)
        mask = (
            np.arange(5) != self._rng.integers(5, size=(AGENTS, 1))
            if self._spec.action_spec.discrete_branches
            else None
        )
        return Tick({Stream("agent"): Report(ended, self._steps(mask=mask, low=low, high=low + 1))})

    def send(self, actions):
        self.actions += [np.hstack([x.discrete, x.continuous]) for x in actions.values()]

    def _steps(self, **more):
        ids, rewards = np.arange(AGENTS), self._rng.random((2, AGENTS), np.float32)
        obs = tuple(map(self._observe, self._spec.observation_specs))
        return Steps(ids, obs, rewards[0], group_id=1 + ids // 2, group_reward=rewards[1, ids // 2], **more)

    def _observe(self, spec):
        if spec is IMAGE:
            return self._rng.integers(256, size=(AGENTS, *spec.shape), dtype=np.uint8)
        values = self._rng.standard_normal((AGENTS, *spec.shape), np.float32)
        if spec is ENTITIES:  # The first agent sees none, and the last sees all.
            values[np.arange(3) >= np.arange(AGENTS)[:, None]] = 0
        return values


def assert_learned_alike(actual, expected):
    """Adam's means hold the gradients. A weight whose gradient is only rounding may move either way."""
    means = [name for name in expected if "optimiser.mean" in name]
    assert means
    for name in means:
        largest = float(expected[name].abs().max())
        assert largest > 0, name
        assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4 * largest, err_msg=name)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-5)


@every_algorithm
def test_every_algorithm_acts_and_learns_as_in_pytorch(algorithm, native_steps):
    sensors, network = FORMS[algorithm]
    spec = BehaviorSpec(
        (ObservationSpec((3,)), *sensors), ActionSpec(2, () if algorithm in CONTINUOUS_ONLY else (3, 2))
    )
    replay = {"buffer_init_steps": 24, "steps_per_update": 4}
    sizes = replay if algorithm in REPLAYING else {"buffer_size": 20, "num_epoch": 2}
    settings = {
        "network_settings": {"hidden_units": 9, "num_layers": 1, "normalize": True} | network,
        "hyperparameters": {"batch_size": 10, "learning_rate": 1e-5} | sizes,
    }

    def run(compile):
        env, learner = Teams(spec), make_learner(spec, algorithm, 80, settings, compile=compile)
        Loop(env, lambda *_: learner, [], lambda: False).run()
        return env.actions, learner.saved().tensors

    (actions, tensors), (plain_actions, plain_tensors) = run(True), run(False)
    assert "act" in native_steps and len(native_steps) > 1
    assert_allclose(actions, plain_actions, atol=1e-4)
    assert_learned_alike(tensors, plain_tensors)


def test_reward_models_and_cloning_learn_as_in_pytorch(native_steps, tmp_path):
    gs.record(Workshop, work, demo := tmp_path / "a.demo", episodes=4)
    small = {"network_settings": {"hidden_units": 9, "num_layers": 1}, "learning_rate": 1e-5}
    gail = {"demo_path": demo, "use_actions": True, "use_vail": True}
    settings = {
        "network_settings": small["network_settings"],
        "hyperparameters": {"batch_size": 16, "buffer_size": 16, "num_epoch": 2, "learning_rate": 1e-5},
        "reward_signals": {"extrinsic": {}, "curiosity": small, "rnd": small, "gail": small | gail},
        "behavioral_cloning": {"demo_path": demo, "steps": 0},
    }
    for compile in (True, False):
        train(Workshop, 20, settings, envs=4, compile=compile, out=tmp_path / str(compile))
    assert all(any(model in name.lower() for name in native_steps) for model in ("curiosity", "rnd", "gail", "cloning"))
    assert_learned_alike(*(find_checkpoint(tmp_path / run).behaviors["agent"].tensors for run in ("True", "False")))
