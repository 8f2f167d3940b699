"""`train`: from an environment to an agent."""

import logging
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from gearstick.algorithms import Metrics
from gearstick.api.agent import Agent
from gearstick.api.plan import Options, Plan
from gearstick.core import ConfigError, Env, GearstickError
from gearstick.envs.workers.pool import TIMEOUT
from gearstick.runs.curves import plot_runs, read_curves
from gearstick.runs.progress import ProgressDisplay
from gearstick.runs.run_folder import CURVE, MODEL, RunFolder, RunWriter, for_behavior, locked
from gearstick.runs.saved_replay import REPLAY, SavedReplay
from gearstick.settings import Overrides, read_overrides
from gearstick.training.hosts.thread import in_thread
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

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
    algorithm: str = "ppo",
    steps: int,
    seed: int = 0,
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

    Args:
        env: A registered id, "module:name" or "file.py:name", a class, factory or module, or an instance.
            It may be of Gymnasium or of PettingZoo.
        algorithm: Its name, such as "ppo".
        seed: One seed gives one result on a CPU.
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

    Ctrl-C saves and returns the agent as it stands. SIGTERM saves and exits.
    """
    overrides = read_overrides(Path(settings) if isinstance(settings, PathLike) else settings)
    options = Options(
        algorithm, steps, seed, envs, workers, out, resume, force, progress, device, compile, worker_timeout, ray
    )
    return run_training(env, options, overrides, callback)[0]


def run_training(
    source: Any, options: Options, overrides: Overrides, callback: Callback | None = None
) -> tuple[Agent, bool]:
    """The agent, and whether Ctrl-C cut its training short."""
    if options.resume and (options.out is None or options.force):
        raise ConfigError("resume goes on with the run in `out`. Give that folder, and leave out force.")
    folder = None if options.out is None else RunFolder(Path(options.out))
    with ExitStack() as stack:
        earlier = None
        if folder and folder.path.exists():
            stack.enter_context(locked(folder.path))
            if options.resume:
                earlier = folder.to_resume()
            elif not options.force:
                folder.check_unused()
        elif folder and options.resume:
            logger.warning("%s does not exist yet, so the run starts from the beginning.", folder.path)
        plan = Plan(source, options, overrides, earlier)
        env: Env = stack.enter_context(closing(plan.open()))
        learners = plan.learners()

        # Only now that everything has been checked is anything written or deleted.
        observers: list[Observer] = [ProgressDisplay()] if options.progress else []
        if folder:
            if not folder.path.exists():
                stack.enter_context(locked(folder.path))
            elif options.force:
                folder.clear()
            observers.append(RunWriter(folder, plan.snapshot))
            observers.append(SavedReplay(lambda name: folder.path / for_behavior(REPLAY, name, len(learners))))
        if len(learners) > 1:
            observers.append(_Budget(plan.steps))
        if callback:
            observers.append(_CallbackObserver(callback))
        interrupt = stack.enter_context(Interrupt())
        if options.ray is None and any(learner.settings.threaded for learner in learners.values()):
            env = stack.enter_context(closing(in_thread(env, plan.recipe.seed)))
        loop = Loop(env, lambda name, _: learners[name], observers, interrupt)
        loop.run()
        agent = Agent(plan.snapshot(loop), source)
        if folder:
            _finish_folder(folder.path, agent, list(learners))
    if interrupt():
        logger.warning("Stopped at step %s.%s", f"{loop.steps:,}", " Go on with --resume." if folder else "")
    if interrupt.signal not in (None, signal.SIGINT):
        raise SystemExit(128 + (interrupt.signal or 0))
    return agent, interrupt()


class _Budget(Observer):
    """Ends the run at `steps` in all, even if the agents of some behaviour have seldom appeared."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_tick(self, loop: Loop) -> None:
        loop.stopping |= loop.steps >= self._steps


class _CallbackObserver(Observer):
    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def on_update(self, loop: Loop, learner: Learner, metrics: Metrics) -> None:
        recent = learner.statistics.recent_return
        report = TrainingReport(learner.steps, metrics | ({} if recent is None else {"return": recent}), learner.name)
        answer = self._callback(report)
        loop.stopping |= answer is not None and not answer


def _finish_folder(folder: Path, agent: Agent, behaviors: list[str]) -> None:
    """The checkpoint is already safe, so neither of these is worth losing the agent over."""
    try:
        if read_curves(folder):
            plot_runs([folder], folder / CURVE)
        for name in behaviors:
            agent.export(folder / for_behavior(MODEL, name, len(behaviors)), name=name)
    except GearstickError as error:
        logger.warning("%s The checkpoint is saved; try `gearstick export` and `gearstick plot` again.", error)
