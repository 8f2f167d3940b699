"""The one collector: it turns a stream's reports into actions, table rows and finished episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearstick.acting.actor import Actor
from gearstick.acting.groups import Groups, Members
from gearstick.acting.roster import NO_GROUP, Roster, locate
from gearstick.acting.states import States
from gearstick.core import WORKER_SHIFT, ActionTuple, Decision, Report, Steps
from gearstick.experience import NO_ROW, Table


class Episodes(NamedTuple):
    """The episodes that ended in one tick."""

    endings: Steps
    returns: np.ndarray
    group_returns: np.ndarray
    lengths: np.ndarray
    group_over: np.ndarray  # bool: no groupmate plays on


class Collector:
    """Agents may appear, vanish and decide on any tick; a lock-step vector environment is one case of that.

    Without a `table` nothing is stored.
    """

    def __init__(self, actor: Actor, table: Table | None = None) -> None:
        self.spec, self.actor, self.table = actor.spec, actor, table
        self.agents = Roster(actor.memory_size)
        self.groups = Groups(self.agents)
        self.outputs: dict[str, np.ndarray] = {}  # of the latest decision
        self._states = States(self.spec)

    def step(self, report: Report, decision: Decision | None = None) -> tuple[ActionTuple | None, Episodes | None, int]:
        """The deciding agents' actions, the episodes that ended, and how many steps were completed.

        A `decision` that was made elsewhere takes the actor's place.
        """
        linked = self.table if self.table is not None and self.table.mates else None
        if linked is not None:
            self.groups.forget_tick()
            self.groups.share_rewards(report)
        # Endings come first: one id can end an episode and begin the next in the same tick.
        episodes = self._end(report.ended) if report.ended else None
        actions, steps = self._decide(report.deciding, decision) if report.deciding else (None, 0)
        if linked is not None:
            self.groups.link(linked, "mates", [self.groups])
            if linked.overlaps:
                self.groups.note_overlaps(linked)
        return actions, episodes, steps + (len(episodes.returns) if episodes else 0)

    def hand_over(self, actor: Actor, table: Table | None) -> None:
        """The episodes go on under another actor. Steps that are under way are stored in neither table."""
        self.actor, self.table = actor, table
        self.agents.row[:] = NO_ROW
        if (missing := actor.memory_size - self.agents.memory.shape[1]) > 0:
            self.agents.memory = np.pad(self.agents.memory, ((0, 0), (0, missing)))

    def abandon(self, workers: Sequence[int] | None = None) -> None:
        """Forget the episodes of these workers, or of all. Their open rows are only ever bootstrapped from."""
        agents = self.agents
        agents.clear(slice(None) if workers is None else np.isin(agents.ids >> WORKER_SHIFT, workers))

    def _end(self, steps: Steps) -> Episodes | None:
        agents, table = self.agents, self.table
        slots, known = agents.find(steps.agent_id)
        lengths = agents.age[slots[known]]
        (playing,) = lengths.nonzero()
        if len(playing) < len(slots):  # An agent can end before it has decided anything.
            return self._end(steps.select(known).select(playing)) if len(playing) else None
        assert steps.terminated is not None
        reward = self._credit(steps, slots, playing)
        group = agents.group[slots]
        if table is not None:
            row = self._states.of(steps, agents.memory.take(slots, 0), table)
            row["reward"], row["terminated"] = reward, steps.terminated
            rows = self._store(table, row, slots)
            if table.mates:
                self.groups.end(slots, rows, steps.terminated)
        returns, group_returns = agents.score[slots], agents.group_score[slots]
        agents.clear(slots)
        group_over = group == NO_GROUP
        if np.count_nonzero(group):
            group_over |= ~locate(np.sort(agents.group), group)[1]
        return Episodes(steps, returns, group_returns, lengths, group_over)

    def _decide(self, steps: Steps, decision: Decision | None) -> tuple[ActionTuple, int]:
        agents, table = self.agents, self.table
        slots = agents.enrol(steps.agent_id)
        age = agents.age[slots]
        agents.age[slots] = age + 1
        (playing,) = age.nonzero()  # An episode's first report has no action to credit.
        reward = self._credit(steps, slots, playing)
        state = self._states.of(steps, agents.memory.take(slots, 0), table)
        self.outputs = outputs = decision.outputs if decision else self.actor.answer(state, steps.agent_id)
        if (memory := outputs["next_memory"]).size:  # An opponent keeps only the policy's, which comes first.
            agents.memory[slots, : memory.shape[1]] = memory
        if steps.group_id is not None:
            if steps.group_reward is not None and table is not None and table.mates:
                self.groups.join(slots, steps.group_id)
            agents.group[slots] = steps.group_id
        if decision and not decision.usable:
            agents.row[slots] = NO_ROW
        elif table is not None:
            row = state | outputs
            del row["scaled"], row["next_memory"]
            row["reward"], row["terminated"], row["age"] = reward, np.zeros(len(slots), bool), age
            agents.row[slots] = rows = self._store(table, row, slots)
            if table.mates:
                self.groups.deciding = Members(agents.group[slots], rows)
        return ActionTuple(outputs["scaled"], outputs["discrete"]), len(playing)

    def _store(self, table: Table, row: dict[str, np.ndarray], slots: np.ndarray) -> np.ndarray:
        if "low" in row and "low" not in table.columns:
            # Bounds may first come in mid-run. Until then, those of the action space held.
            table.columns |= {name: side.repeat(table.capacity, axis=0) for name, side in self._states.widest.items()}
        if table.mates:
            row["mates_reward"] = self.agents.mates_reward[slots]
            self.agents.mates_reward[slots] = 0
        return table.append(row, self.agents.row[slots])

    def _credit(self, steps: Steps, slots: np.ndarray, playing: np.ndarray) -> np.ndarray:
        """Add the rewards at the places `playing` to the running returns. Gives every agent's reward for the table."""
        slots = slots[playing]
        self.agents.score[slots] += steps.reward[playing]
        if steps.group_reward is None:
            return steps.reward
        earned = steps.group_reward[playing]
        self.agents.group_score[slots] += earned
        self.agents.group_total[slots] += earned
        return steps.reward + steps.group_reward


def start_next_rollout(table: Table, collectors: Sequence[Collector]) -> None:
    """Empty `table`, but for the rows whose steps are still under way."""
    rosters = [collector.agents for collector in collectors if collector.table is table]
    kept = np.sort(np.concatenate([np.empty(0, np.int64), *(agents.row[agents.row != NO_ROW] for agents in rosters)]))
    renumbered = table.keep(kept)
    for agents in rosters:
        waiting = agents.row != NO_ROW
        agents.row[waiting] = renumbered[kept.searchsorted(agents.row[waiting])]
