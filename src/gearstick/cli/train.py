"""`gearstick train`."""

import re
from argparse import ArgumentParser, Namespace, _SubParsersAction
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gearstick.cli.startup import freeze_imports
from gearstick.core import ConfigError, file_name, printable
from gearstick.settings.command_line import read_env_args

if TYPE_CHECKING:
    from gearstick.api.train_spec import Options
    from gearstick.settings import Overrides

ENV_HELP = 'a registered id, a PettingZoo module, "module:Name" or "file.py:Name"'


def add_env_arg(parser: ArgumentParser) -> None:
    text = "an argument for the environment, such as size=8; may be repeated"
    parser.add_argument("--env-arg", metavar="KEY=VALUE", action="append", default=[], help=text)


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train in a Gymnasium or PettingZoo environment")
    parser.set_defaults(run=run_train)
    add_train_flags(parser)


def add_train_flags(parser: ArgumentParser, **env: str) -> None:
    """All of `train`'s, which `godot` has too. `env` changes how the environment is declared."""
    add_training_flags(parser, **env)
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", metavar="N", help="default: 0")
    seeds.add_argument("--seeds", metavar="N,N,...", help="one run after another, each in DIR/seed-<N>")
    add = parser.add_argument
    add("--out", metavar="DIR", help="the run folder; default: runs/<environment>")
    add("--resume", action="store_true", help="go on from the last whole checkpoint")
    add("--force", action="store_true", help="replace the run in the folder")
    add("--adviser", metavar="WHO", help='ask this "file.py:name" what to do when unsure; "me" asks in the terminal')
    add_evaluation_flags(
        parser, "evaluation during training, which any of these turns on", "a twentieth of --steps; 0 is never"
    )


def add_training_flags(parser: ArgumentParser, **env: Any) -> None:
    """Those that `tune` has too."""
    add = parser.add_argument
    add("env", **{"metavar": "ENV", "help": ENV_HELP, **env})
    add_env_arg(parser)
    add("--algorithm", metavar="NAME", help="default: ppo, or that of --init")
    add("--steps", metavar="N", help="agent steps in all, such as 200k (the default) or 1M")
    add("--init", metavar="DIR", help="fine-tune the agent of this run, or a saved one")
    add("--envs", metavar="N", help="copies of the environment; the default depends on --steps")
    add("--workers", metavar="N", default=0, help="processes to run the copies in; default: this one")
    add("--worker-timeout", metavar="SECONDS", default=60, help="replace a worker that is stuck this long; default: 60")
    add("--ray", metavar="ADDRESS", help="run the workers in this Ray cluster; default: one for each of its cores")
    add("--config", metavar="FILE", help="YAML settings; tuned defaults fill its gaps")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="such as hyperparameters.batch_size=64")
    add("--device", default="cpu", help="cpu (the default) or cuda")
    add("--no-compile", action="store_true", help="run every step in plain PyTorch")
    add("--trust", action="store_true", help="use the code and arguments that the resumed run or the config names")


def add_evaluation_flags(parser: ArgumentParser, title: str, usual_interval: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--eval-env", metavar="ENV", help="a held-out environment; default: fresh copies of ENV")
    add("--eval-env-arg", metavar="KEY=VALUE", action="append", default=[], help="for --eval-env, or over --env-arg")
    add("--eval-every", metavar="N", help=f"steps between evaluations; default: {usual_interval}")
    add("--eval-episodes", metavar="N", help="default: 20")


def read_training_flags(args: Namespace) -> tuple["Options", "Overrides"]:
    """The options name no folder. Mistakes in the settings are found before PyTorch is loaded."""
    from gearstick.settings import read_overrides

    overrides = read_overrides(args.config, args.set)
    env_kwargs, eval_env_kwargs = read_env_args(args.env_arg), read_env_args(args.eval_env_arg, "--eval-env-arg")

    from gearstick.api.train_spec import Options

    freeze_imports()
    options = Options(
        algorithm=args.algorithm,
        steps=args.steps,
        seed=args.seed,
        envs=args.envs,
        workers=args.workers,
        out=None,
        resume=False,
        force=False,
        progress=True,
        device=args.device,
        ray=args.ray,
        compile=not args.no_compile,
        worker_timeout=args.worker_timeout,
        env_kwargs=env_kwargs,
        eval_env=args.eval_env,
        eval_env_kwargs=eval_env_kwargs or None,
        eval_every=args.eval_every,
        eval_episodes=args.eval_episodes,
        trust=args.trust,
        init=args.init,
    )
    return options, overrides


def run_train(args: Namespace) -> int:
    options, overrides = read_training_flags(args)

    from gearstick.api.training import run_training

    out = args.out or Path("runs", file_name(re.split(r"[:/\\]", args.env)[-1].removesuffix(".py")))
    options = replace(options, out=out, resume=args.resume, force=args.force, adviser=args.adviser)
    runs = [options]
    if args.seeds is not None:
        runs = [replace(options, seed=seed, out=folder) for seed, folder in _seed_folders(args, out).items()]
    for each in runs:
        agent = run_training(args.env, each, overrides)
        if agent.trained_steps:
            print(printable(f"Trained for {agent.trained_steps:,} steps. The results are in {each.out}"), flush=True)
        if agent.interrupted:
            return 130
    return 0


def _seed_folders(args: Namespace, out: str | Path) -> dict[int, Path]:
    """All are checked now, so that the last is not refused after hours of training the others."""
    from gearstick.api.arguments import count
    from gearstick.core.files import as_path
    from gearstick.storage.layouts import SEED_FOLDERS, TrainLayout
    from gearstick.storage.recognition import manifest_of
    from gearstick.storage.run_folder import RunFolder

    seeds = [count("A seed of --seeds", text, least=0) for text in args.seeds.split(",")]
    if len(set(seeds)) < len(seeds):
        raise ConfigError(f"--seeds {args.seeds} names a seed twice. Give each once.")
    parent = as_path("--out", out)
    if manifest_of(parent).command:
        raise ConfigError(f"{parent} holds a run, which would hide those of --seeds. Choose another folder (`out=`).")
    folders = {seed: parent / SEED_FOLDERS.replace("*", str(seed)) for seed in seeds}
    for folder in folders.values():
        RunFolder(TrainLayout(folder), resume=args.resume, force=args.force).close()
    return folders
