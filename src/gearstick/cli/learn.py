"""`gearstick learn`, which takes the flags of mlagents-learn. The settings model checks their values."""

import logging
from argparse import REMAINDER, SUPPRESS, Namespace, _SubParsersAction

logger = logging.getLogger(__name__)

# Each flag with the name of its value, if it takes one, and its help.
FLAGS: dict[str, dict[str, tuple[str | None, str]]] = {
    "the run": {
        "--run-id": ("NAME", "its folder, inside the results folder; default: ppo"),
        "--results-dir": ("DIR", "default: results"),
        "--resume": (None, "go on with it, also if mlagents-learn began it"),
        "--force": (None, "replace it"),
        "--initialize-from": ("NAME", "take the first weights from another run"),
        "--inference": (None, "only act, until stopped; use with --resume"),
        "--deterministic": (None, "always take the likeliest action"),
        "--seed": ("N", "default: -1, which picks one"),
        "--torch-device": ("DEVICE", "cpu (the default) or cuda"),
        "--no-compile": (None, "run every step in plain PyTorch"),
    },
    "the players": {
        "--env": ("PATH", "a built player; default: wait for the Editor"),
        "--num-envs": ("N", "players to run at once; default: 1"),
        "--num-areas": ("N", "training areas in each; default: 1"),
        "--base-port": ("PORT", "of the first player; default: 5005"),
        "--editor-port": ("PORT", "default: 5004"),
        "--listen-address": ("ADDRESS", "also listen here, with no authentication; default: loopback only"),
        "--timeout-wait": ("SECONDS", "for Unity to connect or answer; default: 60"),
        "--max-lifetime-restarts": ("N", "of each player; default: 10; -1 is no limit"),
        "--restarts-rate-limit-n": ("N", "of each player in one period; default: 1; -1 is no limit"),
        "--restarts-rate-limit-period-s": ("SECONDS", "default: 60"),
        "--ray": ("ADDRESS", "run each player in an actor of this Ray cluster"),
        "--image-layout": ("ORDER", "of uncompressed images: hwc, chw, or auto (the default)"),
    },
    "the engine": {
        "--no-graphics": (None, "camera sensors then do not work"),
        "--no-graphics-monitor": (None, "only the first player has graphics"),
        "--width": ("PIXELS", "default: 84"),
        "--height": ("PIXELS", "default: 84"),
        "--quality-level": ("N", "default: 5"),
        "--time-scale": ("X", "default: 20"),
        "--target-frame-rate": ("N", "default: -1, no cap"),
        "--capture-frame-rate": ("N", "default: 60"),
    },
}
_DEPRECATED, _REMOVED = ("--load", "--train"), ("--torch", "--tensorflow")


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("learn", help="train in Unity, in place of mlagents-learn", argument_default=SUPPRESS)
    parser.set_defaults(run=_learn)
    parser.add_argument("config", metavar="CONFIG.yaml", nargs="?", default=None, help="default: ML-Agents' PPO")
    parser.add_argument("--env-args", dest="--env-args", nargs=REMAINDER, help="all that follows is for the player")
    for title, flags in FLAGS.items():
        group = parser.add_argument_group(title)
        for flag, (value, text) in flags.items():
            if value:
                group.add_argument(flag, dest=flag, metavar=value, help=text)
            else:
                group.add_argument(flag, dest=flag, action="store_const", const=flag != "--no-compile", help=text)
    for flag in (*_DEPRECATED, *_REMOVED):
        parser.add_argument(flag, dest=flag, action="store_true", help=SUPPRESS)


def _learn(args: Namespace) -> int:
    from gearstick.settings import read_run_settings

    typed = vars(args) | ({"--debug": True} if "debug" in args else {})
    for flag in typed.keys() & _REMOVED:
        logger.warning("%s has no effect, because PyTorch is the only framework.", flag)
    settings = read_run_settings(args.config, typed)
    if settings.debug:
        logging.getLogger("gearstick").setLevel(logging.DEBUG)

    from gearstick.mlagents.learn import learn

    signal = learn(settings, vars(args).get("--ray"))
    return 0 if signal is None else 128 + signal
