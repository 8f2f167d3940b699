"""`gearstick check`: what we make of an environment or a file, or what is wrong with it."""

import json
import sys
from argparse import Namespace, _SubParsersAction
from contextlib import redirect_stdout

from gearstick.cli.train import ENV_HELP


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("check", help="show what we make of an environment or a file, or what is wrong")
    parser.set_defaults(run=_check)
    parser.add_argument("target", metavar="ENV | CONFIG.yaml | FILE.demo", help=f"ENV is {ENV_HELP}")
    parser.add_argument(
        "--image-layout", choices=("auto", "hwc", "chw"), default="auto", help="of a .demo's uncompressed images"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _check(args: Namespace) -> None:
    import yaml

    from gearstick.api.check import check

    # Whatever the environment prints must not get into the findings.
    with redirect_stdout(sys.stderr):
        findings = check(args.target, args.image_layout)
    print(json.dumps(findings) if args.json else yaml.safe_dump(findings, sort_keys=False, width=120).rstrip())
