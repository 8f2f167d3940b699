"""`gearstick tune`."""

from argparse import Namespace, _SubParsersAction
from dataclasses import replace
from typing import Any

from gearstick.cli.train import add_evaluation_flags, add_training_flags, read_training_flags
from gearstick.core import ConfigError, printable
from gearstick.settings.document import shortened
from gearstick.settings.env_values import typed
from gearstick.settings.yaml_file import read_value


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("tune", help="search for better settings, and check them against the defaults")
    parser.set_defaults(run=_tune)
    add = parser.add_argument_group("the study; whatever --config and --set give is fixed").add_argument
    add("--out", metavar="DIR", required=True, help="the study's folder; if it holds this study, that goes on")
    add("--trials", metavar="N", default=20, help="runs of --steps each, those in DIR included; default: 20")
    add("--jobs", metavar="N", default=1, help="runs at a time, each in a process of its own; default: 1")
    add("--confirm", metavar="N", default=5, help="fresh seeds for the best and the defaults; default: 5; 0 is none")
    add("--search", metavar="KEY=VALUES", action="append", default=[], help="also vary it, over LOW..HIGH or [A,B]")
    add("--seed", metavar="N", help="of the search and its runs; default: 0")
    add("--resume", action="store_true", help="warn if DIR holds no study to go on with")
    add_training_flags(parser)
    add_evaluation_flags(parser, "evaluation, by which trials are scored and pruned", "a fifth of --steps")


def _tune(args: Namespace) -> None:
    search = dict(map(_read_search, args.search))
    options, overrides = read_training_flags(args)

    from gearstick.tuning.study import run_study

    options = replace(options, out=args.out, resume=args.resume)
    result = run_study(args.env, options, overrides, args.trials, args.jobs, args.confirm, search)
    print(printable(str(result), keep="\n"))


def _read_search(assignment: str) -> tuple[str, Any]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    place = f"--search {shortened(assignment)}"
    if text.startswith("["):
        return key, read_value(text, place)
    if text.count("..") != 1 or "..." in text:
        raise ConfigError(
            f"{place}: expected a range such as hyperparameters.beta=0.001..0.1, "
            "or choices such as network_settings.activation=[tanh,relu]."
        )
    return key, tuple(map(typed, text.split("..")))
