"""What the collector remembers about each live agent, as arrays sorted by id."""

import numpy as np

from gearstick.experience import NO_ROW

NO_GROUP = 0
# An agent can vanish without an ending. One that sits out this many ticks is taken to be gone.
_PATIENCE = 4096


def locate(listed: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each of `wanted` in the sorted array `listed`, and whether it is really there."""
    if not len(listed):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    places = listed[:-1].searchsorted(wanted)  # A value beyond the last gets the last place.
    return places, listed[places] == wanted


class Roster:
    """An agent's slot is its index in every array. Slots move only when `enrol` meets a new id."""

    _COLUMNS = (
        *("ids", "row", "age", "score", "group_score", "seen", "memory"),
        *("group", "mates_reward", "missed", "group_total"),
    )

    def __init__(self, memory_size: int) -> None:
        self.ids = np.empty(0, np.int64)
        self.row = np.empty(0, np.int64)  # its open row in the table
        self.age = np.empty(0, np.int64)  # decisions made in this episode; 0 between episodes
        self.score = np.empty(0, np.float64)
        self.group_score = np.empty(0, np.float64)
        self.seen = np.empty(0, np.int64)  # the tick of its last decision
        self.memory = np.empty((0, memory_size), np.float32)
        self.group = np.empty(0, np.int64)  # NO_GROUP between episodes
        self.mates_reward = np.empty(0, np.float32)  # earned by its groupmates since its last report
        self.missed = np.empty(0, np.int64)  # ticks in which they have reported since
        self.group_total = np.empty(0, np.float64)  # its group's reward up to its last report, even before it joined
        self._tick = 0
        self._last_ids, self._last_slots = b"", np.empty(0, np.int64)

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots of `ids`, and whether each is really there."""
        return locate(self.ids, ids)

    def enrol(self, ids: np.ndarray) -> np.ndarray:
        """The slots of this tick's deciding agents, adding those who are new."""
        # In lock-step environments the same agents report on every tick.
        if (key := ids.tobytes()) != self._last_ids:
            slots, known = self.find(ids)
            if np.count_nonzero(known) < len(ids):
                stay = (self.age > 0) & (self.seen > self._tick - _PATIENCE)
                stay[slots[known]] = True
                self._rebuild(stay.nonzero()[0], ids[~known])
                slots = self.ids.searchsorted(ids)
            self._last_ids, self._last_slots = key, slots
        self._tick += 1
        self.seen[self._last_slots] = self._tick
        return self._last_slots

    def clear(self, slots: np.ndarray | slice) -> None:
        """Put these agents between episodes."""
        self.row[slots] = NO_ROW
        self.age[slots] = self.score[slots] = self.group_score[slots] = self.group_total[slots] = 0
        self.mates_reward[slots] = self.missed[slots] = 0
        self.group[slots] = NO_GROUP
        if self.memory.size:
            self.memory[slots] = 0

    def _rebuild(self, stay: np.ndarray, new_ids: np.ndarray) -> None:
        order = np.concatenate([self.ids[stay], new_ids]).argsort(kind="stable")
        for name in self._COLUMNS:
            column = getattr(self, name)
            fresh = np.full((len(new_ids), *column.shape[1:]), NO_ROW if name == "row" else 0, column.dtype)
            setattr(self, name, np.concatenate([column[stay], new_ids if name == "ids" else fresh])[order])
