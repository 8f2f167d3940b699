"""`gearstick check`: what we make of an environment or a config, or what is wrong with it."""

import hashlib
from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector
from gearstick.acting.drive import Actions, Collectors, drive
from gearstick.algorithms import Context, policy_actor
from gearstick.algorithms.sizes import check_sizes
from gearstick.api.defaults import DEFAULT_STEPS, tuned_settings
from gearstick.core import NO_OWNER, ActionLayout, ActionSpec, BehaviorSpec, ObservationSpec, Tick
from gearstick.envs import Adapter, EnvConfig
from gearstick.settings import RunSettings, read_config, read_overrides
from gearstick.settings.behavior import DEFAULT_ALGORITHM
from gearstick.spaces.rules import RULES_KEY

_TRIAL_TICKS = 500
_REPLAYED_TICKS = 100
_MOST_LISTED = 24
_UNSEEDED = (
    "The environment does not follow its seed: the same seed and actions gave other results, so runs will not repeat. "
    "Call super().reset(seed=seed), and draw from self.np_random rather than np.random or random."
)


def check_config(path: Path) -> dict[str, Any]:
    config = read_config(path)
    if isinstance(config, RunSettings):
        return config.model_dump(mode="json")
    # One behaviour block, for `train`. The few defaults that depend on the spaces are those of a small one.
    spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, ()))
    name = config.get("trainer_type", DEFAULT_ALGORITHM)
    return tuned_settings(config, name, spec, config.get("max_steps", DEFAULT_STEPS)).model_dump(mode="json")


def check_env(source: str, env_kwargs: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Describe the spaces, and play for a while with an untrained policy to see what the environment reports."""
    config = EnvConfig(source, kwargs=env_kwargs or {})
    with closing(config.open()) as env:
        returns, history = _play_untrained(env)
        behaviors = {
            name: {
                "observations": _abridged({each.name: each.in_words() for each in spec.observation_specs}),
                "actions": _abridged(_action_parts(spec.layout)),
                "continuous_size": spec.action_spec.continuous_size,
                "discrete_branches": list(spec.action_spec.discrete_branches),
                "action_mask": env.codecs[name].masked,
                "action_bounds": env.codecs[name].bounded,
                **({RULES_KEY: env.codecs[name].rules} if spec.layout.rules else {}),
            }
            for name, spec in env.behaviors.items()
        }
    follows_seed, seed_notes = _check_seed(config, history[:_REPLAYED_TICKS])
    notes = [*_readings(env), *env.assumptions, *seed_notes]
    mean_return = float(f"{sum(returns) / len(returns):.4g}") if returns else None
    trial = {"steps": _TRIAL_TICKS, "episodes_ended": len(returns), "mean_return": mean_return}
    described = next(iter(behaviors.values())) if len(behaviors) == 1 else {"behaviors": behaviors}
    agents = {"agents": dict(env.behavior_of)} if env.behavior_of else {}
    findings = described | agents | {"follows_seed": follows_seed, "untrained_play": trial}
    return findings | ({"notes": notes} if notes else {})


def _play_untrained(env: Adapter) -> tuple[list[float], list[tuple[bytes, Actions]]]:
    """The returns, and each tick's digest with its actions."""
    actors = {name: _untrained_actor(spec) for name, spec in env.behaviors.items()}
    collectors = Collectors(lambda stream: Collector(actors[stream.behavior]))
    returns: list[float] = []
    history = []

    def answer(tick: Tick) -> Actions:
        actions = collectors.answer(tick)
        history.append((_digest(tick), deepcopy(actions)))
        returns.extend(score for episodes in collectors.ended for score in episodes.returns.tolist())
        return actions

    for _ in islice(drive(env, answer), _TRIAL_TICKS):
        pass
    return returns, history


def _untrained_actor(spec: BehaviorSpec) -> Actor:
    settings = tuned_settings(read_overrides(None), DEFAULT_ALGORITHM, spec, DEFAULT_STEPS)
    check_sizes(spec, settings)
    return policy_actor(spec, settings, Context(0, torch.device("cpu"), compile=True), deterministic=False)


def _digest(tick: Tick) -> bytes:
    digest = hashlib.sha256(repr(list(tick.reports)).encode())
    for report in tick.reports.values():
        for steps in filter(None, report):
            for array in (steps.agent_id, *steps.obs, steps.reward, steps.mask, steps.low, steps.high):
                digest.update(b"" if array is None else array.tobytes())
    return digest.digest()


def _check_seed(config: EnvConfig, history: list[tuple[bytes, Actions]]) -> tuple[bool | None, list[str]]:
    """Whether the actions of `history` lead a new instance to the same ticks, and what to say about that."""
    try:
        env = config.open()
    except Exception as error:  # Some simulators start only once in a process, which is enough to train.
        return None, [f"Its seed was not tried, because a second instance failed to start: {error!r}"]
    recorded = iter(history)

    def repeat(tick: Tick) -> Actions | None:
        digest, actions = next(recorded)
        return actions if _digest(tick) == digest else None

    with closing(env):
        repeated = len(list(islice(drive(env, repeat), len(history))))
    return (True, []) if repeated == len(history) else (False, [_UNSEEDED])


def _readings(env: Adapter) -> list[str]:
    """A note for each Sequence, and for each observation that could be an image or a vector."""
    notes = []
    for codec in env.codecs.values():
        for name, reading in codec.readings.items():
            others = {"image": ("an image", "vector"), "vector": ("a vector", "image")}
            chosen, other = others.get(str(reading), (f"at most {reading} items", "N"))
            setting = f"observations: {{{name}: {other}}}"
            notes.append(f"{name} is read as {chosen}. To change that, give the setting {setting}.")
    return list(dict.fromkeys(notes))[:_MOST_LISTED]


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
