import copy
import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from numpy.testing import assert_allclose

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from tests.algorithms.suite import small
from tests.envs.games import Scripted

pytestmark = pytest.mark.usefixtures("uncompiled")
OBS = np.float32([1])
HYBRID = Dict(gear=Discrete(3, start=1), pace=Box(2, 6, (1,)))
MEMORY = {"memory": {"sequence_length": 2, "memory_size": 8}}


class Promise(gym.Env):
    """Shows -1 or 1, and 0 on any later step. Whatever is done, the last step pays 400 or 600 by what came first."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space=HYBRID, length=1):
        self.action_space, self.length = action_space, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue]), {}

    def step(self, action):
        self.age += 1
        is_over = self.age == self.length
        return np.float32([0]), (500 + 100 * self.cue) * is_over, is_over, False, {}


def untrained(space, algorithm="ppo", **network):
    settings = {"network_settings": {"hidden_units": 8} | network}
    return gs.train(Promise(space), algorithm=algorithm, steps=2, settings=settings, progress=False, compile=False)


def with_outputs(agent, logits=(), values=()):
    """The same agent, but its network always puts out these numbers."""
    tensors = agent._checkpoint.behaviors["agent"].tensors
    for layer, outputs in (("logits", logits), ("continuous.output", values)):
        tensors[f"policy.{layer}.weight"].zero_()
        tensors[f"policy.{layer}.bias"].copy_(torch.tensor(outputs))
    return gs.Agent(agent._checkpoint)


def shaken(agent):
    """The same agent with weights far from their start, so that no output is near zero."""
    generator = torch.Generator().manual_seed(0)
    for name, x in agent._checkpoint.behaviors["agent"].tensors.items():
        if name.startswith(("policy.logits", "policy.continuous")):
            x += 0.25 * torch.randn(x.shape, generator=generator)
    agent = gs.Agent(agent._checkpoint)
    agent.reset(seed=0)
    return agent


def test_probabilities_have_each_parts_shape_and_obey_the_mask():
    space = Dict(doors=MultiBinary(2), gear=Discrete(3, start=1), grid=MultiDiscrete([[2, 3]]))
    odds = np.concatenate([[1, 3], [4, 1], [1, 2, 5], [1, 1], [6, 3, 1]])
    agent = with_outputs(untrained(space), np.log(odds))
    said = agent.explain(OBS, {"action_mask": {"gear": [1, 1, 0]}})
    assert list(said.probabilities) == ["action.doors", "action.gear", "action.grid"]
    assert_allclose(said.probabilities["action.doors"], [[0.25, 0.75], [0.8, 0.2]], rtol=1e-5)
    assert_allclose(said.probabilities["action.gear"], [1 / 3, 2 / 3, 0], rtol=1e-5)
    assert_allclose(said.probabilities["action.grid"], [[[0.5, 0.5, 0], [0.6, 0.3, 0.1]]], rtol=1e-5)
    assert said.action["gear"] == 2 and said.means == said.stds == {}


def shape_output(shape):
    """What a network puts out for a Beta's shape."""
    return math.log(math.expm1(shape - 1))


# Half of a normal that is centred on a bound is clipped onto it.
HALF_MEAN, HALF_STD = 1 / math.sqrt(2 * math.pi), math.sqrt(0.5 - 1 / (2 * math.pi))
NARROW = {"action_range": 1, "initial_std": 0.1}


@pytest.mark.parametrize(
    ("box", "network", "outputs", "mean", "std"),
    [
        (Box(2, 6, ()), NARROW, [0.25], 4.5, 0.2),
        (Box(2, 6, ()), NARROW, [1.0], 6 - 0.2 * HALF_MEAN, 0.2 * HALF_STD),
        (Box(0, 3, (), np.int64), NARROW, [0.0], 1.5, 0.5),
        # 1 + exp(2 x) is log-normal.
        (Box(1, np.inf, ()), NARROW, [1.0], 1 + math.exp(2.02), math.exp(2.02) * math.expm1(0.04) ** 0.5),
        (Box(2, 6, ()), {"continuous_head": "beta"}, [shape_output(2), shape_output(6)], 3, 4 * (12 / 576) ** 0.5),
        (Box(2, 6, ()), {"continuous_head": "beta"}, [9999.0, 9999.0], 4, 2 / 20_001**0.5),
        (Box(2, 6, ()), {"continuous_head": "discretised", "bins": 3}, np.log([2, 1, 1]), 3.5, 2.75**0.5),
        (Box(2, 6, ()), {"continuous_head": "ordinal", "bins": 3}, np.log([2, 0.5, 1]), 3.5, 2.75**0.5),
    ],
)
def test_means_and_stds_are_those_worked_out_on_paper(box, network, outputs, mean, std):
    said = with_outputs(untrained(box, **network), values=outputs).explain(OBS)
    assert said.means["action"].shape == () and said.probabilities == {}
    assert (said.means["action"], said.stds["action"]) == pytest.approx((mean, std), rel=1e-3)


SAMPLES = 20_000
VALUES = {"pace": Box(2, 6, (2, 1)), "units": Box(0, 4, (), np.int32)}
CHOICES = {"gear": Discrete(3, start=1)}
PARTS = {"td3": VALUES, "ddpg": VALUES, "dqn": CHOICES}


@pytest.mark.parametrize(
    ("algorithm", "network"),
    [(name, {}) for name in ALGORITHMS]
    + [("ppo", {"continuous_head": head}) for head in ("tanh_gaussian", "beta", "discretised", "ordinal")],
    ids=str,
)
def test_the_numbers_are_those_of_the_agents_samples(algorithm, network):
    parts = PARTS.get(algorithm, CHOICES | VALUES)
    agent = shaken(untrained(Dict(parts), algorithm, **network))
    info = {"action_mask": {"gear": np.array([1, 0, 1])}} if "gear" in parts else {}
    info |= {"action_bounds": {"pace": (3, 5)}} if "pace" in parts else {}
    said = agent.explain(OBS, info)
    np.testing.assert_equal(said.action, agent.act(OBS, info))
    assert isinstance(said.value, float)
    assert {*said.probabilities, *said.means} == {f"action.{key}" for key in parts}

    samples = agent.act_batch(np.tile(OBS, (SAMPLES, 1)), [info] * SAMPLES, deterministic=False)
    if "gear" in parts:
        frequencies = np.bincount(samples["gear"] - 1, minlength=3) / SAMPLES
        assert_allclose(said.probabilities["action.gear"], frequencies, atol=0.015)
        samples = {key: values[samples["gear"] == said.action["gear"]] for key, values in samples.items()}
    for key in parts.keys() & VALUES.keys():
        assert_allclose(said.means[f"action.{key}"], samples[key].mean(0), atol=0.04)
        assert_allclose(said.stds[f"action.{key}"], samples[key].std(0), atol=0.04)


def test_an_arm_is_described_as_if_it_were_chosen():
    arm = Box(0, 10, (1,))
    agent = shaken(untrained(Tuple([OneOf([arm, OneOf([arm, arm])]), arm]), initial_std=0.3))
    said = agent.explain(OBS)
    samples, _ = agent.act_batch(np.tile(OBS, (SAMPLES, 1)), deterministic=False)
    inner = [value for index, value in samples if index == 1]
    by_part = {f"action.0.1.{arm}": [value for index, value in inner if index == arm] for arm in (0, 1)}
    by_part["action.0.0"] = [value for index, value in samples if index == 0]
    assert said.probabilities["action.0.1.index"][0] == pytest.approx(
        len(by_part["action.0.1.0"]) / len(inner), abs=0.02
    )
    for part, values in by_part.items():
        assert (said.means[part], said.stds[part]) == pytest.approx((np.mean(values), np.std(values)), abs=0.1)


def test_explain_reads_the_memory_and_leaves_it_and_the_samples_alone():
    agent = shaken(untrained(HYBRID, **MEMORY))
    twin, stream, means = copy.copy(agent), torch.get_rng_state(), []
    for deterministic in (True, False, False, True):
        said = agent.explain(OBS)
        action = agent.act(OBS, deterministic=deterministic)
        assert action == twin.act(OBS, deterministic=deterministic)
        assert (said.action == action) == deterministic
        means.append(said.means["action.pace"].item())
    assert len(set(means)) == 4 and torch.equal(torch.get_rng_state(), stream)


def learned(algorithm, length=1, steps=500, **settings):
    """The extrinsic signal counts double in training, which the value must not."""
    space = Dict(PARTS.get(algorithm, CHOICES | VALUES))
    settings |= {"reward_signals": {"extrinsic": {"strength": 2, "gamma": 0.5}}}
    steps *= 3 if algorithm in ("sac", "td3", "pdqn") else 1  # Atoms take some hundreds of gradient steps to settle.
    options = {"algorithm": algorithm, "steps": steps, "envs": 16, "progress": False, "compile": False}
    return gs.train(partial(Promise, space, length), settings=small(algorithm, settings), **options)


@pytest.mark.parametrize("algorithm", ["ppo", "poca", "td3", "pdqn", "maddpg"])  # one for each kind of estimator
def test_the_value_is_the_reward_to_come_and_is_saved(algorithm, tmp_path):
    agent = learned(algorithm)
    values = [agent.explain([cue]).value for cue in (-1, 1)]
    assert values == pytest.approx([400, 600], abs=25)
    agent.save(tmp_path)
    agent.save(tmp_path)
    assert gs.load(tmp_path).explain([1]).value == values[1]


@pytest.mark.parametrize(
    ("algorithm", "hyperparameters"), [("ppo", {}), ("ppo", {"shared_critic": True}), ("sac", {})], ids=str
)
def test_a_critic_remembers_what_the_agent_has_acted_on(algorithm, hyperparameters):
    agent = learned(algorithm, 2, 700, network_settings=MEMORY, hyperparameters=hyperparameters)
    for cue in (-1, 1):
        agent.reset()
        agent.act([cue])
        assert agent.explain([0]).value == pytest.approx(500 + 100 * cue, abs=40)


def test_there_is_no_value_without_a_critic_that_can_tell():
    agent = untrained(HYBRID)
    options = {"steps": 8, "progress": False, "compile": False}
    assert gs.train(Scripted, algorithm="poca", **options).explain([0], name="a_0").value is None
    assert (
        gs.train(Promise, settings={"reward_signals": {"extrinsic": {"strength": 0}}}, **options).explain(OBS).value
        is None
    )

    saved = agent._checkpoint.behaviors["agent"]
    assert isinstance(agent.explain(OBS).value, float)
    saved.steps, steps = 0, saved.steps  # as in a clone
    assert gs.Agent(agent._checkpoint).explain(OBS).value is None
    saved.steps, saved.tensors = steps, {name: x for name, x in saved.tensors.items() if name.startswith("policy.")}
    assert gs.Agent(agent._checkpoint).explain(OBS).value is None
