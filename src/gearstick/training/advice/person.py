"""A person who answers in the terminal. An action is typed as its numbers, in the order of its parts."""

import ast
import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from gearstick.core import ActionTuple, SpaceError, Steps, printable
from gearstick.envs import Codec
from gearstick.spaces.actions import ActionPart
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.structure import COMPOSITES
from gearstick.training.advice.adviser import Adviser, Question, legal_advice

_PROMPT = "Your action (y agrees, Enter passes, q stops the questions): "
_MOST_LINES, _MOST_NUMBERS, _LONGEST_LINE = 30, 64, 2000


class Person(Adviser):
    is_person = True

    def answer(self, question: Question) -> ActionTuple | None:
        codec = question.codec
        try:
            print(printable("\n".join(_describe(question)), keep="\n"))
            while (typed := input(_PROMPT).strip()).lower() not in ("q", "quit"):
                if typed.lower() in ("", "pass"):
                    return None
                try:
                    value = question.proposal if typed.lower() in ("y", "yes") else read_action(typed, codec)
                    return legal_advice(codec, codec.actions.encode([value]), question.state)
                except SpaceError as error:
                    print(f"Not taken: {error}")
        except (EOFError, OSError):  # The input has ended, or the terminal was closed.
            pass
        self.has_left = True
        return None


def read_action(typed: str, codec: Codec) -> Any:
    """A value for the action space. Brackets and commas count as spaces, but a dict is read as Python's."""
    if "{" in typed:
        try:
            return ast.literal_eval(typed)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise SpaceError("that is no dict of plain numbers. Type just the numbers.") from None
    numbers = deque(map(_number, re.findall(r"[^\s,()\[\]]+", typed)))
    value = _take(codec.actions.root, numbers)
    if numbers:
        raise SpaceError(f"that is {len(numbers)} more than the action has numbers. Write decimals with a point.")
    return value


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise SpaceError(f"{word!r:.40} is no number. Type the action as the proposal is shown.") from None


def _take(part: ActionPart, numbers: deque[float]) -> Any:
    if part.index:
        arm = float(_take(part.index, numbers))
        if arm not in part.children:
            raise SpaceError(f"{part.index.name} is {arm:g}, but runs from 0 to {len(part.children) - 1}.")
        return int(arm), _take(part.children[arm], numbers)
    if isinstance(part.space, COMPOSITES):
        return part.assemble([_take(child, numbers) for child in part.children.values()])
    if len(numbers) < (size := math.prod(part.shape)):
        raise SpaceError(f"a number is missing for {part.name}.")
    return np.reshape([numbers.popleft() for _ in range(size)], part.shape)


def _as_typed(part: ActionPart, value: Any) -> str:
    if part.index:
        return f"{value[0]} {_as_typed(part.children[value[0]], value[1])}".strip()
    if isinstance(part.space, COMPOSITES):
        return " ".join(_as_typed(child, value[key]) for key, child in part.children.items())
    return " ".join(f"{number:.4g}" if part.start is None else str(number) for number in np.ravel(value))


def _describe(question: Question) -> Iterator[str]:
    (obs, info, name), actions = question.original, question.codec.actions
    agent = "" if name is None else f", for {name}"
    yield f"\nQuestion {question.number:,} of {question.budget:,}, at step {question.step:,}{agent}"
    yield from _at_most(_values("obs", obs))
    yield from _at_most(_values("info", {key: x for key, x in info.items() if key not in (MASK_KEY, BOUNDS_KEY)}))
    yield "Legal:"
    yield from _at_most(_legal(actions.root, question.state, question.codec))
    for part, rules in question.codec.rules.items():
        yield f"  {part} has the rules {rules}"
    yield f"Proposal: {_as_typed(actions.root, question.proposal)}"


def _at_most(lines: Iterator[str]) -> Iterator[str]:
    for line in islice(lines, _MOST_LINES):
        yield line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..."
    if next(lines, None):
        yield "  ..."


def _values(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _values(f"{name}.{key}", part)
    elif isinstance(value, np.ndarray) and value.ndim > 2 and value.size > _MOST_NUMBERS:
        yield f"  {name}: an array of shape {value.shape}"
    elif isinstance(value, np.ndarray):
        start = f"  {name}: "
        yield start + np.array2string(value, 100, 3, suppress_small=True, prefix=start, threshold=400)
    else:
        yield f"  {name}: {value}"


def _legal(part: ActionPart, state: Steps, codec: Codec, when: str = "") -> Iterator[str]:
    """A line for each number that is to be typed."""
    if part.index:
        yield from _legal(part.index, state, codec, when)
    for key, child in part.children.items():
        yield from _legal(child, state, codec, f" (if {part.index.name} is {key})" if part.index else when)
    if isinstance(part.space, COMPOSITES):
        return
    # A part that comes after others has a row of its mask or bounds for each combination of their choices.
    for row, parents in enumerate(np.ndindex(part.rows)):
        after = f" (after {_parents(part, parents, codec)})" if parents else ""
        for name, allowed in _allowed(part, row, state, codec):
            yield f"  {name}{when}{after}: {allowed}"


def _parents(part: ActionPart, choices: tuple[int, ...], codec: Codec) -> str:
    layout = codec.spec.layout
    parents = [layout.branches[i] for rule in layout.rules if rule.name == part.name for i in rule.after]
    return ", ".join(f"{each.name} {each.start + choice}" for each, choice in zip(parents, choices, strict=True))


def _allowed(part: ActionPart, row: int, state: Steps, codec: Codec) -> Iterator[tuple[str, str]]:
    layout = codec.spec.layout
    low, high = layout.widest if state.low is None or state.high is None else (state.low[0], state.high[0])
    dimensions = layout.dimensions[part.dimensions]
    for at, dimension in enumerate(dimensions, part.bounds.start + row * len(dimensions)):
        yield dimension.name, f"{low[at]:g} to {high[at]:g}" if low[at] <= high[at] else "nothing"
    mask = np.ones(layout.mask_size, bool) if state.mask is None else state.mask[0]
    at = part.mask.start + row * (part.choices.stop - part.choices.start)
    for branch in layout.branches[part.branches]:
        yield branch.name, _in_words(np.flatnonzero(mask[at : at + branch.size]) + branch.start)
        at += branch.size


def _in_words(choices: np.ndarray) -> str:
    runs = np.split(choices, np.flatnonzero(np.diff(choices) > 1) + 1)
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 5 else ", ".join(map(str, run)) for run in runs) or "nothing"
