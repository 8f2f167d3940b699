"""What the collector remembers about each live agent, as arrays sorted by id."""

import numpy as np

from gearstick.experience import NO_ROW

NO_GROUP = 0
# An agent can vanish without an ending. One that sits out this many ticks is taken to be gone.
_PATIENCE = 4096

# One record for each agent, so that a single write clears all of it.
_EPISODE = np.dtype(
    [
        ("row", np.int64),  # its open row in the table
        ("age", np.int64),  # decisions made in this episode; 0 between episodes
        ("score", np.float64),
        ("group_score", np.float64),
        ("group", np.int64),
        ("mates_reward", np.float32),  # earned by its groupmates since its last report
        ("missed", np.int64),  # ticks in which they have reported since
        ("group_total", np.float64),  # its group's reward up to its last report, even before it joined
    ],
    align=True,
)
_BETWEEN_EPISODES = np.zeros(1, _EPISODE)
_BETWEEN_EPISODES["row"], _BETWEEN_EPISODES["group"] = NO_ROW, NO_GROUP


def locate(listed: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each of `wanted` in the sorted array `listed`, and whether it is really there."""
    if not len(listed):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    places = listed[:-1].searchsorted(wanted)  # A value beyond the last gets the last place.
    return places, listed[places] == wanted


class Roster:
    """An agent's slot is its index in every array. Slots move only when `enrol` meets a new id."""

    def __init__(self, memory_size: int) -> None:
        self.ids = np.empty(0, np.int64)
        self.seen = np.empty(0, np.int64)  # the tick of its last decision
        self.memory = np.empty((0, memory_size), np.float32)
        self._hold(np.empty(0, _EPISODE))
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

    def clear(self, slots: np.ndarray) -> None:
        """Put these agents between episodes."""
        self._episodes.put(slots, _BETWEEN_EPISODES)
        if self.memory.size:
            self.memory[slots] = 0

    def _rebuild(self, stay: np.ndarray, new_ids: np.ndarray) -> None:
        staying_ids = self.ids[stay]
        self.ids = np.concatenate([staying_ids, new_ids])
        self.ids.sort()
        count, moved = len(self.ids), self.ids.searchsorted(staying_ids)
        seen, memory = np.zeros(count, np.int64), np.zeros((count, self.memory.shape[1]), np.float32)
        seen[moved], memory[moved] = self.seen[stay], self.memory.take(stay, 0)
        self.seen, self.memory = seen, memory
        episodes = _BETWEEN_EPISODES.repeat(count)
        episodes.put(moved, self._episodes.take(stay))
        self._hold(episodes)

    def _hold(self, episodes: np.ndarray) -> None:
        self._episodes = episodes
        self.row, self.age, self.score = episodes["row"], episodes["age"], episodes["score"]
        self.group, self.group_score = episodes["group"], episodes["group_score"]
        self.mates_reward, self.missed = episodes["mates_reward"], episodes["missed"]
        self.group_total = episodes["group_total"]
