"""Groupmates as row links: each new row points at the latest row of every other member of its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearstick.acting.roster import NO_GROUP, Roster
from gearstick.core import Report
from gearstick.experience import NO_ROW, Table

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
        self._ended_totals = np.empty(0)

    def end(self, slots: np.ndarray, rows: np.ndarray, terminated: np.ndarray) -> None:
        """These members have ended in `rows`. Call it before the roster forgets them."""
        self.ended = Members(self._agents.group[slots], rows)
        self.truncated = self.ended.select(~terminated)
        self._ended_totals = self._agents.group_total[slots]

    def join(self, slots: np.ndarray, groups: np.ndarray) -> None:
        """Those who are new to their group take its total from the mate that reported last."""
        agents = self._agents
        joining = agents.group[slots] != groups
        if not joining.any():
            return
        settled = np.ones(len(agents.ids), bool)
        settled[slots[joining]] = False
        group = np.concatenate([agents.group[settled], self.ended.group])
        totals = np.concatenate([agents.group_total[settled], self._ended_totals, [0.0]])  # The last serves NO_ROW.
        reported = np.concatenate([agents.seen[settled], np.full(len(self.ended.row), agents.seen.max())])
        in_order = reported.argsort(kind="stable")
        latest = Members(group[in_order], np.arange(len(group))).rows_of(groups[joining]).max(1, initial=NO_ROW)
        agents.group_total[slots[joining]] = totals[np.append(in_order, NO_ROW)[latest]]

    def share_rewards(self, report: Report) -> None:
        """Credit each member with what its mates earned in this tick. Call it before the roster changes."""
        agents = self._agents
        earned, reported = np.zeros(len(agents.ids)), np.zeros(len(agents.ids), bool)
        # Endings are written last, as the first report of a next episode earns nothing.
        for steps in filter(None, (report.deciding, report.ended)):
            slots, known = agents.find(steps.agent_id)
            earned[slots[known]], reported[slots[known]] = steps.reward[known], True
        (members,) = (agents.group != NO_GROUP).nonzero()
        earned, reported, group_ids = earned[members], reported[members], agents.group[members]
        group = np.sort(group_ids).searchsorted(group_ids)  # a small number for each group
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

    def note_overlaps(self, table: Table) -> None:
        """Write the "overlap" of this tick's final rows, once they are linked.

        A member that ends between two decisions of its heir, the mate with the latest row, has already been credited
        with part of what the heir will report for that step: the mates' rewards so far, and the group's.
        """
        if "overlap" not in table.columns:
            table.columns["overlap"] = np.zeros(table.capacity, np.float32)
        if not len(rows := self.ended.row):
            return
        agents, heir = self._agents, table.get("mates", rows).max(1, initial=NO_ROW)
        by_row = agents.row.argsort()
        slots = by_row.take(agents.row[by_row].searchsorted(heir), mode="clip")
        overlap = agents.mates_reward[slots] + self._ended_totals - agents.group_total[slots]
        table.columns["overlap"][rows] = np.where((heir != NO_ROW) & (heir < rows[0]), overlap, 0)

    def _playing(self) -> Members:
        agents = self._agents
        return Members(agents.group, agents.row).select(agents.row != NO_ROW)

    def _surviving(self) -> Members:
        agents = self._agents
        staying = agents.row != NO_ROW
        if len(self.deciding.row):  # Those who began in this tick belong to the group's next episode.
            staying &= (agents.age > 1) | (agents.row < self.deciding.row[0])
        return Members.join([Members(agents.group, agents.row).select(staying), self.truncated])
