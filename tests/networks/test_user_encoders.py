"""A user's own encoder: what it is given, what is refused, and how it trains."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from gymnasium import spaces
from torch import nn

import gearstick as gs
from gearstick.algorithms import Context, Target
from gearstick.api.defaults import tuned_settings
from gearstick.compiler import Isolation
from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from gearstick.envs import Codec
from gearstick.networks import FlatParameters, Policy
from gearstick.networks.encoder_inputs import as_declared
from gearstick.networks.user_encoder import user_encoders
from gearstick.settings import NetworkSettings, read_overrides
from gearstick.storage.agents import find_checkpoint
from gearstick.training.learner import Learner
from tests.networks.encoders import Anything, Cards, Everything
from tests.settings.test_effects import Game

VECTOR = spaces.Box(-9, 9, (3,))
ACTION = Cards.action_space


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing one takes longer than these runs."""
    monkeypatch.setattr("gearstick.reporting.writer.has_curve", lambda folder: False)


def policy_with(encoder, space=VECTOR, **settings):
    with Isolation():
        return Policy(Codec.of(space, ACTION).spec, NetworkSettings(encoder=encoder, hidden_units=4, **settings))


def computing(function):
    class Own(nn.Module):
        def __init__(self, space):
            super().__init__()

        def forward(self, obs):
            return function(obs)

    return Own


def given(space, obs):
    codec = Codec.of(space, ACTION)
    return as_declared(space, codec.observations.leaves, [torch.tensor(x) for x in codec.encode(obs).obs])


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (spaces.Box(-1, 1, (4, 2), np.float64), torch.float32),
        (spaces.Box(0, 255, (6, 7, 3), np.uint8), torch.uint8),
        (spaces.Box(0, 255, (2, 6, 7, 3), np.uint8), torch.uint8),
        (spaces.Box(0, 9, (3, 6, 7), np.uint8), torch.uint8),
        (spaces.Box(0, 255, (24, 24, 3), np.float32), torch.float32),
        (spaces.Box(0, 199, (6, 6, 3), np.int32), torch.int64),
        (spaces.Box(0, 50_000, (5,), np.int64), torch.int64),
        (spaces.Discrete(4, start=-1), torch.int64),
        (spaces.Discrete(50_000), torch.int64),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), torch.int64),
        (spaces.MultiBinary((2, 3)), torch.float32),
    ],
    ids=str,
)
def test_an_encoder_is_given_the_environments_own_values_and_shape(space, dtype):
    space.seed(0)
    obs = space.sample()
    torch.testing.assert_close(given(space, obs), torch.tensor(np.array([obs])).to(dtype))


def test_nested_spaces_keep_their_structure():
    item = spaces.Dict(kind=spaces.Discrete(3, start=5), size=spaces.Box(0, 9, (2,)))
    items = spaces.Sequence(item)
    items.max_length = 3
    pair = spaces.Tuple([spaces.Box(0, 1, (0,)), spaces.OneOf([spaces.Discrete(2), VECTOR])])
    obs = {"items": ({"kind": 7, "size": [1, 2]}, {"kind": 6, "size": [3, 4]}), "pair": ([], (1, [4, 5, 6]))}
    t = torch.tensor
    expected = {
        "items": ({"kind": t([[7, 6, 5]]), "size": t([[[1.0, 2], [3, 4], [0, 0]]])}, t([[True, True, False]])),
        "pair": (torch.zeros(1, 0), (t([1]), (t([0]), t([[4.0, 5, 6]])))),
    }
    torch.testing.assert_close(given(spaces.Dict(items=items, pair=pair), obs), expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, None], r"returns float32 \(5, 1, 3\) when given float32 \(5, 3\).*\(5, features\)"),
        (lambda x: x.flatten(), r"returns float32 \(15,\)"),
        (lambda x: (x, None), r"returns \(float32 \(5, 3\), a NoneType\)"),
        (lambda x: x.long(), "returns int64"),
        (lambda x: x @ x, "raised RuntimeError.* when given float32"),
        (F.dropout, "another result each time"),
        (lambda x: x - x.mean(0), "mixes the rows"),
        (lambda x: x / x.sum(1, keepdim=True), "for an observation of zeros"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_when_it_is_built(function, message):
    with pytest.raises(ConfigError, match=f"network_settings.encoder: Own .*{message}"):
        policy_with(computing(function))


def test_a_behaviour_of_unitys_is_refused():
    with pytest.raises(ConfigError, match="Unity"):
        Policy(BehaviorSpec((ObservationSpec((3,)),), ActionSpec(1, (2,))), NetworkSettings(encoder=Anything))


class Normed(nn.BatchNorm1d):
    def __init__(self, space):
        super().__init__(3)


def test_batch_norm_learns_from_new_observations_and_a_target_follows():
    policy = policy_with(Normed)
    target = Target(policy)
    (norm,), (trailing,) = ([each.module for each in user_encoders(network)] for network in (policy, target.copy))
    rows = np.random.default_rng(0).normal([1, 2, 3], 2, (256, 3)).astype(np.float32)
    policy.inputs.observe({"obs.0": rows[:255]})
    assert not norm.running_mean.any()
    policy.inputs.observe({"obs.0": rows[255:]})
    np.testing.assert_allclose([norm.running_mean, norm.running_var], [rows.mean(0), rows.var(0, ddof=1)], rtol=1e-5)
    target.move(0.25)
    np.testing.assert_allclose(trailing.running_mean, rows.mean(0) / 4, rtol=1e-5)
    assert not policy.train().body.encoder.user.module.training


def test_later_statistics_leave_batch_norms_output_as_it_was():
    policy, rng = policy_with(Normed), np.random.default_rng(0)
    first, later = (rng.normal(mean, std, (256, 3)).astype(np.float32) for mean, std in ((1, 2), (5, 7)))
    norm = policy.body.encoder.user.module
    for rows in (first, later):
        policy.inputs.observe({"obs.0": rows})
    np.testing.assert_allclose(norm.running_mean, 0.9 * first.mean(0) + 0.1 * later.mean(0), rtol=1e-5)
    standardised = (later - first.mean(0)) / first.std(0, ddof=1)
    np.testing.assert_allclose(norm(torch.tensor(later)).detach(), standardised, atol=1e-4)


def test_a_network_among_the_arguments_is_copied_and_its_frozen_weights_get_no_moments():
    class Around(nn.Sequential):
        def __init__(self, space, backbone):
            super().__init__(backbone)

    backbone = nn.Linear(3, 500).requires_grad_(False)
    policy = policy_with(Around, encoder_args={"backbone": backbone})
    assert policy.body.encoder.user.module[0] is not backbone
    assert FlatParameters(policy.body.encoder).size == 0


def test_ppo_s_ratio_stays_1_while_the_weights_stand_still():
    reports = []
    settings = {
        "network_settings": {"encoder": Anything, "hidden_units": 4},
        "hyperparameters": {"learning_rate": 0, "buffer_size": 256, "batch_size": 128, "num_epoch": 2},
    }
    settings["hyperparameters"]["learning_rate_schedule"] = "constant"
    gs.train(Cards, steps=800, settings=settings, callback=reports.append, compile=False, progress=False)
    divergences = [report.metrics["approx_kl"] for report in reports if "approx_kl" in report.metrics]
    assert len(divergences) == 3 and max(divergences) < 1e-10


def test_common_layers_compile_to_what_pytorch_computes():
    codec, results = Codec.of(Cards.observation_space, ACTION), []
    overrides = read_overrides({"network_settings": {"encoder": Everything, "hidden_units": 4}})
    env = Cards()
    columns = zip(*(codec.encode(env.reset(seed=seed)[0]).obs for seed in range(9)), strict=True)
    batch = {f"obs.{i}": np.concatenate(column) for i, column in enumerate(columns)}
    for compile in (True, False):
        context = Context(0, torch.device("cpu"), compile=compile)
        policy = Learner("a", codec.spec, tuned_settings(overrides, "ppo", codec.spec, 1000), context).algorithm.policy

        def gradients(inputs, policy=policy):
            features = policy.body.encoder(policy.inputs(inputs))[0]
            weights = FlatParameters(policy.body.encoder).parameters
            grads = torch.autograd.grad(features.sin().sum(), weights)
            return {"features": features, "grads": torch.cat([grad.flatten() for grad in grads])}

        step = context.step(gradients, "test")
        results.append(step(batch))
        assert step.compiled == compile
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_a_run_trains_what_is_not_frozen_and_its_agent_loads_and_exports_alike(tmp_path):
    settings = {"network_settings": {"encoder": Everything, "hidden_units": 8}}
    agent = gs.train(Cards, steps=400, settings=settings, out=tmp_path, compile=False, progress=False)
    (saved,) = find_checkpoint(tmp_path).behaviors.values()
    for prefix in ("policy.body.encoder.user.module.", "critic.encoder.user.module."):
        own = {name.removeprefix(prefix): x for name, x in saved.tensors.items()}
        assert (own["eye.0.weight"] == 0.125).all() and not own["eye.1.running_mean"].any()
        assert own["mix.1.running_mean"].all() and own["mix.1.bias"].all()

    loaded, model = gs.load(tmp_path, encoder=Everything), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    obs, _ = Cards().reset(seed=0)
    (choice, bet), again = agent.act(obs), loaded.act(obs)
    exported = model.run(None, {f"obs.{key}": value[None] for key, value in obs.items()})
    assert choice == again[0] == exported[0][0] and bet == again[1]
    np.testing.assert_allclose(exported[1][0], bet, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "more"),
    [
        (
            "ppo",
            {"self_play": {"save_steps": 64, "swap_steps": 32, "team_change": 400}, "threaded": True, "max_steps": 600},
        ),
        ("poca", {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 4}}}),
        ("sac", {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 4}}}),
        ("td3", {"reward_signals": {"curiosity": {}}}),
        ("pdqn", {"eval_every": 200, "eval_episodes": 1}),
        ("maddpg", {"agents": {"red_*": {"behavior": "red"}}, "max_steps": 720}),
    ],
)
def test_every_encoder_of_an_algorithm_learns_its_statistics(algorithm, more, tmp_path):
    network = {"encoder": Anything, "hidden_units": [6, 4]} | more.get("network_settings", {})
    sizes = {"buffer_size": 128, "num_epoch": 1} if "po" in algorithm else {"steps_per_update": 40, "batch_size": 8}
    settings = {"max_steps": 440} | more | {"network_settings": network, "hyperparameters": sizes}
    options = {"algorithm": algorithm, "envs": 2, "compile": False, "progress": False}
    gs.train(lambda: Game([], algorithm, camera=False), settings=settings, out=tmp_path, **options)
    for saved in find_checkpoint(tmp_path).behaviors.values():
        means = {
            name: x for name, x in saved.tensors.items() if name.endswith("running_mean") and "self_play" not in name
        }
        assert len(means) >= 2 and [name for name, mean in means.items() if not mean.any()] == []


def test_a_run_keeps_its_result_when_the_export_fails(tmp_path, caplog):
    def breaks_on_eight_rows(obs):
        assert len(obs["purse"]) != 8
        return obs["purse"]

    encoder = computing(breaks_on_eight_rows)
    options = {"envs": 1, "out": tmp_path, "compile": False, "progress": False}
    gs.train(Cards, steps=70, settings={"network_settings": {"encoder": encoder}}, **options)
    assert "model.onnx was not written, because exporting its encoder raised AssertionError" in caplog.text
    assert gs.load(tmp_path, encoder=encoder).trained_steps >= 70
