"""A bandit that learns from its own choices."""

import copy
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, OneOf

import gearstick as gs
from benchmarks.bandit_tasks import PRICING
from gearstick.bandits.cats import tournament
from gearstick.bandits.igw import capped_igw

CONTEXT = Box(-1, 1, (2,))
# A discount and its length in days, or a gift, or nothing.
OFFER = OneOf([Dict(share=Box(0, 40, ()), days=Box(1, 7, (), np.int64)), Discrete(3, start=1), Discrete(1)])


def earned(x, offer):
    """Best where x[0] > 0: a share of 20 + 10 x[1] for 5 days. Elsewhere: gift 2."""
    arm, value = offer
    if arm == 0:
        return 1.5 * (x[0] > 0) - abs(value["share"] - 20 - 10 * x[1]) / 15 - abs(value["days"] - 5) / 4
    return 0.8 * (value == 2) if arm == 1 else 0.0


@pytest.fixture(scope="module")
def offers():
    rng, bandit = np.random.default_rng(0), gs.Bandit(CONTEXT, OFFER)
    for _ in range(60):
        contexts = rng.uniform(-1, 1, (100, 2))
        choices = bandit.choose_batch(contexts)
        bandit.learn(choices, [earned(x, offer) for x, offer in zip(contexts, choices.action, strict=True)])
    return bandit


@pytest.fixture(scope="module", params=["igw", "cats"])
def doses(request):
    """The best dose is 30 + 10 x[0]."""
    rng, bandit = np.random.default_rng(0), gs.Bandit(CONTEXT, Box(10, 50, ()), method=request.param)
    for _ in range(50):
        contexts = rng.uniform(-1, 1, (100, 2))
        choices = bandit.choose_batch(contexts)
        bandit.learn(choices, -abs(choices.action - 30 - 10 * contexts[:, 0]) + rng.normal(0, 2, 100))
    return bandit


def test_inverse_gap_weights_add_up_to_one():
    # With λ = 2/3: 0.5 / (2/3) + 0.5 / (4/3 + 2/3) = 1.
    found = capped_igw(torch.tensor([[0, 4 / 3]]), torch.tensor([[0.5, 0.5]]), cap=100)
    assert found[0].tolist() == pytest.approx([0.75, 0.25], abs=1e-3)


def test_the_cap_spreads_a_sure_choice_over_its_neighbours():
    found = capped_igw(torch.tensor([[0.0, 100, 1e4, 1e4]]), torch.full((1, 4), 0.25), cap=2)
    assert found[0].tolist() == pytest.approx([0.5, 0.5, 0, 0], abs=1e-3)


def test_a_tree_passes_up_the_leaves_that_its_nodes_prefer():
    winner, leads = tournament(torch.tensor([[1.0, 1, -1]]), torch.tensor([[1.0, 2, 7, 4]]))
    assert (winner.tolist(), leads.tolist()) == ([[7]], [[7 - 2, 2 - 1, 4 - 7]])


def test_it_finds_the_best_dose(doses):
    contexts = np.random.default_rng(1).uniform(-1, 1, (100, 2))
    assert abs(doses.best_batch(contexts) - 30 - 10 * contexts[:, 0]).mean() < 1.5


def test_draws_follow_the_density_that_is_reported(doses):
    bounds, context = (20.1, 44.0), np.array([0.3, 0])
    choices = doses.choose_batch(np.tile(context, (40_000, 1)), bounds=bounds)
    assert bounds[0] <= choices.action.min() and choices.action.max() <= bounds[1]
    # Weighted by one over their density, the draws that fall in a stretch measure its length.
    for low, high, tolerance in ((31, 35, 0.05), (*bounds, 0.15)):
        inside = (low <= choices.action) & (choices.action <= high)
        assert np.mean(inside / choices.density) == pytest.approx(high - low, rel=tolerance)
    assert doses.density(context, choices.action[0], bounds=bounds) == pytest.approx(choices.density[0], rel=1e-3)
    assert doses.density(context, 15, bounds=bounds) == 0


def test_bounds_that_meet_leave_one_certain_value(doses):
    choices = doses.choose_batch(np.zeros((100, 2)), bounds=(np.full(100, 17.5), np.full(100, 17.5)))
    assert set(choices.action) == {17.5} and choices.density == pytest.approx(1)


def test_it_finds_the_best_arm_with_its_values(offers):
    (arm, value), other = offers.best_batch(np.tile([[0.5, 0.5], [-0.5, 0]], (50, 1)))[:2]
    assert (arm, value["days"], other) == (0, 5, (1, 2)) and value["share"] == pytest.approx(25, abs=2)


def test_an_untrained_bandit_is_uniform_over_what_is_legal():
    bandit = gs.Bandit(CONTEXT, Dict(kind=MultiDiscrete([4, 2]), size=Box(1, 1000, (), np.int64), dose=Box(0, 8, ())))
    mask, bounds = {"kind": np.array([1, 0, 1, 0, 1, 1])}, {"size": (3, 12), "dose": (2, 6)}
    choices = [bandit.choose([0, 0], mask=mask, bounds=bounds) for _ in range(200)]
    assert [each.density for each in choices] == pytest.approx([1 / (2 * 2 * 10 * 4)] * 200, rel=1e-4)
    assert {int(each.action["size"]) for each in choices} == set(range(3, 13))
    assert {int(each.action["kind"][0]) for each in choices} == {0, 2}
    assert all(each.action in bandit.action_space and 2 <= each.action["dose"] <= 6 for each in choices)


def test_a_part_that_is_not_in_force_adds_nothing_to_the_density(offers):
    choices = offers.choose_batch(np.tile([-0.5, 0], (100, 1)), mask=np.tile([0, 1, 1], (100, 1)))
    densities = dict(zip(choices.action, choices.density, strict=True))
    assert {arm for arm, _ in densities} <= {1, 2} and 0.9 < densities[1, 2] <= sum(densities.values()) <= 1 + 1e-6


def test_the_exported_model_acts_alike_and_obeys_limits(offers, tmp_path):
    contexts, mask = np.random.default_rng(2).uniform(-1, 1, (100, 2)).astype(np.float32), np.tile([1, 0, 1], (100, 1))
    best = offers.best_batch(contexts, mask=mask, bounds=[{0: {"share": (0, 15)}}] * 100)
    offers.export(tmp_path / "offer.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "offer.onnx")
    limits = {
        "action_low": np.tile(np.float32([1, 0]), (100, 1)),
        "action_high": np.tile(np.float32([7, 15]), (100, 1)),
    }
    if list(OFFER.spaces[0]) != ["days", "share"]:
        limits = {name: side[:, ::-1].copy() for name, side in limits.items()}
    inputs = {"obs": contexts, "action_mask": np.hstack([mask, np.ones((100, 4))]).astype(bool), **limits}
    arms, shares = session.run(["action.index", "action.0.share"], inputs)
    assert arms.tolist() == [arm for arm, _ in best] and set(arms) == {0, 2}
    assert shares[arms == 0] == pytest.approx([float(value["share"]) for arm, value in best if arm == 0], abs=0.4)
    assert shares.max() <= 15


def test_a_loaded_bandit_goes_on_as_the_saved_one_does(tmp_path):
    contexts, bandit = np.random.default_rng(0).uniform(-1, 1, (100, 2)), gs.Bandit(CONTEXT, Discrete(3), 5)
    choices = bandit.choose_batch(contexts)
    rewards = choices.action * contexts[:, 0]
    bandit.learn(choices.id[:29:-1], rewards[:29:-1])
    bandit.save(tmp_path / "saved")
    loaded = gs.Bandit.load(tmp_path / "saved")
    assert (loaded.pending, loaded.rewards) == (30, 70)
    for each in (bandit, loaded):
        each.learn(choices.id[:30].tolist(), rewards[:30])
    ours, theirs = bandit.choose_batch(contexts), loaded.choose_batch(contexts)
    assert np.ptp(ours.density) > 0.1
    for field in ("action", "density", "id"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))
    assert pickle.loads(pickle.dumps(bandit)).pending == copy.deepcopy(bandit).pending == 100


def test_a_choice_waits_only_so_long(caplog):
    bandit = gs.Bandit(CONTEXT, Discrete(2), settings={"max_pending": 5})
    choices = [bandit.choose([0, 0]) for _ in range(8)]
    assert bandit.pending == 5
    bandit.learn(choices[2], 1.0)
    assert bandit.rewards == 0 and "max_pending" in caplog.text
    bandit.learn(choices[3].id, 1.0)
    assert (bandit.rewards, bandit.pending) == (1, 4)
    for choice, reward, message in (
        (choices[3], 1.0, "has had its reward"),
        ([5, 5], [1, 1], "has had its reward"),
        (8, 1.0, "No choice has the id 8"),
        (choices[4], np.nan, "must be finite"),
        (choices[4:6], 1.0, "2 numbers"),
        (0.5, 1.0, "or its id"),
    ):
        with pytest.raises(gs.GearstickError, match=message):
            bandit.learn(choice, reward)
    assert (bandit.rewards, bandit.pending) == (1, 4)


def test_a_reward_that_never_comes_can_count_as_none():
    bandit = gs.Bandit(CONTEXT, Discrete(2), settings={"max_pending": 20, "missing_reward": 0})
    for _ in range(30):
        choices = bandit.choose_batch(np.zeros((20, 2)))
        # Action 0 earns 2 one time in five, and action 1 always earns 1. Only what is earned is reported.
        paid = (choices.action == 1) | (choices.id % 5 == 0)
        bandit.learn(choices.id[paid], 2.0 - choices.action[paid])
    assert bandit.rewards + bandit.pending == 600 and bandit.choose_batch(np.zeros((20, 2))).action.mean() > 0.6


def test_pricing_from_single_sales_comes_near_the_best_revenue():
    task, rng = PRICING["subscription"], np.random.default_rng(0)
    bandit = gs.Bandit(task.context_space, task.action_space)
    for _ in range(100):
        customers = task.customers(rng, 100)
        choices = bandit.choose_batch(customers)
        bandit.learn(choices, task.sell(rng, customers, choices.action))
    customers = task.customers(rng, 100)
    assert task.revenue(customers, bandit.best_batch(customers)).mean() > 0.95 * task.best(customers)[0]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (Box(0, np.inf, ()), {}, "has no bound"),
        (Box(0, 1, (33,)), {}, "up to 32"),
        (Discrete(3), {"method": "cats"}, "one continuous value"),
        (Discrete(3), {"method": "ucb"}, "Use 'igw' or 'cats'"),
        (Discrete(3), {"settings": {"bandwidth": 0.1}}, "bandwidth: unknown key"),
        (Discrete(3), {"settings": {"epsilon": 2}}, "epsilon: must be less than or equal to 1"),
    ],
)
def test_what_cannot_work_is_refused_at_once(space, options, message):
    with pytest.raises(gs.GearstickError, match=message):
        gs.Bandit(CONTEXT, space, **options)


def test_a_bad_context_or_mask_is_named():
    bandit = gs.Bandit(CONTEXT, Discrete(2))
    with pytest.raises(gs.GearstickError, match=r"In row 1 of the batch: context\[0\] is nan"):
        bandit.choose_batch([[0, 0], [np.nan, 0]])
    with pytest.raises(gs.GearstickError, match="nothing legal"):
        bandit.choose([0, 0], mask=[0, 0])
    with pytest.raises(gs.GearstickError, match="no batch"):
        bandit.best_batch(0.5)
    assert bandit.pending == 0


def test_saving_replaces_only_a_bandit_and_loading_notices_damage(tmp_path):
    bandit, file = gs.Bandit(CONTEXT, Discrete(2)), tmp_path / "bandit.safetensors"
    file.write_text("mine")
    with pytest.raises(gs.GearstickError, match="already exists"):
        bandit.save(tmp_path)
    assert file.read_text() == "mine"
    file.unlink()
    bandit.save(tmp_path)
    bandit.save(tmp_path)
    with pytest.raises(gs.GearstickError, match=r"gs\.Bandit\.load"):
        gs.load(tmp_path)
    content = file.read_bytes()
    for damaged in (content[:-9], content[:-1] + b"!"):
        file.write_bytes(damaged)
        with pytest.raises(gs.GearstickError, match="is damaged"):
            gs.Bandit.load(tmp_path)
