"""`gearstick check`: what we make of an environment or a file, or what is wrong with it."""

import json
import math
import sys
from argparse import Namespace, _SubParsersAction
from contextlib import closing, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

from gearstick.cli.train import ENV_HELP
from gearstick.core import NO_OWNER, ActionLayout, ObservationSpec

_TRIAL_TICKS = 500
_MOST_LISTED = 24


def add_commands(commands: _SubParsersAction) -> None:
    parser = commands.add_parser("check", help="show what we make of an environment or a file, or what is wrong")
    parser.set_defaults(run=_check)
    parser.add_argument("target", metavar="ENV | CONFIG.yaml | FILE.demo", help=f"ENV is {ENV_HELP}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _check(args: Namespace) -> None:
    import yaml

    from gearstick.demos import is_recording

    path = Path(args.target)
    with redirect_stdout(sys.stderr):
        if path.suffix.lower() in (".yaml", ".yml", ".json"):
            findings = _check_config(path)
        else:
            findings = _check_recording(args.target) if is_recording(args.target) else _check_env(args.target)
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


def _check_recording(source: str) -> dict[str, Any]:
    from gearstick.demos import load_recordings

    recordings = load_recordings(source)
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
    from gearstick.api.evaluation import play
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
        ticks = islice(play(env, collectors), _TRIAL_TICKS)
        returns = [score for ended in ticks for batch in ended for score in batch.returns.tolist()]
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
    mean_return = float(f"{sum(returns) / len(returns):.4g}") if returns else None
    trial = {"steps": _TRIAL_TICKS, "episodes_ended": len(returns), "mean_return": mean_return}
    described = next(iter(behaviors.values())) if len(behaviors) == 1 else {"behaviors": behaviors}
    agents = {"agents": dict(env.behavior_of)} if env.behavior_of else {}
    return described | agents | {"untrained_play": trial}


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
