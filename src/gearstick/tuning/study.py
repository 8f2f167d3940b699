"""`tune`: search for settings, then check the best against the defaults on fresh seeds."""

import hashlib
import inspect
import json
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from gearstick.api.arguments import count
from gearstick.api.train_spec import Options
from gearstick.api.training import train
from gearstick.core import ConfigError, GearstickError, printable
from gearstick.core.files import as_path
from gearstick.envs.names import refuse_during_import
from gearstick.settings import Overrides, read_overrides
from gearstick.settings.fields import describe
from gearstick.tuning.record import BEST, StudyFolder, Trial
from gearstick.tuning.runners import InProcess, Job, Processes
from gearstick.tuning.space import Space
from gearstick.tuning.task import Outcome, Plan, Task, Values
from gearstick.tuning.verdict import Confirmation

logger = logging.getLogger(__name__)

_MOST = {"trials": 1000, "jobs": 256, "confirm": 100}
_FRESH_SEEDS = 10_000  # Those of the confirmation start this far above the study's, and so above every trial's.
_MOST_FAILURES = 5  # while no trial has finished
_QUIET_SECONDS = 30.0


@dataclass(frozen=True)
class Tuning:
    """What a study found. `settings` is what best.yaml holds, and serves as `gs.train(env, settings=...)`."""

    settings: dict[str, Any]
    best: Trial | None  # the best one that changed anything, if one finished
    confirmation: Confirmation | None
    trials: list[Trial] = field(repr=False)
    path: Path  # of best.yaml

    def __str__(self) -> str:
        return f"{_summary(self.trials, self.best, self.confirmation)}\nThey are in {self.path}"


def tune(
    env: Any,
    *,
    out: str | PathLike[str],
    trials: int = 20,
    jobs: int = 1,
    confirm: int = 5,
    search: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Tuning:
    """Search for the settings with which `train` scores best in `env`. It needs Optuna.

    Args:
        env: As in `train`.
        out: The study's folder. If it holds this study, the call goes on with it.
        trials: Runs in the search, those in `out` included. The first has the defaults.
        jobs: Runs at a time. With more than 1, each has a process of its own.
        confirm: Fresh seeds on which the best trial and the defaults are then compared. 0 skips that.
        search: More settings to vary, or other ranges, by dotted key: a tuple (low, high), or a list of choices.
        arguments: Those of `train`, such as `steps`, `algorithm` and `eval_env`, but no `callback` or `force`.
            Whatever `settings` holds is fixed, and not searched.

    Ctrl-C raises KeyboardInterrupt. Every run that had ended is kept.
    """
    usual = {name: each.default for name, each in inspect.signature(train).parameters.items() if name != "env"}
    if unknown := [name for name in arguments if name not in usual or name in ("callback", "force")]:
        raise ConfigError(f"tune takes no argument {unknown[0]!r}. See help(gs.tune).")
    given: dict[str, Any] = usual | arguments | {"out": out}
    options = Options(**{each.name: given[each.name] for each in fields(Options)})
    return run_study(env, options, read_overrides(given["settings"]), trials, jobs, confirm, search)


def run_study(
    source: Any, options: Options, overrides: Overrides, trials: Any, jobs: Any, confirm: Any, search: Any
) -> Tuning:
    refuse_during_import("tune")
    if find_spec("optuna") is None:
        raise ConfigError("tune needs Optuna. Install gearstick's `tune` extra: pip install optuna")
    trials, jobs, confirm = _limited("trials", trials, 1), _limited("jobs", jobs, 1), _limited("confirm", confirm, 0)
    if confirm == 1:
        raise ConfigError("`confirm=` is 1, but one seed says nothing about the noise. Give 2 or more, or 0 for none.")
    if not isinstance(search, Mapping | None):
        raise ConfigError(f"search is {describe(search)}. Give a dict from dotted keys to ranges or lists of choices.")
    path = as_path("out", options.out)
    task = Task.open(source, options, overrides)
    space = Space(task, search or {})
    with (
        closing(Processes(task, jobs) if jobs > 1 else InProcess(task)) as runner,
        closing(StudyFolder(path)) as folder,
    ):
        folder.begin(_about(task, space), space)
        if options.resume and not folder.record.trials:
            logger.warning("%s holds no finished trial yet, so the study starts from the beginning.", path)
        study = _Study(task, space, folder, confirm)
        try:
            runner.run(study.searching(trials))
            study.check_that_it_learns(1)
            runner.run(study.confirming())
        except KeyboardInterrupt:
            study.tell(f"Stopped. {path} keeps every run that had ended, and the same command or call goes on.")
            raise
        return study.save()


def _limited(name: str, value: Any, least: int) -> int:
    if (number := count(f"`{name}=`", value, least)) > _MOST[name]:
        raise ConfigError(f"`{name}=` is {number:,}. Give at most {_MOST[name]:,}.")
    return number


def _about(task: Task, space: Space) -> dict[str, Any]:
    """The first behaviour's settings stand for all, as the others' follow from the same words and their spaces."""
    _, settings = next(iter(task.behaviors.values()))
    specs = json.dumps({name: spec.to_json() for name, (spec, _) in task.behaviors.items()})
    return {
        **task.config({}),  # first, so that a message names what the user changed and not what followed from it
        **settings.model_dump(mode="json", exclude={"max_steps"}),
        "search": {key: str(dimension) for key, dimension in space.dimensions.items()},
        "checksum of the spaces": hashlib.sha256(specs.encode()).hexdigest()[:16],
    }


class _Study:
    """Hands out the runs that the record lacks, and saves each as it ends."""

    def __init__(self, task: Task, space: Space, folder: StudyFolder, confirm: int) -> None:
        self._task, self._space, self._folder, self._record = task, space, folder, folder.record
        self._seed: int = task.default("seed")
        self._fresh_seeds = [self._seed + _FRESH_SEEDS + offset for offset in range(confirm)]
        self._running: dict[int, Values] = {}
        self._failed: set[tuple[int, int]] = set()  # confirming runs. They are not saved, so a resume tries again.
        self._told_at = time.monotonic()

    def searching(self, trials: int) -> Iterator[Job]:
        from gearstick.tuning.sampling import propose

        ended = {trial.number for trial in self._record.trials}
        missing = [number for number in range(trials) if number not in ended]
        if missing:
            self.tell(f"{len(missing)} of {trials} trials to go, of {self._task.steps:,} steps each. They vary:")
            for key, dimension in self._space.dimensions.items():
                self.tell(f"  {key}: {dimension} (default {self._space.defaults[key]})")
        for number in missing:
            running = list(self._running.values())
            values = propose(self._space, self._record.trials, running, [self._seed, number]) if number else {}
            self._running[number], plan = values, Plan(values, self._seed + number)
            yield Job(plan, partial(self._keep_going, number), partial(self._finish_trial, number, plan))

    def confirming(self) -> Iterator[Job]:
        if (best := self._best()) is None:
            return
        for seed in self._fresh_seeds:
            for number, values in ((best.number, best.values), (0, {})):
                if seed not in self._record.confirmed.get(number, {}):
                    finish = partial(self._finish_confirming, number, seed)
                    yield Job(Plan(values, seed, confirming=True), lambda _: True, finish)

    def check_that_it_learns(self, least: int) -> None:
        trials = self._record.trials
        if len(trials) >= least and all(trial.state == "failed" for trial in trials):
            first = min(trials, key=lambda trial: trial.number)
            raise GearstickError(
                f"Every trial so far has failed, the first with {first.error}\nTry `train` with the same arguments."
            )

    def save(self) -> Tuning:
        trials = sorted(self._record.trials, key=lambda trial: trial.number)
        best = self._best()
        confirmation = self._confirmation(best) if best else None
        settings = self._task.config(best.values if best and _prefers(best, trials, confirmation) else {})
        has_result = any(trial.state == "finished" for trial in trials)
        self._folder.save(self._space, settings if has_result else None, _summary(trials, best, confirmation))
        return Tuning(settings, best, confirmation, trials, self._folder.path / BEST)

    def tell(self, line: str) -> None:
        self._told_at = time.monotonic()
        if self._task.options.progress:
            with suppress(OSError):  # A closed terminal must not end the study.
                print(printable(line, keep="\n"), file=sys.stderr, flush=True)

    def _keep_going(self, number: int, returns: list[float]) -> bool:
        from gearstick.tuning.sampling import is_hopeless

        if time.monotonic() - self._told_at > _QUIET_SECONDS:
            self.tell(f"Trial {number} is at {returns[-1]:.4g} in evaluation {len(returns)}")
        return not (number and is_hopeless(self._space, self._record.trials, returns))

    def _finish_trial(self, number: int, plan: Plan, outcome: Outcome) -> None:
        del self._running[number]
        trial = Trial(
            number=number,
            seed=plan.seed,
            values=plan.values,
            state="failed" if outcome.error else "pruned" if outcome.pruned else "finished",
            returns=outcome.returns,
            seconds=outcome.seconds,
            error=outcome.error,
        )
        self._record.trials.append(trial)
        self.save()
        self.tell(f"Trial {number}{'' if number else ' (the defaults)'}: {_in_words(outcome)}")
        self.check_that_it_learns(_MOST_FAILURES)

    def _finish_confirming(self, number: int, seed: int, outcome: Outcome) -> None:
        if outcome.error:
            self._failed.add((number, seed))
        else:
            self._record.confirmed.setdefault(number, {})[seed] = outcome.returns[-1]
        self.save()
        self.tell(f"Fresh seed {seed}, {f'trial {number}' if number else 'the defaults'}: {_in_words(outcome)}")

    def _best(self) -> Trial | None:
        finished = [trial for trial in self._record.trials if trial.state == "finished" and trial.number]
        return max(finished, key=lambda trial: (trial.rank, -trial.number), default=None)

    def _confirmation(self, best: Trial) -> Confirmation | None:
        """None until every run of it has ended."""
        sides = []
        for number in (best.number, 0):
            returns = self._record.confirmed.get(number, {})
            if not all(seed in returns or (number, seed) in self._failed for seed in self._fresh_seeds):
                return None
            sides.append([returns.get(seed) for seed in self._fresh_seeds])
        return Confirmation(*sides) if self._fresh_seeds else None


def _prefers(best: Trial, trials: list[Trial], confirmation: Confirmation | None) -> bool:
    """Whether best.yaml gets that trial's settings, and not the defaults."""
    if confirmation:
        return confirmation.favours_tuned
    return all(trial.number or trial.state != "finished" or trial.rank < best.rank for trial in trials)


def _summary(trials: list[Trial], best: Trial | None, confirmation: Confirmation | None) -> str:
    states = Counter(trial.state for trial in trials)
    lines = ["Trials: " + ", ".join(f"{number} {state}" for state, number in states.items()) + "."]
    if best:
        lines[0] += f" The best that changed anything is trial {best.number}, with {best.score:.4g}."
        lines.append(str(confirmation or "It has not been confirmed on fresh seeds, so part of its score is luck."))
    chosen = f"those of trial {best.number}" if best and _prefers(best, trials, confirmation) else "the defaults"
    return "\n".join([*lines, f"The settings to use are {chosen}."])


def _in_words(outcome: Outcome) -> str:
    if outcome.error:
        return f"failed with {outcome.error}"
    pruned = f", pruned after {len(outcome.returns)} evaluations" if outcome.pruned else ""
    return f"{outcome.returns[-1]:.4g}{pruned} ({outcome.seconds:.0f} s)"
