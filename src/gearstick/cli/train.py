"""`gearstick train`."""

import re
from argparse import Namespace, _SubParsersAction
from pathlib import Path

from gearstick.cli.startup import freeze_imports
from gearstick.core import file_name, printable

ENV_HELP = 'a registered id, a PettingZoo module, "module:Name" or "file.py:Name"'


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train in a Gymnasium or PettingZoo environment")
    parser.set_defaults(run=_train)
    add = parser.add_argument
    add("env", metavar="ENV", help=ENV_HELP)
    add("--algorithm", metavar="NAME", help="default: ppo")
    add("--steps", metavar="N", help="agent steps in all, such as 200k (the default) or 1M")
    add("--seed", metavar="N", help="default: 0")
    add("--envs", metavar="N", help="copies of the environment; the default depends on --steps")
    add("--workers", metavar="N", default=0, help="processes to run the copies in; default: this one")
    add("--worker-timeout", metavar="SECONDS", default=60, help="replace a worker that is stuck this long; default: 60")
    add("--ray", metavar="ADDRESS", help="run the workers in this Ray cluster; default: one for each of its cores")
    add("--config", metavar="FILE", help="YAML settings; tuned defaults fill its gaps")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="such as hyperparameters.batch_size=64")
    add("--out", metavar="DIR", help="the run folder; default: runs/<environment>")
    add("--resume", action="store_true", help="go on from the last whole checkpoint")
    add("--force", action="store_true", help="replace the run in the folder")
    add("--device", default="cpu", help="cpu (the default) or cuda")
    add("--no-compile", action="store_true", help="run every step in plain PyTorch")


def _train(args: Namespace) -> int:
    from gearstick.settings import read_overrides

    overrides = read_overrides(args.config, args.set)

    from gearstick.api.train_spec import Options
    from gearstick.api.training import run_training

    freeze_imports()
    out = args.out or Path("runs", file_name(re.split(r"[:/\\]", args.env)[-1].removesuffix(".py")))
    options = Options(
        algorithm=args.algorithm,
        steps=args.steps,
        seed=args.seed,
        envs=args.envs,
        workers=args.workers,
        out=out,
        resume=args.resume,
        force=args.force,
        progress=True,
        device=args.device,
        ray=args.ray,
        compile=not args.no_compile,
        worker_timeout=args.worker_timeout,
    )
    agent, interrupted = run_training(args.env, options, overrides)
    if agent.trained_steps:
        print(printable(f"Trained for {agent.trained_steps:,} steps. The results are in {out}"))
    return 130 if interrupted else 0
