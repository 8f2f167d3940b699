"""`gearstick check`: what we make of an environment or a file, or what is wrong with it."""

import json
import sys
from argparse import Namespace, _SubParsersAction
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from gearstick.cli.train import ENV_HELP, add_env_arg
from gearstick.core import ConfigError
from gearstick.settings.command_line import read_env_args


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("check", help="show what we make of an environment or a file, or what is wrong")
    parser.set_defaults(run=_check)
    parser.add_argument("target", metavar="ENV | CONFIG.yaml | FILE.demo", help=f"ENV is {ENV_HELP}")
    add_env_arg(parser)
    parser.add_argument(
        "--image-layout", choices=("auto", "hwc", "chw"), default="auto", help="of a .demo's uncompressed images"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _check(args: Namespace) -> None:
    import yaml

    # Whatever the environment prints must not get into the findings.
    with redirect_stdout(sys.stderr):
        findings = _findings(args.target, args.image_layout, read_env_args(args.env_arg))
    print(json.dumps(findings) if args.json else yaml.safe_dump(findings, sort_keys=False, width=120).rstrip())


def _findings(target: str, image_layout: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    from gearstick.demos import is_recording
    from gearstick.demos.summary import summarise

    is_demo = is_recording(target)
    is_config = not is_demo and Path(target).suffix.lower() in (".yaml", ".yml", ".json")
    if env_kwargs and (is_config or is_demo):
        raise ConfigError(f"--env-arg is for an environment, but {target} is a file of another kind. Leave it out.")
    if is_demo:
        return summarise(target, image_layout)

    from gearstick.api.check import check_config, check_env

    return check_config(Path(target)) if is_config else check_env(target, env_kwargs)
