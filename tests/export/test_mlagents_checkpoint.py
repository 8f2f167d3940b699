"""Checkpoints are built here in the layout that mlagents-learn 1.1.0 writes, and run by a forward pass in NumPy."""

import os

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from gearstick.algorithms import Context
from gearstick.core import ConfigError, StorageError
from gearstick.export import export_for_unity
from gearstick.mlagents.pt_import import read_mlagents_checkpoint
from gearstick.training.learner import Learner
from tests.export.policies import behavior_settings, open_model, unity_spec

WIDTH, BRANCHES, ROWS = 16, (3, 2), 6
ENCODER, LAYERS = "network_body.observation_encoder.", "network_body._body_endoder."
CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish(x):
    return x * sigmoid(x)


def leaky(x):
    return np.maximum(x, 0.01 * x)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def windows(x, side, stride):
    return sliding_window_view(x, (side, side), (2, 3))[:, :, ::stride, ::stride]


class TheirNetwork:
    """Makes up each weight as the forward pass reaches it."""

    def __init__(self, seed, encoder="simple", goal=None):
        self.rng, self.weights, self.encoder, self.goal = np.random.default_rng(seed), {}, encoder, goal

    def weight(self, name, *shape):
        self.weights[name] = self.rng.normal(0, max(np.prod(shape[1:]), 4) ** -0.5, shape).astype(np.float32)
        return self.weights[name]

    def dense(self, name, x, outputs):
        return x @ self.weight(f"{name}.weight", outputs, x.shape[-1]).T + self.weight(f"{name}.bias", outputs)

    def convolve(self, name, x, filters, side=3, stride=1, pad=0):
        x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        kernel = self.weight(f"{name}.weight", filters, x.shape[1], side, side)
        y = np.einsum("bchwij,fcij->bfhw", windows(x, side, stride), kernel, optimize=True)
        return y + self.weight(f"{name}.bias", filters)[:, None, None]

    def vector(self, name, x):
        mean, squares = np.linspace(0.2, 0.6, x.shape[1]), np.linspace(1, 9, x.shape[1])
        statistics = {"normalization_steps": 50, "running_mean": mean, "running_variance": squares}
        self.weights |= {f"{name}.normalizer.{key}": value for key, value in statistics.items()}
        return ((x - mean) / np.sqrt(squares / 50)).clip(-5, 5)

    def image(self, name, x):
        if self.encoder != "resnet":
            for i, form in enumerate(CONVOLUTIONS[self.encoder]):
                x = leaky(self.convolve(f"{name}.conv_layers.{2 * i}", x, *form))
            return leaky(self.dense(f"{name}.dense.0", x.reshape(ROWS, -1), WIDTH))
        for i, filters in zip((0, 4, 8), (16, 32, 32), strict=True):
            x = windows(self.convolve(f"{name}.sequential.{i}", x, filters, pad=1), 3, 2).max((-2, -1))
            for block in (f"{name}.sequential.{i + 2}.layers", f"{name}.sequential.{i + 3}.layers"):
                inner = self.convolve(f"{block}.1", swish(x), filters, pad=1)
                x = x + self.convolve(f"{block}.3", swish(inner), filters, pad=1)
        return self.dense(f"{name}.dense", swish(x).reshape(ROWS, -1), WIDTH).clip(0)

    def entities(self, name, rows, own):
        own = swish(self.dense(f"{ENCODER}x_self_encoder.seq_layers.0", own, 128))
        x = np.concatenate([own[:, None].repeat(rows.shape[1], 1), rows], -1)
        x = layer_norm(swish(self.dense(f"{name}.self_ent_encoder.seq_layers.0", x, 128)))
        q, k, v = (self.dense(f"{ENCODER}rsa.fc_{part}", x, 128).reshape(ROWS, -1, 4, 32) for part in "qkv")
        real = rows.any(-1)
        scores = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 128**0.5) * real[:, None, None]
        mixed = np.einsum("bhqk,bkhd->bqhd", scores / (scores.sum(-1, keepdims=True) + 1e-30), v).reshape(x.shape)
        x = layer_norm(self.dense(f"{ENCODER}rsa.fc_out", mixed, 128) + x)
        return (x * real[..., None]).sum(1) / (real.sum(1, keepdims=True) + 1e-7)

    def body(self, observations, memory=None, action=()):
        sensors = {f"{ENCODER}processors.{i}": x for i, x in enumerate(observations)}
        parts = [(self.vector if x.ndim == 2 else self.image)(name, x) for name, x in sensors.items() if x.ndim != 3]
        lists = [self.entities(name, x, np.concatenate(parts, 1)) for name, x in sensors.items() if x.ndim == 3]
        x = np.concatenate([*parts, *lists, *action], 1)
        if self.goal is None:
            x = swish(self.dense(f"{LAYERS}seq_layers.2", swish(self.dense(f"{LAYERS}seq_layers.0", x, WIDTH)), WIDTH))
        else:
            x, goal = swish(self.dense(f"{LAYERS}layers.0", x, WIDTH)), parts[self.goal]
            for i in (0, 2):
                goal = swish(self.dense(f"{LAYERS}layers.2.hypernet.{i}", goal, WIDTH))
            matrix = self.dense(f"{LAYERS}layers.2.hypernet.5", layer_norm(goal), WIDTH**2).reshape(ROWS, WIDTH, WIDTH)
            x = swish(np.einsum("bi,bio->bo", x, matrix) + self.weight(f"{LAYERS}layers.2.bias", WIDTH))
        return (x, None) if memory is None else self.lstm(x, *np.split(memory, 2, 1))

    def lstm(self, x, hidden, cell):
        gates, size = 0, 4 * hidden.shape[1]
        for side, source in (("ih", x), ("hh", hidden)):
            gates += source @ self.weight(f"network_body.lstm.lstm.weight_{side}_l0", size, source.shape[1]).T
            gates += self.weight(f"network_body.lstm.lstm.bias_{side}_l0", size)
        admit, keep, candidate, emit = np.split(gates, 4, 1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(emit) * np.tanh(cell)
        return hidden, np.concatenate([hidden, cell], 1)

    def heads(self, x, sac=False):
        """The mean, the log std and the likeliest choices."""
        gaussian, branches = (f"action_model._{kind}_distribution" for kind in ("continuous", "discrete"))
        log_std = self.dense(f"{gaussian}.log_sigma", x, 2) if sac else self.weight(f"{gaussian}.log_sigma", 1, 2)
        choices = [self.dense(f"{branches}.branches.{i}", x, size).argmax(1) for i, size in enumerate(BRANCHES)]
        return self.dense(f"{gaussian}.mu", x, 2), log_std + np.zeros((ROWS, 2)), np.stack(choices, 1)

    def state_dict(self, prefix=""):
        tensors = {prefix + name: torch.tensor(x) for name, x in self.weights.items()}
        return tensors | {name.replace(ENCODER, "network_body."): x for name, x in tensors.items() if "proc" in name}


def save(path, actor, **others):
    modules = {f"Optimizer:{name}": module for name, module in others.items()}
    modules["Optimizer:value_optimizer"] = {"state": {}, "param_groups": [{"lr": 3e-4, "params": [0]}]}
    modules["Policy"] = {"version_number": torch.tensor([3.0])} | actor.state_dict()
    torch.save(modules | {"global_step": {"_GlobalSteps__global_step": torch.tensor([2**31 + 5])}}, path)
    return path


def learner_for(shapes, goal=None, branches=BRANCHES, **settings):
    context = Context(0, torch.device("cpu"), compile=False)
    return Learner("Walker", unity_spec(shapes, 2, branches, goal), behavior_settings(**settings), context)


def imported(path, learner):
    content = read_mlagents_checkpoint(path, learner)
    assert content.steps == 2**31 + 5
    learner.initialise(content.tensors, str(path))
    return learner.algorithm


def observe(shapes):
    observations = [np.random.default_rng(i).random((ROWS, *shape), np.float32) for i, shape in enumerate(shapes)]
    for rows in (x for x in observations if x.ndim == 3):
        rows *= (np.arange(rows.shape[1]) < np.arange(ROWS)[:, None])[..., None]
    batch = {f"obs.{i}": torch.tensor(x) for i, x in enumerate(observations)}
    return observations, batch | {"memory": torch.zeros(ROWS, 0)}


SIDES = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 2}
KINDS = {
    "vectors": ([(5,), (3,)], {}),
    "memory": ([(5,)], {"memory": {"memory_size": 8}}),
    "goal": ([(5,), (3,)], {"goal": 1}),
    "buffer": ([(4, 3), (5,)], {}),
    "another initial_std": ([(5,)], {"initial_std": 0.5}),
    "poca": ([(5,)], {"algorithm": "poca"}),
    "sac": ([(5,)], {"algorithm": "sac", "initial_std": 0.5}),
    **{kind: ([(2,), (3, side, side + 2)], {"vis_encode_type": kind}) for kind, side in SIDES.items()},
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_imported_policy_and_its_model_act_as_theirs_did(kind, tmp_path):
    shapes, settings = KINDS[kind]
    observations, batch = observe(shapes)
    memory = np.random.default_rng(0).random((ROWS, 8), np.float32) if kind == "memory" else None
    actor = TheirNetwork(0, settings.get("vis_encode_type"), settings.get("goal"))
    hidden, next_memory = actor.body(observations, memory)
    mean, log_std, choices = actor.heads(hidden, sac=kind == "sac")
    policy = imported(save(tmp_path / "checkpoint.pt", actor), learner_for(shapes, **settings)).policy

    export_for_unity(policy, tmp_path / "model.onnx", barracuda=False)
    inputs = {f"obs_{i}": x for i, x in enumerate(observations)} | {"action_masks": np.ones((ROWS, 5), np.float32)}
    outputs = open_model(tmp_path / "model.onnx")(
        inputs | ({} if memory is None else {"recurrent_in": memory[:, None]})
    )
    action = np.tanh(mean) if kind == "sac" else mean.clip(-3, 3) / 3
    assert_allclose(outputs["deterministic_continuous_actions"], action, atol=1e-4)
    assert_array_equal(outputs["deterministic_discrete_actions"], choices)
    if memory is None:
        assert_allclose(policy(batch)[0].parameters(torch.tensor(choices))[:, 1].detach(), log_std, atol=1e-4)
    else:
        assert_allclose(outputs["recurrent_out"][:, 0], next_memory, atol=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_ppos_critic_and_the_normalisers_count_carry_over(shared, tmp_path):
    (observations, batch), actor = observe([(5,)]), TheirNetwork(0)
    critic, hidden = actor if shared else TheirNetwork(1), actor.body(observations)[0]
    actor.heads(hidden)
    hidden = hidden if shared else critic.body(observations)[0]
    _, value = (critic.dense(f"value_heads.value_heads.{signal}", hidden, 1) for signal in ("gail", "extrinsic"))
    path = save(tmp_path / "checkpoint.pt", actor, critic=critic.state_dict())
    ppo = imported(path, learner_for([(5,)], hyperparameters={"shared_critic": shared}))
    hidden, _ = (ppo.critic or ppo.policy.body)(ppo.policy.inputs(batch), batch["memory"])
    assert_allclose(ppo.value.in_reward_units(hidden).detach(), value, atol=1e-5)
    assert ppo.policy.inputs.layers[0].count == 50


def test_sacs_critics_carry_over_as_the_mean_of_their_branches(tmp_path):
    (observations, batch), actor, critics = observe([(5,)]), TheirNetwork(0), [TheirNetwork(1), TheirNetwork(2)]
    actor.heads(actor.body(observations)[0], sac=True)
    values = np.random.default_rng(1).random((ROWS, 2), np.float32)
    worth = [q.dense("value_heads.value_heads.extrinsic", q.body(observations, None, [values])[0], 5) for q in critics]
    both = critics[0].state_dict("q1_network.") | critics[1].state_dict("q2_network.")
    sac = imported(save(tmp_path / "checkpoint.pt", actor, q_network=both), learner_for([(5,)], algorithm="sac"))
    state, chosen = sac.policy.inputs(batch)[0], torch.tensor([[0.0, 1, 0, 0, 1]] * ROWS)
    for ours in (sac.critics, sac.target_critics):
        for estimate, theirs in zip(ours(state, chosen, torch.tensor(values)), worth, strict=True):
            assert_allclose(estimate[:, 0].detach(), theirs[:, [1, 4]].mean(1), atol=1e-5)


@pytest.fixture
def checkpoint(tmp_path):
    actor = TheirNetwork(0)
    actor.heads(actor.body(observe([(5,)])[0])[0])
    return save(tmp_path / "checkpoint.pt", actor)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shapes": [(6,)]}, r"shape \(16, 5\), not \(16, 6\)"),
        ({"hidden_units": 32}, r"not \(32, 5\)"),
        ({"num_layers": 1}, "also has .*seq_layers.2"),
        ({"num_layers": 3}, "has no .*seq_layers.4"),
        ({"normalize": False}, "also has .*normalizer"),
        ({"branches": (3,)}, "also has .*branches.1"),
        ({"activation": "tanh"}, "swish"),
        ({"action_range": 1}, "action_range of 3"),
        ({"condition_on_choice": True}, "nothing for .*by_choice"),
        ({"algorithm": "sac"}, "continuous_head is gaussian"),
    ],
)
def test_a_policy_that_would_act_otherwise_is_refused(change, cause, checkpoint):
    with pytest.raises(ConfigError, match=f"does not fit 'Walker': .*{cause}"):
        read_mlagents_checkpoint(checkpoint, learner_for(**{"shapes": [(5,)]} | change))


def test_a_critic_that_is_missing_starts_fresh_and_the_log_says_so(checkpoint, caplog):
    imported(checkpoint, learner_for([(5,)]))
    assert "start fresh: critic, value" in caplog.text


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "Cannot read"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: torch.save(torch.ones(2), path), "holds no policy"),
        (lambda path: torch.save({"Policy": {"weight": torch.tensor(np.nan)}}, path), "not finite"),
        (lambda path: torch.save({"Policy": MakesFolder(path.parent / "ran")}, path), "more than weights"),
    ],
)
def test_a_bad_file_is_named_and_none_of_its_code_runs(spoil, cause, checkpoint):
    spoil(checkpoint)
    with pytest.raises(StorageError, match=cause) as caught:
        read_mlagents_checkpoint(checkpoint, learner_for([(5,)]))
    assert str(checkpoint) in str(caught.value)
    assert not (checkpoint.parent / "ran").exists()
