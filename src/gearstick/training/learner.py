"""One behaviour in training: its algorithm, its collectors and its counters."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector, Episodes, start_next_rollout
from gearstick.algorithms import Context, Metrics, find_algorithm
from gearstick.algorithms.sizes import check_sizes
from gearstick.compiler import Isolation
from gearstick.core import ActionTuple, BehaviorSpec, ConfigError, Decision, GearstickError, Report
from gearstick.experience import Table
from gearstick.settings import BehaviorSettings
from gearstick.storage.checkpoints import SavedBehavior
from gearstick.training.advice.advice import Advice
from gearstick.training.self_play import SelfPlay
from gearstick.training.statistics import Statistics

logger = logging.getLogger(__name__)


class Learner:
    def __init__(self, name: str, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        self.name, self.spec, self.settings, self.context = name, spec, settings, context
        check_sizes(spec, settings)
        with Isolation(self.context.draw_seed()):
            self.algorithm = find_algorithm(settings.trainer_type)(spec, settings, context)
        self._isolation = Isolation(context.spawn_seed())
        self.statistics = Statistics()
        self.collectors: dict[int, Collector] = {}
        self.steps = 0
        self.learning = True
        self.self_play = SelfPlay(self.algorithm, settings, context) if settings.self_play else None
        self.advice: Advice | None = None  # The run sets it, as it needs the environment and the folder.
        self.advice_state: dict[str, Any] = {}  # of the checkpoint that is resumed
        self.peers: list[Learner] = []  # other behaviours, whose agents this one's critic sees
        self._unclaimed: dict[str, torch.Tensor] = {}  # resumed tensors for peers that have not been met yet

    @property
    def elo(self) -> float | None:
        return self.self_play.latest.rating if self.self_play else None

    @property
    def rating(self) -> Metrics:
        """`elo` as a metric."""
        return {} if self.elo is None else {"elo": self.elo}

    @property
    def standing(self) -> Metrics:
        """The figures that are logged as they stand, and not as means over the updates."""
        return self.rating | self.algorithm.totals() | (self.advice.counts if self.advice else {})

    @property
    def finished(self) -> bool:
        if self.steps >= self.settings.max_steps:
            return True
        if (target := self.settings.target_return) is None:
            return False
        return (reached := self.statistics.settled_return) is not None and reached >= target

    def trains(self, team: int) -> bool:
        """Whether `team` is played by the policy in training, and so counts towards steps and statistics."""
        return self.self_play is None or self.self_play.learning_team in (team, None)

    def role(self, team: int) -> tuple[Actor, Table | None]:
        """What acts for `team`, and where its rows go."""
        if self.self_play and not self.trains(team):
            return self.self_play.opponent(team).actor, None
        return self.algorithm.actor, self.algorithm.table if self.learning else None

    def assign_roles(self) -> None:
        for team, collector in self.collectors.items():
            if (role := self.role(team)) != (collector.actor, collector.table):
                collector.hand_over(*role)

    def collector(self, team: int) -> Collector:
        if team not in self.collectors:
            # With the learner's memory from the start: a host may have played this team with either actor.
            self.collectors[team] = Collector(self.algorithm.actor)
            self.collectors[team].hand_over(*self.role(team))
        return self.collectors[team]

    def step(
        self, team: int, report: Report, decision: Decision | None = None
    ) -> tuple[ActionTuple | None, Episodes | None]:
        collector, advice = self.collector(team), self.advice
        for half in report:
            if half is not None and half.intervened is not None and advice:
                advice.note_takeovers(collector, report, self.steps)
                break
        actions, episodes, steps = collector.step(report, decision)
        if advice and advice.doubt and report.deciding and actions is not None:
            advice.ask(collector, team, report.deciding, actions, self.steps + steps)
        if self.self_play and not self.trains(team):
            self.self_play.opponent_steps += steps
        else:
            self.steps += steps
            if episodes:
                self.statistics.add_episodes(episodes)
        return actions, episodes

    def meet(self, other: "Learner") -> None:
        """Show `other` to a critic that spans behaviours, if both train by the algorithm that has one."""
        if self.algorithm.sees(other.algorithm):
            with Isolation(self.context.draw_seed()):
                self.algorithm.meet(other.name, other.algorithm)
            self.peers.append(other)
            for name, tensor in self.algorithm.state_dict().items():
                if name in self._unclaimed and self._unclaimed[name].shape == tensor.shape:
                    tensor.copy_(self._unclaimed.pop(name))

    def link_peers(self) -> None:
        """Point this tick's rows at their mates in the peers' tables, once every behaviour has stepped."""
        for peer in self.peers:
            streams = [collector.groups for collector in peer.collectors.values()]
            for collector in self.collectors.values():
                if collector.table is not None:
                    collector.groups.link(collector.table, f"mates.{peer.name}", streams)

    def update(self) -> Metrics | None:
        """Learn, if that is due."""
        if not self.learning or self.algorithm.is_idle(self.steps):
            return None
        with self._isolation:
            metrics = self.algorithm.update(self.steps)
            if metrics is None:
                return None
            metrics |= self.algorithm.signals.learn(self.algorithm.experience, self.steps)
            if self.advice:
                metrics |= self.advice.learn(self.steps)
        if not math.isfinite(sum(metrics.values())):
            broken = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
            raise GearstickError(
                f"Training of {self.name!r} diverged at step {self.steps:,}: {broken} is no longer finite. "
                "Lower learning_rate, or set normalize: true, and resume from the last checkpoint."
            )
        self.statistics.add_metrics(metrics)
        return metrics | self.rating

    def drop_used_rows(self) -> None:
        if not self.algorithm.experience.keeps_rows:
            start_next_rollout(self.algorithm.table, list(self.collectors.values()))

    def stop_learning(self) -> None:
        """From now on the policy only acts."""
        self.learning = False
        self.assign_roles()

    def close(self) -> None:
        """Break the reference cycles that would keep the table and the networks. It can no longer act or learn."""
        self.context.close()
        self.peers.clear()
        self.advice = None

    def saved(self) -> SavedBehavior:
        state: dict[str, Any] = {"recent_returns": self.statistics.recent_returns.tolist()}
        if self.advice and self.advice.counts:
            state["advice"] = self.advice.state()
        saved = SavedBehavior(self.spec, self.settings, self.steps, self.algorithm.state_dict(), state)
        if self.self_play:
            self.self_play.save(saved)
        return saved

    def resume(self, saved: SavedBehavior) -> None:
        """Go on from a checkpoint. Its networks must be the ones that the settings describe."""
        own = self.algorithm.state_dict()
        for name, tensor in own.items():
            if name not in saved.tensors or saved.tensors[name].shape != tensor.shape:
                raise ConfigError(
                    f"Cannot resume {self.name!r}: the checkpoint's networks differ from the settings at {name}. "
                    "Undo the change of settings, or start a new run from this one with init_path."
                )
        self._load({name: saved.tensors[name] for name in own})
        if not saved.steps:  # A clone has trained its policy and nothing else.
            self._reset_targets()
        self.steps = saved.steps
        self.statistics.recent_returns = np.array(saved.state["recent_returns"])
        self.advice_state = saved.state.get("advice", {})
        if self.self_play:
            self.self_play.resume(saved)
        self._unclaimed = {name: x for name, x in saved.tensors.items() if name not in own}

    def initialise(self, tensors: Mapping[str, torch.Tensor], source: str) -> None:
        """Take every network whose shapes fit from another run. Optimisers and counters start afresh."""
        fresh = []
        for network, own in self.algorithm.networks().items():
            if all(name in tensors and tensors[name].shape == x.shape for name, x in own.items()):
                self._load({name: tensors[name] for name in own})
            else:
                fresh.append(network)
        self._reset_targets()
        logger.info("%s starts from %s.", self.name, source)
        if fresh:
            logger.warning("%s has nothing that fits these, so they start fresh: %s.", source, ", ".join(fresh))

    def _load(self, tensors: Mapping[str, torch.Tensor]) -> None:
        with self._isolation:
            own = self.algorithm.state_dict()
            for name, tensor in tensors.items():
                own[name].copy_(tensor)

    def _reset_targets(self) -> None:
        for target in self.algorithm.all_targets():
            target.reset()
