from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from hypothesis import given
from numpy.testing import assert_allclose

import gearstick as gs
from gearstick.compiler.operators import RULES
from gearstick.core import ActionTuple, StorageError, write_atomically
from gearstick.envs import Codec
from gearstick.export import export_policy, general
from tests.envs.random_spaces import Rules, boxes, discrete_leaves, examples, nestings, parts, seeds, spaces
from tests.export.policies import declared, make_policy, open_model

HYBRID = Tuple([Discrete(3, start=-1), Box(2, 5, (2,))])


def leaves(space, value, name):
    """(name, space, value) for each leaf, with a sample for the arms of a OneOf that `value` leaves out."""
    if isinstance(space, OneOf):
        yield f"{name}.index", Discrete(len(space)), value[0]
        value = [value[1] if arm == value[0] else part.sample() for arm, part in enumerate(space.spaces)]
    for key, part in parts(space).items():
        yield from leaves(part, value[key], f"{name}.{key}")
    if not parts(space):
        yield name, space, value


def assembled(space, outputs):
    """The action that an iterator over one row of the outputs, in their order, stands for."""
    index = next(outputs) if isinstance(space, OneOf) else None
    values = {key: assembled(part, outputs) for key, part in parts(space).items()}
    if index is not None:
        return int(index), values[int(index)]
    return next(outputs) if not values else values if isinstance(space, Dict) else tuple(values.values())


def flat(space, action):
    if isinstance(space, OneOf):
        return [action[0], *flat(space[action[0]], action[1])]
    values = [x for key, part in parts(space).items() for x in flat(part, action[key])]
    return values or np.ravel(action).astype(float).tolist()


def live_action(policy, codec, obs, info):
    steps = codec.encode(obs, info)
    columns = {f"obs.{i}": x for i, x in enumerate(steps.obs)} | {"memory": np.zeros((1, 0), np.float32)}
    columns |= {name: getattr(steps, name) for name in ("mask", "low", "high") if getattr(steps, name) is not None}
    decision = policy.act({name: torch.tensor(x) for name, x in columns.items()}, None)
    return codec.decode(ActionTuple(decision["scaled"].numpy(), decision["discrete"].numpy()), info)[0]


def assert_acts_alike(folder, observed, space, seed=0, *, ruled=False, **settings):
    codec, rng = Codec.of(observed, space), np.random.default_rng(seed)
    observed.seed(seed)
    rules = [Rules(space, rng) for _ in range(5)]
    masked, bounded = ruled and bool(codec.spec.layout.branches), ruled and bool(codec.spec.layout.dimensions)
    codec = replace(codec, masked=masked, bounded=bounded, observes_bounds=bounded)
    policy = make_policy(codec.spec, **settings)
    export_policy(policy, codec, folder / "model.onnx")

    observations = [observed.sample() for _ in rules]
    rows = [[np.asarray(x, leaf.dtype) for _, leaf, x in leaves(observed, obs, "obs")] for obs in observations]
    names = list(declared(onnx.load(folder / "model.onnx").graph.input))
    inputs = dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=False))
    infos = [{} for _ in rules]
    for rule, info in zip(rules, infos, strict=True):
        info |= {"action_mask": rule.flat_mask()} if codec.masked else {}
        info |= {"action_bounds": rule.bounds()} if codec.bounded else {}
    if codec.masked:
        inputs["action_mask"] = np.array([rule.flat_mask() for rule in rules], bool)
    if codec.bounded:
        limits = [codec.encode(obs, info) for obs, info in zip(observations, infos, strict=True)]
        inputs |= {f"action_{side}": np.concatenate([getattr(x, side) for x in limits]) for side in ("low", "high")}
    outputs = open_model(folder / "model.onnx")(inputs)
    for row, (obs, info) in enumerate(zip(observations, infos, strict=True)):
        action = assembled(space, (output[row, ...] for output in outputs.values()))
        assert space.contains(action)
        assert_allclose(flat(space, action), flat(space, live_action(policy, codec, obs, info)), rtol=1e-3, atol=1e-4)


@examples(40)
@given(nestings(boxes(finite=True) | discrete_leaves), spaces, seeds)
def test_random_nested_spaces_survive_export(tmp_path_factory, observed, space, seed):
    folder = tmp_path_factory.mktemp("export")
    assert_acts_alike(folder, observed, space, seed, ruled=seed % 2, condition_on_choice=seed % 3 == 0)


@pytest.mark.parametrize(
    "image",
    [Box(0, 255, shape, np.uint8) for shape in [(22, 20, 3), (3, 20, 22), (20, 22), (2, 20, 22, 3)]]
    + [Box(0, 255, (22, 20, 3)), Box(0, 1, (22, 20, 3), np.float64), Box(0, 5, (22, 20, 2), np.uint8)],
    ids=str,
)
def test_images_go_in_as_the_environment_gives_them(image, tmp_path):
    assert_acts_alike(tmp_path, OneOf([image, Discrete(2)]), HYBRID)


@pytest.mark.parametrize(
    "settings",
    [{"continuous_head": head} for head in ("tanh_gaussian", "beta", "discretised", "ordinal")]
    + [{"algorithm": name, "condition_on_choice": True} for name in ("sac", "pdqn", "poca", "maddpg")]
    + [{"algorithm": "pdqn", "hyperparameters": {"multi_pass": False}}],
    ids=str,
)
@pytest.mark.parametrize("branches", [1, 2])
def test_every_head_and_algorithm_is_exported(settings, branches, tmp_path):
    space = OneOf([Box(0, 9, (2,), np.int32), Box(0, np.inf, ()), HYBRID if branches == 2 else Box(-1, 1, (1,))])
    assert_acts_alike(tmp_path, Box(0, 1, (3,)), space, ruled=branches == 2, **settings)


def test_names_types_and_shapes_are_the_spaces_own(tmp_path):
    codec = Codec.of(
        Dict(price=Box(0, 1, (2, 3), np.float64), seen=Tuple([Discrete(4), MultiBinary(2)])),
        Dict(grid=MultiDiscrete([[2, 3], [4, 5]]), move=OneOf([Box(0, 9, (), np.int32), Box(0, 1, (2,))])),
    )
    codec = replace(codec, masked=True, bounded=True, observes_bounds=True)
    export_policy(make_policy(codec.spec, memory={"memory_size": 4}), codec, tmp_path / "new" / "model.onnx")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.onnx"]
    graph = onnx.load(tmp_path / "new" / "model.onnx").graph
    assert declared(graph.input) == {
        "obs.price": ("float64", ["batch", 2, 3]),
        "obs.seen.0": ("int64", ["batch"]),
        "obs.seen.1": ("int8", ["batch", 2]),
        "action_mask": ("bool", ["batch", 16]),
        "action_low": ("float32", ["batch", 3]),
        "action_high": ("float32", ["batch", 3]),
        "memory_in": ("float32", ["batch", 4]),
    }
    assert declared(graph.output) == {
        "action.grid": ("int64", ["batch", 2, 2]),
        "action.move.index": ("int64", ["batch"]),
        "action.move.0": ("int32", ["batch"]),
        "action.move.1": ("float32", ["batch", 2]),
        "memory_out": ("float32", ["batch", 4]),
    }


def test_bounds_are_narrowed_to_the_space_and_to_whole_numbers(tmp_path):
    codec = Codec.of(Box(0, 1, (1,)), Tuple([Box(0, 9, (), np.int64), Box(2, 5, ())]))
    codec = replace(codec, bounded=True)  # as when the first bounds come in mid-episode
    export_policy(make_policy(codec.spec), codec, tmp_path / "model.onnx")
    low, high = np.float32([[[6.2, 5], [-np.inf, -np.inf]], [[7.9, np.inf], [0.9, 2]]])
    inputs = {"obs": np.ones((2, 1), np.float32), "action_low": low, "action_high": high}
    outputs = open_model(tmp_path / "model.onnx")(inputs)
    assert {name: x.tolist() for name, x in outputs.items()} == {"action.0": [7, 0], "action.1": [5, 2]}


class Prices(gym.Env):
    observation_space, action_space = Box(9e3, 11e3, (3,)), HYBRID

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        obs, info = self._observe()
        return obs, float(action[0] * action[1][0]), self.np_random.random() < 0.1, False, info

    def _observe(self):
        mask = self.np_random.permutation([0, 1, 1])
        return self.np_random.uniform(9e3, 11e3, 3).astype(np.float32), {"action_mask": mask}


SMALL = {"network_settings": {"hidden_units": 16, "memory": {"memory_size": 8, "sequence_length": 4}}}


def test_live_agent_reloaded_agent_and_model_agree_over_100_steps_with_memory(tmp_path):
    agent = gs.train(Prices, steps=300, settings=SMALL, progress=False)
    agent.save(tmp_path / "agent")
    agent.export(tmp_path / "model.onnx")
    reloaded, run = gs.load(tmp_path / "agent"), open_model(tmp_path / "model.onnx")
    env, memory = Prices(), np.zeros((1, 8), np.float32)
    obs, info = env.reset(seed=0)
    for _ in range(100):
        outputs = run({"obs": obs[None], "action_mask": info["action_mask"][None] == 1, "memory_in": memory})
        memory = outputs["memory_out"]
        for choice, values in (agent.act(obs, info), reloaded.act(obs, info)):
            assert outputs["action.0"][0] == choice
            assert_allclose(outputs["action.1"][0], values, rtol=0, atol=1e-5)
        obs, *_, info = env.step((choice, values))


def test_export_leaves_the_policy_and_the_random_streams_alone(tmp_path):
    codec = Codec.of(Box(0, 1, (3,)), HYBRID)
    policy = make_policy(codec.spec)
    weights, stream = {name: x.clone() for name, x in policy.state_dict().items()}, torch.get_rng_state()
    export_policy(policy, codec, tmp_path / "model.onnx")
    assert torch.equal(torch.get_rng_state(), stream)
    torch.testing.assert_close(policy.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda policy, patch: policy.logits.bias.data.fill_(np.nan), "no longer finite"),
        (lambda policy, patch: patch.setitem(RULES, "silu", lambda x: x), "differs from the live policy"),
        (lambda policy, patch: patch.delitem(RULES, "silu"), "silu.* has no translation"),
    ],
)
def test_a_model_that_would_be_wrong_is_refused_and_the_old_file_kept(spoil, reason, tmp_path, monkeypatch):
    codec, path = Codec.of(Box(0, 1, (3,)), HYBRID), tmp_path / "model.onnx"
    path.write_text("old")
    spoil(policy := make_policy(codec.spec), monkeypatch)
    with pytest.raises(StorageError, match=reason):
        export_policy(policy, codec, path)
    assert path.read_text() == "old"


def test_when_export_fails_the_checkpoint_is_already_safe(tmp_path, caplog, monkeypatch):
    (tmp_path / "folder").mkdir()
    # A folder in the model's own place would be refused before training, so the model is sent to one.
    monkeypatch.setattr(general, "write_atomically", lambda _, model: write_atomically(tmp_path / "folder", model))
    gs.train(Prices, steps=100, out=tmp_path / "run", progress=False)
    assert "Cannot write" in caplog.text
    assert gs.load(tmp_path / "run").trained_steps >= 100
