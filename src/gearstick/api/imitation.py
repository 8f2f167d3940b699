"""`clone`: from a recording to an agent, with no environment running."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.algorithms import Context, find_algorithm
from gearstick.api.agent import Agent
from gearstick.api.arguments import count
from gearstick.api.defaults import DEFAULT_STEPS, tuned_settings
from gearstick.api.encoders import with_encoder
from gearstick.api.env_arguments import storable
from gearstick.api.env_choice import EnvChoice
from gearstick.api.fine_tuning import Source
from gearstick.api.trust import NEEDS_TRUST, came_with
from gearstick.compiler import Isolation
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.core.files import as_path
from gearstick.demos import Recording, load_recordings
from gearstick.demos.loading import godot_files
from gearstick.envs import Codec, EnvConfig, reference
from gearstick.envs.names import refuse_during_import
from gearstick.imitation.demonstrations import demonstration_table
from gearstick.imitation.offline import HeldOut, Scorer, fit, split
from gearstick.reporting.writer import RunWriter
from gearstick.settings import (
    Overrides,
    RewardSignals,
    RewardSignalSettings,
    check_overrides,
    read_overrides,
    resolve_behavior,
)
from gearstick.settings.behavior import DEFAULT_ALGORITHM, EVALUATION_KEYS
from gearstick.storage.layouts import TrainLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.training.devices import find_device
from gearstick.training.learner import Learner
from gearstick.training.spec import BehaviorPlan, RunSpec
from gearstick.training.start import Fresh, Start, Weights, make_learner

logger = logging.getLogger(__name__)

_BATCH_SIZE, _WINDOWS_PER_BATCH, _LEARNING_RATE = 128, 8, 3e-3


class Clone(Agent):
    """An agent, and how well it predicts the episodes that were `held_out`; None if none were."""

    held_out: HeldOut | None = None


def clone(
    demo: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    algorithm: str | None = None,
    settings: Mapping[str, Any] | str | PathLike[str] | Overrides | None = None,
    env: Any = None,
    held_out: float = 0.2,
    seed: int | None = None,
    force: bool = False,
    device: str = "cpu",
    compile: bool = True,
    image_layout: str = "auto",
    trust: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Clone:
    """Fit an agent to a recording.

    Args:
        demo: A .demo file, a .json file from Godot, a folder of either, or a Minari dataset's id or folder.
        out: The run folder, from which training can go on. None writes nothing.
        algorithm: The one whose actor is fitted, and that can train it further; by default "ppo".
        settings: As for `train`. A recording from Unity has ML-Agents' defaults beneath them.
        env: The environment that the agent is for, if the recording does not name it. It is only reset.
        held_out: The share of episodes that is kept for scoring the clone.
        force: Replace a run that is already in `out`.
        image_layout: "hwc" or "chw", the order of a Unity recording's uncompressed images where it does not say.
        trust: Let the agent import an environment whose code lies beside the recording that names it.
        env_kwargs: The arguments of `env`, as for `train`.
    """
    refuse_during_import("clone")
    if not isinstance(settings, Overrides):
        settings = read_overrides(settings)
    algorithm = algorithm or settings.get("trainer_type", DEFAULT_ALGORITHM)
    check_overrides(settings, algorithm)
    init = Source.find(None, settings)
    settings = with_encoder(settings, init.settings if init else None, init.folder if init else Path(), trust=trust)
    if not (isinstance(held_out, int | float) and 0 <= held_out < 1):
        raise ConfigError(f"held_out is {held_out!r}. Give a share of the episodes: 0 or more, and below 1.")
    seed = count("seed", (settings.get("seed") or 0) if seed is None else seed, least=0)
    env_kwargs = EnvChoice(settings, None, Path(), trust=trust).arguments("env_kwargs", env_kwargs)
    if env_kwargs and env is None:
        raise ConfigError("`env_kwargs=` are for an environment that you name. Give that too (`env=`).")
    torch_device = find_device(device)
    with ExitStack() as stack:
        folder = None
        if out is not None:
            folder = stack.enter_context(closing(RunFolder(TrainLayout(as_path("out", out)), force=force)))
        recordings, name, codec = _recordings(demo, env, env_kwargs, settings, image_layout)
        named = recordings[0].env if env is None else reference(env)
        needs_trust = env is None and not trust and came_with(named, _folder_of(demo))
        spec = _CloneSpec(settings, algorithm, seed, codec, {"env": named, NEEDS_TRUST: needs_trust}, env_kwargs, init)
        plan = spec.plan(name, recordings[0].spec)
        context = Context(plan.seed, torch_device, compile=compile)
        learner = stack.enter_context(closing(make_learner(name, plan.spec, plan.settings, context, plan.start)))
        with Isolation():
            scores = _fit(learner, recordings, settings, held_out)

        agent = Clone(spec.snapshot([learner]), env, env_kwargs)
        agent.held_out = scores
        agent.reset(seed=seed)
        if folder:
            folder.begin([name])
            RunWriter(folder, spec).write_untrained(learner)
    return agent


class _CloneSpec(RunSpec):
    """A clone is a run that has yet to take its first step."""

    def __init__(
        self,
        overrides: Overrides,
        algorithm: str,
        seed: int,
        codec: Codec | None,
        about_env: dict[str, Any],
        env_kwargs: Mapping[str, Any],
        init: Source | None,
    ) -> None:
        self._overrides, self._algorithm, self.seed, self._init = overrides, algorithm, seed, init
        self._codec, self._about_env, self._env_kwargs = codec, about_env, env_kwargs

    def plan(self, name: str, spec: BehaviorSpec) -> BehaviorPlan:
        init, env = self._init, self._about_env["env"]
        start: Start = Fresh()
        if self._codec and init:
            settings, start = init.plan(name, spec, self._overrides, self._algorithm, DEFAULT_STEPS, env)
        elif self._codec:
            settings = tuned_settings(self._overrides, self._algorithm, spec, DEFAULT_STEPS, env=env)
        else:
            settings = resolve_behavior(self._overrides, self._algorithm, {}, goals=True)
            start = Weights.of(init.checkpoint, init.path) if init else start
        # The other signals, cloning, self-play and evaluation need an environment. They wait for the run that goes on.
        signals = RewardSignals(extrinsic=settings.reward_signals.extrinsic or RewardSignalSettings())
        update = {"seed": self.seed, "reward_signals": signals, "behavioral_cloning": None, "self_play": None}
        update |= {"env": env, "env_kwargs": storable(self._env_kwargs)}
        settings = settings.model_copy(update=update | dict.fromkeys(EVALUATION_KEYS))
        return BehaviorPlan(spec, settings, np.random.SeedSequence(self.seed), start)

    def description(self) -> dict[str, Any]:
        copies = find_algorithm(self._algorithm).default_copies(DEFAULT_STEPS)
        return self._about_env | {"envs": 1, "envs_per_process": 1, "width": copies}

    def codec(self, name: str) -> Codec | None:
        return self._codec


def _folder_of(demo: str | PathLike[str]) -> Path:
    path = as_path("demo", demo)
    return path if path.is_dir() else path.parent


def _recordings(
    demo: str | PathLike[str], env: Any, env_kwargs: Mapping[str, Any], overrides: Overrides, image_layout: str
) -> tuple[list[Recording], str, Codec | None]:
    """Also the name and the spaces of the behaviour that they are for."""
    config = EnvConfig(env, observations=overrides.get("observations") or {}, kwargs=env_kwargs)
    if env is not None and godot_files(demo):  # Only the environment can say what their numbers are.
        with closing(config.open()) as opened:
            name, codec = next(iter(opened.codecs.items()))
        return load_recordings(demo, codec.spec), name, codec
    recordings = load_recordings(demo, image_layout=image_layout)
    first = recordings[0]
    if env is None:
        return recordings, first.behavior, first.codec
    trained = {first.behavior: first.codec} if first.codec else {}
    with closing(replace(config, trained=trained).open()) as opened:
        name = first.behavior if first.behavior in opened.codecs else next(iter(opened.codecs))
        codec = opened.codecs[name]
    return [each.fitted_to(codec.spec, "the environment").checked() for each in recordings], name, codec


def _fit(learner: Learner, recordings: list[Recording], overrides: Overrides, held_out: float) -> HeldOut | None:
    policy, settings, context = learner.algorithm.policy, learner.settings, learner.context
    seen, unseen = split(demonstration_table(recordings, policy), held_out, context.rng)
    logger.info("Cloning from %s steps, with %s held out.", f"{seen.transitions:,}", f"{unseen.transitions:,}")
    memory = settings.network_settings.memory
    usual_size = max(_BATCH_SIZE, _WINDOWS_PER_BATCH * memory.sequence_length if memory else 0)
    batch_size = overrides.get("hyperparameters.batch_size", usual_size)
    learning_rate = overrides.get("hyperparameters.learning_rate", _LEARNING_RATE)
    for check, (steps, loss, validation) in enumerate(fit(policy, seen, settings, batch_size, learning_rate, context)):
        level = logging.DEBUG if check % 20 else logging.INFO
        logger.log(level, "Gradient step %s: loss %.4g, validation loss %.4g.", f"{steps:,}", loss, validation)
    return Scorer(policy, context).score(unseen) if unseen.transitions else None
