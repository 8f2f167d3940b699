import numpy as np
import torch
from torch.testing import assert_close

from gearstick.core import Report, Stream
from tests.teams.scripted import make_learner, run, steps_of

LEFT, RIGHT = Stream("left"), Stream("right.hand")
SMALL = {
    "hyperparameters": {"batch_size": 64, "steps_per_update": 8, "n_step": 3},
    "network_settings": {"hidden_units": 32},
}


def signalling(scores, groups=16):
    """The left sees a cue, and the right sees only the left's choice. Both are paid if the right names the cue,
    and the more so the nearer its value is to 0.5 or -0.5, as the cue says."""
    rng, ids, ended = np.random.default_rng(0), np.arange(groups), None
    group = ids + 1
    while True:
        cue = rng.integers(0, 2, groups)
        seen = np.column_stack([cue, ids * 0])
        actions = yield {
            LEFT: Report(ended, steps_of(ids, seen, group=group)),
            RIGHT: Report(ended, steps_of(ids, group=group)),
        }
        heard = np.column_stack([2 * actions[LEFT].discrete[:, 0] - 1, ids * 0 + 1])
        actions = yield {
            LEFT: Report(None, steps_of(ids, seen + np.array([0, 1]), group=group)),
            RIGHT: Report(None, steps_of(ids, heard, group=group)),
        }
        answer = actions[RIGHT]
        reward = (answer.discrete[:, 0] == cue) - (answer.continuous[:, 0] - (cue - 0.5)) ** 2
        scores.append(reward.mean())
        ended = steps_of(ids, reward=reward, terminated=True, group=group)


def pair(steps, settings=SMALL, **options):
    return [make_learner(stream.behavior, "maddpg", steps, settings, **options) for stream in (LEFT, RIGHT)]


def test_two_behaviours_agree_on_a_code_with_hybrid_actions():
    def score(seed):
        scores = []
        run(lambda: signalling(scores), pair(5000, compile=True, seed=seed))
        return np.mean(scores[-10:])

    # With no code the best is 0.25.
    assert np.median([score(seed) for seed in range(3)]) > 0.8


def test_rows_point_at_the_same_group_and_tick_in_the_other_behaviour_s_ring():
    def script():
        for tick in range(100):
            yield {
                LEFT: Report(None, steps_of([1, 2], [[tick, 1], [tick, 2]], group=[1, 2])),
                RIGHT: Report(None, steps_of([1, 2, 3], [[tick, 2], [tick, 1], [tick, 2]], group=[2, 1, 2])),
            }

    left, right = pair(1000, {"hyperparameters": {"buffer_size": 16, "batch_size": 4, "buffer_init_steps": 1000}})
    run(script, [left, right], until=lambda: left.steps >= 40)
    own, other = left.algorithm.table, right.algorithm.table
    rows = np.arange(own.end - 8, own.end)
    links = own.get("mates.right.hand", rows)
    assert (links >= 0).sum(1).tolist() == [1, 2] * 4
    assert ((other.get("obs.0", links) == own.get("obs.0", rows)[:, None]).all(-1) == (links >= 0)).all()


def test_the_part_of_a_critic_that_reads_another_behaviour_learns_and_is_resumed():
    def watcher(learner):
        return {name: x for name, x in learner.algorithm.state_dict().items() if name.startswith("peers.")}

    untrained, trained, resumed = pair(300), pair(300), pair(300)
    run(lambda: signalling([]), untrained, until=lambda: True)
    run(lambda: signalling([]), trained)
    for old, new in zip(trained, resumed, strict=True):
        new.resume(old.saved())
    run(lambda: signalling([]), resumed)
    assert_close(watcher(resumed[0]), watcher(trained[0]))
    reading = [name for name in watcher(trained[0]) if "from_mate" in name]
    assert reading and not any(torch.equal(watcher(trained[0])[name], watcher(untrained[0])[name]) for name in reading)
