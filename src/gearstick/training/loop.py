"""The one training loop. Everything else that a run does watches it as an `Observer`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter

from gearstick.acting.collector import Episodes
from gearstick.acting.drive import Actions, drive
from gearstick.algorithms import Metrics
from gearstick.core import BehaviorSpec, Env, GearstickError, Stream, Tick
from gearstick.training.action_usage import ActionUsage
from gearstick.training.evaluator import Evaluator, overall_return
from gearstick.training.league import League
from gearstick.training.learner import Learner
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)


class Observer:
    """Override what you need."""

    def on_learner(self, loop: "Loop", learner: Learner) -> None:
        """A behaviour has joined the run."""

    def on_episodes(self, loop: "Loop", stream: Stream, episodes: Episodes) -> None: ...

    def on_tick(self, loop: "Loop") -> None:
        """The actions have been sent, and any updates made."""

    def on_update(self, loop: "Loop", learner: Learner, metrics: Metrics) -> None: ...

    def on_summary(self, loop: "Loop", learner: Learner, summary: Summary) -> None: ...

    def on_evaluation(self, loop: "Loop", score: float) -> None:
        """The policies as they stand have been evaluated. The figures were in the last summaries."""

    def on_checkpoint(self, loop: "Loop", learner: Learner) -> None:
        """Time to save: at each interval, and when the run ends for any reason."""

    def on_new_task(self, loop: "Loop") -> None:
        """What the environment asks has changed, as with a new lesson."""

    def on_close(self, loop: "Loop") -> None:
        """The last call, also after an error."""


class Loop:
    """Runs until every behaviour has finished, `stopping` is set, or `interrupted()` turns true."""

    def __init__(
        self,
        env: Env,
        make_learner: Callable[[str, BehaviorSpec], Learner],
        observers: Sequence[Observer],
        interrupted: Callable[[], bool],
    ) -> None:
        self.env = env
        self.observers = observers
        self.learners: dict[str, Learner] = {}
        self.first_steps: dict[str, int] = {}  # where each learner stood when it joined
        self.earlier_seconds: dict[str, float] = {}  # that each had trained for by then
        self.league = League()
        self.stopping = False
        self.endless = False  # keep acting after every behaviour has finished
        self.evaluator: Evaluator | None = None
        self.evaluations = 0
        self.env_seconds = self.evaluation_seconds = 0.0
        self.started = perf_counter()
        self._make_learner, self.interrupted = make_learner, interrupted
        self._linking = False
        self._evaluated_at = 0
        self._updated: set[str] = set()
        self._usage: dict[str, ActionUsage] = {}
        self._summarised_at: dict[str, int] = {}
        self._saved_at: dict[str, int] = {}

    @property
    def seconds(self) -> float:
        return perf_counter() - self.started

    @property
    def steps(self) -> int:
        return sum(learner.steps for learner in self.learners.values())

    def run(self) -> None:
        with ExitStack() as closing:
            for observer in reversed(self.observers):
                closing.callback(observer.on_close, self)
            try:
                self._train()
            except BaseException:
                try:
                    self.save_all()
                except GearstickError as error:  # the first error matters more
                    logger.warning("Nothing new was saved. %s", error)
                raise
            self.save_all()

    def leave_out(self, seconds: float) -> None:
        """Time that should not count towards the run's, such as a person's thinking."""
        self.started += seconds

    def reset_env(self) -> None:
        """Abandon every episode."""
        self.env.reset()
        self._abandon(None)

    def announce_new_task(self) -> None:
        for observer in self.observers:
            observer.on_new_task(self)

    def _train(self) -> None:
        for name in self.env.behaviors:
            self._learner(name)
        self.started, self._evaluated_at = perf_counter(), self.steps
        ticks = drive(self.env, self._answer)
        while not (self.stopping or self.interrupted() or self._finished()):
            self.env_seconds += next(ticks)
            self._after_tick()
        if self.evaluator and self.steps > self._evaluated_at and not self.interrupted():
            self._announce_evaluation(self._evaluate(self.evaluator))
        for learner in self.learners.values():
            self._summarise(learner)
            if learner.name not in self._updated and not (self.endless or self.interrupted()):
                self._warn_of_no_update(learner)

    def _warn_of_no_update(self, learner: Learner) -> None:
        if taken := learner.steps - self.first_steps[learner.name]:
            logger.warning(
                "%r made no update in %s steps, so it has learned nothing from them. "
                "Train for more steps, or lower hyperparameters.%s.",
                learner.name,
                f"{taken:,}",
                learner.algorithm.experience.first_update_settings,
            )

    def _after_tick(self) -> None:
        # Before any checkpoint, which should hold a team change that is due.
        if self.league.sides and self.league.advance():
            self.reset_env()
        for learner in self.learners.values():
            self._advance(learner)
        for observer in self.observers:
            observer.on_tick(self)

    def _answer(self, tick: Tick) -> Actions:
        if tick.lost_workers:
            self._abandon(tick.lost_workers)
        answers = {}
        for stream, report in tick.reports.items():
            learner = self._learner(stream.behavior)
            if learner.self_play:
                self.league.enter(learner, stream.team)
            actions, episodes = learner.step(stream.team, report, tick.decisions.get(stream))
            if actions is not None:
                answers[stream] = actions
            if episodes and learner.self_play:
                self.league.rate(learner, stream.team, episodes)
            if episodes and learner.trains(stream.team):
                for observer in self.observers:
                    observer.on_episodes(self, stream, episodes)
        if self._linking:
            self._link_behaviors()
        if tick.stats:
            for learner in self.learners.values():
                learner.statistics.add_stats(tick.stats)
        return answers

    def _link_behaviors(self) -> None:
        for learner in self.learners.values():
            learner.link_peers()
        for learner in self.learners.values():
            for collector in learner.collectors.values():
                collector.groups.forget_tick()

    def _advance(self, learner: Learner) -> None:
        settings = learner.settings
        metrics, score = learner.update(), None
        if self.evaluator and self._is_time_to_evaluate(learner, self.evaluator.schedule.every):
            score = self._evaluate(self.evaluator)
        if learner.steps // settings.summary_freq > self._summarised_at[learner.name] // settings.summary_freq:
            self._summarise(learner)
        if metrics is not None:
            self._updated.add(learner.name)
            learner.drop_used_rows()
            for observer in self.observers:
                observer.on_update(self, learner, metrics)
        if score is not None:
            self._announce_evaluation(score)
        if not learner.learning:
            return
        interval = settings.checkpoint_interval
        if learner.steps // interval > self._saved_at[learner.name] // interval:
            self._save(learner)
        if learner.finished:
            self._save(learner)
            learner.stop_learning()

    def _is_time_to_evaluate(self, learner: Learner, every: int) -> bool:
        learners = self.learners.values()
        if learner is not next(reversed(learners)):  # The others have yet to make this tick's updates.
            return False
        return self.steps // every > self._evaluated_at // every or (
            self.steps > self._evaluated_at and all(each.finished for each in learners)
        )

    def _evaluate(self, evaluator: Evaluator) -> float:
        """Log the figures at once, so that they stand at the step of the policies that earned them."""
        began = perf_counter()
        scores = evaluator.score({name: learner.saved() for name, learner in self.learners.items()})
        self.evaluation_seconds += perf_counter() - began
        self._evaluated_at = self.steps
        self.evaluations += 1
        for name, metrics in scores.items():
            self.learners[name].statistics.add_metrics(metrics)
            self._summarise(self.learners[name], even_without_steps=True)
        return overall_return(scores)

    def _announce_evaluation(self, score: float) -> None:
        for observer in self.observers:
            observer.on_evaluation(self, score)

    def _learner(self, name: str) -> Learner:
        if name not in self.learners:
            learner = self.learners[name] = self._make_learner(name, self.env.behaviors[name])
            self._usage[name] = ActionUsage(learner.algorithm, learner.context)
            self.first_steps[name] = self._summarised_at[name] = self._saved_at[name] = learner.steps
            if learner.finished:
                learner.stop_learning()
            if learner.self_play:
                self.league.join(learner, learner.self_play)
            for other in list(self.learners.values())[:-1]:
                learner.meet(other)
                other.meet(learner)
            self._linking |= bool(learner.peers)
            for observer in self.observers:
                observer.on_learner(self, learner)
        return self.learners[name]

    def _finished(self) -> bool:
        for learner in self.learners.values():
            if learner.learning:
                return False
        return bool(self.learners) and not self.endless

    def _abandon(self, workers: Sequence[int] | None) -> None:
        for learner in self.learners.values():
            for collector in learner.collectors.values():
                collector.abandon(workers)

    def _summarise(self, learner: Learner, *, even_without_steps: bool = False) -> None:
        if even_without_steps or learner.steps > self._summarised_at[learner.name]:
            self._summarised_at[learner.name] = learner.steps
            if learner.learning:
                learner.statistics.add_metrics(self._usage[learner.name].measure())
            learner.statistics.add_metrics(learner.standing)
            summary = learner.statistics.summarise(learner.steps)
            summary = replace(summary, scalars=self.timings(learner) | summary.scalars)
            for observer in self.observers:
                observer.on_summary(self, learner, summary)

    def timings(self, learner: Learner) -> Metrics:
        return {
            "seconds": self.earlier_seconds.get(learner.name, 0.0) + self.seconds,
            "steps_per_second": (learner.steps - self.first_steps[learner.name]) / self.seconds,
            "env_share": self.env_seconds / self.seconds,
        }

    def save_all(self) -> None:
        """A checkpoint of each behaviour that has learned since its last."""
        with ExitStack() as saving:  # One that fails must not keep the others from being saved.
            for learner in reversed(self.learners.values()):
                if learner.learning:
                    saving.callback(self._save, learner)

    def _save(self, learner: Learner) -> None:
        # A team that waits for its turn takes no steps, but its ratings move.
        waiting = learner.collectors and not any(map(learner.trains, learner.collectors))
        if learner.steps > self._saved_at[learner.name] or waiting:
            for observer in self.observers:
                observer.on_checkpoint(self, learner)
            self._saved_at[learner.name] = learner.steps
