import json

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st

from gearstick.core import ActionTuple
from gearstick.envs import Codec, EnvConfig
from gearstick.networks import Policy
from gearstick.settings import NetworkSettings
from gearstick.spaces.warn_once import WarnOnce
from tests.envs.random_spaces import Rules, Strict, examples, play, random_actions, same, seeds, spaces

POINT = Box(0, 1, (1,))
places = st.sampled_from(["info", "obs", "method"])


@examples(100)
@given(spaces, seeds)
def test_an_action_survives_encoding_and_decoding(space, seed):
    space.seed(seed)
    codec, actions = Codec.of(POINT, space), [space.sample() for _ in range(4)]
    decoded = codec.decode(codec.encode_actions(actions))
    assert all(map(space.contains, decoded))
    assert all(map(same, actions, decoded))


@examples(100)
@given(spaces, seeds)
def test_any_columns_decode_into_the_space_alone_or_batched(space, seed):
    codec, rng = Codec.of(POINT, space), np.random.default_rng(seed)
    steps = codec.encode(POINT.low).select(np.zeros(3, int))
    legal = random_actions(steps, codec.spec.layout, rng)
    wild = ActionTuple(rng.choice([-3e38, -7.5, 0, 0.5, 3e38], legal.continuous.shape), legal.discrete)
    rows, batch = codec.decode(wild), codec.actions.decode(wild, batched=True)
    assert all(map(space.contains, rows))
    assert all(map(same, rows, iterate(batch_space(space, 3), batch)))


@examples(100)
@given(spaces, spaces)
def test_spaces_survive_strict_json(observations, actions):
    codec = Codec.of(observations, actions)
    loaded = Codec.from_json(json.loads(json.dumps(codec.to_json(), allow_nan=False)))
    assert (loaded.observation_space, loaded.action_space, loaded.spec) == (observations, actions, codec.spec)
    codec.check_compatible(loaded)


@examples(150)
@given(spaces, seeds, st.integers(1, 3))
def test_nested_and_flat_masks_read_the_same(space, seed, count):
    codec, rng = Codec.of(POINT, space), np.random.default_rng(seed)
    rules = [Rules(space, rng) for _ in range(count)]
    expected = np.array([each.flat_mask() for each in rules], bool)
    for forms in ([Rules.flat_mask] * 3, [Rules.nested_mask] * 3, [Rules.flat_mask, Rules.nested_mask] * 2):
        masks = [form(each) for form, each in zip(forms, rules, strict=False)]
        steps, _ = codec.encode_batch(np.arange(count), [POINT.low] * count, np.zeros(count), masks, None, WarnOnce())
        assert np.array_equal(steps.mask, expected) if expected.size else steps.mask is None


@pytest.mark.parametrize("head", ["gaussian", "tanh_gaussian", "beta", "discretised", "ordinal"])
@examples(25)
@given(space=spaces, seed=seeds, restricted=st.booleans(), spread=st.sampled_from([0.3, 30.0]))
def test_whatever_the_policy_gives_is_legal(head, space, seed, restricted, spread):
    codec, rules = Codec.of(POINT, space), Rules(space, np.random.default_rng(seed))
    info = {"action_mask": rules.nested_mask(), "action_bounds": rules.bounds()} if restricted else {}
    steps = codec.encode(POINT.low, info).select(np.zeros(6, int))
    generator = torch.Generator().manual_seed(seed)
    policy = Policy(codec.spec, NetworkSettings(continuous_head=head, hidden_units=4, num_layers=1))
    for parameter in policy.parameters():
        parameter.data.normal_(0, spread, generator=generator)
    batch = {"obs.0": torch.randn(6, 1, generator=generator), "memory": torch.zeros(6, 0)}
    limits = {"mask": steps.mask, "low": steps.low, "high": steps.high}
    batch |= {name: torch.from_numpy(array) for name, array in limits.items() if array is not None}
    for sampling in (generator, None):
        outputs = policy.act(batch, sampling)
        assert outputs["scaled"].isfinite().all()
        for action in codec.decode(ActionTuple(outputs["scaled"], outputs["discrete"]), info):
            assert space.contains(action)
            assert rules.allow(action) or not restricted


@examples(100)
@pytest.mark.filterwarnings("ignore:.*Casting input")  # Gymnasium unbatches a Box of shape () into scalars.
@given(spaces, spaces, places, st.booleans(), st.sampled_from([None, *AutoresetMode]), seeds)
def test_every_adapter_sends_legal_actions_and_observes_as_the_spec_says(actions, observed, place, flat, mode, seed):
    envs = [Strict(actions, observed, place=place, flat=flat) for _ in range(3)]
    makers = [lambda env=env: env for env in envs]
    source = SyncVectorEnv(makers, autoreset_mode=mode) if mode else lambda: makers.pop()()
    opened = EnvConfig(source, 3, 3, seed).open()
    (spec,) = opened.behaviors.values()
    for steps in filter(None, sum(play(opened, 6, seed), ())):
        expected = [((len(steps), *each.shape), each.dtype) for each in spec.observation_specs]
        assert [(array.shape, array.dtype) for array in steps.obs] == expected
    assert all(env.received for env in envs)
