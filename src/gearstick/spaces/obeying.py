"""Checks under rules: that a mask and bounds leave some action legal, and that a given action is."""

import numpy as np

from gearstick.core.rules import FEW_PICKS, MOST_SUBSET_ENTRIES, Outlook, Part, Rules
from gearstick.spaces.batches import RowError, all_true
from gearstick.spaces.rules import in_words

# How far a person's or a program's shares may miss their sum, as a part of their size.
_SUM_TOLERANCE = 1e-4


def check_possible(rules: Rules, mask: np.ndarray | None, low: np.ndarray | None, high: np.ndarray | None) -> None:
    """Raises `RowError` for an agent that has no legal action. It has reported a flat mask, flat bounds or both."""
    if mask is None:
        assert low is not None
        mask = np.ones((len(low), rules.layout.mask_size), bool)
    else:
        _check_picks_alike(rules, mask)
    outlook = rules.look_ahead(np, mask, low, high)
    for part, possible in outlook.possible.items():
        if rules.is_root(part) and not all_true(possible):
            row = int(possible.argmin())
            if part.sizes:
                cause = _why_no_choice(rules, part, outlook, mask[row], row)
            else:
                assert low is not None and high is not None
                cause = _why_no_value(part, low[row, part.table], high[row, part.table])
            raise RowError(f"{cause} Leave something legal, or end the episode.", row)


def _check_picks_alike(rules: Rules, mask: np.ndarray) -> None:
    for part in rules.parts:
        if part.rule.distinct and not part.picks_may_differ:
            picks = mask[:, part.table].reshape(len(mask), -1, len(part.sizes), part.sizes[0])
            if not all_true(alike := picks == picks[:, :, :1]):
                raise RowError(
                    f"The action mask differs between the elements of {part.rule.name}. Under distinct it may do so "
                    f"for up to {FEW_PICKS} elements, or while 2^elements × choices × rows is at most "
                    f"{MOST_SUBSET_ENTRIES:,}. Give them one mask.",
                    alike.all((1, 2, 3)).argmin(),
                )


def _why_no_choice(rules: Rules, part: Part, outlook: Outlook, mask: np.ndarray, row: int) -> str:
    name, own = part.rule.name, mask[part.table]
    if part.rule.distinct:
        values = own.reshape(len(part.sizes), -1).any(0).sum()
        return f"The action mask leaves {name} {values} values, from which {len(part.sizes)} cannot all differ."
    if not all(choices.any() for choices in np.split(own, np.cumsum(part.sizes)[:-1])):
        return f"The action mask leaves nothing legal for {name}."
    if part.rule.count:
        fewest, most = (~own[0::2]).sum(), own[1::2].sum()
        return (
            f"{name} needs a count of {in_words(part.rule.count)}, but its mask allows {in_words((fewest, most))}. "
            "In such a mask 0 and 1 force a bit, and 2 leaves it free."
        )
    stuck = [other for other, possible in outlook.possible.items() if other is not part and not possible[row].all()]
    names = " or ".join(_with_rule(other) for other in reversed(stuck) if rules.root_of(other) is part)
    return f"Every legal choice of {name} leaves nothing legal for {names}."


def _why_no_value(part: Part, low: np.ndarray, high: np.ndarray) -> str:
    if part.rule.sum and (low <= high).all():
        reach = in_words((low.sum(), high.sum()))
        return f"{part.rule.name} needs a sum of {in_words(part.rule.sum)}, but its action_bounds allow {reach}."
    return f"The action_bounds leave no value of its Box for {part.rule.name}."


def _with_rule(part: Part) -> str:
    rule = part.rule
    limits = f"count {in_words(rule.count)}" if rule.count else f"sum {in_words(rule.sum)}" if rule.sum else ""
    return f"{rule.name} ({limits or 'distinct'})" if limits or rule.distinct else rule.name


def check_obeyed(rules: Rules, discrete: np.ndarray, continuous: np.ndarray, mask: np.ndarray | None) -> None:
    """Raises `RowError` for an action that breaks a rule or its flat mask. Bounds are the caller's to clip to."""
    for part, fault, wrong in faults(rules, discrete, continuous, mask):
        if wrong.any():
            raise RowError(f"{part.rule.name} {fault}.", wrong.argmax())


def faults(
    rules: Rules, discrete: np.ndarray, continuous: np.ndarray, mask: np.ndarray | None
) -> list[tuple[Part, str, np.ndarray]]:
    """Each way in which a part can be wrong, in words, and the rows (N,) in which it is so and counts."""
    layout, found = rules.layout, []
    branches, dimensions = layout.in_force(discrete)
    if mask is not None and layout.branches:
        columns = np.take_along_axis(rules.mask_columns(np, discrete), discrete + layout.starts, 1)
        masked = ~np.take_along_axis(mask, columns, 1)
    for part in rules.parts:
        rule, choices, values = part.rule, discrete[:, part.branches], continuous[:, part.dimensions].astype(float)
        checks = {}
        if mask is not None and part.sizes:
            checks["is ruled out by the mask"] = masked[:, part.branches].any(1)
        if rule.distinct:
            checks["has a value twice, but must be distinct"] = (np.diff(np.sort(choices)) == 0).any(1)
        if rule.count:
            checks[f"does not have a count of {in_words(rule.count)}"] = _outside(choices.sum(1), rule.count, 0)
        if rule.sum:
            tolerance = _SUM_TOLERANCE * abs(values).sum(1)
            checks[f"does not add up to {in_words(rule.sum)}"] = _outside(values.sum(1), rule.sum, tolerance)
        counts = branches[:, part.branches.start] if part.sizes else dimensions[:, part.dimensions.start]
        found += [(part, fault, wrong & counts) for fault, wrong in checks.items()]
    return found


def _outside(totals: np.ndarray, limits: tuple[float, float], tolerance: np.ndarray | float) -> np.ndarray:
    return (totals < limits[0] - tolerance) | (totals > limits[1] + tolerance)
