"""`gearstick godot`: `train`, with a Godot game as its environment."""

from argparse import Namespace, _SubParsersAction
from dataclasses import replace
from pathlib import Path

from gearstick.cli.train import add_train_flags, run_train
from gearstick.core import ConfigError, file_name
from gearstick.godot.game import SCHEME, Game

_GAME_HELP = "an exported game, or a project's folder; with none, wait for Play in the editor"


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("godot", help="train in a Godot game that has the RL Agents plugin")
    parser.set_defaults(run=_train)
    add_train_flags(parser, metavar="GAME", nargs="?", help=_GAME_HELP)
    add = parser.add_argument_group("the game, of which --envs counts the processes").add_argument
    add("--engine", metavar="PATH", help="the Godot that runs a project; default: $GODOT, or else godot")
    add("--port", metavar="N", type=int, help="default: any that is free, and 11008 for the editor")
    add("--viz", action="store_true", help="show the game's window")


def _train(args: Namespace) -> int:
    from gearstick.api.arguments import count, seconds

    timeout = seconds("worker_timeout", args.worker_timeout)
    game = Game(_path(args.env), engine=args.engine, port=args.port, viz=args.viz, timeout=timeout)
    if (count("workers", args.workers, least=0) or args.ray) and (game.path is None or game.port):
        raise ConfigError("Each worker launches a game on a port of its own. Give GAME, and leave out --port.")
    if args.eval_env is not None:
        held_out = Game(_path(args.eval_env), viz=game.viz, timeout=timeout)
        args.eval_env = replace(held_out, engine=game.engine) if held_out.project else held_out
    name = game.project.name if game.project else Path(game.path or "godot").stem
    args.env, args.out = game, args.out or Path("runs", file_name(name))
    return run_train(args)


def _path(text: str | None) -> str | None:
    return (text or "").removeprefix(SCHEME) or None
