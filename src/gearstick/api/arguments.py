"""Checks on the arguments of public calls."""

import math
from typing import Any

from gearstick.core import ConfigError
from gearstick.settings import parse_count


def count(name: str, value: object, least: int = 1) -> int:
    """`value` as a whole number. 1e5 and "100k" will do."""
    try:
        number = parse_count(value)
    except ValueError as error:
        raise ConfigError(f"{name} is {value!r:.60}: {error}.") from None
    if number < least:
        raise ConfigError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return number


def seconds(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not number > 0:
        raise ConfigError(f"{name} is {value!r}. Give a number of seconds above 0.")
    return number
