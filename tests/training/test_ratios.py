"""What PPO and POCA start an update from, and the figures that they log about it."""

import math

import numpy as np
import pytest
import torch

from gearstick.algorithms import Context, find_algorithm, ppo
from gearstick.core import ActionSpec, BehaviorSpec, Decision, ObservationSpec, Report, Steps
from gearstick.experience.batches import at_step
from gearstick.maths import Action
from gearstick.settings import read_overrides, resolve_behavior
from gearstick.settings.document import merge
from gearstick.training.learner import Learner

AGENTS = 8
VECTOR, IMAGE = ObservationSpec((2,)), ObservationSpec((1, 4, 4))
both = pytest.mark.parametrize("algorithm", ["ppo", "poca"])


def make_learner(algorithm, settings=None, sensor=VECTOR, *, bounded=False, compile=False):
    """Each update is one gradient step on the whole rollout, and a large one."""
    spec = BehaviorSpec((sensor,), ActionSpec(2, (3,)), bounded=bounded)
    hyperparameters = {"buffer_size": 32, "batch_size": 32, "num_epoch": 1, "learning_rate": 0.05}
    settings = merge({"hyperparameters": hyperparameters, "network_settings": {"hidden_units": 8}}, settings or {})
    resolved = resolve_behavior(
        read_overrides(settings), algorithm, find_algorithm(algorithm).tuned_defaults(spec, 999)
    )
    return Learner("agent", spec, resolved, Context(0, torch.device("cpu"), compile=compile))


def play(learner, bounds_from=math.inf, decider=None, ticks=17):
    """Observations grow, so the normaliser keeps moving. Returns each update's metrics."""
    rng, ids, updates = np.random.default_rng(0), np.arange(AGENTS), []
    for tick in range(ticks):
        obs = np.float32(rng.random((AGENTS, *learner.spec.observation_specs[0].shape)) * (1 + tick))
        steps = Steps(ids, (obs,), np.float32(rng.random(AGENTS)), group_id=1 + ids // 2)
        if tick >= bounds_from and tick % 5:
            steps.low = np.float32(rng.uniform(-1, 0, (AGENTS, 2)))
            steps.high = steps.low + np.float32([0, 0.5 + tick / 50])  # The first value is fixed.
        report, decision = Report(None, steps), None
        if decider:
            decider.step(0, report)
            decision = Decision(decider.collector(0).outputs, usable=True)
        learner.step(0, report, decision)
        if metrics := learner.update():
            updates.append(metrics)
            learner.drop_used_rows()
    return updates


def watch(learner):
    """A list that gets each batch of learning, with the log ratios that the policy gives it just then."""
    algorithm, learn, seen = learner.algorithm, learner.algorithm._learn, []

    def watched(batch, scalars):
        tensors = {name: torch.tensor(x) for name, x in batch.steps.items()}
        score = algorithm.policy(tensors)[0].score(Action(tensors["discrete"], tensors["continuous"]))
        log_ratio = algorithm.actor.log_prob(score).detach().numpy() - batch.old_log_prob
        found = {"log_prob": batch.old_log_prob, "advantage": batch.advantage, "log_ratio": log_ratio[batch.valid > 0]}
        seen.append(batch.steps | found)
        return learn(batch, scalars)

    def repeat(count, batches, scalars):
        outputs = [watched(at_step(batches, i), scalars) for i in range(count)]
        return {name: np.stack([output[name] for output in outputs]) for name in outputs[0]}

    learn.repeat = repeat
    return seen


CASES = {
    "vector": {},
    "compiled": {"compile": True},
    "per_component": {"settings": {"hyperparameters": {"ratio": "per_component"}}},
    "memory": {"settings": {"network_settings": {"memory": {"memory_size": 4, "sequence_length": 3}}}},
    "image": {"sensor": IMAGE},
    "bounds": {"bounded": True},
    "carried_rows_alone": {"settings": {"network_settings": {"normalize": False}}},
    "curiosity": {"settings": {"reward_signals": {"extrinsic": {}, "curiosity": {}}}},
}


@both
@pytest.mark.parametrize("case", CASES)
def test_every_ratio_is_1_before_the_first_step_of_every_update(algorithm, case):
    learner = make_learner(algorithm, **CASES[case])
    seen = watch(learner)
    updates = play(learner, bounds_from=0 if learner.spec.bounded else math.inf)
    assert len(seen) == len(updates) == 4
    assert max(abs(batch["log_ratio"]).max() for batch in seen) < 1e-4
    assert all(abs(metrics["approx_kl"]) < 1e-6 and metrics["clip_fraction"] == 0 for metrics in updates)


@both
def test_bounds_that_first_come_in_mid_run_are_stored_and_a_fixed_value_adds_nothing(algorithm):
    settings = {"hyperparameters": {"learning_rate": 1e-9}, "network_settings": {"normalize": False}}
    learner = make_learner(algorithm, settings, compile=True)
    seen, table = watch(learner), learner.algorithm.table
    play(learner, bounds_from=6, ticks=12)
    # Rows of ticks 4 and 5 came before any bounds, and those of 6 and 7 after.
    fixed = seen[1]["low"][:, 0] == seen[1]["high"][:, 0]
    assert fixed.sum() == 16
    assert (seen[1]["low"][~fixed] == -1).all() and (seen[1]["high"][~fixed] == 1).all()
    assert max(abs(batch["log_ratio"]).max() for batch in seen) < 1e-4
    # The policy has not moved, so what was stored while acting is what learning finds.
    now = learner.algorithm._current_log_probs()
    np.testing.assert_allclose(now, table["log_prob"], atol=1e-4)
    assert table["low"][:, 0].reshape(4, AGENTS).max(1).tolist()[2] == -1  # Tick 10 reported none.


@both
def test_steps_of_a_lagging_copy_start_at_ratio_1_and_count_by_how_likely_they_are_now(algorithm, monkeypatch):
    def batches():
        learner, stale = make_learner(algorithm), make_learner(algorithm)
        stale.stop_learning()
        seen = watch(learner)
        play(learner, decider=stale)
        return seen, stale.algorithm.policy

    seen, stale = batches()
    assert max(abs(batch["log_ratio"]).max() for batch in seen) < 1e-4
    monkeypatch.setattr(ppo, "importance_weights", lambda now, acted: np.ones(len(now), np.float32))
    weighted, plain = seen[0], batches()[0][0]
    tensors = {name: torch.tensor(x) for name, x in weighted.items()}
    acted = stale(tensors)[0].score(Action(tensors["discrete"], tensors["continuous"])).log_prob.total().detach()
    likelier = np.exp(weighted["log_prob"][:, 0] - acted.numpy())
    assert likelier.std() > 0.05
    np.testing.assert_allclose(weighted["advantage"], plain["advantage"] * likelier.clip(max=2), rtol=1e-3)


@both
def test_the_kl_penalty_holds_an_update_nearer_to_where_it_began(algorithm):
    def kl(penalty):
        settings = {"hyperparameters": {"num_epoch": 10, "learning_rate": 0.02, "kl_penalty": penalty}}
        return np.mean([metrics["approx_kl"] for metrics in play(make_learner(algorithm, settings), ticks=9)])

    assert 0 < kl(10) < kl(0) / 2


@both
def test_explained_variance_is_that_of_the_values_from_before_the_update(algorithm):
    learner = make_learner(algorithm, {"reward_signals": {"extrinsic": {"gamma": 0}}})
    # With gamma 0 a return is a reward. The critic has the first half of the rewards' variation, and not the second.
    known, unknown = np.tile([1.0, 1, -1, -1], 2), np.tile([2.0, -2], 4)
    values = np.float32(np.tile(known, 5))[:, None]
    learner.algorithm._current_estimates = lambda: {"value": values, "baseline": values}
    for _ in range(5):
        obs = np.zeros((AGENTS, 2), np.float32)
        learner.step(0, Report(None, Steps(np.arange(AGENTS), (obs,), np.float32(known + unknown))))
    assert learner.update()["explained_variance"] == pytest.approx(1 - 4 / 5)
