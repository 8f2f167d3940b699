"""One stream's records from several workers: as a `Report` for the trainer, and back as their actions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from gearstick.core import ActionTuple, Report, Steps, Stream, pack_ids
from gearstick.unity.masks import MaskReader
from gearstick.unity.records import RecordDecoder, Records
from gearstick.unity.replies import check_actions


def stream_of(key: str) -> Stream:
    """The behaviour and team in a key such as "Striker?team=1"."""
    match = re.fullmatch(r"(.*)\?team=(-?\d{1,10})", key, re.DOTALL)
    return Stream(match[1], int(match[2])) if match else Stream(key)


class WorkerRecords(NamedTuple):
    """What one worker sent under one key."""

    worker: int
    key: str
    records: list[bytes]


class Behavior:
    """What the batches of one behaviour share."""

    def __init__(self, name: str, decoder: RecordDecoder) -> None:
        self.name, self.decoder, self.layout = name, decoder, decoder.spec.layout
        self.masks = MaskReader(name, self.layout)


class Batch:
    """One tick of one stream."""

    def __init__(self, behavior: Behavior, parts: list[WorkerRecords]) -> None:
        self._behavior, self._parts = behavior, parts
        worker, _, sent = parts[0]
        workers: Any = worker
        if len(parts) > 1:
            sent = [*chain.from_iterable(part.records for part in parts)]
            workers = np.array([part.worker for part in parts], np.int64).repeat([len(part.records) for part in parts])
        self._records = records = behavior.decoder.decode(sent)
        self._ids = pack_ids(workers, records.agent_id)
        self._group_ids = None
        if np.count_nonzero(records.group_id):
            self._group_ids = np.where(records.group_id != 0, pack_ids(workers, records.group_id), 0)

        # Unity wants an action for every decision. The trainer is shown them all, unless an agent reported twice.
        (self._requested,) = (~records.done).nonzero()
        self._deciding, (ended,) = self._requested, records.done.nonzero()
        if _has_extra_records(self._ids, records.done):
            ended, self._deciding = _drop_extra_records(self._ids, records)
        self.report = Report(self._steps(ended, ending=True), self._steps(self._deciding, ending=False))

    def split(self, actions: ActionTuple | None) -> Iterator[tuple[int, str, ActionTuple]]:
        """The trainer's actions for `report.deciding`, as each worker's list."""
        spec = self._behavior.layout.spec
        actions = actions or spec.empty_action(0)
        check_actions(self._behavior.name, spec, len(self._deciding), actions)
        if len(self._deciding) != len(self._requested):
            actions = self._with_dropped_decisions(actions)
        if len(self._parts) == 1:
            yield self._parts[0].worker, self._parts[0].key, actions
            return
        edges = self._requested.searchsorted([0, *accumulate(len(records) for _, _, records in self._parts)])
        for (worker, key, _), start, end in zip(self._parts, edges, edges[1:], strict=False):
            yield worker, key, ActionTuple(actions.continuous[start:end], actions.discrete[start:end])

    def _steps(self, rows: np.ndarray, *, ending: bool) -> Steps | None:
        def chosen(column: np.ndarray) -> np.ndarray:
            return column if len(rows) == len(column) else column.take(rows, axis=0)

        if not len(rows):
            return None
        records = self._records
        steps = Steps(chosen(self._ids), tuple(map(chosen, records.obs)), chosen(records.reward))
        if ending:  # whose masks are stale
            steps.terminated = ~chosen(records.max_step_reached)
        elif records.forbidden is not None:
            steps.mask = self._behavior.masks.legal_choices(chosen(records.forbidden))
        if self._group_ids is not None:
            steps.group_id = chosen(self._group_ids)
        if self._group_ids is not None or np.count_nonzero(records.group_reward):
            steps.group_reward = chosen(records.group_reward)
        return steps

    def _with_dropped_decisions(self, actions: ActionTuple) -> ActionTuple:
        """Give a harmless action to each decision that the trainer was not shown."""
        filled = self._behavior.layout.spec.empty_action(len(self._requested))
        if self._records.forbidden is not None:
            filled.discrete[:] = self._behavior.layout.first_legal(~self._records.forbidden[self._requested])
        rows = self._requested.searchsorted(self._deciding)
        filled.continuous[rows], filled.discrete[rows] = actions.continuous, actions.discrete
        return filled


def _has_extra_records(ids: np.ndarray, done: np.ndarray) -> bool:
    """Whether some agent's records are anything but one record, or an ending and then a decision."""
    if not np.count_nonzero(done):
        return len(set(ids.tolist())) < len(ids)
    order = ids.argsort(kind="stable")
    ids, done = ids.take(order), done.take(order)
    same_agent, not_a_new_episode = ids[:-1] == ids[1:], done[:-1] <= done[1:]
    return bool(np.count_nonzero(same_agent & not_a_new_episode))


def _drop_extra_records(ids: np.ndarray, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each agent's first ending, and of its decision if that is its last record.

    A game that ends an episode while collecting observations sends a decision and then the ending. That
    decision's action is never carried out, so it is left out, and its rewards move to the next record.
    """
    rows_of = defaultdict(list)
    for row, agent in enumerate(ids.tolist()):
        rows_of[agent].append(row)
    ended, deciding = [], []
    for rows in rows_of.values():
        for row, next_row in pairwise(rows):
            if not records.done[row]:
                records.reward[next_row] += records.reward[row]
                records.group_reward[next_row] += records.group_reward[row]
        ended += [row for row in rows if records.done[row]][:1]
        if not records.done[rows[-1]]:
            deciding.append(rows[-1])
    return np.array(sorted(ended), np.intp), np.array(sorted(deciding), np.intp)
