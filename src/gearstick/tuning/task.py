"""What all the runs of a study share, and how one of them is trained and scored. They write nothing."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from signal import SIGINT
from typing import Any, NamedTuple

from gearstick.api.arguments import count
from gearstick.api.defaults import DEFAULT_STEPS, tuned_settings
from gearstick.api.train_spec import Options, TrainSpec
from gearstick.core import BehaviorSpec, ConfigError, EnvError
from gearstick.envs import CodecEnv
from gearstick.run import run
from gearstick.settings import BehaviorSettings, Overrides
from gearstick.settings.document import Document
from gearstick.training.evaluator import EVAL_SEED
from gearstick.training.loop import Loop, Observer

logger = logging.getLogger(__name__)

Values = dict[str, Any]  # settings by their dotted keys
KeepGoing = Callable[[list[float]], bool]  # is asked after each evaluation but the last, with the returns so far

_EVALUATIONS = 5  # in a trial. More would cost as much as the training where episodes are long.
_CONFIRMING_EPISODES = 5  # as a multiple of a trial's


class Plan(NamedTuple):
    values: Values
    seed: int
    confirming: bool = False  # It is evaluated once, at the end, in episodes that no trial has met.


class Outcome(NamedTuple):
    returns: list[float]  # of each evaluation
    seconds: float
    pruned: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Task:
    source: Any
    options: Options
    overrides: Overrides
    behaviors: Mapping[str, tuple[BehaviorSpec, BehaviorSettings]]  # with the settings that `train` would take
    steps: int

    @classmethod
    def open(cls, source: Any, options: Options, overrides: Overrides) -> "Task":
        """Opens the environments once, so that whatever `train` would refuse is refused before the first trial."""
        if options.eval_every is None and overrides.get("eval_every") is None:
            steps = overrides.get("max_steps", DEFAULT_STEPS) if options.steps is None else options.steps
            # Rounded up, or one evaluation too many would come just before the end.
            options = replace(options, eval_every=math.ceil(count("steps", steps) / _EVALUATIONS))
        spec = TrainSpec(source, options, overrides, None)
        with _opened(spec) as env:
            if spec.evaluator is None:
                raise ConfigError("tune scores its trials by evaluation, so `eval_every=` cannot be 0.")
            plans = {name: spec.plan(name, behavior) for name, behavior in env.behaviors.items()}
        behaviors = {name: (plan.spec, plan.settings) for name, plan in plans.items()}
        return cls(source, options, overrides, behaviors, spec.steps)

    @property
    def starts_from_weights(self) -> bool:
        return self.fixes("init_path") or getattr(self.options, "init", None) is not None

    def fixes(self, key: str) -> bool:
        return value_at(self.overrides.document.values, key) is not None

    def default(self, key: str) -> Any:
        """The value that `train` would take, for the first behaviour."""
        _, settings = next(iter(self.behaviors.values()))
        return value_at(settings.model_dump(mode="json"), key)

    def checked(self, key: str, value: Any, place: str) -> Any:
        """`value` in the setting's own type, if that takes it."""
        spec, settings = next(iter(self.behaviors.values()))
        overrides = self.overrides.with_value(key, value, place)
        settings = tuned_settings(overrides, settings.trainer_type, spec, settings.max_steps)
        return value_at(settings.model_dump(mode="json"), key)

    def config(self, values: Values) -> dict[str, Any]:
        """Settings for `train`, as plain data: the task, what the user fixed, and `values`."""
        keys = ["trainer_type", "env", "env_kwargs", "eval_env", "eval_env_kwargs", "envs", "init_path"]
        config = {key: value for key in keys if (value := self.default(key)) is not None}
        config = self._as_settled(self.overrides.document.values) | config | {"max_steps": self.steps}
        document = Document({key: config[key] for key in ("trainer_type", *config)})
        for key, value in values.items():
            document = Document.of_path(key.split("."), value, "").over(document)
        return document.values

    def run(self, plan: Plan, keep_going: KeepGoing) -> Outcome:
        """An error ends only this run, unless the user's own settings cause it. A signal ends the study."""
        began = time.perf_counter()
        watcher = _Watcher(self.steps, keep_going)
        try:
            signal = self._train(plan, watcher)
        except Exception as error:
            if watcher.interrupted:  # Ctrl-C also reaches a simulator, whose death is not the trial's fault.
                raise KeyboardInterrupt from error
            if isinstance(error, ConfigError) and not plan.values:
                raise
            logger.debug("The run has failed.", exc_info=True)
            return Outcome(watcher.returns, time.perf_counter() - began, error=f"{type(error).__name__}: {error}")
        if signal:
            raise KeyboardInterrupt if signal == SIGINT else SystemExit(128 + signal)
        return Outcome(watcher.returns, time.perf_counter() - began, watcher.pruned)

    def _train(self, plan: Plan, watcher: Observer) -> int | None:
        settled = {key: self.default(key) for key in ("envs", "eval_every", "eval_episodes")}
        settled |= {"max_steps": self.steps, "seed": plan.seed, "env": None}
        if plan.confirming:
            settled |= {"eval_every": self.steps, "eval_episodes": _CONFIRMING_EPISODES * settled["eval_episodes"]}
        # All as settings, or every run would warn again that an argument replaces one.
        options = replace(self.options, steps=None, seed=None, envs=None, eval_every=None, eval_episodes=None)
        overrides = self.overrides
        for key, value in (settled | plan.values).items():
            overrides = overrides.with_value(key, value, "tune")
        spec = TrainSpec(self.source, options, overrides, None)
        with _opened(spec) as env:
            if plan.confirming and spec.evaluator:
                spec.evaluator.seed = EVAL_SEED + plan.seed
            return run(spec, env, None, [watcher]).signal

    def _as_settled(self, written: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
        """The user's keys, with their values as the settings hold them: a dict may have had a Path or a class."""
        _, settings = next(iter(self.behaviors.values()))
        settled = Document(settings.model_dump(mode="json"))
        return {
            key: self._as_settled(value, (*path, key)) if isinstance(value, Mapping) else settled.at(*path, key)
            for key, value in written.items()
        }


def value_at(values: dict[str, Any], key: str) -> Any:
    return Document(values).at(*key.split("."))


@contextmanager
def _opened(spec: TrainSpec) -> Iterator[CodecEnv]:
    with ExitStack() as stack:
        env = stack.enter_context(closing(spec.open()))
        if evaluator := spec.open_evaluator():
            stack.callback(evaluator.close)
        yield env


class _Watcher(Observer):
    def __init__(self, steps: int, keep_going: KeepGoing) -> None:
        self._steps, self._keep_going = steps, keep_going
        self.returns: list[float] = []
        self.pruned = self.interrupted = False

    def on_tick(self, loop: Loop) -> None:
        loop.stopping |= loop.steps >= self._steps  # Some behaviour's agents may seldom appear.

    def on_evaluation(self, loop: Loop, score: float) -> None:
        if not math.isfinite(score):
            raise EnvError(f"An evaluation's return is {score}.")
        self.returns.append(score)
        is_last = loop.steps >= self._steps or all(learner.finished for learner in loop.learners.values())
        if not is_last and not self._keep_going(self.returns):
            self.pruned = loop.stopping = True

    def on_close(self, loop: Loop) -> None:
        self.interrupted = loop.interrupted()
