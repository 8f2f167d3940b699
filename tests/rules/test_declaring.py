"""Rules, masks and bounds that are wrong get a message that names the part. Wrappers pass on those that are right."""

import copy
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf

from gearstick.acting.opponents import RandomOpponent
from gearstick.api.check import check_env
from gearstick.core import BehaviorSpec, SpaceError
from gearstick.envs import Codec, EnvConfig
from gearstick.wrappers import AsOneOf, DiscretiseAction, FlattenAction, RemoveChoices, WithRules
from tests.rules.cases import EVERYTHING, Case, Strict, codec_of, every_action

SPACE = Dict(
    unit=Discrete(2),
    target=Discrete(3),
    picks=MultiDiscrete([3, 3]),
    doors=MultiBinary(4),
    shares=Box(0, 0.5, (3,)),
    free=Box(-np.inf, np.inf, (2,)),
    order=OneOf([Discrete(2), MultiDiscrete([2, 2, 2])]),
)
RULES = {
    "action.target": {"after": "action.unit"},
    "action.picks": {"distinct": True},
    "action.doors": {"count": 3},
    "action.shares": {"sum": 1.0},
    "action.free": {"after": "action.target"},
}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["action.doors"], "Give a dict by part name"),
        ({"action.doors": 2}, "'action.doors': 2. Give a dict for each part"),
        ({"doors": {"count": 2}}, "'doors', which is no part of the action. Use one of action.doors"),
        ({"action.doors": {"exactly": 2}}, "action.doors the rule 'exactly'"),
        ({"action.target": {"after": "action.uint"}}, "puts action.target after 'action.uint', which is no part"),
        ({"action.target": {"after": "action.doors"}}, "after action.doors, which is MultiBinary"),
        ({"action.target": {"after": "action.order"}}, "Name action.order.index"),
        ({"action.target": {"after": "action.order.0"}}, "action.order.0, which is chosen only in one arm"),
        ({"action.target": {"after": ["action.unit"] * 2}}, "Name each parent once"),
        (RULES | {"action.unit": {"after": "action.target"}}, "cycle: action.unit after action.target after"),
        ({"action": {"after": "action.unit"}}, "cycle: action.unit after action.unit"),
        ({"action.doors": {"count": 5}}, "action.doors cannot have 5 ones"),
        ({"action.doors": {"count": [2, 1]}}, "action.doors count: [2, 1]. Give a whole number, or [least, most]"),
        ({"action.doors": {"count": 1.5}}, "action.doors count: 1.5"),
        ({"action.picks": {"count": 1}}, "action.picks is MultiDiscrete([3 3]), but the rule count is for"),
        ({"action.order.1": {"distinct": True}}, "action.order.1 cannot be distinct"),
        ({"action.shares": {"sum": 2}}, "action.shares cannot add up to 2, as its Box allows sums from 0 to 1.5"),
        ({"action.shares": {"sum": np.nan}}, "action.shares sum: nan"),
        ({"action.free": {"sum": 0}}, "a sum needs lower bounds"),
    ],
)
def test_a_wrong_rule_is_refused(rules, message):
    with pytest.raises(SpaceError) as refusal:
        codec_of(SPACE, rules)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("space", "rules", "message"),
    [
        (Dict(a=Discrete(2000), b=Discrete(2000)), {"action.b": {"after": "action.a"}}, "action.b needs a table of 4,"),
        (Dict(a=Discrete(2000), b=Box(0, 1, (60,))), {"action.b": {"after": "action.a"}}, "all bounds together"),
        (MultiBinary(1000), {"action": {"count": 500}}, "over the limit of 100,000"),
    ],
)
def test_rules_beyond_the_limits_of_size_are_refused(space, rules, message):
    with pytest.raises(SpaceError, match=message):
        codec_of(space, rules)


@pytest.mark.parametrize(
    ("mask", "bounds", "message"),
    [
        ({"target": [1, 1, 1]}, None, "action.target has shape (3,), but should be of shape (2, 3), as it has a"),
        ({"target": np.ones((3, 2))}, None, "action.target has shape (3, 2), but should be of shape (2, 3)"),
        (None, {"free": (0, np.ones((2, 3)))}, "each a number or of shape (3, 2)"),
        ({"doors": [2, 0, 2, 0]}, None, "action.doors needs a count of 3, but its mask allows 0 to 2"),
        ({"picks": [0, 1, 0]}, None, "action.picks"),
        (None, {"shares": (0, 0.25)}, "action.shares needs a sum of 1, but its action_bounds allow 0 to 0.75"),
        ({"unit": [0, 1], "target": [[1] * 3, [0] * 3]}, None, "of action.unit leaves nothing legal for action.target"),
        (None, {"free": (1, 0)}, "action.free"),
    ],
)
def test_a_wrong_or_impossible_report_is_refused(mask, bounds, message):
    with pytest.raises(SpaceError) as refusal:
        codec_of(SPACE, RULES).encode(np.ones(3), {"action_mask": mask, "action_bounds": bounds})
    assert message in str(refusal.value)


def test_after_holds_for_every_leaf_of_a_part():
    codec = codec_of(SPACE, {"action.order": {"after": "action.target"}})
    assert list(codec.rules) == ["action.order.index", "action.order.0", "action.order.1"]
    arms = [[1, 0], [0, 1], [1, 1]]
    mask = codec.encode(np.ones(3), {"action_mask": {"order": arms}}).mask
    assert mask[0, 19:25].tolist() == np.ravel(arms).tolist() and np.count_nonzero(~mask) == 2


def test_rules_are_stored_with_a_codec_and_a_spec_and_only_where_there_are_some():
    codec, plain = codec_of(EVERYTHING.space, EVERYTHING.rules), codec_of(SPACE, {"action.picks": {"distinct": False}})
    assert Codec.from_json(json.loads(json.dumps(codec.to_json()))).spec == codec.spec
    assert BehaviorSpec.from_json(json.loads(json.dumps(codec.spec.to_json()))) == codec.spec
    assert "rules" not in plain.to_json() | plain.spec.to_json()


class Plain(gym.Env):
    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (3,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), action.sum(), True, False, {}


def declared():
    return WithRules(Plain(), {"action": {"sum": 2}})


def rules_of(env):
    return EnvConfig(env).open().codecs["agent"].rules


def test_check_shows_the_rules_and_plays_by_them():
    findings = check_env(declared)
    assert findings["action_rules"] == {"action": {"sum": 2}} and findings["untrained_play"]["mean_return"] == 2


def test_with_rules_serves_copies_and_vectors_and_leaves_the_environment_alone():
    vector = gym.vector.SyncVectorEnv([Plain] * 2)
    assert rules_of(WithRules(vector, {"action": {"sum": 2}})) == rules_of(copy.deepcopy(declared())) != {}
    assert "action_rules" not in vector.metadata | Plain.metadata


def test_rules_are_found_under_a_wrapper_with_metadata_of_its_own():
    env = gym.Wrapper(declared())
    env.metadata = {"render_modes": []}
    assert rules_of(env) == {"action": {"sum": 2}}


def test_rules_that_come_too_late_get_a_warning(caplog):
    class Late(Plain):
        def reset(self, **options):
            self.metadata = declared().metadata
            return super().reset(**options)

    assert rules_of(Late()) == {} and "action_rules are not obeyed" in caplog.text


def test_a_wrapper_that_would_spoil_a_rule_is_refused():
    with pytest.raises(SpaceError, match="WithRules declares action_rules for Box"):
        rules_of(gym.wrappers.RescaleAction(declared(), np.float32(-1), np.float32(1)))
    with pytest.raises(SpaceError, match="DiscretiseAction cannot change action, because of the action_rules"):
        DiscretiseAction(declared(), 3)
    options = Case(gym.spaces.Tuple([Discrete(1), MultiBinary(2)]), {"action.1": {"count": 1}})
    with pytest.raises(SpaceError, match="AsOneOf cannot change action"):
        AsOneOf(Strict(options))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: DiscretiseAction(env, 4, part="power"),
        lambda env: RemoveChoices(env, 0, part="target"),
        lambda env: FlattenAction(DiscretiseAction(env, 3, part="power"), part="order.1.0"),
    ],
)
def test_our_wrappers_translate_rules_and_tables(wrap):
    env = Strict()
    env._reports = [EVERYTHING.report(np.random.default_rng(seed), share=0.9) for seed in range(2)]
    opened = EnvConfig(wrap(env)).open()
    opponent = RandomOpponent(0)
    for _ in range(12):
        opened.send(opponent.answer(opened, opened.receive()))
    assert env.time == 2


def test_flattening_gives_a_mask_of_just_the_legal_combinations():
    rules = {"action.b": {"after": "action.a", "count": [1, 2]}, "action.c": {"distinct": True}}
    case = Case(Dict(a=Discrete(2), b=MultiBinary(3), c=MultiDiscrete([2, 2])), rules)
    env = FlattenAction(inner := Strict(case))
    for seed in range(4):
        mask = env.reset(seed=seed)[1]["action_mask"]
        assert mask.tolist() == [case.is_legal(action, inner.report) for action in every_action(case.space)]
    assert rules_of(env) == {}
