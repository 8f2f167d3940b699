"""`clone`: from a recording to an agent, with no environment running."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from gearstick.algorithms import Context, find_algorithm
from gearstick.api.agent import Agent
from gearstick.api.arguments import count
from gearstick.api.plan import DEFAULT_STEPS
from gearstick.core import ConfigError, GearstickError, write_atomically
from gearstick.demos import Recording, load_recordings
from gearstick.envs import Codec, open_env, reference
from gearstick.rewards.demonstrations import demonstration_table
from gearstick.runs.run_folder import MODEL, SETTINGS, RunFolder, find_checkpoint, locked
from gearstick.settings import (
    BehaviorSettings,
    Overrides,
    RewardSignals,
    RewardSignalSettings,
    read_overrides,
    resolve_behavior,
)
from gearstick.training.checkpoints import Checkpoint
from gearstick.training.cloning import HeldOut, Judge, fit, split
from gearstick.training.devices import find_device
from gearstick.training.learner import Learner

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
    seed: int = 0,
    force: bool = False,
    device: str = "cpu",
    compile: bool = True,
) -> Clone:
    """Fit an agent to a recording.

    Args:
        demo: A .demo file, a folder of them, or a Minari dataset's id or folder.
        out: The run folder, from which training can go on. None writes nothing.
        algorithm: The one whose actor is fitted, and that can train it further; by default "ppo".
        settings: As for `train`. A recording from Unity has ML-Agents' defaults beneath them.
        env: The environment that the agent is for, if the recording does not name it. It is only reset.
        held_out: The share of episodes that is kept for scoring the clone.
        force: Replace a run that is already in `out`.
    """
    if not isinstance(settings, Overrides):
        settings = read_overrides(Path(settings) if isinstance(settings, PathLike) else settings)
    if not (isinstance(held_out, int | float) and 0 <= held_out < 1):
        raise ConfigError(f"held_out is {held_out!r}. Give a share of the episodes: 0 or more, and below 1.")
    seed = count("seed", seed, least=0)
    context = Context(seed, find_device(device), compile=compile)
    folder = None if out is None else RunFolder(Path(out))
    with ExitStack() as stack:
        if folder and folder.path.exists():
            stack.enter_context(locked(folder.path))
            if not force:
                folder.check_unused()
        recordings, name, codec = _recordings(demo, env)
        resolved = _resolve(settings, algorithm, recordings[0], tuned=codec is not None)
        learner = Learner(name, recordings[0].spec, resolved, context)
        scores = _fit(learner, recordings, settings, held_out)

        saved = learner.saved()
        if codec:
            saved.state["codec"] = codec.to_json()
        copies = find_algorithm(resolved.trainer_type).default_copies(DEFAULT_STEPS)
        run = {"env": recordings[0].env if env is None else reference(env), "envs": copies, "width": copies}
        checkpoint = Checkpoint({name: saved}, run | {"seed": seed})
        agent = Clone(checkpoint, env)
        agent.held_out = scores
        if folder:
            if not folder.path.exists():
                stack.enter_context(locked(folder.path))
            _write(folder, checkpoint, resolved, agent)
    return agent


def _recordings(demo: str | PathLike[str], env: Any) -> tuple[list[Recording], str, Codec | None]:
    """Also the name and the spaces of the behaviour that they are for."""
    recordings = load_recordings(demo)
    if env is None:
        return recordings, recordings[0].behavior, recordings[0].codec
    with closing(open_env(env, copies=None, default_copies=1, seed=0)) as opened:
        name = recordings[0].behavior if recordings[0].behavior in opened.codecs else next(iter(opened.codecs))
        codec = opened.codecs[name]
    return [each.fitted_to(codec.spec, "the environment").checked() for each in recordings], name, codec


def _resolve(overrides: Overrides, algorithm: str | None, recording: Recording, *, tuned: bool) -> BehaviorSettings:
    algorithm = algorithm or overrides.get("trainer_type", "ppo")
    defaults = find_algorithm(algorithm).tuned_defaults(recording.spec, DEFAULT_STEPS) if tuned else {}
    settings = resolve_behavior(overrides, algorithm, defaults)
    # These need an environment. They start fresh in the run that goes on from the clone.
    signals = RewardSignals(extrinsic=settings.reward_signals.extrinsic or RewardSignalSettings())
    return settings.model_copy(update={"reward_signals": signals, "behavioral_cloning": None, "self_play": None})


def _fit(learner: Learner, recordings: list[Recording], overrides: Overrides, held_out: float) -> HeldOut | None:
    policy, settings, context = learner.algorithm.policy, learner.settings, learner.context
    if settings.init_path:
        learner.initialise(find_checkpoint(Path(settings.init_path)).tensors_for(learner.name), settings.init_path)
    seen, unseen = split(demonstration_table(recordings, policy), held_out, context.rng)
    logger.info("Cloning from %s steps, with %s held out.", f"{seen.transitions:,}", f"{unseen.transitions:,}")
    memory = settings.network_settings.memory
    usual_size = max(_BATCH_SIZE, _WINDOWS_PER_BATCH * memory.sequence_length if memory else 0)
    batch_size = overrides.get("hyperparameters.batch_size", usual_size)
    learning_rate = overrides.get("hyperparameters.learning_rate", _LEARNING_RATE)
    for check, (steps, loss, validation) in enumerate(fit(policy, seen, settings, batch_size, learning_rate, context)):
        level = logging.DEBUG if check % 20 else logging.INFO
        logger.log(level, "Gradient step %s: loss %.4g, validation loss %.4g.", f"{steps:,}", loss, validation)
    return Judge(policy, context).score(unseen) if unseen.transitions else None


def _write(folder: RunFolder, checkpoint: Checkpoint, settings: BehaviorSettings, agent: Agent) -> None:
    folder.clear()
    folder.checkpoints.add(checkpoint, 0, settings.keep_checkpoints)
    write_atomically(folder.path / SETTINGS, yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False).encode())
    try:
        agent.export(folder.path / MODEL)
    except GearstickError as error:
        logger.warning("%s The checkpoint is saved; try `gearstick export` again.", error)
