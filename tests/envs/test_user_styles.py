"""Carelessly written environments, all the way from `check` to the exported model."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import OneOf
from gymnasium.wrappers import FilterObservation

import gearstick as gs
from gearstick.cli import main
from gearstick.envs import Codec
from gearstick.wrappers import DiscretiseAction, FlattenAction
from tests.envs import sloppy
from tests.envs.random_spaces import parts, same

SMALL = {"network_settings": {"hidden_units": 8}, "hyperparameters": {"buffer_size": 64, "batch_size": 32}}


def train(source):
    return gs.train(source, steps=128, envs=2, settings=SMALL, progress=False)


def with_mask(env, info):
    return {"action_mask": env.action_masks()} if hasattr(env, "action_masks") else info


def exported_action(session, env, obs, info):
    codec = Codec.of(env.observation_space, env.action_space)
    steps, layout = codec.encode(obs, info), codec.spec.layout
    feed = {
        leaf.name: np.array([reduce(getitem, leaf.path, obs)], leaf.space.dtype) for leaf in codec.observations.leaves
    }
    widest = np.full((1, len(layout.dimensions)), np.inf, np.float32)
    feed["action_mask"] = np.ones((1, layout.choice_count), bool) if steps.mask is None else steps.mask
    feed["action_low"], feed["action_high"] = (-widest, widest) if steps.low is None else (steps.low, steps.high)
    values = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    return _gather(
        env.action_space, "action", {o.name: v[0] for o, v in zip(session.get_outputs(), values, strict=True)}
    )


def _gather(space, name, outputs):
    if not parts(space):
        return outputs[name]
    values = {key: _gather(part, f"{name}.{key}", outputs) for key, part in parts(space).items()}
    if isinstance(space, OneOf):
        return outputs[f"{name}.index"], values[outputs[f"{name}.index"]]
    return values if hasattr(space, "keys") else tuple(values.values())


@pytest.mark.parametrize(
    "make",
    [
        sloppy.Shop,
        sloppy.Board,
        sloppy.Cards,
        sloppy.Battery,
        sloppy.Camera,
        sloppy.Duck,
        lambda: FlattenAction(DiscretiseAction(sloppy.Shop(), 3, part="order")),
    ],
)
def test_the_trained_the_loaded_and_the_exported_agent_give_one_legal_action(make, tmp_path):
    agent = train(make)
    agent.save(tmp_path / "agent")
    agent.export(tmp_path / "agent.onnx")
    loaded, session = gs.load(tmp_path / "agent"), onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    env = make()
    obs, info = env.reset(seed=0)
    for _ in range(3):
        info = with_mask(env, info)
        action = agent.act(obs, info)
        assert same(action, loaded.act(obs, info))
        assert same(action, exported_action(session, env, obs, info), rtol=1e-4)
        obs, *_, info = env.step(action)


def test_check_finds_a_mask_and_bounds_that_come_only_on_some_steps(capsys):
    main(["check", f"{sloppy.__file__}:Battery", "--json"])
    findings = json.loads(capsys.readouterr().out)
    assert (findings["action_mask"], findings["action_bounds"]) == (True, True)


def test_the_fix_that_is_offered_for_a_graph_observation_works():
    with pytest.raises(gs.GearstickError, match=r"obs\.map is a Graph space.*FilterObservation"):
        train(sloppy.Maze)
    assert train(lambda: FilterObservation(sloppy.Maze(), ["board"])).evaluate(episodes=2).mean_return == 1


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1] * 8, r"has shape \(8,\), but should be of shape \(9,\)"), ([0] * 9, "leaves nothing legal for action")],
)
def test_a_wrong_mask_is_refused_before_anything_is_written(mask, message, tmp_path):
    env = sloppy.Board()
    env.action_masks = lambda: mask
    with pytest.raises(gs.GearstickError, match=f"copy 0, step 0: The action mask.* {message}"):
        gs.train(env, steps=100, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_acting_without_the_mask_of_a_method_is_warned_of_once(caplog):
    agent, env = train(sloppy.Board), sloppy.Board()
    obs, info = env.reset()
    agent.act(obs, with_mask(env, info))
    assert not caplog.messages
    agent.act(obs, info)
    agent.act(obs, info)
    (message,) = caplog.messages
    assert '"action_mask": env.action_masks()' in message
