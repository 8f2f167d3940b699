"""`gearstick check`: what we make of an environment or a file, or what is wrong with it."""

import hashlib
import json
import logging
import math
import sys
from argparse import Namespace, _SubParsersAction
from contextlib import closing, redirect_stdout
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gearstick.cli.train import ENV_HELP
from gearstick.core import NO_OWNER, ActionLayout, ActionTuple, ObservationSpec, Stream, Tick

if TYPE_CHECKING:
    from gearstick.envs import Adapter

logger = logging.getLogger(__name__)

_TRIAL_TICKS = 500
_REPLAYED_TICKS = 100
_MOST_LISTED = 24
_UNSEEDED = (
    "The environment does not follow its seed: the same seed and actions gave other results, so runs will not repeat. "
    "Call super().reset(seed=seed), and draw from self.np_random rather than np.random or random."
)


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

    from gearstick.demos import is_recording

    path = Path(args.target)
    with redirect_stdout(sys.stderr):
        if path.suffix.lower() in (".yaml", ".yml", ".json"):
            findings = _check_config(path)
        elif is_recording(args.target):
            findings = _check_recording(args.target, args.image_layout)
        else:
            findings = _check_env(args.target)
    print(json.dumps(findings) if args.json else yaml.safe_dump(findings, sort_keys=False, width=120).rstrip())


def _check_config(path: Path) -> dict[str, Any]:
    from gearstick.settings import RunSettings, read_overrides, read_run_settings, resolve_behavior
    from gearstick.settings.behavior import BehaviorSettings
    from gearstick.settings.reader import read_document

    keys = read_document(path).values.keys()
    if keys & BehaviorSettings.model_fields.keys() and not keys & RunSettings.model_fields.keys():
        from gearstick.algorithms import find_algorithm
        from gearstick.api.plan import DEFAULT_STEPS
        from gearstick.core import ActionSpec, BehaviorSpec
        from gearstick.rewards.defaults import signal_defaults
        from gearstick.settings.document import merge

        # One behaviour block, for `train`. The few defaults that depend on the spaces are those of a small one.
        overrides = read_overrides(path)
        name, spec = overrides.get("trainer_type", "ppo"), BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, ()))
        defaults = find_algorithm(name).tuned_defaults(spec, overrides.get("max_steps", DEFAULT_STEPS))
        defaults = merge(defaults, signal_defaults(overrides, defaults, defaults["max_steps"]))
        return resolve_behavior(overrides, name, defaults).model_dump(mode="json")
    return read_run_settings(path, {}).model_dump(mode="json")


def _check_recording(source: str, image_layout: str) -> dict[str, Any]:
    from gearstick.demos import UnknownImageLayout, load_recordings

    try:
        recordings = load_recordings(source, image_layout=image_layout)
    except UnknownImageLayout as error:  # Nothing that is counted here depends on the order of the values.
        logger.warning("%s", error)
        recordings = load_recordings(source, image_layout="hwc")
    first, spec = recordings[0], recordings[0].spec
    return {
        "records": sum(map(len, recordings)),
        "episodes_ended": sum(int(each.ended.sum()) for each in recordings),
        "reward_sum": float(f"{sum(each.reward.sum(dtype=float) for each in recordings):.7g}"),
        "continuous_size": spec.action_spec.continuous_size,
        "discrete_branches": list(spec.action_spec.discrete_branches),
        "observations": [_observation(each) for each in spec.observation_specs],
        "action_mask": any(each.mask is not None for each in recordings),
        "action_bounds": any(each.low is not None for each in recordings),
        "behavior": first.behavior,
        "env": first.env,
        "files": len(recordings),
    }


def _check_env(source: str) -> dict[str, Any]:
    """Describe the spaces, and play for a while with an untrained policy to see what the environment reports."""
    import torch

    from gearstick.algorithms import Context, find_algorithm
    from gearstick.api.plan import DEFAULT_STEPS
    from gearstick.envs import open_env
    from gearstick.settings import read_overrides, resolve_behavior
    from gearstick.training.learner import Learner

    with closing(open_env(source, copies=None, default_copies=1, seed=0)) as env:
        collectors = {}
        for name, spec in env.behaviors.items():
            defaults = find_algorithm("ppo").tuned_defaults(spec, DEFAULT_STEPS)
            context = Context(0, torch.device("cpu"), compile=True)
            learner = Learner(name, spec, resolve_behavior(read_overrides(None), "ppo", defaults), context)
            learner.stop_learning()
            collectors[name] = learner.collector(0)
        returns: list[float] = []
        history = []
        for _ in range(_TRIAL_TICKS):
            tick = env.receive()
            actions: dict[Stream, ActionTuple] = {}
            history.append((_digest(tick), actions))
            for stream, report in tick.reports.items():
                action, episodes, _ = collectors[stream.behavior].step(report)
                if action is not None:
                    actions[stream] = deepcopy(action)
                returns += episodes.returns.tolist() if episodes else []
            env.send(actions)
        behaviors = {
            name: {
                "observations": _abridged({each.name: _observation(each) for each in spec.observation_specs}),
                "actions": _abridged(_action_parts(spec.layout)),
                "continuous_size": spec.action_spec.continuous_size,
                "discrete_branches": list(spec.action_spec.discrete_branches),
                "action_mask": env.codecs[name].masked,
                "action_bounds": env.codecs[name].bounded,
            }
            for name, spec in env.behaviors.items()
        }
    follows_seed, seed_notes = _check_seed(source, history[:_REPLAYED_TICKS])
    notes = [*_readings(env), *env.assumptions, *seed_notes]
    mean_return = float(f"{sum(returns) / len(returns):.4g}") if returns else None
    trial = {"steps": _TRIAL_TICKS, "episodes_ended": len(returns), "mean_return": mean_return}
    described = next(iter(behaviors.values())) if len(behaviors) == 1 else {"behaviors": behaviors}
    agents = {"agents": dict(env.behavior_of)} if env.behavior_of else {}
    findings = described | agents | {"follows_seed": follows_seed, "untrained_play": trial}
    return findings | ({"notes": notes} if notes else {})


def _digest(tick: Tick) -> bytes:
    digest = hashlib.sha256(repr(list(tick.reports)).encode())
    for report in tick.reports.values():
        for steps in filter(None, report):
            for array in (steps.agent_id, *steps.obs, steps.reward, steps.mask, steps.low, steps.high):
                digest.update(b"" if array is None else array.tobytes())
    return digest.digest()


def _check_seed(source: str, history: list[tuple[bytes, Any]]) -> tuple[bool | None, list[str]]:
    """Whether the actions of `history` lead a new instance to the same ticks, and what to say about that."""
    from gearstick.envs import open_env

    try:
        env = open_env(source, copies=None, default_copies=1, seed=0)
    except Exception as error:  # Some simulators start only once in a process, which is enough to train.
        return None, [f"Its seed was not tried, because a second instance failed to start: {error!r}"]
    with closing(env):
        for digest, actions in history:
            if _digest(env.receive()) != digest:
                return False, [_UNSEEDED]
            env.send(actions)
    return True, []


def _readings(env: "Adapter") -> list[str]:
    """A note for each observation that could be an image or a vector."""
    notes = []
    for codec in env.codecs.values():
        for name, reading in codec.readings.items():
            chosen, other = ("an image", "vector") if reading == "image" else ("a vector", "image")
            setting = f"observations: {{{name}: {other}}}"
            notes.append(f"{name} is read as {chosen}. To change that, give the setting {setting}.")
    return list(dict.fromkeys(notes))[:_MOST_LISTED]


def _observation(spec: ObservationSpec) -> str:
    if spec.categories:
        return f"discrete, as {sum(spec.categories)} one-hot inputs"
    if len(spec.shape) == 3:
        return "image, {} channels of {} x {}".format(*spec.shape)
    if len(spec.shape) == 2:
        return "list of up to {} entities of {}".format(*spec.shape)
    return f"vector of {math.prod(spec.shape)}"


def _action_parts(layout: ActionLayout) -> dict[str, str]:
    choices = [f"{branch.name} is {branch.start + i}" for branch in layout.branches for i in range(branch.size)]

    def condition(owner: int) -> str:
        return "" if owner == NO_OWNER else f", when {choices[owner]}"

    parts = {part.name: f"a choice of {part.size}{condition(part.owner)}" for part in layout.branches}
    for part in layout.dimensions:
        kind = "an integer" if part.integer else "a value"
        parts[part.name] = f"{kind} from {part.low:g} to {part.high:g}{condition(part.owner)}"
    return parts


def _abridged(entries: dict[str, str]) -> dict[str, str]:
    rest = len(entries) - _MOST_LISTED
    return dict(islice(entries.items(), _MOST_LISTED)) | ({"...": f"and {rest} more"} if rest > 0 else {})
