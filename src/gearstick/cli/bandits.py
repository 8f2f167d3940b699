"""`gearstick fit` and `gearstick estimate`."""

import json
from argparse import ArgumentParser, Namespace, _SubParsersAction
from pathlib import Path
from typing import Any

from gearstick.core import ConfigError, printable
from gearstick.settings.document import Document, shortened

_LOG = "a CSV, Parquet or Vowpal Wabbit file, with a row for each decision"


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("fit", help="learn the best action for each context from a log of decisions")
    parser.set_defaults(run=_fit)
    add = parser.add_argument
    add("log", metavar="LOG", help=_LOG)
    add("--out", metavar="RUN", required=True, help="a folder for the bandit, its ONNX model and its response")
    add("--force", action="store_true", help="replace a bandit that is in RUN")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="a setting; may be repeated")
    _add_shared_flags(parser, "the columns; the others are the context, but for ids and dates")

    parser = commands.add_parser("estimate", help="say what a bandit would have earned on a log")
    parser.set_defaults(run=_estimate)
    add = parser.add_argument
    add("folder", metavar="RUN", help="what `gearstick fit` or bandit.save wrote")
    add("log", metavar="LOG", help=_LOG)
    add("--json", action="store_true", help="print the result as JSON")
    add("--plot", metavar="FILE.png", help="also draw the response to the action that this log shows")
    _add_shared_flags(parser, "the columns; a bandit from `fit` knows them")


def _add_shared_flags(parser: ArgumentParser, title: str) -> None:
    parser.add_argument("--seed", metavar="N", default=0, help="default: 0")
    add = parser.add_argument_group(title).add_argument
    several: dict[str, Any] = {"metavar": "COLUMN", "nargs": "+", "action": "extend"}
    add("--action", **several, help="what was decided")
    add("--reward", metavar="COLUMN", help="what that earned; more is better")
    add("--density", metavar="COLUMN", help="the density with which it was chosen; otherwise that is estimated")
    add("--context", **several, help="what was known beforehand: these and no others")
    add("--ignore", **several, help="leave these out, such as other outcomes")
    add("--categories", **several, help="their numbers are codes, and no amounts")
    add("--decimal", metavar="MARK", help=". or , where the cells do not show which")
    add("--encoding", metavar="NAME", help="such as cp1252; default: UTF-8, or what a byte-order mark says")


def _shared(args: Namespace) -> dict[str, Any]:
    names = ("action", "reward", "density", "context", "ignore", "categories", "decimal", "encoding", "seed")
    return {name: getattr(args, name) for name in names}


def _fit(args: Namespace) -> None:
    settings = Document()
    for assignment in args.set:
        key, _, value = (part.strip() for part in assignment.partition("="))
        if not (key and value):
            raise ConfigError(f"--set {shortened(assignment)}: expected key=value, such as missing_reward=0.")
        settings = Document.of({key: value}, f"--set {shortened(assignment)}").over(settings)

    from gearstick.bandits.fitting import RESPONSE, fit

    bandit = fit(args.log, out=args.out, settings=settings, force=args.force, **_shared(args))
    assert bandit.columns
    print(printable(f"Learned {bandit.columns.reward} from {bandit.rewards:,} rows."))
    for title, columns in (("Action", bandit.columns.action), ("Context", bandit.columns.context)):
        print(printable(f"{title}: {', '.join(each.in_words() for each in columns) or 'none'}"))
    print(printable(f"Wrote {args.out}. {Path(args.out, RESPONSE)} shows the response to the action."))


def _estimate(args: Namespace) -> None:
    from gearstick.bandits import estimate

    result = estimate(args.folder, args.log, plot=args.plot, **_shared(args))
    print(json.dumps(result.to_json(), indent=1) if args.json else printable(str(result), keep="\n"))
