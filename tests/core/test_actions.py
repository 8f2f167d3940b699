import dataclasses

import numpy as np
import pytest
import torch

import gearstick as gs
from gearstick.core import ActionLayout, Branch, Dimension

# Choices 0 to 1, 2 to 4 and 5 to 6. Attacking brings in a weapon, and its last choice a target and an angle.
NESTED = ActionLayout(
    (Branch("attack", 2), Branch("weapon", 3, owner=1), Branch("target", 2, owner=4)),
    (Dimension("speed", 0, np.inf), Dimension("angle", -3, 3, owner=4)),
)


def test_a_spec_knows_its_kind():
    hybrid = gs.ActionSpec.create_hybrid(2, [3, 4])
    assert hybrid == gs.ActionSpec(2, (3, 4))
    assert hybrid.discrete_size == 2
    specs = (hybrid, gs.ActionSpec.create_continuous(2), gs.ActionSpec.create_discrete((3,)))
    assert [(spec.is_continuous(), spec.is_discrete()) for spec in specs] == [(0, 0), (1, 0), (0, 1)]


def test_random_actions_cover_each_branch_and_no_more():
    np.random.seed(0)
    actions = gs.ActionSpec(2, (3, 1)).random_action(200)
    assert [set(column) for column in actions.discrete.T] == [{0, 1, 2}, {0}]
    assert -1 <= actions.continuous.min() < -0.9 < 0.9 < actions.continuous.max() <= 1
    assert gs.ActionSpec(2, ()).empty_action(3).continuous.tolist() == [[0, 0]] * 3


def test_a_tuple_casts_and_makes_the_missing_half_zero_wide():
    actions = gs.ActionTuple.create_discrete([[1.0], [2.0]])
    assert (actions.continuous.shape, actions.continuous.dtype) == ((2, 0), np.float32)
    actions.add_continuous([[1], [2]])
    assert (actions.discrete.tolist(), actions.discrete.dtype) == ([[1], [2]], np.int32)
    assert actions.continuous.dtype == np.float32


@pytest.mark.parametrize(
    "make",
    [
        lambda: gs.ActionSpec(-1, ()),
        lambda: gs.ActionSpec(0, (0,)),
        lambda: gs.Action(torch.zeros(2, 1), torch.zeros(3, 1)),
        lambda: gs.Action.from_iter([]),
    ],
)
def test_impossible_shapes_are_refused(make):
    with pytest.raises(gs.GearstickError):
        make()


def test_an_action_is_indexed_transformed_and_joined_along_its_batch_axes():
    action = gs.Action(torch.arange(12).reshape(2, 3, 2), torch.arange(6).reshape(2, 3, 1))
    assert (action.num_discrete_branches, action.num_continuous_branches, action.num_branches) == (2, 1, 3)
    assert action[1, 2].discrete_action.tolist() == [10, 11]
    assert action[..., 0].continuous_action.tolist() == [[0.0], [3.0]]
    assert gs.Action.from_iter(iter([action, action[:1]])).batch_shape == (3, 3)
    values = gs.Action(continuous_action=action.continuous_action)
    assert values.transform(lambda half: half.reshape(-1, half.shape[-1])).discrete_action.shape == (6, 0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        action.discrete_action = None


def test_a_layout_knows_its_offsets_and_widest_bounds():
    assert NESTED.starts.tolist() == [0, 2, 5]
    assert NESTED.branch_of_choice.tolist() == [0, 0, 1, 1, 1, 2, 2]
    assert (NESTED.low.tolist(), NESTED.high.tolist()) == ([0, -3], [np.inf, 3])
    assert NESTED.first_legal(np.array([[0, 1, 0, 0, 1, 0, 0]], bool)).tolist() == [[1, 2, 0]]


def test_a_part_counts_only_under_every_one_of_its_owners():
    expected = [[[1, 1, 1], [1, 1, 0], [1, 0, 0]], [[1, 1], [1, 0], [1, 0]]]
    assert [x.tolist() for x in NESTED.in_force(np.array([[1, 2, 0], [1, 1, 0], [0, 2, 0]]))] == expected
    mask = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 1, 1], [1, 0, 1, 1, 1, 1, 1]], bool)
    assert [x.tolist() for x in NESTED.can_count(mask)] == expected
