import copy
import pickle
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from gymnasium.vector import SyncVectorEnv
from hypothesis import assume, given
from hypothesis import strategies as st

from gearstick import GearstickError
from gearstick.envs import Codec, EnvConfig
from gearstick.wrappers import AsOneOf, DiscretiseAction, FlattenAction, RemoveChoices
from tests.envs.random_spaces import Strict, boxes, discrete_leaves, discretes, examples, nestings, play, same, seeds

UNIT = Box(0, 1, (1,))
ORDER = Dict(side=Discrete(3, start=-1), size=Box(0, 100, (1,)))
SKILLS = Tuple([Discrete(2), Tuple([Box(2, 5, (1,)), Box(-1, 1, (2,))])])


class Echo(gym.Env):
    observation_space = UNIT

    def __init__(self, action_space, **info):
        self.action_space, self.info = action_space, info

    def reset(self, *, seed=None, options=None):
        return UNIT.low, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return UNIT.low, 0.0, False, False, self.info | {"received": action}


def sent(env, action):
    assert env.action_space.contains(action)
    env.reset()
    return env.step(action)[-1]["received"]


def mask_of(env):
    return env.reset()[1]["action_mask"].tolist()


def floats(*values):
    return np.array(values, np.float32)


def test_removed_choices_leave_the_space_and_the_mask():
    env = RemoveChoices(Echo(ORDER, action_mask={"side": [1, 1, 0]}), [0], part="side")
    assert env.action_space == Dict(side=Discrete(2, start=-1), size=ORDER["size"])
    assert mask_of(env) == [1, 0]
    assert [sent(env, {"side": side, "size": floats(7)})["side"] for side in (-1, 0)] == [-1, 1]


def test_choices_can_be_removed_from_one_element_of_a_multi_discrete():
    env = RemoveChoices(Echo(MultiDiscrete([2, 4]), action_mask=[1, 0, 0, 1, 1, 0]), [0, 2], part="action.1")
    assert env.action_space == MultiDiscrete([2, 2])
    assert mask_of(env) == [1, 0, 1, 0]
    assert sent(env, np.array([0, 1])).tolist() == [0, 3]


def test_a_removed_arm_takes_its_mask_and_bounds_with_it():
    space = OneOf([Box(0, 9, (1,)), Discrete(2), Box(0, 9, (1,))])
    env = RemoveChoices(Echo(space, action_mask=[1, 0, 1, 0, 1], action_bounds={0: (1, 2), 2: (3, 4)}), 0)
    steps = Codec.of(UNIT, env.action_space).encode(*env.reset())
    assert env.action_space == OneOf(space.spaces[1:])
    assert (steps.mask.tolist(), steps.low.tolist(), steps.high.tolist()) == ([[0, 1, 0, 1]], [[3]], [[4]])
    assert same(sent(env, (1, floats(3.5))), (2, floats(3.5)))


def test_bins_are_evenly_spaced_and_include_the_ends():
    env = DiscretiseAction(Echo(ORDER), 5)
    assert env.action_space == Dict(side=ORDER["side"], size=Discrete(5))
    assert [sent(env, {"side": 0, "size": i})["size"].item() for i in range(5)] == [0, 25, 50, 75, 100]
    assert "action_mask" not in env.reset()[1]


def test_an_integer_box_has_no_more_bins_than_values():
    env = DiscretiseAction(Echo(Box(np.array([0, 0]), np.array([2, 100]), dtype=np.int32)), 5)
    assert env.action_space == MultiDiscrete([3, 5])
    assert sent(env, np.array([2, 1])).tolist() == [2, 25]


@pytest.mark.parametrize(
    ("bounds", "legal", "values"),
    [((20, 75), [0, 1, 1, 1, 0], [25, 50, 75]), ((30, 35), [0, 1, 0, 0, 0], [30]), ((60, 40), [0] * 5, [])],
)
def test_bounds_become_a_mask_over_the_bins(bounds, legal, values):
    env = DiscretiseAction(Echo(ORDER["size"], action_bounds=bounds), 5)
    assert mask_of(env) == legal
    assert [sent(env, i).item() for i in np.flatnonzero(legal)] == values


def test_a_bin_on_a_bound_is_legal_despite_rounding():
    assert mask_of(DiscretiseAction(Echo(UNIT, action_bounds=(0.3, np.float32(0.7))), 11))[2:9] == [0, *[1] * 5, 0]


def test_only_the_named_part_is_discretised():
    env = DiscretiseAction(Echo(SKILLS, action_bounds=(None, ((3, 4), (0, 1)))), 3, part="1.1")
    steps = Codec.of(UNIT, env.action_space).encode(*env.reset())
    assert env.action_space == Tuple([Discrete(2), Tuple([Box(2, 5, (1,)), MultiDiscrete([3, 3])])])
    assert (steps.mask.tolist(), steps.low.tolist(), steps.high.tolist()) == ([[1, 1, 0, 1, 1, 0, 1, 1]], [[3]], [[4]])


def test_flattened_choices_are_legal_where_all_their_parts_are():
    env = FlattenAction(Echo(Tuple([Discrete(3), MultiBinary(1)]), action_mask=([1, 0, 1], [1])))
    assert env.action_space == Discrete(6)
    assert mask_of(env) == [0, 1, 0, 0, 0, 1]
    assert same(sent(env, 5), (2, np.array([1])))


def test_a_flattened_one_of_adds_up_its_arms_and_forgets_the_bounds_of_illegal_ones():
    space = OneOf([Discrete(3), Box(0, 9, (1,)), Box(0, 5, (2,))])
    env = FlattenAction(Echo(space, action_mask=[1, 0, 1, 0, 1, 1], action_bounds={1: (1, 0), 2: (1, 2)}))
    steps = Codec.of(UNIT, env.action_space).encode(*env.reset())
    assert env.action_space == Tuple([Discrete(5), Box(floats(0, 0, 0), floats(9, 5, 5))])
    assert (steps.mask.tolist(), steps.high.tolist()) == ([[0, 1, 1, 0, 1]], [[9, 2, 2]])
    assert same(sent(env, (4, floats(7, 1, 2))), (2, floats(1, 2)))


def test_the_options_not_chosen_get_the_legal_values_nearest_to_zero():
    env = AsOneOf(Echo(SKILLS, action_bounds=(None, (None, ([0.5, -1], 1)))))
    assert env.action_space == OneOf(SKILLS[1].spaces)
    assert same(sent(env, (0, floats(4))), (0, (floats(4), floats(0.5, 0))))
    assert same(sent(env, (1, floats(1, 1))), (1, (floats(2), floats(1, 1))))


def test_options_may_stand_beside_their_choice():
    env = AsOneOf(Echo(Dict(skill=Tuple([Discrete(2, start=1), UNIT, UNIT]))), part="skill")
    assert same(sent(env, {"skill": (1, floats(0.5))}), {"skill": (2, floats(0), floats(0.5))})


@pytest.mark.parametrize("place", ["obs", "method"])
def test_the_new_mask_is_also_where_the_old_one_was(place):
    env = FlattenAction(Strict(MultiDiscrete([3, 4]), place=place))
    obs, info = env.reset(seed=0)
    expected = np.outer(*env.unwrapped.rules.legal).ravel().tolist()
    assert info["action_mask"].tolist() == expected
    assert (obs["action_mask"] if place == "obs" else env.action_masks()).tolist() == expected
    assert env.observation_space.contains(obs)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_wrapper_is_independent(duplicate):
    env = FlattenAction(Strict(MultiDiscrete([3, 4]), place="method"))
    other = duplicate(env)
    masks = [each.reset(seed=seed)[1]["action_mask"].tolist() for seed, each in enumerate((env, other))]
    assert masks[0] != masks[1]
    assert [env.action_masks().tolist(), other.action_masks().tolist()] == masks


def test_gymnasium_makes_a_wrapped_environment_again_from_its_spec():
    env = FlattenAction(DiscretiseAction(RemoveChoices(gym.make("gearstick/Platform-v0"), 1), 5))
    assert gym.make(env.spec).action_space == env.action_space == Discrete(10)


def _wrappers_that_fit(env):
    actions = Codec.of(UNIT, env.action_space).actions
    flatten = [partial(FlattenAction, part=part.name) for part in actions.root.walk() if "index" not in part.path]
    remove = [partial(_remove_second_choice, branch) for branch in actions.layout.branches if branch.size > 1]
    discretise = [partial(DiscretiseAction, bins=3)] if actions.layout.dimensions else []
    return st.one_of([st.sampled_from(kind) for kind in (flatten, remove, discretise) if kind])


def _remove_second_choice(branch, env):
    return RemoveChoices(env, branch.start + 1, part=branch.name)


@st.composite
def pamdps(draw):
    options = draw(st.lists(nestings(boxes(finite=True) | discretes, most=2), min_size=1, max_size=3))
    return Tuple([Discrete(len(options)), Tuple(options)])


@pytest.mark.filterwarnings("ignore:.*Casting input")
@examples(150)
@given(nestings(boxes(finite=True) | discrete_leaves, most=3) | pamdps(), st.data(), seeds)
def test_actions_obey_the_inner_rules_through_any_stack_of_wrappers(space, data, seed):
    place = data.draw(st.sampled_from(["info", "obs", "method"]))
    inner = env = Strict(space, place=place, flat=data.draw(st.booleans()))
    with suppress(GearstickError):
        env = AsOneOf(env)
    try:
        for _ in range(data.draw(st.integers(env is inner, 2))):
            env = data.draw(_wrappers_that_fit(env))(env)
        source = SyncVectorEnv([lambda: env]) if data.draw(st.booleans()) else env
        play(EnvConfig(source, 1, 1, seed).open(), 6, seed)
    except GearstickError as error:
        # The only legal choice may be the removed one, and some products are too large.
        removed = any(isinstance(layer, RemoveChoices) for layer in _layers(env))
        assume(not ((removed and "nothing legal" in str(error)) or "more than 100,000" in str(error)))
        raise
    assert inner.received


def _layers(env):
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else []


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: RemoveChoices(Echo(ORDER), [0], "sid"), "no part 'sid'. Give one of action, action.side, action.size"),
        (lambda: RemoveChoices(Echo(ORDER), [0]), "not one choice. Name one, such as part='action.side'"),
        (lambda: RemoveChoices(Echo(ORDER), [2], "side"), "action.side has no choice 2. Remove some of -1 to 1"),
        (lambda: RemoveChoices(Echo(Discrete(2)), [0, 1]), "removes every choice of action"),
        (lambda: DiscretiseAction(Echo(ORDER), 1), "bins is 1"),
        (lambda: DiscretiseAction(Echo(ORDER), 10**12), "bins is 1000000000000"),
        (lambda: DiscretiseAction(Echo(ORDER), 3, "side"), "action.side is .* holds no Box"),
        (lambda: DiscretiseAction(Echo(Dict(a=Box(0, np.inf))), 3), "action.a is .* Give it finite bounds"),
        (lambda: FlattenAction(Echo(MultiBinary(64))), "more than 100,000 combinations"),
        (lambda: FlattenAction(Echo(MultiBinary(2)), 0), "only one choice within action"),
        (lambda: AsOneOf(Echo(Tuple([Discrete(3), SKILLS[1]]))), "cannot be read as a OneOf"),
        (lambda: AsOneOf(SyncVectorEnv([lambda: Echo(SKILLS)])), "not a SyncVectorEnv.*make_vec"),
        (lambda: AsOneOf(Echo(SKILLS, action_mask=[1, 1, 1])).reset(), r"shape \(3,\), but should be of shape \(2,\)"),
    ],
)
def test_a_mistake_is_named(wrap, message):
    with pytest.raises(GearstickError, match=message):
        wrap()
