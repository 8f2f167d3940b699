"""The commands that write and learn from demonstrations: `record` and `clone`."""

import json
import sys
from argparse import Namespace, _SubParsersAction
from contextlib import redirect_stdout
from dataclasses import asdict

from gearstick.cli.runs import RUN_HELP, TRUST_HELP, add_loading_flags, load_agent
from gearstick.cli.train import ENV_HELP, add_env_arg
from gearstick.settings.command_line import read_env_args


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("record", help="write a trained agent's play as a demonstration")
    parser.set_defaults(run=_record)
    add = parser.add_argument
    add("folder", metavar="RUN", help=RUN_HELP)
    add("file", metavar="FILE.demo")
    add("--episodes", metavar="N", default=100, help="default: 100")
    add("--env", metavar="ENV", help=f"{ENV_HELP}; default: the one it was trained in")
    add_env_arg(parser)
    add_loading_flags(parser)
    add("--seed", metavar="N", default=0, help="default: 0")
    add("--stochastic", action="store_true", help="sample actions instead of taking the likeliest")
    add("--name", help="the behaviour, if the run has several")
    add("--force", action="store_true", help="replace the file")

    parser = commands.add_parser("clone", help="fit an agent to demonstrations, with no environment running")
    parser.set_defaults(run=_clone)
    add = parser.add_argument
    add("demo", metavar="DEMO", help="a .demo or Godot's .json file, a folder of them, or a Minari dataset")
    add("--out", metavar="RUN", required=True, help="the run folder")
    add("--algorithm", metavar="NAME", help="the one that can train the clone further; default: ppo")
    add("--config", metavar="FILE", help="YAML settings, such as the network's")
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="such as network_settings.memory={}")
    add("--env", metavar="ENV", help=f"{ENV_HELP}; default: the one that the recording names")
    add_env_arg(parser)
    add("--trust", action="store_true", help=TRUST_HELP)
    add("--image-layout", metavar="ORDER", default="auto", help="of Unity's uncompressed images: hwc, chw or auto")
    add("--held-out", metavar="SHARE", type=float, default=0.2, help="episodes kept for scoring; default: 0.2")
    add("--seed", metavar="N", help="default: 0")
    add("--force", action="store_true", help="replace the run in the folder")
    add("--json", action="store_true", help="print the scores as one JSON object")
    add("--device", default="cpu", help="cpu (the default) or cuda")
    add("--no-compile", action="store_true", help="run every step in plain PyTorch")


def _record(args: Namespace) -> int:
    from gearstick.api import record

    episodes = record(
        args.env,
        load_agent(args),
        args.file,
        episodes=args.episodes,
        seed=args.seed,
        deterministic=not args.stochastic,
        name=args.name,
        force=args.force,
        env_kwargs=read_env_args(args.env_arg),
    )
    print(f"Wrote {episodes:,} episodes to {args.file}" if episodes else "Nothing was played, so nothing was written.")
    return 0 if episodes else 1


def _clone(args: Namespace) -> None:
    from gearstick.settings import read_overrides

    overrides = read_overrides(args.config, args.set)

    from gearstick.api import clone

    with redirect_stdout(sys.stderr):
        scores = clone(
            args.demo,
            out=args.out,
            algorithm=args.algorithm,
            settings=overrides,
            env=args.env,
            held_out=args.held_out,
            seed=args.seed,
            force=args.force,
            device=args.device,
            compile=not args.no_compile,
            image_layout=args.image_layout,
            trust=args.trust,
            env_kwargs=read_env_args(args.env_arg),
        ).held_out
    if args.json:
        print(json.dumps(asdict(scores) if scores else {}))
        return
    if scores:
        print(f"On {scores.steps:,} held-out steps from {scores.episodes:,} episode{'s' * (scores.episodes != 1)}:")
        if scores.accuracy is not None:
            print(f"  accuracy {scores.accuracy:.1%}; the commonest action scores {scores.baseline_accuracy:.1%}")
        if scores.continuous_error is not None:
            baseline = f"the mean action's is {scores.baseline_continuous_error:.3f}"
            print(f"  continuous error {scores.continuous_error:.3f}, with bounds at ±1; {baseline}")
    print(f"The checkpoint and ONNX model are in {args.out}")
