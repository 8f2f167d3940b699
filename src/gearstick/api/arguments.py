"""Checks on the arguments of public calls."""

from gearstick.core import ConfigError
from gearstick.settings import parse_count


def count(name: str, value: object, least: int = 1) -> int:
    """`value` as a whole number. 1e5 and "100k" will do."""
    try:
        number = parse_count(value)
    except ValueError:
        number = None
    if number is None or number < least:
        raise ConfigError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return number
