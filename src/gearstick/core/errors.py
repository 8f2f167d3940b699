"""Errors that a user can cause. Each message names the place, the cause and the fix.

A message writes an argument of a Python call as `name=` or `name=True`. The command shows that as --name.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from gearstick.core.text import printable

logger = logging.getLogger(__name__)


class GearstickError(Exception):
    """The base of every error that a user can cause."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n\t")


class ConfigError(GearstickError, ValueError):
    """A setting, flag or argument is wrong."""


class SpaceError(GearstickError, ValueError):
    """A space is unsupported, or a value does not fit its space."""


class EnvError(GearstickError):
    """An environment cannot be made, has failed, or has reported something impossible."""


class StorageError(GearstickError):
    """A run, checkpoint, model or recording cannot be read or written."""


@contextmanager
def only_warning(advice: str) -> Iterator[None]:
    """For work that is not worth ending a run over."""
    try:
        yield
    except GearstickError as error:
        logger.warning("%s %s", error, advice)
