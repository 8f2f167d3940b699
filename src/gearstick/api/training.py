"""`train`: from an environment to an agent."""

import inspect
import logging
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from typing import Any

from gearstick.api.agent import Agent
from gearstick.api.callback import Callback, CallbackObserver
from gearstick.api.train_spec import Options, TrainSpec
from gearstick.core import ConfigError
from gearstick.core.files import as_path
from gearstick.envs.names import refuse_during_import
from gearstick.envs.workers.pool import TIMEOUT
from gearstick.reporting.progress import progress_display
from gearstick.run import run
from gearstick.settings import Overrides, read_overrides
from gearstick.storage.layouts import TrainLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)


def train(
    env: Any,
    *,
    algorithm: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    envs: int | None = None,
    workers: int = 0,
    settings: Mapping[str, Any] | str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
    device: str = "cpu",
    compile: bool = True,
    worker_timeout: float = TIMEOUT,
    ray: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    trust: bool = False,
    init: Agent | str | PathLike[str] | None = None,
    adviser: Callable[[Any, dict[str, Any], Any], Any] | str | None = None,
) -> Agent:
    """Train an agent in `env` until it has taken `steps` agent steps in all.

    An argument that is None comes from `settings`, or else from the run that is resumed.

    Args:
        env: A registered id, "module:name" or "file.py:name", a class, factory or module, or an instance.
            It may be of Gymnasium or of PettingZoo.
        algorithm: Its name; by default "ppo".
        steps: By default 200,000.
        seed: One seed gives one result on a CPU; by default 0.
        envs: Copies of the environment. By default that depends on `steps`, and an instance is the only copy.
        workers: Processes to run the copies in; 0 is this one.
        settings: A nested dict or a YAML file. Tuned defaults fill its gaps.
        out: The run folder. None writes nothing.
        resume: Go on from the last whole checkpoint in `out`.
        force: Replace a run that is already in `out`.
        callback: Called after each update and each evaluation. Returning False stops the run.
        progress: Show progress on standard error.
        device: "cpu" or "cuda".
        compile: False runs every step in plain PyTorch.
        worker_timeout: Seconds after which a worker that is still on one step is replaced.
        ray: The address of a Ray cluster. The workers are then actors in it, by default one for each core.
        env_kwargs: For the constructor, the factory or `gymnasium.make`. The run stores those that are plain data.
        eval_env: A held-out environment, given as `env` is. Without one, evaluation is in fresh copies of `env`.
        eval_env_kwargs: The arguments of `eval_env`. Without one, they are laid over `env_kwargs`.
        eval_every: Steps between evaluations, which best/ then follows. 0 is never, and so is the default unless
            another of these is given: then it is a twentieth of `steps`.
        eval_episodes: In each evaluation; by default 20.
        trust: Use the code and the arguments that the resumed run or the settings file names, whatever they are.
        init: Fine-tune this agent, or the one in this folder. The algorithm and the networks are by default its own.
        adviser: Is asked what to do when the learner is unsure, within the setting advice.budget. A function from
            `(obs, info, proposal)` to an action or None, its "file.py:name", or "me" to answer in the terminal.

    Ctrl-C saves and returns the agent as it stands, with `agent.interrupted` set: a loop over runs should stop at
    that. SIGTERM and SIGHUP save and exit.
    """
    overrides = read_overrides(settings)
    options = Options(
        algorithm=algorithm,
        steps=steps,
        seed=seed,
        envs=envs,
        workers=workers,
        out=out,
        resume=resume,
        force=force,
        progress=progress,
        device=device,
        compile=compile,
        worker_timeout=worker_timeout,
        ray=ray,
        env_kwargs=env_kwargs,
        eval_env=eval_env,
        eval_env_kwargs=eval_env_kwargs,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        trust=trust,
        init=init,
        adviser=adviser,
    )
    return run_training(env, options, overrides, callback)


def run_training(source: Any, options: Options, overrides: Overrides, callback: Callback | None = None) -> Agent:
    refuse_during_import("train")
    if options.resume and (options.out is None or options.force):
        raise ConfigError("`resume=True` goes on with the run in `out=`. Give that folder, and leave out force.")
    with ExitStack() as stack:
        folder = earlier = None
        if options.out is not None:
            layout = TrainLayout(as_path("out", options.out))
            folder = stack.enter_context(closing(RunFolder(layout, resume=options.resume, force=options.force)))
            if options.resume and not (earlier := folder.to_resume(layout.files(""))):
                logger.warning("%s holds no checkpoint yet, so the run starts from the beginning.", folder.path)

        spec = TrainSpec(source, options, overrides, earlier)
        env = stack.enter_context(closing(spec.open()))
        if evaluator := spec.open_evaluator():
            stack.callback(evaluator.close)
        asks_here = spec.adviser is not None and spec.adviser.is_person
        observers: list[Observer] = [progress_display(plain=asks_here)] if options.progress else []
        if folder:
            layout.behaviors = list(env.behaviors)
            observers.append(_TensorBoard(folder))
        if spec.fine_tunes:
            observers.append(spec.task_change)
        if len(env.behaviors) > 1:
            observers.append(_Budget(spec.steps))
        if callback:
            observers.append(CallbackObserver(callback, partial(_agent_so_far, spec, source)))
        checkpoint, stopped_by = run(spec, env, folder, observers)
    if stopped_by and not checkpoint.steps:
        logger.warning("Stopped before the first step, so there was nothing to save.")
    elif stopped_by:
        logger.warning("Stopped at step %s.%s", f"{checkpoint.steps:,}", " Go on with `resume=True`." if folder else "")
    if stopped_by and stopped_by != signal.SIGINT:
        raise SystemExit(128 + stopped_by)
    agent = Agent(checkpoint, source, spec.env_kwargs)
    agent.reset(seed=spec.seed)
    agent.interrupted = stopped_by is not None
    return agent


def _agent_so_far(spec: TrainSpec, source: Any, learners: list[Learner]) -> Agent:
    # An instance is in mid-episode, so this agent must not evaluate itself there.
    is_instance = hasattr(source, "step") and not inspect.isclass(source)
    agent = Agent(spec.snapshot(learners), None if is_instance else source, spec.env_kwargs)
    agent.reset(seed=spec.seed)
    return agent


class _Budget(Observer):
    """Ends the run at `steps` in all, even if the agents of some behaviour have seldom appeared."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_tick(self, loop: Loop) -> None:
        loop.stopping |= loop.steps >= self._steps


class _TensorBoard(Observer):
    """The figures under the names that metrics.csv gives them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._file: Any = None

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        from gearstick.reporting.events import EventFile  # slow, and a run that writes nothing does without

        self._file = self._file or EventFile(self._folder.manifest, self._folder.path, min(loop.first_steps.values()))
        prefix = f"{learner.name}/" if len(loop.learners) > 1 else ""
        self._file.scalars(summary.steps, {prefix + tag: value for tag, value in summary.scalars.items()})
