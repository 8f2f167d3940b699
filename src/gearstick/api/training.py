"""`train`: from an environment to an agent."""

import logging
import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.algorithms import Context, Metrics, find_algorithm
from gearstick.api.agent import Agent
from gearstick.api.arguments import count
from gearstick.core import BehaviorSpec, ConfigError, GearstickError, StorageError
from gearstick.envs import Codec, SpacesEnv, open_env, reference
from gearstick.settings import Overrides, read_overrides, resolve_behavior
from gearstick.training.checkpoints import Checkpoint
from gearstick.training.curves import plot_runs, read_curves
from gearstick.training.devices import find_device
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.progress import ProgressDisplay
from gearstick.training.run_folder import CURVE, MODEL, RunFolder, RunWriter, find_checkpoint, for_behavior, locked

logger = logging.getLogger(__name__)

DEFAULT_STEPS = 200_000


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
) -> Agent:
    """Train an agent in `env` until it has taken `steps` agent steps in all.

    Args:
        env: A registered id, "module:name" or "file.py:name", a class or factory, or an instance.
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

    Ctrl-C saves and returns the agent as it stands. SIGTERM saves and exits.
    """
    overrides = read_overrides(Path(settings) if isinstance(settings, PathLike) else settings)
    options = Options(algorithm, steps, seed, envs, workers, out, resume, force, progress, device, compile)
    return run_training(env, options, overrides, callback)[0]


@dataclass(frozen=True)
class Options:
    """The arguments of `train`, unchecked. The command line leaves `algorithm` and `steps` None unless typed."""

    algorithm: str | None
    steps: int | None
    seed: int
    envs: int | None
    workers: int
    out: str | PathLike[str] | None
    resume: bool
    force: bool
    progress: bool
    device: str
    compile: bool


def run_training(
    source: Any, options: Options, overrides: Overrides, callback: Callback | None = None
) -> tuple[Agent, bool]:
    """The agent, and whether Ctrl-C cut its training short."""
    if options.resume and (options.out is None or options.force):
        raise ConfigError("resume goes on with the run in `out`. Give that folder, and leave out force.")
    if count("workers", options.workers, least=0):
        raise ConfigError("Worker processes are not available. Leave workers at 0.")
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
        plan = _Plan(source, options, overrides, earlier)
        stack.enter_context(closing(plan.env))
        learners = {name: plan.learner(name, spec) for name, spec in plan.env.behaviors.items()}

        # Only now that everything has been checked is anything written or deleted.
        observers: list[Observer] = [ProgressDisplay()] if options.progress else []
        if folder:
            if not folder.path.exists():
                stack.enter_context(locked(folder.path))
            elif options.force:
                folder.clear()
            observers.append(RunWriter(folder, plan.snapshot))
        if callback:
            observers.append(_CallbackObserver(callback))
        interrupt = stack.enter_context(Interrupt())
        loop = Loop(plan.env, lambda name, _: learners[name], observers, interrupt)
        loop.run()
        agent = Agent(plan.snapshot(loop), source)
        if folder:
            _finish_folder(folder.path, agent, list(learners))
    if interrupt():
        logger.warning("Stopped at step %s.%s", f"{loop.steps:,}", " Go on with --resume." if folder else "")
    if interrupt.signal not in (None, signal.SIGINT):
        raise SystemExit(128 + (interrupt.signal or 0))
    return agent, interrupt()


class _Plan:
    """Settles each choice: the user's word first, then the resumed run's, then the tuned default."""

    def __init__(self, source: Any, options: Options, overrides: Overrides, earlier: Checkpoint | None) -> None:
        self._options, self._earlier = options, earlier
        stored = next(iter(earlier.behaviors.values())).settings if earlier else None
        algorithm = options.algorithm or overrides.get("trainer_type", stored.trainer_type if stored else "ppo")
        self._algorithm, self._kind = str(algorithm).lower(), find_algorithm(algorithm)
        if stored and stored.trainer_type != self._algorithm:
            raise ConfigError(f"The run in {options.out} uses {stored.trainer_type}. Resume it with that algorithm.")
        usual_steps = overrides.get("max_steps", stored.max_steps if stored else DEFAULT_STEPS)
        self._steps = count("steps", usual_steps if options.steps is None else options.steps)
        self._overrides = overrides.with_value("max_steps", self._steps, "steps")
        self._device = find_device(options.device)
        # A resumed run must not meet the same episodes and noise again.
        done = sum(saved.steps for saved in earlier.behaviors.values()) if earlier else 0
        self._seed = count("seed", options.seed, least=0)
        self._seeds = np.random.SeedSequence([self._seed, done])
        self.env: SpacesEnv = open_env(
            source,
            copies=None if options.envs is None else count("envs", options.envs),
            default_copies=earlier.run["envs"] if earlier else self._kind.default_copies(self._steps),
            seed=int(self._seeds.generate_state(1)[0]),
        )
        self._reference = reference(source)

    def learner(self, name: str, spec: BehaviorSpec) -> Learner:
        saved = self._earlier.behaviors.get(name) if self._earlier else None
        if self._earlier and not saved:
            raise StorageError(f"The run in {self._options.out} has no behaviour {name!r}. Start a new run.")
        defaults = saved.settings.model_dump(mode="json") if saved else self._kind.tuned_defaults(spec, self._steps)
        settings = resolve_behavior(self._overrides, self._algorithm, defaults)
        context = Context(self._seeds.spawn(1)[0], self._device, compile=self._options.compile)
        learner = Learner(name, spec, settings, context)
        if saved:
            codec = Codec.from_json(saved.state["codec"])
            codec.check_compatible(self.env.codecs[name])
            self.env.codecs[name].masked |= codec.masked
            learner.resume(saved)
        elif settings.init_path:
            behaviors = find_checkpoint(Path(settings.init_path)).behaviors
            learner.initialise(behaviors.get(name, next(iter(behaviors.values()))).tensors, settings.init_path)
        return learner

    def snapshot(self, loop: Loop) -> Checkpoint:
        behaviors = {name: learner.saved() for name, learner in loop.learners.items()}
        for name, saved in behaviors.items():
            saved.state["codec"] = self.env.codecs[name].to_json()
        return Checkpoint(behaviors, {"env": self._reference, "envs": self.env.copies, "seed": self._seed})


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
