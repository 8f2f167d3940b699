"""The faults that a report warns of. Each check gives its evidence in sentences, or None if it cannot be made."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gearstick.reporting.choices import ChoiceNames, Fate, choice_name, fate
from gearstick.reporting.history import History
from gearstick.reporting.levels import Level, first_level, highest_level, last_level, level, level_at, thinned
from gearstick.reporting.wording import amount, counted, percentage, short_count
from gearstick.training.evaluator import EVAL_RETURN

LARGE_KL = 0.1
_ENOUGH_POINTS, _ENOUGH_RETURNS = 6, 4  # Long episodes leave few rows with a return.
_LEAST_CARRIED_OVER = 0.25  # of the gain in training, to held-out episodes
_COLLAPSED_SHARE = 0.05  # of a discrete part's highest entropy
_COLLAPSED_NATS = 3.0  # below a continuous part's first: a spread that is 20 times as narrow
_SOME_ENTROPY = 0.2  # Under this from the start, masks or earlier training left nothing to lose.


class Case(NamedTuple):
    history: History
    peers: Sequence[History]  # every run of this behaviour in the report
    names: ChoiceNames


class Check(NamedTuple):
    title: str
    find: Callable[[Case], list[str] | None]
    needs: str
    advice: str
    is_of_training: bool = True  # The page says so when such a check passes.


def _overfitting(case: Case) -> list[str] | None:
    training, held_out = _curve(case.history, "return", _ENOUGH_RETURNS), _curve(case.history, EVAL_RETURN)
    if training is None or held_out is None or not case.history.is_held_out:
        return None
    start, end = first_level(training), last_level(training)
    if not end.is_above(start):
        return []
    first, best, last = first_level(held_out), highest_level(held_out, 0.15), last_level(held_out, 0.25)
    gain = end.value - start.value

    then = level_at(training, best.steps)
    has_fallen = best.is_above(last) and best.value - last.value > _LEAST_CARRIED_OVER * gain
    if has_fallen and end.is_above(then):
        return [
            f"The held-out return fell from {amount(best.value)} near step {short_count(best.steps)} to "
            f"{amount(last.value)}, while that in training rose from {amount(then.value)} to {amount(end.value)}."
        ]
    # Neither is enough alone: greedy play may be good by the first evaluation, and a held-out task may be harder.
    is_flat = last.value - first.value < _LEAST_CARRIED_OVER * gain
    is_low = end.is_above(last) and last.value < start.value + gain / 2
    if is_flat and is_low:
        return [
            f"The return in training rose from {amount(start.value)} to {amount(end.value)}, but the held-out "
            f"return went from {amount(first.value)} to {amount(last.value)}."
        ]
    return []


def _collapsed_entropy(case: Case) -> list[str] | None:
    """A policy that has solved its task is sure of itself too. So this fires only if the score is poor."""
    history = case.history
    metric = "elo" if "elo" in history.figures else "return"  # Under self-play, returns stay level.
    score = _curve(history, metric)
    # With no `entropy`, the algorithm explores by noise or by epsilon, and its policy is meant to be sure.
    if score is None or "entropy" not in history.figures:
        return None
    parts = [name.removeprefix("entropy/") for name in history.figures if name.startswith("entropy/")]
    collapses = {part: steps for part in parts if (steps := _collapsed_since(history, part)) is not None}
    if not collapses:
        return []
    part = min(collapses, key=collapses.__getitem__)
    rows_before = max(int(score[:, 0].searchsorted(collapses[part])), 1)
    start, end = level(score, 0, min(rows_before, len(score) // 20 + 1)), last_level(score)

    def is_far_better(other: Level) -> bool:
        return other.is_above(end) and other.value - start.value > 2 * (end.value - start.value)

    others = f" (and of {len(collapses) - 1} more)" if len(collapses) > 1 else ""
    found = f"The entropy of {part}{others} has been near its floor since step {short_count(collapses[part])}"
    found += f", and the {'rating' if metric == 'elo' else 'return'} is {amount(end.value)}"
    if is_far_better(best := highest_level(score)):
        return [f"{found}, down from {amount(best.value)}."]
    if not end.is_above(start):
        return [f"{found}, not clearly better than the {amount(start.value)} at the start."]
    for peer in case.peers:
        theirs = _curve(peer, "return") if metric == "return" and history.task and peer.task == history.task else None
        if theirs is not None and is_far_better(last_level(theirs)):
            return [f"{found}, where {peer.name} reached {amount(last_level(theirs).value)}."]
    return []


def _collapsed_since(history: History, part: str) -> float | None:
    """The step since which the part's entropy has stayed low, if that is the last quarter of the run or more."""
    if (curve := _curve(history, f"entropy/{part}")) is None:
        return None
    steps, entropy = thinned(curve).T
    if part not in history.choices:
        is_low = entropy < curve[0, 1] - _COLLAPSED_NATS
    elif (highest := curve[:, 1].max()) > _SOME_ENTROPY:
        is_low = entropy < _COLLAPSED_SHARE * highest
    else:
        return None
    # A stray row, from a rare state, does not end a collapse.
    low_from_here = np.cumsum(is_low[::-1])[::-1] / np.arange(len(is_low), 0, -1)
    since = steps[is_low & (low_from_here >= 0.9)]
    return since[0] if len(since) and since[0] <= 0.75 * steps[-1] else None


def _large_kl(case: Case) -> list[str] | None:
    if (curve := _curve(case.history, "approx_kl")) is None:
        return None
    steps, kl = curve.T
    is_large = kl > LARGE_KL
    # Either often, or so far that a few updates outweigh all the others.
    if is_large.sum() < max(len(kl) / 10, 2) and kl.mean() <= LARGE_KL:
        return []
    return [
        f"approx_kl was above {LARGE_KL} in {percentage(is_large.mean())} of the log, and reached "
        f"{amount(kl.max())} at step {short_count(steps[kl.argmax()])}."
    ]


def _never_made(case: Case) -> list[str] | None:
    history, found = case.history, []
    for part, choices in history.choices.items():
        never = [choice for choice in choices if fate(history, part, choice) is Fate.NEVER_MADE]
        if never:
            listed = ", ".join(choice_name(history, part, choice, case.names) for choice in never)
            found.append(
                f"Of {part}, allowed but never made in the log of {short_count(history.steps)} steps: {listed}."
            )
    return found if history.choices else None


def _unread_cells(case: Case) -> list[str]:
    if not (unread := case.history.unread):
        return []
    column, cell = unread[0]
    return [f"{counted(len(unread), 'cell')} of metrics.csv could not be read, such as {cell!r:.40} under {column}."]


def _curve(history: History, metric: str, least: int = _ENOUGH_POINTS) -> np.ndarray | None:
    curve = history.figures.get(metric)
    return curve if curve is not None and len(curve) >= least else None


CHECKS = (
    Check(
        "Overfitting",
        _overfitting,
        f"{_ENOUGH_POINTS} evaluations in a held-out environment, and {_ENOUGH_RETURNS} rows with a return",
        "What the agent learned does not carry over, unless held-out episodes simply pay less. Train on more varied "
        "data, or give it fewer inputs or a smaller network. best/ holds the policy with the highest held-out return.",
    ),
    Check(
        "Collapsed entropy",
        _collapsed_entropy,
        f"{_ENOUGH_POINTS} rows from an algorithm that learns its own randomness",
        "The agent stopped exploring before it found a good policy. Lower learning_rate, or raise the entropy bonus "
        "(beta in PPO and POCA).",
    ),
    Check(
        "Too large a KL",
        _large_kl,
        f"{_ENOUGH_POINTS} updates of PPO or POCA",
        "Single updates move the policy so far that they undo what it has learned. Lower learning_rate or num_epoch.",
    ),
    Check(
        "A choice never made",
        _never_made,
        "a discrete part in the action",
        "The agent cannot learn the worth of what it never tries. If the run began from a clone or another run, that "
        "policy had left the choice out. Unless you know it to be bad here too, demonstrate it, or start afresh.",
    ),
    Check(
        "Unreadable figures",
        _unread_cells,
        "",
        "They are left out, which may bend the curves. Save the table with plain numbers: no thousands separators, "
        "brackets or units.",
        is_of_training=False,
    ),
)
