"""What a wrapper makes of an environment's rules, and of the tables in its masks and bounds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gearstick.core import SpaceError
from gearstick.spaces.actions import ActionCodec, ActionPart, Bounds
from gearstick.spaces.obeying import faults
from gearstick.spaces.rules import RULES_KEY, declaration
from gearstick.wrappers.parts import FewerChoices, Flat, Limits, Transform


class RuledParts:
    """`rules` are those of the new space. A part that comes after others is transformed row by row.

    Choices that are flattened together lose their rules, and the mask of their combinations takes those over.
    """

    def __init__(self, inner: ActionCodec, transforms: Mapping[ActionPart, Transform], wrapper: str) -> None:
        self._inner, self._transforms = inner, transforms
        self._parents = {rule.name: rule.after for rule in inner.layout.rules}
        self._pieces = list(self._pieces_of(inner.root))
        self._flattened: dict[ActionPart, ActionCodec] = {}
        self.rules = declaration(inner.layout)
        for part, transform in transforms.items():
            names = {leaf.name for leaf in part.leaves()}
            own = {name: kinds for name, kinds in self.rules.items() if names & {name, *_after(kinds)}}
            if not own or _keeps_rules(part, transform, own.get(part.name, {})):
                continue
            if not _can_flatten(part, transform, own):
                raise SpaceError(
                    f"{wrapper} cannot change {part.name}, because of the {RULES_KEY} for {', '.join(own)}. "
                    "Change another part, or declare rules for the new space by wrapping it in WithRules."
                )
            self._flattened[part] = ActionCodec(part.space, _from_root(part, own))
            self.rules = {name: kinds for name, kinds in self.rules.items() if name not in own}

    def mask(self, limits: Limits) -> np.ndarray:
        """The flat mask of the new space."""
        masks = []
        for part in self._pieces:
            transform, tables = self._transforms.get(part), self._tables(part, limits)
            if part in self._flattened:
                masks.append(self._legal_combinations(part, tables.mask))
            elif transform:
                masks += [transform.mask(Limits(*row)) for row in zip(*tables, strict=True)]
            else:
                masks.append(tables.mask.ravel())
        return np.concatenate(masks)

    def bounds(self, limits: Limits) -> Bounds:
        """Its flat bounds."""
        sides = []
        for part in self._pieces:
            kept = self._transforms[part].dimensions if part in self._transforms else slice(None)
            sides.append([side[:, kept].ravel() for side in self._tables(part, limits)[1:]])
        return Bounds(*map(np.concatenate, zip(*sides, strict=True)))

    def after(self, action: Any, limits: Limits) -> Limits:
        """The rows of `limits` that hold after the choices of `action`, which is in the environment's own space."""
        rules, discrete = self._inner.rules, self._inner.encode([action]).discrete
        assert rules
        mask = limits.mask[rules.mask_columns(np, discrete)[0]] if limits.mask.size else limits.mask
        return Limits(mask, *(side[0] for side in rules.bounds_after(discrete, limits.low[None], limits.high[None])))

    def _tables(self, part: ActionPart, limits: Limits) -> Limits:
        """(rows, width) each, without the rows of choices that the wrapper removes."""
        rows = np.arange(math.prod(part.rows)).reshape(part.rows)
        for transform in self._transforms.values():
            if isinstance(transform, FewerChoices) and transform.part.branches.start in self._parents.get(
                part.name, ()
            ):
                rows = rows.take(transform.kept, self._parents[part.name].index(transform.part.branches.start))
        flat = limits.mask[part.mask], limits.low[part.bounds], limits.high[part.bounds]
        return Limits(*(each.reshape(math.prod(part.rows), -1)[rows.ravel()] for each in flat))

    def _legal_combinations(self, part: ActionPart, mask: np.ndarray) -> np.ndarray:
        codec, flat = self._flattened[part], self._transforms[part]
        assert codec.rules and isinstance(flat, Flat)
        discrete = flat.combinations.clip(min=0)
        values = np.zeros((len(discrete), len(codec.layout.dimensions)))
        found = faults(codec.rules, discrete, values, np.broadcast_to(mask, (len(discrete), mask.size)))
        return ~np.any([wrong for *_, wrong in found], axis=0)

    def _pieces_of(self, part: ActionPart) -> Iterator[ActionPart]:
        """The parts that are transformed and the other leaves, in the order of the columns."""
        if part in self._transforms or not part.children:
            yield part
            return
        for inner in filter(None, (part.index, *part.children.values())):
            yield from self._pieces_of(inner)


def _after(kinds: Mapping[str, Any]) -> list[str]:
    after = kinds.get("after", [])
    return [after] if isinstance(after, str) else after


def _keeps_rules(part: ActionPart, transform: Transform, kinds: Mapping[str, Any]) -> bool:
    """Whether a leaf is still the same leaf, as far as its own rules and its children go."""
    stays_a_box = isinstance(transform.space, Box)
    return not part.children and kinds.keys() <= ({"after", "sum"} if stays_a_box else {"after"})


def _can_flatten(part: ActionPart, transform: Transform, rules: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether the rules are all among the part's own choices."""
    choices = {leaf.name for leaf in part.leaves() if not isinstance(leaf.space, Box)}
    return isinstance(transform, Flat) and all({name, *_after(kinds)} <= choices for name, kinds in rules.items())


def _from_root(part: ActionPart, rules: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """The rules within `part`, named as if it were the whole action."""

    def renamed(name: str) -> str:
        return name.replace(part.name, "action", 1)

    return {renamed(name): {**kinds, "after": list(map(renamed, _after(kinds)))} for name, kinds in rules.items()}
