"""The collector and its table, against a slow reference that follows one agent at a time."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

from gearstick.acting.collector import Collector, start_next_rollout
from gearstick.core import WORKER_SHIFT, ActionSpec, BehaviorSpec, Decision, ObservationSpec, Report, Steps, pack_ids
from gearstick.experience import NO_ROW, Table

SPEC = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,)))


def actor(batch):
    """Every report has its own number as its observation. The action is that number, and memory sums them."""
    tag = batch["obs.0"]
    discrete = tag.astype(np.int64) % 2
    return {"discrete": discrete, "continuous": tag, "scaled": -tag, "next_memory": batch["memory"] + tag}


actor.spec, actor.memory_size, actor.answer = SPEC, 1, lambda batch, _: actor(batch)


def steps_of(ids, tags=None, reward=0.0, **columns):
    ids = np.asarray(ids, np.int64)
    obs = np.asarray(ids * 0 if tags is None else tags, np.float32)[:, None]
    return Steps(ids, (obs,), np.broadcast_to(reward, len(ids)).astype(np.float32), **columns)


def random_reports(rng, ticks, *, grouped):
    """Agents of two workers that end, restart, fall silent and change group as they please."""
    ids = np.concatenate([pack_ids(worker, np.arange(6)) for worker in (0, 1)])
    groups, tags = rng.integers(0, 4, len(ids)), iter(range(1, 10**6))

    def some(chance, ending):
        who = rng.permutation(np.flatnonzero(rng.random(len(ids)) < chance))
        if not len(who):
            return None
        columns = {"terminated": rng.random(len(who)) < 0.6} if ending else {}
        if grouped:
            columns |= {"group_id": groups[who], "group_reward": rng.integers(-3, 4, len(who)).astype(np.float32)}
        return steps_of(ids[who], [next(tags) for _ in who], rng.integers(-3, 4, len(who)), **columns)

    for _ in range(ticks):
        groups[rng.integers(len(ids))] = rng.integers(0, 4)
        yield Report(some(rng.choice([0, 0.1, 0.7]), True), some(rng.choice([0, 0.3, 1]), False))


@dataclass
class Player:
    tag: float = 0
    group: int = 0
    age: int = 0
    memory: float = 0
    score: float = 0
    mates_reward: float = 0


@dataclass
class Reference:
    rows: dict = field(default_factory=dict)  # by tag
    players: dict = field(default_factory=dict)

    def step(self, report):
        """Returns the ended episodes as {id: (return, length, group over)}, and the number of steps."""
        ended, deciding = (
            {} if steps is None else {agent: steps.select([i]) for i, agent in enumerate(steps.agent_id)}
            for steps in report
        )
        for agent, one in (deciding | ended).items():
            for mate in self.mates(self.players[agent], self.players.values()) if agent in self.players else ():
                mate.mates_reward += one.reward[0]
        gone = {agent: self.players.pop(agent) for agent in ended if agent in self.players}
        for agent, player in gone.items():
            self.add_row(player, ended[agent])
        episodes = {
            agent: (player.score, player.age, not self.mates(player, self.players.values()))
            for agent, player in gone.items()
        }
        survivors = [*self.players.values(), *(gone[agent] for agent in gone if not ended[agent].terminated[0])]
        count = len(gone) + len(deciding.keys() & self.players.keys())
        for agent, one in deciding.items():
            player = self.players.setdefault(agent, Player())
            self.add_row(player, one)
            self.rows[player.tag] |= {"age": player.age, "continuous": player.tag}
            player.age, player.memory = player.age + 1, player.memory + player.tag
            player.group = 0 if one.group_id is None else one.group_id[0]
        for player in gone.values():
            self.rows[player.tag]["mates"] = {mate.tag for mate in self.mates(player, survivors)}
        for player in (self.players[agent] for agent in deciding):
            self.rows[player.tag]["mates"] = {mate.tag for mate in self.mates(player, self.players.values())}
        return episodes, count

    def add_row(self, player, one):
        tag, terminated = one.obs[0].item(), one.terminated is not None and one.terminated[0]
        self.rows[tag] = {"next": None, "terminated": terminated, "memory": player.memory}
        if player.age:
            reward = one.reward[0] + (0 if one.group_reward is None else one.group_reward[0])
            self.rows[tag] |= {"reward": reward, "mates_reward": player.mates_reward}
            self.rows[player.tag]["next"] = tag
            player.score += one.reward[0]
        player.tag, player.mates_reward = tag, 0

    @staticmethod
    def mates(player, others):
        return [other for other in others if other is not player and other.group == player.group != 0]


def compare(table, reference, rows):
    """These rows say what the reference says, as far as what they point at is still in the table."""
    everything = np.arange(table.start, table.end)
    tag_of = dict(zip(everything, table.get("obs.0", everything)[:, 0], strict=True))
    for row in rows:
        stored = {name: column[0] for name, column in table.gather(table.columns, np.array([row])).items()}
        expected = dict(reference.rows[tag_of[row]])
        assert tag_of.get(stored["next"]) == expected.pop("next")
        mates = expected.pop("mates")
        if table.mates:
            links = stored["mates"][stored["mates"] != NO_ROW]
            assert len(links) == len(mates)
            assert {tag_of[link] for link in links if link >= table.start} == mates & set(tag_of.values())
        else:
            expected.pop("mates_reward", None)
        assert {name: stored[name].item() for name in expected} == expected


@pytest.mark.parametrize("storage", ["growing", "ring", "rollouts"])
@pytest.mark.parametrize(("grouped", "mates"), [(False, False), (True, False), (False, True), (True, True)])
def test_random_schedules_match_the_reference(storage, grouped, mates):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        table = Table(40, ring=storage == "ring", mates=mates)
        collector, reference, learned = Collector(actor, table), Reference(), []
        for report in random_reports(rng, 60, grouped=grouped):
            if rng.random() < 0.03:
                collector.abandon([1])
                reference.players = {i: player for i, player in reference.players.items() if i >> WORKER_SHIFT != 1}
            actions, episodes, count = collector.step(report)
            ended = {}
            if episodes:
                figures = zip(episodes.returns, episodes.lengths, episodes.group_over, strict=True)
                ended = dict(zip(episodes.endings.agent_id, figures, strict=True))
            assert (ended, count) == reference.step(report)
            if report.deciding:
                assert (actions.continuous == -report.deciding.obs[0]).all()
            if storage == "rollouts" and table.transitions >= 25:
                compare(table, reference, closed := np.flatnonzero(table["next"] != NO_ROW))
                learned += table["obs.0"][closed, 0].tolist()
                start_next_rollout(table, [collector])
        if storage == "rollouts":
            learned += table["obs.0"][table["next"] != NO_ROW, 0].tolist()
            assert sorted(learned) == [tag for tag, row in sorted(reference.rows.items()) if row["next"]]
        else:
            assert table.end == len(reference.rows)
            compare(table, reference, range(table.start, table.end))
        assert ("mates" in table.columns) == mates


def test_only_live_agents_act_and_only_the_truncated_one_bootstraps():
    table = Table(64)
    collector = Collector(actor, table)
    lives = {1: (0, 3), 2: (5, 8), 3: (0, 10)}
    for tick in range(11):
        ending = [agent for agent, (_, last) in lives.items() if tick == last]
        living = [agent for agent, (first, last) in lives.items() if first <= tick < last]
        ended = steps_of(ending, ending, terminated=np.array(ending) != 3) if ending else None
        actions, _, _ = collector.step(Report(ended, steps_of(living, living) if living else None))
        assert (actions.continuous[:, 0].tolist() if actions else []) == [-agent for agent in living]
    final = table["next"] == NO_ROW
    assert table.transitions == 3 + 3 + 10
    assert table["obs.0"][final, 0].tolist() == [1, 2, 3]
    assert table["terminated"][final].tolist() == [True, True, False]


def test_a_handed_over_step_is_stored_nowhere_and_the_episode_goes_on():
    table = Table(8)
    collector = Collector(actor, table)
    for tag, destination in enumerate([table, None, table]):
        collector.hand_over(actor, destination)
        collector.step(Report(None, steps_of([7], [tag], reward=1)))
    _, episodes, _ = collector.step(Report(steps_of([7], [3], reward=1, terminated=np.array([True])), None))
    assert table["obs.0"][:, 0].tolist() == [0, 2, 3]
    assert table["next"].tolist() == [NO_ROW, 2, NO_ROW]
    assert episodes.returns.tolist() == [3]


def test_a_decision_made_elsewhere_is_stored_only_if_usable():
    table = Table(8, mates=True)
    collector = Collector(SimpleNamespace(spec=SPEC, memory_size=1), table)
    for tag, usable in enumerate([True, False, True, True]):
        outputs = actor({"obs.0": np.full((1, 1), 10.0 * tag), "memory": np.zeros((1, 1))})
        collector.step(Report(None, steps_of([7], [tag])), Decision(outputs, usable))
    assert table["continuous"][:, 0].tolist() == [0, 20, 30]
    assert table["next"].tolist() == [NO_ROW, 2, NO_ROW]


@pytest.mark.parametrize("mates", [False, True])
def test_memory_levels_off_under_100_000_fresh_ids_of_which_some_vanish(mates):
    table = Table(512, mates=mates)
    collector, sizes, previous = Collector(actor, table), [], np.empty(0, np.int64)
    for tick in range(10_000):
        fresh = np.arange(10 * tick, 10 * tick + 10)
        ending = previous[tick % 8 == 0 :]
        ended = steps_of(ending, terminated=np.ones(len(ending), bool)) if len(ending) else None
        collector.step(Report(ended, steps_of(fresh, group_id=1 + fresh % 10 // 5)))
        previous = fresh
        if table.transitions >= 512:
            sizes.append((len(collector.agents.ids), sum(column.nbytes for column in table.columns.values())))
            start_next_rollout(table, [collector])
    middle, late = (np.max(part, axis=0) for part in np.array_split(sizes, 4)[2:])
    assert (late <= 1.01 * middle).all()
    assert late[0] < 600
    assert not mates or table["mates"].shape[1] < 40
