import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from gearstick import ActionSpec, ActionTuple, GearstickError
from gearstick.core import NO_OWNER
from gearstick.envs import Codec
from tests.envs.random_spaces import same

POINT = Box(0, 1, (1,))


def decode(space, discrete=(), continuous=()):
    (action,) = Codec.of(POINT, space).decode(ActionTuple([continuous], [discrete]))
    assert space.contains(action)
    return action


def test_a_nested_space_keeps_its_structure_and_names_its_parts():
    space = Dict(z=Tuple([Discrete(3), Dict(y=Box(0, 9, (2,)), x=Discrete(2))]), a=Box(0, 9, (1,)))
    layout = Codec.of(POINT, space).spec.layout
    assert layout.spec == ActionSpec(3, (3, 2))
    assert [part.name for part in layout.branches] == ["action.z.0", "action.z.1.x"]
    assert [part.name for part in layout.dimensions] == ["action.z.1.y.0", "action.z.1.y.1", "action.a"]
    assert same(decode(space, [2, 1], [4, 5, 6]), {"z": (2, {"y": np.array([4, 5]), "x": 1}), "a": np.array([6])})


def test_the_parts_of_an_arm_are_owned_by_its_choice():
    space = Tuple([Discrete(2), OneOf([POINT, OneOf([Discrete(3), POINT])]), POINT])
    layout = Codec.of(POINT, space).spec.layout
    assert [part.owner for part in layout.branches] == [NO_OWNER, NO_OWNER, 3, 4]
    assert [part.owner for part in layout.dimensions] == [2, 5, NO_OWNER]
    assert same(decode(space, [0, 1, 1, 2], [0.25, 0.5, 1]), (0, (1, (1, np.array([0.5]))), np.array([1])))


@pytest.mark.parametrize(
    ("space", "branches", "choices", "action"),
    [
        (Discrete(3, start=-1), (3,), [0], -1),
        (MultiDiscrete([[2, 3], [4, 5]]), (2, 3, 4, 5), [0, 2, 3, 4], [[0, 2], [3, 4]]),
        (MultiDiscrete([2, 3], start=[-1, 10]), (2, 3), [1, 2], [0, 12]),
        (MultiBinary([3, 2]), (2,) * 6, [1, 1, 0, 1, 0, 0], [[1, 1], [0, 1], [0, 0]]),
    ],
)
def test_offsets_shapes_and_element_order_hold_in_actions_and_observations(space, branches, choices, action):
    codec = Codec.of(space, space)
    assert codec.spec.action_spec == ActionSpec(0, branches)
    assert decode(space, choices).tolist() == action
    assert codec.encode(np.array(action)).obs[0].tolist() == [choices]


def test_an_integer_box_is_rounded_and_never_enumerated():
    space = Box(0, 1000, (37,), np.int64)
    assert Codec.of(POINT, space).spec.action_spec == ActionSpec(37, ())
    action = decode(space, continuous=[-3, 0.4, 499.6, 999.7, *[2000] * 33])
    assert (action.dtype, action[:5].tolist()) == (np.int64, [0, 0, 500, 1000, 1000])


def test_a_box_of_no_shape_gives_an_array_of_no_shape():
    action = decode(Box(0, 5, ()), continuous=[2.5])
    assert (type(action), action.shape, action) == (np.ndarray, (), 2.5)


@pytest.mark.parametrize(
    ("box", "value", "action"),
    [
        (Box(0.1, 0.7, (1,), np.float64), 0.1, pytest.approx(0.1)),
        (Box(0.1, 0.1, (1,), np.float64), 5, 0.1),
        (Box(-np.inf, np.inf, (1,), np.float16), 1e30, 65504),
        (Box(-np.inf, np.inf, (1,), np.int64), 1e30, 2**63 - 1024),
        (Box(-1e10, 1e10, (1,)), -3e9, -3e9),
    ],
)
def test_values_fit_the_dtype_where_float32_does_not(box, value, action):
    assert decode(box, continuous=[value]).item() == action


def test_the_largest_float_means_no_bound():
    largest = np.finfo(np.float32).max
    (part,) = Codec.of(POINT, Box(-largest, largest)).spec.layout.dimensions
    assert (part.low, part.high) == (-np.inf, np.inf)


def test_names_that_would_collide_are_kept_apart():
    layout = Codec.of(POINT, Dict({"a": Dict(b=POINT), "a.b": POINT})).spec.layout
    assert [part.name for part in layout.dimensions] == ["action.a.b", "action.a.b_2"]


def _nested(depth):
    return Tuple([_nested(depth - 1)]) if depth else POINT


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (POINT, Dict(say=Tuple([POINT, spaces.Text(5)])), r"action\.say\.1 is a Text space.*Number the possible"),
        (POINT, Dict(cars=spaces.Sequence(POINT)), r"action\.cars is a Sequence space.*Pad it"),
        (spaces.Sequence(Dict(name=spaces.Text(5))), POINT, r"obs\.name is a Text space inside a Sequence"),
        (spaces.Graph(POINT, None), POINT, r"obs is a Graph space.*Pad it"),
        (POINT, {"move": POINT}, r"action is \{'move'.*Wrap it in gymnasium\.spaces\.Dict"),
        (POINT, 4, "action is 4, which is not supported. Use Box"),
        (POINT, Dict(), "action is .* empty"),
        (Tuple([]), POINT, "obs is .* empty"),
        (POINT, _nested(40), "nested more than 32 deep"),
        (POINT, Dict(price=Discrete(10**12)), r"action\.price is .* more than 100,000 choices.*integer Box"),
        (POINT, Dict({len: POINT}), "key .* cannot be stored"),
    ],
)
def test_an_unsupported_space_is_refused_with_its_path(observations, actions, message):
    with pytest.raises(GearstickError, match=message):
        Codec.of(observations, actions)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"pick": (2, 0)}, r"action\.pick chooses arm 2, but has only 2"),
        ({"pick": (0, 3)}, r"action\.pick\.0 is 3, outside Discrete\(3\)"),
        ({"pick": (1, [np.nan])}, r"action\.pick\.1 is nan"),
        ({}, "its space has a part 'pick'"),
    ],
)
def test_a_wrong_demonstrated_action_is_named(action, message):
    codec = Codec.of(POINT, Dict(pick=OneOf([Discrete(3), POINT])))
    with pytest.raises(GearstickError, match=f"Action 1: .*{message}"):
        codec.encode_actions([{"pick": (1, [0.5])}, action])


def test_an_agent_fits_other_observation_bounds_but_no_other_actions():
    trained = Codec.of(POINT, Dict(a=POINT, b=Discrete(2)))
    trained.check_compatible(Codec.of(Box(-5, 5, (1,)), trained.action_space))
    for other, message in [
        (Codec.of(POINT, Dict(a=POINT, b=Discrete(3))), r"action\.b is Discrete\(3\), not Discrete\(2\)"),
        (Codec.of(POINT, Dict(b=Discrete(2), a=POINT)), r"action has the parts \['b', 'a'\], not \['a', 'b'\]"),
        (Codec.of(Box(0, 1, (2,)), trained.action_space), r"obs is Box\(0.0, 1.0, \(2,\)"),
    ]:
        with pytest.raises(GearstickError, match=message):
            trained.check_compatible(other)


def test_each_batch_is_clipped_into_new_arrays_whatever_its_size():
    codec = Codec.of(POINT, Dict(a=Box(0, 1, (1,)), b=Box(-2, 2, (2,))))
    for count in (3, 1, 4, 1):
        given = ActionTuple(np.tile([5, -5, 0.5], (count, 1)))
        actions = codec.decode(given)
        assert len(actions) == count
        for action in actions:
            assert same(action, {"a": np.array([1]), "b": np.array([-2, 0.5])})
            action["b"] *= 0  # as an environment may
        assert (given.continuous == [5, -5, 0.5]).all()
