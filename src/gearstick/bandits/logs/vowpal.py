"""Vowpal Wabbit's text: `ca action:cost:density | features`, and without `ca` for a choice among several."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gearstick.bandits.logs.table import Table, check_size
from gearstick.core import ConfigError

ACTION, REWARD, DENSITY = "action", "reward", "density"
_NUMBER = r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)"
LABEL = re.compile(rf"(ca[ \t]+)?{_NUMBER}:{_NUMBER}:{_NUMBER}(?:[ \t]+(?:'[^\s|]*[ \t]*|[^\s|:]*))?\|")


def read_vowpal(name: str, text: str) -> Table:
    """The reward is minus the cost. A feature in a namespace is called `namespace^feature`."""
    check_size(name, text.count("\n"), 1)
    numbers: list[int] = []
    # For each column, its rows and its values.
    entries: dict[str, tuple[array, array]] = defaultdict(lambda: (array("q"), array("d")))
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line:
            continue
        try:
            for column, value in _read_line(line):
                entries[column][0].append(len(numbers))
                entries[column][1].append(value)
        except ValueError as error:
            raise ConfigError(f"{name}, line {number}: {error!s:.200}.") from None
        numbers.append(number)
        check_size(name, len(numbers), len(entries))
    # A feature that a line repeats adds up, and one that it lacks is 0.
    frame = pd.DataFrame({column: np.bincount(*entry, minlength=len(numbers)) for column, entry in entries.items()})
    if len(frame) and not text.lstrip().startswith("ca"):
        frame[ACTION] = pd.Categorical(frame[ACTION])
    return Table(name, frame, lambda row: f"line {numbers[row]}", sparse=True)


def _read_line(line: str) -> Iterator[tuple[str, float]]:
    if not (label := LABEL.match(line)):
        raise ValueError("expected `ca action:cost:density | features`, or `action:cost:probability | features`")
    yield from {ACTION: float(label[2]), REWARD: 0 - float(label[3]), DENSITY: float(label[4])}.items()
    for section in line[label.end() :].split("|"):
        words = section.split()
        namespace, weight = _weighted(words.pop(0)) if section[:1].strip() else ("", 1.0)
        for feature, value in map(_weighted, words):
            is_qualified = namespace or feature.casefold() in (ACTION, REWARD, DENSITY)
            yield f"{namespace}^{feature}" if is_qualified else feature, weight * value


def _weighted(word: str) -> tuple[str, float]:
    name, colon, value = word.partition(":")
    if colon and not re.fullmatch(_NUMBER, value):
        raise ValueError(f"{word!r} is not name:number. Write a category as name=value")
    return name, float(value) if colon else 1.0
