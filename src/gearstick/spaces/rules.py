"""Reading an environment's `action_rules`, and refusing those that make no sense or cannot be met."""

import difflib
import graphlib
import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from gearstick.core import NO_OWNER, ActionLayout, Rule, SpaceError
from gearstick.core.actions import OPEN_BOUND
from gearstick.core.rules import Rules, can_add_up

if TYPE_CHECKING:
    from gearstick.spaces.actions import ActionPart

RULES_KEY = "action_rules"
KINDS = ("after", "distinct", "count", "sum")

# Every stored step holds a whole mask, and the network reads all the bounds.
MAX_MASK_SIZE, MAX_BOUNDS_SIZE = 1_000_000, 100_000
# The work of a count is the number of bits times the most ones.
MAX_COUNT_WORK = 100_000
_EXAMPLE = '{"action.doors": {"count": 2}}'


def read_rules(declared: Any, root: "ActionPart", layout: ActionLayout) -> tuple[Rule, ...]:
    """One for each leaf that has columns, or none at all if nothing is declared."""
    leaves = [leaf for leaf in root.leaves() if all(leaf.shape)]
    plain = {leaf.name: Rule(leaf.name, _length(leaf.branches), _length(leaf.dimensions)) for leaf in leaves}
    rules, parts = dict(plain), {part.name: part for part in root.walk()}
    for name, kinds in by_part(declared).items():
        part = _find(name, parts, f"{RULES_KEY} names")
        for kind, value in kinds.items():
            if kind == "after":
                parents = _parents(name, value, parts)
                for leaf in (leaf for leaf in part.leaves() if leaf.name in rules):
                    _check_parents(leaf, parents, layout)
                    after = (*rules[leaf.name].after, *(parent.branches.start for parent in parents))
                    rules[leaf.name] = replace(rules[leaf.name], after=tuple(dict.fromkeys(after)))
            elif found := _READERS[kind](part, value, layout):
                rules[name] = replace(rules[name], **{kind: found})
    if rules == plain:
        return ()
    _check_order(rules, layout)
    _check_sizes(replace(layout, rules=tuple(rules.values())))
    return tuple(rules.values())


def by_part(declared: Any) -> dict[str, dict[str, Any]]:
    """A copy, once its form is seen to be right. A part comes before those within it."""
    if not isinstance(declared := {} if declared is None else declared, Mapping):
        raise SpaceError(f"{RULES_KEY} is {declared!r:.60}. Give a dict by part name, such as {_EXAMPLE}.")
    for name, kinds in declared.items():
        if not (isinstance(name, str) and isinstance(kinds, Mapping)):
            raise SpaceError(f"{RULES_KEY} has {name!r}: {kinds!r:.60}. Give a dict for each part, as in {_EXAMPLE}.")
        if unknown := [kind for kind in kinds if kind not in KINDS]:
            raise SpaceError(f"{RULES_KEY} gives {name} the rule {unknown[0]!r}. Use one of {', '.join(KINDS)}.")
    return {name: dict(declared[name]) for name in sorted(declared)}


def declaration(layout: ActionLayout) -> dict[str, dict[str, Any]]:
    """The layout's rules as an environment would declare them, in plain data."""
    declared = {}
    for rule in layout.rules:
        kinds: dict[str, Any] = {"distinct": True} if rule.distinct else {}
        if rule.after:
            parents = [layout.branches[parent].name for parent in rule.after]
            kinds["after"] = parents if len(parents) > 1 else parents[0]
        for kind, limits in (("count", rule.count), ("sum", rule.sum)):
            if limits:
                kinds[kind] = limits[0] if limits[0] == limits[1] else list(limits)
        if kinds:
            declared[rule.name] = kinds
    return declared


def in_words(limits: tuple[float, float]) -> str:
    return f"{limits[0]:g}" if limits[0] == limits[1] else "{:g} to {:g}".format(*limits)


def _find(name: Any, parts: Mapping[str, "ActionPart"], subject: str) -> "ActionPart":
    if isinstance(name, str) and name in parts:
        return parts[name]
    nearest = difflib.get_close_matches(str(name), parts, n=8, cutoff=0)
    raise SpaceError(f"{subject} {name!r:.60}, which is no part of the action. Use one of {', '.join(nearest)}.")


def _parents(name: str, value: Any, parts: Mapping[str, "ActionPart"]) -> list["ActionPart"]:
    names = value if isinstance(value, list | tuple) else [value]
    parents = [_find(parent, parts, f"{RULES_KEY} puts {name} after") for parent in names]
    if len(set(parents)) < len(parents):
        raise SpaceError(f"{RULES_KEY} puts {name} after {list(names)}. Name each parent once.")
    for parent in parents:
        if not isinstance(parent.space, Discrete):
            fix = f"Name {parent.index.name}" if parent.index else "Make each choice that it depends on a Discrete"
            raise SpaceError(f"{RULES_KEY} puts {name} after {parent.name}, which is {parent.space}. {fix}.")
    return parents


def _check_parents(leaf: "ActionPart", parents: list["ActionPart"], layout: ActionLayout) -> None:
    """A parent must count whenever its child does."""
    owner = (layout.branches[leaf.branches] or layout.dimensions[leaf.dimensions])[0].owner
    arms = [owner]
    while arms[-1] != NO_OWNER:
        arms.append(layout.branches[layout.branch_of_choice[arms[-1]]].owner)
    for parent in parents:
        if layout.branches[parent.branches.start].owner not in arms:
            raise SpaceError(
                f"{RULES_KEY} puts {leaf.name} after {parent.name}, which is chosen only in one arm of a OneOf. "
                "Put both in that arm, or the parent outside the OneOf."
            )


def _distinct(part: "ActionPart", value: Any, layout: ActionLayout) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SpaceError(f"{RULES_KEY} gives {part.name} distinct: {value!r:.60}. Use True.")
    if not value:
        return False
    picks = layout.branches[part.branches]
    if not isinstance(part.space, MultiDiscrete) or len({(pick.size, pick.start) for pick in picks}) != 1:
        raise _wrong_space(part, "distinct", "a MultiDiscrete whose elements have the same choices")
    if len(picks) > picks[0].size:
        raise SpaceError(
            f"{part.name} cannot be distinct: it has {len(picks)} elements, but only {picks[0].size} choices. "
            "Give it more choices, or fewer elements."
        )
    return True


def _count(part: "ActionPart", value: Any, layout: ActionLayout) -> tuple[int, int]:
    if not (isinstance(part.space, MultiBinary) and all(part.shape)):
        raise _wrong_space(part, "count", "a MultiBinary")
    least, most = _limits(part, "count", value, Integral)
    if not 0 <= least <= (bits := _length(part.branches)):
        raise SpaceError(f"{part.name} cannot have {least} ones, as it has {bits} bits. Give a count from 0 to {bits}.")
    if bits * min(most, bits) > MAX_COUNT_WORK:
        raise SpaceError(
            f"{part.name} has {bits:,} bits and a count of up to {most:,}, whose product is over the limit of "
            f"{MAX_COUNT_WORK:,}. Lower the count, or split the part."
        )
    return int(least), int(min(most, bits))


def _sum(part: "ActionPart", value: Any, layout: ActionLayout) -> tuple[float, float]:
    if not (isinstance(part.space, Box) and part.space.low.dtype.kind == "f" and all(part.shape)):
        raise _wrong_space(part, "sum", "a Box of floats")
    least, most = map(float, _limits(part, "sum", value, Real))
    low, high = layout.low[part.dimensions], layout.high[part.dimensions]
    if low.min() <= -OPEN_BOUND:
        raise SpaceError(f"{part.name} is {part.space}, but a sum needs lower bounds. Give every element one.")
    if not can_add_up(low, high, least, most):
        raise SpaceError(
            f"{part.name} cannot add up to {in_words((least, most))}, as its Box allows sums from {low.sum():g} to "
            f"{high.sum():g}. Change the sum or the Box."
        )
    return least, most


_READERS: dict[str, Any] = {"distinct": _distinct, "count": _count, "sum": _sum}


def _limits(part: "ActionPart", kind: str, value: Any, number: type) -> tuple[Any, Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    limits = tuple(value) if isinstance(value, list | tuple) else (value, value)
    are_numbers = all(isinstance(x, number) and not isinstance(x, bool) and abs(x) < 1e30 for x in limits)  # type: ignore[arg-type]
    if not (len(limits) == 2 and are_numbers and limits[0] <= limits[1]):
        wanted = "a whole number" if number is Integral else "a finite number"
        raise SpaceError(f"{RULES_KEY} gives {part.name} {kind}: {value!r:.60}. Give {wanted}, or [least, most].")
    return limits[0], limits[1]


def _wrong_space(part: "ActionPart", kind: str, wanted: str) -> SpaceError:
    return SpaceError(
        f"{part.name} is {part.space}, but the rule {kind} is for {wanted}. Change the rule or the space."
    )


def _check_order(rules: Mapping[str, Rule], layout: ActionLayout) -> None:
    parents = {name: [layout.branches[parent].name for parent in rule.after] for name, rule in rules.items()}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise SpaceError(f"{RULES_KEY} has a cycle: {cycle}. Let one of them be chosen first.") from None


def _check_sizes(layout: ActionLayout) -> None:
    """Two parents of one child come to depend on each other, and those tables count too."""
    parts = Rules(layout).parts
    entries = {part: math.prod(layout.branches[at].size for at in part.given) * part.width for part in parts}
    for subject, is_discrete, limit in (("masks", True, MAX_MASK_SIZE), ("bounds", False, MAX_BOUNDS_SIZE)):
        own = {part: count for part, count in entries.items() if bool(part.sizes) == is_discrete}
        if any(part.given for part in own) and sum(own.values()) > limit:
            largest = max(own, key=lambda part: own[part])
            raise SpaceError(
                f"{largest.rule.name} needs a table of {own[largest]:,} entries, but the limit for all {subject} "
                f"together is {limit:,}. Give it fewer parents or choices, or make the choices in several steps."
            )


def _length(columns: slice) -> int:
    return columns.stop - columns.start
