"""POCA's returns, against a slow reference that works from the game's own record and never sees the table."""

from dataclasses import dataclass

import numpy as np
import pytest

from gearstick.core import Report
from tests.teams.scripted import make_learner, steps_of


def poca(gamma=1.0, lambd=1.0, strength=1.0):
    extrinsic = {"gamma": gamma, "strength": strength}
    settings = {"hyperparameters": {"lambd": lambd}, "reward_signals": {"extrinsic": extrinsic}}
    return make_learner("team", "poca", 1000, settings | {"network_settings": {"hidden_units": 4}})


@pytest.mark.parametrize("kind", ["reward", "group_reward"])
def test_a_reward_between_two_decisions_of_the_mate_counts_once(kind):
    learner = poca()
    learner.step(0, Report(None, steps_of([1, 2], group=1, group_reward=0)))
    learner.step(0, Report(steps_of([1], terminated=True, group=1, **{"group_reward": 0, kind: 1}), None))
    learner.step(0, Report(steps_of([2], terminated=True, group=1, group_reward=kind == "group_reward"), None))
    assert learner.algorithm.returns(np.zeros((4, 1)))[:2, 0].tolist() == [1, 1]


@dataclass
class Event:
    """One report. Its observation is its `tag`."""

    tag: int
    agent: int
    tick: int
    kind: str  # deciding, terminated or truncated
    reward: float
    group_reward: float
    following: "Event | None" = None
    mates: tuple = ()  # the latest events of the members whose future counts


class Game:
    """Two groups of four. Members decide, end and come back at any tick, and a group may be paid at any tick."""

    def __init__(self, rng):
        self.rng, self.events, self.latest = rng, [], {}
        self.paid = []  # (tick, group, agent or None, amount)

    def play(self, tick):
        rng, before = self.rng, dict(self.latest)
        self.paid += [(tick, group, None, rng.integers(-3, 4)) for group in (1, 2)]
        ended = [self.report(a, tick, rng.choice(["terminated", "truncated"], p=[0.8, 0.2])) for a in self.some(0.15)]
        deciding = [self.report(a, tick, "deciding") for a in self.some(0.3)]
        for event in ended:
            cut_short = [other for other in ended if other.kind == "truncated"]
            others = [*cut_short, *self.latest.values()]
            event.mates = [
                other for other in others if other is not event and group_of(other.agent) == group_of(event.agent)
            ]
        # Nothing tells a newcomer what its group was paid before it came, unless a mate reports with it.
        known = {group_of(event.agent) for event in ended + deciding} | ({1, 2} - set(map(group_of, before)))
        arriving = [a for a in range(8) if a not in self.latest and group_of(a) in known and rng.random() < 0.4]
        deciding += [self.report(a, tick, "deciding") for a in arriving]
        return Report(as_steps(ended), as_steps(deciding))

    def some(self, chance):
        return [agent for agent in self.latest if self.rng.random() < chance]

    def report(self, agent, tick, kind):
        event = Event(len(self.events), agent, tick, kind, self.rng.integers(-3, 4), 99)
        if previous := self.latest.pop(agent, None):
            previous.following = event
            event.group_reward = sum(x for _, who, x in self.payments(agent, previous.tick, tick) if who is None)
            self.paid.append((tick, group_of(agent), agent, event.reward))
        if kind == "deciding":
            self.latest[agent] = event
        self.events.append(event)
        return event

    def payments(self, agent, after, until):
        return [(t, who, x) for t, group, who, x in self.paid if group == group_of(agent) and after < t <= until]

    def earned(self, agent, after, until):
        """By the agent's whole group, each payment once."""
        return sum(amount for _, _, amount in self.payments(agent, after, until))

    def lambda_return(self, event, values, gamma, lambd, strength):
        def full(now):
            if (later := now.following) is None:
                return values[now.tag]
            return strength * self.earned(now.agent, now.tick, later.tick) + gamma * future(later)

        def future(now):
            if now.kind != "terminated":
                return (1 - lambd) * values[now.tag] + lambd * full(now)
            if not now.mates:
                return 0
            heir = max(now.mates, key=lambda mate: mate.tag)
            if heir.tick == now.tick:
                return future(heir)
            return full(heir) - strength * self.earned(now.agent, heir.tick, now.tick)

        return full(event)


def group_of(agent):
    return 1 + agent // 4


def as_steps(events):
    if not events:
        return None
    return steps_of(
        [event.agent for event in events],
        np.array([[event.tag] for event in events]),
        [event.reward for event in events],
        terminated=None if events[0].kind == "deciding" else [event.kind == "terminated" for event in events],
        group=[group_of(event.agent) for event in events],
        group_reward=[event.group_reward for event in events],
    )


@pytest.mark.parametrize(("gamma", "lambd", "strength"), [(1, 1, 1), (0.9, 0.7, 2), (0.5, 0, 1), (0.8, 1, 0.5)])
def test_returns_match_the_reference_on_random_schedules_across_rollouts(gamma, lambd, strength):
    for seed in range(3):
        rng, learner, compared = np.random.default_rng(seed), poca(gamma, lambd, strength), 0
        game, values, table = Game(rng), rng.normal(0, 5, 1000), learner.algorithm.table
        for tick in range(80):
            learner.step(0, game.play(tick))
            if table.transitions >= 30:
                tags, closed = table["obs.0"][:, 0].astype(int), table["next"] >= 0
                expected = [game.lambda_return(game.events[t], values, gamma, lambd, strength) for t in tags[closed]]
                returns = learner.algorithm.returns(values[tags, None])
                np.testing.assert_allclose(returns[closed, 0], expected, atol=1e-4)
                learner.drop_used_rows()
                compared += len(expected)
        assert compared > 100
