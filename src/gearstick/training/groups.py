"""Groupmates as row links: each new row points at the latest row of every other member of its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearstick.core import Report
from gearstick.experience import NO_ROW, Table
from gearstick.training.roster import NO_GROUP, Roster

# A member can vanish without an ending. It leaves its group once the others have reported this often without it.
_MOST_MISSED = 256


class Members(NamedTuple):
    """Some agents' groups and rows, each (N,)."""

    group: np.ndarray
    row: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Members"]) -> "Members":
        return cls(*map(np.concatenate, zip(NOBODY, *parts, strict=True)))

    def select(self, index: np.ndarray) -> "Members":
        return Members(self.group[index], self.row[index])

    def rows_of(self, groups: np.ndarray) -> np.ndarray:
        """(len(groups), largest group), padded with NO_ROW."""
        listed = self.select(self.group.argsort(kind="stable"))
        first = listed.group.searchsorted(groups)
        sizes = (listed.group.searchsorted(groups, "right") - first) * (groups != NO_GROUP)
        places = np.arange(sizes.max(initial=0))
        return np.where(places < sizes[:, None], listed.row.take(first[:, None] + places, mode="clip"), NO_ROW)


NOBODY = Members(np.empty(0, np.int64), np.empty(0, np.int64))


class Groups:
    """The groups of one stream, and the rows that its latest tick added.

    A deciding agent's mates are the members that are playing. An ending agent's mates are those whose
    future is still worth something: the members that play on, and those cut short in the same tick.
    """

    def __init__(self, agents: Roster) -> None:
        self._agents = agents
        self.forget_tick()

    def forget_tick(self) -> None:
        self.deciding = self.ended = self.truncated = NOBODY

    def share_rewards(self, report: Report) -> None:
        """Credit each member with what its mates earned in this tick. Call it before the roster changes."""
        agents = self._agents
        earned, reported = np.zeros(len(agents.ids)), np.zeros(len(agents.ids), bool)
        # Endings are written last, as the first report of a next episode earns nothing.
        for steps in filter(None, (report.deciding, report.ended)):
            slots, known = agents.find(steps.agent_id)
            earned[slots[known]], reported[slots[known]] = steps.reward[known], True
        members = np.flatnonzero(agents.group != NO_GROUP)
        earned, reported = earned[members], reported[members]
        group = np.unique(agents.group[members], return_inverse=True)[1]
        agents.mates_reward[members] += np.bincount(group, earned)[group] - earned
        missed = (agents.missed[members] + (np.bincount(group, reported)[group] > 0)) * ~reported
        agents.missed[members] = missed
        agents.group[members[missed > _MOST_MISSED]] = NO_GROUP

    def link(self, table: Table, column: str, streams: Sequence["Groups"]) -> None:
        """Point this tick's rows at their mates among `streams`, whose rows all lie in one table."""
        for own, members in ((self.deciding, Groups._playing), (self.ended, Groups._surviving)):
            if len(own.row):
                rows = Members.join([members(stream) for stream in streams]).rows_of(own.group)
                if self in streams:
                    rows[rows == own.row[:, None]] = NO_ROW
                    rows = -np.sort(-rows)[:, : (rows != NO_ROW).sum(1).max()]
                table.link(column, own.row, rows)

    def _playing(self) -> Members:
        agents = self._agents
        return Members(agents.group, agents.row).select(agents.row != NO_ROW)

    def _surviving(self) -> Members:
        agents = self._agents
        staying = agents.row != NO_ROW
        if len(self.deciding.row):  # Those who began in this tick belong to the group's next episode.
            staying &= (agents.age > 1) | (agents.row < self.deciding.row[0])
        return Members.join([Members(agents.group, agents.row).select(staying), self.truncated])
