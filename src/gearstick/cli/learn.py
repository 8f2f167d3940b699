"""`gearstick learn`. Its flags, which are those of mlagents-learn, and their help come from the settings model."""

import logging
from argparse import REMAINDER, SUPPRESS, Namespace, _SubParsersAction
from typing import Any, Literal, get_args, get_origin

from gearstick.cli.startup import freeze_imports
from gearstick.settings import RunSettings, read_run_settings
from gearstick.settings.command_line import flag_keys
from gearstick.settings.lookup import field_at
from gearstick.settings.run import DEPRECATED

logger = logging.getLogger(__name__)

_REMOVED = ("--torch", "--tensorflow")


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("learn", help="train in Unity, in place of mlagents-learn", argument_default=SUPPRESS)
    parser.set_defaults(run=_learn)
    add = parser.add_argument
    add("config", metavar="CONFIG.yaml", nargs="?", default=None, help="default: ML-Agents' PPO")
    add("--deterministic", dest="--deterministic", action="store_true", help="always take the likeliest action")
    add("--ray", dest="--ray", metavar="ADDRESS", help="run each player in an actor of this Ray cluster")
    for flag in _REMOVED:
        add(flag, dest=flag, action="store_true", help=SUPPRESS)
    # argparse leaves a group with no flags out of the help.
    groups = {heading: parser.add_argument_group(heading) for heading in RunSettings.model_fields}
    for flag, path in flag_keys().items():
        if flag != "--debug":  # Every command has it.
            groups[path[0]].add_argument(flag, dest=flag, **_flag_options(path))


def _flag_options(path: tuple[str, ...]) -> dict[str, Any]:
    """Values stay text, for the model to check."""
    key, field = path[-1], field_at(RunSettings, path)
    assert field is not None
    text = SUPPRESS if key in DEPRECATED else field.description
    if field.annotation is bool:
        return {"action": "store_const", "const": not field.default, "help": text}
    if key == "env_args":
        return {"nargs": REMAINDER, "help": text}
    metavar = "N" if field.annotation in (int, float) else key.split("_")[-1].upper()
    if get_origin(field.annotation) is Literal:
        metavar = "|".join(get_args(field.annotation))
    return {"metavar": metavar, "help": text if field.default is None else f"{text} Default: {field.default}"}


def _learn(args: Namespace) -> int:
    typed = vars(args) | ({"--debug": True} if "debug" in args else {})
    for flag in typed.keys() & _REMOVED:
        logger.warning("%s has no effect, because PyTorch is the only framework.", flag)
    settings = read_run_settings(args.config, typed)
    if settings.debug:
        logging.getLogger("gearstick").setLevel(logging.DEBUG)

    from gearstick.mlagents.learn import learn

    freeze_imports()
    signal = learn(settings, vars(args).get("--ray"))
    return 0 if signal is None else 128 + signal
