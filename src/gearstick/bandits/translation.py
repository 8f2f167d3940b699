"""Between the user's contexts, limits and actions, and the arrays that a method works on."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space

from gearstick.bandits.columns import Columns
from gearstick.bandits.rounds import Arrays
from gearstick.core import ActionTuple, SpaceError
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import RowError, describe, is_rows, part_of, snapshot
from gearstick.spaces.codec import Codec
from gearstick.spaces.structure import subspaces
from gearstick.spaces.warn_once import WarnOnce


class Translator:
    """With `columns`, contexts and actions are as a log had them, and not as the spaces number them."""

    def __init__(self, codec: Codec, columns: Columns | None = None) -> None:
        self.codec, self.columns, self._warn = codec, columns, WarnOnce()
        layout = codec.actions.layout
        widest = {"mask": np.ones(layout.choice_count, bool), "low": layout.low, "high": layout.high}
        self._widest = {name: side[None] for name, side in widest.items() if side.size}

    @classmethod
    def of(cls, context_space: Space, action_space: Space) -> Self:
        with _in_our_words(single=True):
            return cls(Codec.of(context_space, action_space))

    @classmethod
    def of_columns(cls, columns: Columns) -> Self:
        return cls(Codec.of(columns.context_space, columns.action_space), columns)

    def read(self, contexts: Any, mask: Any, bounds: Any, *, single: bool) -> tuple[Arrays, Bounds | None]:
        """A batch with all its limits, and the bounds in full precision."""
        if single:
            contexts = [snapshot(contexts)]
            mask, bounds = (None if each is None else [snapshot(each)] for each in (mask, bounds))
        with _in_our_words(single=single):
            count = 1 if single else self._count(contexts)
            if self.columns:
                contexts = self.columns.contexts(contexts, self._warn)
                mask, bounds = self.columns.by_action(mask), self.columns.by_action(bounds)
            steps, exact = self.codec.encode_batch(
                np.arange(count), contexts, np.zeros(count), mask, bounds, self._warn
            )
        self.codec = self.codec.having_seen(steps)
        batch = {f"obs.{i}": values for i, values in enumerate(steps.obs)}
        for name, widest in self._widest.items():
            given = getattr(steps, name)
            batch[name] = widest.repeat(count, 0) if given is None else given
        return batch, exact

    def _count(self, contexts: Any) -> int:
        first, space = contexts, self.codec.observation_space
        if self.columns and isinstance(first, Mapping):
            first = next(iter(first.values()), ())
        while not self.columns and subspaces(space) and not is_rows(first) and isinstance(first, Mapping | tuple):
            key, space = next(iter(subspaces(space).items()))
            first = part_of(first, key, "obs")
        if isinstance(first, str) or not hasattr(first, "__len__") or not np.shape(first[:1]) or not len(first):
            raise SpaceError(f"contexts {describe(first)}, which is no batch. Give everything a leading axis.")
        return len(first)

    def read_action(self, action: Any) -> Arrays:
        """One action, as a batch."""
        with _in_our_words(single=True):
            if self.columns:
                given = self.columns.by_action([action])
                return self.read_actions(
                    {each.name: part_of(given, each.name, "action") for each in self.columns.action}
                )
            actions = self.codec.actions.encode([action])
        return _without_empty({"discrete": actions.discrete.astype(np.int64), "scaled": actions.continuous})

    def read_actions(self, table: Mapping[str, Any]) -> Arrays:
        """The actions of a log's rows. A label that the log lacked comes after all the others."""
        assert self.columns
        discrete = [each.encode(table[each.name]) for each in self.columns.action if each.labels]
        scaled = [each.encode(table[each.name]) for each in self.columns.action if not each.labels]
        return _without_empty({"discrete": np.array(discrete, np.int64).T, "scaled": np.array(scaled, np.float32).T})

    def is_within_bounds(self, batch: Arrays) -> bool:
        """Whether the one action of `batch` is."""
        layout, action = self.codec.actions.layout, ActionTuple(batch.get("scaled"), batch.get("discrete"))
        if (action.discrete >= layout.sizes).any():
            return False
        inside = (batch.get("low", 0) <= action.continuous) & (action.continuous <= batch.get("high", 0))
        return bool((inside | ~layout.in_force(action.discrete)[1]).all())

    def write(self, halves: Arrays, bounds: Bounds | None, *, single: bool) -> Any:
        actions = ActionTuple(halves.get("scaled"), halves.get("discrete"))
        if not self.columns:
            decoded = self.codec.actions.decode(actions, bounds, batched=not single)
            return decoded[0] if single else decoded
        values = self.columns.actions(self.codec.actions.decode(actions, bounds, batched=True))
        if not single:
            return values
        return {name: each.item() for name, each in values.items()} if isinstance(values, dict) else values.item()

    def to_json(self) -> dict[str, Any]:
        return {"codec": self.codec.to_json(), "columns": self.columns and self.columns.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(Codec.from_json(data["codec"]), data["columns"] and Columns.from_json(data["columns"]))


def _without_empty(halves: Arrays) -> Arrays:
    return {name: np.ascontiguousarray(half) for name, half in halves.items() if half.size}


@contextmanager
def _in_our_words(*, single: bool) -> Iterator[None]:
    """The codec speaks of environments."""
    try:
        yield
    except SpaceError as error:
        message = re.sub(r"\bobs\b", "context", str(error)).replace(", or end the episode", "")
        place = f"In row {error.row} of the batch: " if isinstance(error, RowError) and not single else ""
        raise SpaceError(place + message) from None
