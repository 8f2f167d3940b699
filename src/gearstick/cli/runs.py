"""The commands that read a run: `eval`, `export` and `plot`."""

import json
import sys
from argparse import ArgumentParser, Namespace, _SubParsersAction
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gearstick.cli.train import ENV_HELP, add_env_arg
from gearstick.core import file_name, printable
from gearstick.settings.command_line import read_env_args
from gearstick.settings.yaml_file import read_value

RUN_HELP = "a run folder, its best/ folder, or a saved agent"
TRUST_HELP = "use the code and arguments of the environment and the encoder, though they came with a run or recording"


def add_loading_flags(parser: ArgumentParser) -> None:
    """Those that `load_agent` reads."""
    parser.add_argument("--trust", action="store_true", help=TRUST_HELP)
    parser.add_argument("--encoder", metavar="FILE.py:NAME", help="the agent's own encoder, if it has one")
    parser.add_argument("--encoder-args", metavar="{KEY: VALUE}", help="laid over the encoder's stored arguments")


def load_agent(args: Namespace) -> Any:
    from gearstick.api import load

    encoder_args = args.encoder_args and read_value(args.encoder_args, "--encoder-args", ("encoder_args",))
    return load(args.folder, encoder=args.encoder, encoder_args=encoder_args, trust=args.trust)


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("eval", help="score a trained agent")
    parser.set_defaults(run=_evaluate)
    parser.add_argument("folder", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--env", metavar="ENV", help=f"{ENV_HELP}; default: the one it was trained in")
    add_env_arg(parser)
    add_loading_flags(parser)
    parser.add_argument("--episodes", metavar="N", default=100, help="default: 100")
    parser.add_argument("--seed", metavar="N", default=0, help="default: 0")
    parser.add_argument("--envs", metavar="N", help="copies of the environment; default: a few")
    parser.add_argument("--max-steps", metavar="N", help="score an episode as it stands after this many steps")
    parser.add_argument("--opponent", metavar="WHO", help="in a game: random, another RUN, or file.py:function")
    parser.add_argument("--simulations", metavar="N", help="before each move, if it searches; 0 is the network alone")
    parser.add_argument("--stochastic", action="store_true", help="sample actions instead of taking the likeliest")
    parser.add_argument("--per-episode", action="store_true", help="also give each episode's return and length")
    parser.add_argument("--no-progress", action="store_true", help="show no progress")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", metavar="FILE.gif", help="also film up to three episodes")

    parser = commands.add_parser("export", help="write a trained agent as an ONNX model")
    parser.set_defaults(run=_export)
    parser.add_argument("folder", metavar="RUN", help=RUN_HELP)
    parser.add_argument("file", metavar="FILE.onnx")
    parser.add_argument("--name", help="the behaviour, if the run has several")
    parser.add_argument("--probabilities", action="store_true", help="also put out the probability of every choice")
    parser.add_argument("--form", help="general, godot or godot-old; default: that of the engine it was trained in")
    add_loading_flags(parser)

    parser = commands.add_parser("plot", help="draw the learning curves of runs")
    parser.set_defaults(run=_plot)
    parser.add_argument("folders", metavar="RUN", nargs="+", type=Path)
    parser.add_argument("--metric", metavar="NAME", help="a column of metrics.csv; default: return and eval/return")
    parser.add_argument(
        "--out", metavar="FILE.png", type=Path, help="default: curve.png or NAME.png, in the folder of a single run"
    )


def _evaluate(args: Namespace) -> None:
    from gearstick.api.arguments import count

    episodes, seed = count("episodes", args.episodes), count("seed", args.seed, least=0)
    # Whatever the environment prints must not get into the JSON.
    with redirect_stdout(sys.stderr):
        agent = load_agent(args)
        play = {"seed": seed, "deterministic": not args.stochastic, "opponent": _opponent(args.opponent, args.trust)}
        play["env_kwargs"], play["simulations"] = read_env_args(args.env_arg), args.simulations
        if args.video:
            agent.record_video(args.video, args.env, episodes=min(episodes, 3), **play)
        result = agent.evaluate(
            args.env, episodes=episodes, envs=args.envs, max_steps=args.max_steps, progress=not args.no_progress, **play
        )
    if args.json:
        left_out = () if args.per_episode else ("returns", "lengths")
        scores = {key: value for key, value in asdict(result).items() if value != {} and key not in left_out}
        simulated = {"simulated_steps": agent.simulated_steps} if agent.simulated_steps else {}
        print(json.dumps(scores | {"trained_steps": agent.trained_steps} | simulated))
        return
    if args.per_episode:
        for number, (score, length) in enumerate(zip(result.returns, result.lengths, strict=True), 1):
            print(f"Episode {number}: return {score:.6g}, length {length}")
    success = "" if result.success_rate is None else f", success rate {result.success_rate:.1%}"
    besides = f", and {agent.simulated_steps:,} simulated ones" if agent.simulated_steps else ""
    print(
        f"Mean return {result.mean_return:.4g} ± {result.std_return:.3g}{success} "
        f"over {result.episodes:,} episodes, after {agent.trained_steps:,} steps of training{besides}."
    )
    for name, mean_return in result.agent_returns.items():
        print(f"  {printable(name)}: {mean_return:.4g}")


def _opponent(text: str | None, trust: bool) -> Any:
    from gearstick.api import load
    from gearstick.envs.names import resolve

    if text is None or text == "random":
        return text
    return resolve(text) if ":" in text and not Path(text).exists() else load(text, trust=trust)


def _export(args: Namespace) -> None:
    load_agent(args).export(args.file, name=args.name, probabilities=args.probabilities, form=args.form)
    print(f"Wrote {printable(args.file)}")


def _plot(args: Namespace) -> None:
    from gearstick.core.files import as_path
    from gearstick.reporting.curves import plot_runs
    from gearstick.storage.layouts import CURVE

    runs = [as_path("RUN", folder) for folder in args.folders]
    single = len(runs) == 1 and runs[0].is_dir()
    name = f"{file_name(args.metric.replace('/', '-'))}.png" if args.metric else CURVE
    out = as_path("--out", args.out or (runs[0] if single else Path()) / name)
    plot_runs(runs, out, args.metric)
    print(printable(f"Wrote {out}"))
