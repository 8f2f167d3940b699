"""The `gearstick` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from gearstick.cli import bandits, check, demos, godot, learn, report, runs, train, tune
from gearstick.core import VERSION, GearstickError, printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


class _StandardError(logging.Handler):
    """Looks up the stream for each line, because the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        _tell(self.format(record))


def _flag(argument: str) -> str:
    return "--" + argument.replace("_kwargs", "_arg").replace("_", "-")


def _tell(message: str) -> None:
    """Print a message, with flags in place of the Python arguments that it names."""
    message = re.sub(r"`(\w+)=(True)?`", lambda argument: _flag(argument[1]), message)
    with suppress(OSError):  # A closed terminal must not keep the run from saving.
        print(printable(message, keep="\n\t"), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    # Read when torch loads. Its threads would spin while they wait, which is ten times slower once any core is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Redirected on Windows, the output has an encoding that lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _Parser(prog="gearstick", description="Reinforcement learning for hybrid actions.")
    parser.add_argument("--version", action="version", version=f"gearstick {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (train, tune, learn, godot, check, runs, report, demos, bandits):
        module.add_commands(commands)
    for each in (parser, *commands.choices.values()):
        each.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help="log more; show tracebacks")
    args = parser.parse_args(arguments)

    debug = getattr(args, "debug", False)
    handler, logger = _StandardError(), logging.getLogger("gearstick")
    handler.setFormatter(logging.Formatter("[%(levelname)s] %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        return args.run(args) or 0
    except GearstickError as error:
        if debug:
            raise
        _tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
