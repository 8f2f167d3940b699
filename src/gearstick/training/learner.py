"""One behaviour in training: its algorithm, its collectors and its counters."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch

from gearstick.algorithms import Context, Metrics, find_algorithm
from gearstick.core import ActionTuple, BehaviorSpec, ConfigError, GearstickError, Report
from gearstick.settings import BehaviorSettings
from gearstick.training.checkpoints import SavedBehavior
from gearstick.training.collector import Collector, Episodes, start_next_rollout
from gearstick.training.statistics import Statistics

logger = logging.getLogger(__name__)


class Learner:
    def __init__(self, name: str, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        self.name, self.spec, self.settings, self.context = name, spec, settings, context
        # Layers draw their first weights from torch's global generator, which belongs to the user.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(context.draw_seed())
            self.algorithm = find_algorithm(settings.trainer_type)(spec, settings, context)
        self.statistics = Statistics()
        self.collectors: dict[int, Collector] = {}
        self.steps = 0
        self.learning = True

    @property
    def finished(self) -> bool:
        if self.steps >= self.settings.max_steps:
            return True
        if (target := self.settings.target_return) is None:
            return False
        return (reached := self.statistics.settled_return) is not None and reached >= target

    def collector(self, team: int) -> Collector:
        if team not in self.collectors:
            algorithm = self.algorithm
            table = algorithm.table if self.learning else None
            self.collectors[team] = Collector(self.spec, algorithm.act, algorithm.memory_size, table)
        return self.collectors[team]

    def step(self, team: int, report: Report) -> tuple[ActionTuple | None, Episodes | None]:
        actions, episodes, steps = self.collector(team).step(report)
        self.steps += steps
        if episodes:
            self.statistics.add_episodes(episodes)
        return actions, episodes

    def update(self) -> Metrics | None:
        """Learn, if that is due."""
        metrics = self.algorithm.update(self.steps) if self.learning else None
        if metrics is None:
            return None
        metrics |= self.algorithm.signals.learn(self.algorithm.table, self.steps)
        if not math.isfinite(sum(metrics.values())):
            broken = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
            raise GearstickError(
                f"Training of {self.name!r} diverged at step {self.steps:,}: {broken} is no longer finite. "
                "Lower learning_rate, or set normalize: true, and resume from the last checkpoint."
            )
        self.statistics.add_metrics(metrics)
        return metrics

    def drop_used_rows(self) -> None:
        if not self.algorithm.table.ring:
            start_next_rollout(self.algorithm.table, list(self.collectors.values()))

    def stop_learning(self) -> None:
        """From now on the policy only acts."""
        self.learning = False
        for collector in self.collectors.values():
            collector.table = None

    def saved(self) -> SavedBehavior:
        state = {"recent_returns": self.statistics.recent_returns.tolist()}
        return SavedBehavior(self.spec, self.settings, self.steps, self.algorithm.state_dict(), state)

    def resume(self, saved: SavedBehavior) -> None:
        """Go on from a checkpoint. Its networks must be the ones that the settings describe."""
        own = self.algorithm.state_dict()
        for name, tensor in own.items():
            if name not in saved.tensors or saved.tensors[name].shape != tensor.shape:
                raise ConfigError(
                    f"Cannot resume {self.name!r}: the checkpoint's networks differ from the settings at {name}. "
                    "Undo the change of settings, or start a new run from this one with init_path."
                )
        for name, tensor in own.items():
            tensor.copy_(saved.tensors[name])
        self.steps = saved.steps
        self.statistics.recent_returns = np.array(saved.state["recent_returns"])

    def initialise(self, tensors: Mapping[str, torch.Tensor], source: str) -> None:
        """Take every network whose shapes fit from another run. Optimisers and counters start afresh."""
        own = self.algorithm.state_dict()
        networks: dict[str, list[str]] = defaultdict(list)
        for name in own:
            if "optimiser" not in name:
                networks[name.split(".")[0]].append(name)
        fresh = []
        for network, names in networks.items():
            if all(name in tensors and tensors[name].shape == own[name].shape for name in names):
                for name in names:
                    own[name].copy_(tensors[name])
            else:
                fresh.append(network)
        logger.info("%s starts from %s.", self.name, source)
        if fresh:
            logger.warning("%s has nothing that fits these, so they start fresh: %s.", source, ", ".join(fresh))
