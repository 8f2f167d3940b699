"""What is drawn from replay, against answers worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps, StorageError
from gearstick.experience import NO_ROW, Table
from gearstick.experience.replay import look_ahead, n_step_sums, row_bytes, sample_transitions
from gearstick.experience.reservoir import Reservoir
from gearstick.experience.return_scale import ReturnScale
from gearstick.experience.storage import load_table, save_table
from tests.algorithms.suite import make_learner

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (3,)), bounded=True)
HALVING = {"reward_signals": {"extrinsic": {"gamma": 0.5}}}


def play(learner, lengths, ticks, terminated=False):
    """Agent i plays episodes of lengths[i]. It sees (i, age), and its reward, mask and bounds tell its age too."""
    lengths, ids = np.array(lengths), np.arange(len(lengths))

    def steps(ids, age, **more):
        obs, low = np.stack([ids, age], 1).astype(np.float32), np.float32(age[:, None] / 100)
        mask = np.arange(3) != age[:, None] % 3
        return Steps(ids, (obs,), np.float32(age), mask=mask, low=low, high=low + 0.5, **more) if len(ids) else None

    for tick in range(ticks):
        ending = ids[(tick % lengths == 0) & (tick > 0)]
        ended = steps(ending, lengths[ending], terminated=np.full(len(ending), terminated))
        learner.step(0, Report(ended, steps(ids, tick % lengths)))


def batches(learner, count):
    algorithm = learner.algorithm
    return list(algorithm.replay.batches(count, algorithm.signals, algorithm.policy.inputs.columns))


def chain(capacity, rows):
    table = Table(capacity, ring=True)
    for row in range(rows):
        table.append({"age": np.array([row]), "obs.0": np.float32([[row]])}, np.array([row - 1]))
    return table


def test_n_step_sums_stop_where_the_path_does():
    rewards, discounts = np.float32([1, 2, 4])[:, None, None].repeat(2, 1), np.full((3, 2, 1), 0.5, np.float32)
    total, discount = n_step_sums(rewards, discounts, np.array([[True, True], [True, False], [True, False]]))
    assert (total.tolist(), discount.tolist()) == ([[1 + 1 + 1], [1]], [[0.125], [0.5]])


def test_a_path_follows_links_round_the_ring_and_stays_at_an_open_row():
    path, moved = look_ahead(chain(4, 10), np.array([6, 8]), 2)
    assert path.T.tolist() == [[6, 7, 8], [8, 9, 9]]
    assert moved.T.tolist() == [[True, True], [True, False]]


def test_only_complete_steps_that_are_still_there_are_drawn_and_evenly():
    rows = sample_transitions(chain(5, 12), 4000, np.random.default_rng(0))
    assert np.bincount(rows) / 4000 == pytest.approx([0] * 7 + [0.25] * 4, abs=0.03)
    assert set(sample_transitions(chain(5, 12), 9, np.random.default_rng(0), stride=4)) == {8}
    assert len(sample_transitions(chain(5, 1), 9, np.random.default_rng(0))) == 0


@pytest.mark.parametrize("terminated", [False, True])
def test_a_batch_has_three_step_returns_and_the_mask_and_bounds_of_the_step_it_bootstraps_from(terminated):
    settings = HALVING | {"hyperparameters": {"n_step": 3, "normalize_returns": False, "buffer_size": 100}}
    learner = make_learner(SPEC, "sac", settings=settings)
    play(learner, [4, 4], 81, terminated)
    batch = batches(learner, 8)[0]
    age = batch.now["obs.0"][:, 1].astype(int)
    assert set(age) == {0, 1, 2, 3}
    assert (batch.reward[:, 0] == np.array([1 + 2 / 2 + 3 / 4, 2 + 3 / 2 + 4 / 4, 3 + 4 / 2, 4])[age]).all()
    discounts = [1 / 8, 0, 0, 0] if terminated else [1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert (batch.discount[:, 0] == np.array(discounts)[age]).all()
    end = np.minimum(age + 3, 4)
    assert (batch.next["obs.0"] == np.stack([batch.now["obs.0"][:, 0], end], 1)).all()
    assert (batch.next["mask"].argmin(1) == end % 3).all()
    assert batch.next["low"][:, 0] == pytest.approx(end / 100)


def test_windows_recompute_the_collected_states_and_teach_every_step_equally_often():
    settings = {
        "network_settings": {"normalize": False, "memory": {"sequence_length": 8, "memory_size": 4}},
        "hyperparameters": {"n_step": 2, "burn_in": 3, "buffer_size": 600},
    }
    learner = make_learner(SPEC, "sac", settings=settings)
    play(learner, [3, 7, 20], 421)
    algorithm, taught = learner.algorithm, []
    policy, table = algorithm.policy, algorithm.table
    assert table.start > 0
    # An LSTM's output is the first half of its next memory: the policy's, and then the critic's.
    stored = dict(zip(map(tuple, table["obs.0"]), table["memory"], strict=True))
    for arrays in batches(learner, 200):
        batch, valid = tree_map_only(np.ndarray, torch.from_numpy, arrays), arrays.valid > 0
        observed = arrays.window.observations["obs.0"].reshape(-1, 2)
        now, later = observed[: len(valid)][valid], observed[arrays.window.next_index][valid]
        lengths = np.array([3, 7, 20])[now[:, 0].astype(int)]
        assert (now[:, 1] < lengths).all() and (later[:, 0] == now[:, 0]).all()
        taught += map(tuple, now)
        if len(taught) < 200:
            assert np.mean(later[:, 1] == np.minimum(now[:, 1] + 2, lengths)) > 0.9  # all but beside open rows
            memory = algorithm.actor.memory(batch.now)
            for encode, own, part in (
                (policy.encode, memory.policy, slice(0, 2)),
                (algorithm.encoder, memory.critic, slice(4, 6)),
            ):
                for read, states in ((algorithm._encode_now, now), (algorithm._encode_next, later)):
                    for hidden, (agent, age) in zip(read(encode, own, batch)[valid].tolist(), states, strict=True):
                        if (agent, age + 1) in stored:
                            assert hidden == pytest.approx(stored[agent, age + 1][part], abs=1e-5)
    counts = np.array([taught.count((2, age)) for age in range(20)])
    assert counts.min() > 0.6 * counts.max()


@pytest.mark.parametrize(("period", "n_step"), [(1, 3), (200, 1)])
def test_left_to_itself_a_target_is_longer_where_rewards_cancel_out(period, n_step):
    learner = make_learner(SPEC, "sac", settings={"hyperparameters": {"n_step": None, "buffer_init_steps": 9999}})
    play(learner, [200], 1001)
    table = learner.algorithm.table
    table.columns["reward"][: table.end] = (-1) ** (np.arange(table.end) // period)
    batches(learner, 255)
    batch = batches(learner, 1)[0]
    assert (batch.next["obs.0"] - batch.now["obs.0"])[:, 1].max() == n_step


def test_standardised_rewards_do_not_depend_on_their_units_or_on_a_constant_in_an_endless_task():
    reward, discount, valid = np.float32([[1], [3]]), np.full((2, 1), 0.9, np.float32), np.ones(2, bool)
    for factor, constant in ((1, 0), (1e4, 0), (1e-4, 0), (1, 50)):
        returns = ReturnScale(1)
        assert returns.standardise(factor * reward + constant, discount, valid)[:, 0] == pytest.approx([-1, 1], 0.01)
        assert returns.offset[0] == pytest.approx((2 * factor + constant) / 0.1, 1e-4)
    assert not ReturnScale(1).standardise(0 * reward, discount, valid).any()


def test_the_size_of_a_row_is_that_of_the_table_with_images_as_bytes():
    image = ObservationSpec((3, 20, 20), dtype="uint8")
    spec = BehaviorSpec((image, ObservationSpec((2,))), ActionSpec(2, (3, 4)), bounded=True)
    learner = make_learner(spec, "sac", settings={"hyperparameters": {"buffer_size": 64}})
    obs = (np.zeros((1, 3, 20, 20), np.uint8), np.zeros((1, 2), np.float32))
    learner.step(0, Report(None, Steps(np.array([0]), obs, np.float32([0]))))
    expected = 64 * row_bytes(spec, learner.algorithm.actor.memory_size)
    assert sum(column.nbytes for column in learner.algorithm.table.columns.values()) == expected < 64 * 1350


@pytest.mark.parametrize(("rows", "capacity", "kept"), [(5, 8, 5), (21, 8, 8), (21, 3, 3), (21, 50, 8)])
def test_a_saved_ring_comes_back_with_its_newest_rows_at_any_capacity(rows, capacity, kept, tmp_path):
    save_table(chain(8, rows), tmp_path / "replay", "spaces")
    with pytest.raises(StorageError, match="other spaces"):
        load_table(Table(capacity, ring=True), tmp_path / "replay", "others")
    load_table(table := Table(capacity, ring=True), tmp_path / "replay", "spaces")
    newest = np.arange(rows - kept, rows)
    assert table.get("obs.0", newest)[:, 0].tolist() == newest.tolist()
    assert table.get("next", newest).tolist() == [*newest[1:], NO_ROW]
    assert set(sample_transitions(table, 200, np.random.default_rng(0))) == set(newest[:-1])


@pytest.mark.parametrize("algorithm", ["sac", "pdqn", "maddpg"])
def test_bounds_that_first_come_in_mid_run_reach_the_batches(algorithm):
    settings = {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
    learner = make_learner(replace(SPEC, bounded=False), algorithm, settings=settings)
    unbounded = Steps(np.arange(2), (np.zeros((2, 2), np.float32),), np.zeros(2, np.float32))
    learner.step(0, Report(None, unbounded))
    play(learner, [4, 4], 81)
    batch = batches(learner, 8)[0]
    assert batch.next["low"][:, 0] == pytest.approx(batch.next["obs.0"][:, 1] / 100)
    table, rows = learner.algorithm.table, np.array([0, 4])
    assert learner.algorithm.signals.curiosity.batch(table, rows).now["high"][:, 0] == pytest.approx([1, 0.51])


def test_one_wild_reward_is_clipped_before_it_sets_the_scale_of_returns(caplog):
    learner = make_learner(SPEC, "sac", settings={"hyperparameters": {"n_step": 1}})
    play(learner, [4, 4], 41)
    learner.algorithm.table.columns["reward"][20] = 1e9
    batches(learner, 32)
    assert learner.algorithm.table.columns["reward"].max() == 10 * 4
    assert learner.algorithm.replay.returns.scale < 40 / (1 - 0.99)
    assert "A reward reached a size of 1e+09" in caplog.text


def test_a_reservoir_makes_up_no_values_for_a_new_column():
    reservoir = Reservoir(8, np.random.default_rng(0))
    reservoir.offer({"x": np.ones(8)})
    reservoir.offer({"x": np.ones(2), "low": np.ones(2)})
    assert reservoir.sample(50)["low"].all()


def test_a_reservoir_holds_early_and_late_rows_alike():
    reservoir = Reservoir(2000, np.random.default_rng(0))
    reservoir.offer({"x": np.arange(3)})
    assert set(reservoir.sample(100)["x"]) == {0, 1, 2}
    for rows in np.array_split(np.arange(3, 100_000), 500):
        reservoir.offer({"x": rows})
    shares = np.bincount(reservoir.sample(10_000)["x"] // 25_000) / 10_000
    assert shares == pytest.approx([0.25] * 4, abs=0.04)
