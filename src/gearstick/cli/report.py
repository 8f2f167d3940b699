"""`gearstick report`."""

from argparse import Namespace, _SubParsersAction
from pathlib import Path

from gearstick.core import ConfigError, printable
from gearstick.core.files import as_path

_PAGE = "report.html"


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("report", help="write one web page about runs, with curves and warnings")
    parser.set_defaults(run=_report)
    add = parser.add_argument
    add("folders", metavar="RUN", nargs="+", help="a run folder, or a folder of runs or of seeds")
    add("--out", metavar="FILE.html", help=f"default: {_PAGE}, in the folder if only one is given")
    add("--title", metavar="TEXT", help="default: the environment's name")
    text = "what to call the choices of a part, such as action.order=hold,buy,sell; may be repeated"
    add("--choices", metavar="PART=NAME,...", action="append", default=[], help=text)


def _report(args: Namespace) -> None:
    choices = {}
    for text in args.choices:
        part, equals, names = text.partition("=")
        if not equals:
            raise ConfigError(f"--choices {text} has no `=`. Write it as in action.order=hold,buy,sell.")
        choices[part] = [name.strip() for name in names.split(",")]

    from gearstick.api.reports import report

    first = as_path("RUN", args.folders[0])
    out = args.out or (first if len(args.folders) == 1 and first.is_dir() else Path()) / _PAGE
    for warning in report(args.folders, out, title=args.title, choices=choices):
        print(printable(f"Warning: {warning}"))
    print(printable(f"Wrote {out}"))
