"""`train`: from an environment to an agent."""

import logging
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

from gearstick.algorithms import Metrics
from gearstick.api.agent import Agent
from gearstick.api.train_spec import Options, TrainSpec
from gearstick.core import ConfigError
from gearstick.core.files import as_path
from gearstick.envs.names import refuse_during_import
from gearstick.envs.workers.pool import TIMEOUT
from gearstick.reporting.progress import ProgressDisplay
from gearstick.run import run
from gearstick.settings import Overrides, read_overrides
from gearstick.storage.layouts import TrainLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingReport:
    """What a callback gets after each update. "return" is among the metrics once an episode has ended."""

    steps: int
    metrics: dict[str, float]
    behavior: str


Callback = Callable[[TrainingReport], object]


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
        callback: Called after each update. Returning False stops the run.
        progress: Show progress on standard error.
        device: "cpu" or "cuda".
        compile: False runs every step in plain PyTorch.
        worker_timeout: Seconds after which a worker that is still on one step is replaced.
        ray: The address of a Ray cluster. The workers are then actors in it, by default one for each core.

    Ctrl-C saves and returns the agent as it stands. SIGTERM and SIGHUP save and exit.
    """
    overrides = read_overrides(settings)
    options = Options(
        algorithm, steps, seed, envs, workers, out, resume, force, progress, device, compile, worker_timeout, ray
    )
    return run_training(env, options, overrides, callback)[0]


def run_training(
    source: Any, options: Options, overrides: Overrides, callback: Callback | None = None
) -> tuple[Agent, bool]:
    """The agent, and whether Ctrl-C cut its training short."""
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
        observers: list[Observer] = [ProgressDisplay()] if options.progress else []
        if folder:
            layout.behaviors = list(env.behaviors)
            observers.append(_TensorBoard(folder))
        if len(env.behaviors) > 1:
            observers.append(_Budget(spec.steps))
        if callback:
            observers.append(_CallbackObserver(callback))
        checkpoint, stopped_by = run(spec, env, folder, observers)
    if stopped_by and not checkpoint.steps:
        logger.warning("Stopped before the first step, so there was nothing to save.")
    elif stopped_by:
        logger.warning("Stopped at step %s.%s", f"{checkpoint.steps:,}", " Go on with `resume=True`." if folder else "")
    if stopped_by and stopped_by != signal.SIGINT:
        raise SystemExit(128 + stopped_by)
    agent = Agent(checkpoint, source)
    agent.reset(seed=spec.seed)
    return agent, stopped_by is not None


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


class _CallbackObserver(Observer):
    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def on_update(self, loop: Loop, learner: Learner, metrics: Metrics) -> None:
        recent = learner.statistics.recent_return
        report = TrainingReport(learner.steps, metrics | ({} if recent is None else {"return": recent}), learner.name)
        answer = self._callback(report)
        loop.stopping |= answer is not None and not answer
