"""The side that plays: an environment, and copies of the policies."""

import pickle
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gearstick.algorithms import Context
from gearstick.core import BehaviorSpec, Decision, Env, Report, Tick
from gearstick.envs.workers.hosting import on_host
from gearstick.settings import BehaviorSettings
from gearstick.training.learner import Learner

Weights = dict[str, np.ndarray]
_ONLY_FOR_LEARNING = ("optimiser", "target_", "signals.", "peers.")


class EnvOpener(Protocol):
    """How a host opens its environment."""

    def open(self, life: int) -> Env:
        """`life` is 0 at first, and another number after each restart."""

    def news(self, env: Any) -> Any:
        """What the trainer needs to know of `env`, besides its behaviours."""


@dataclass
class ActorState:
    """A learner as it stands, as far as acting goes."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    compile: bool
    weights: Weights
    learning_team: int | None
    opponents: dict[int, Weights]

    @classmethod
    def of(cls, learner: Learner) -> "ActorState":
        state, side = learner.algorithm.state_dict(), learner.self_play
        acting = {name: x for name, x in state.items() if not any(word in name for word in _ONLY_FOR_LEARNING)}
        opponents = {team: _arrays(each.policy.state_dict()) for team, each in side.opponents.items()} if side else {}
        team = side.learning_team if side else None
        return cls(learner.spec, learner.settings, learner.context.compile, _arrays(acting), team, opponents)


@dataclass
class RolloutRequest:
    """All that a rollout depends on, so that a restarted host needs nothing else."""

    number: int
    seed: int
    resets: int  # how often the trainer has abandoned every episode
    parameters: Mapping[str, Any]
    briefings: dict[str, ActorState]
    quotas: dict[str, int]  # stop once some behaviour has made this many decisions


@dataclass
class Rollout:
    """The ticks are pickled one by one, since an environment may reuse its arrays."""

    restarted: bool = False
    ticks: list[bytes] = field(default_factory=list)
    decisions: Counter[str] = field(default_factory=Counter)
    behaviors: Mapping[str, BehaviorSpec] = field(default_factory=dict)
    news: Any = None
    error: Exception | None = None  # what cut it short


class Host:
    def __init__(self, site: EnvOpener, number: int = 0) -> None:
        self._site, self._number = site, number
        self._env: Env | None = None
        self._copies: dict[str, Learner] = {}
        self._waiting: Tick | None = None  # for the policy of a new behaviour
        self._resets, self._parameters = 0, dict[str, Any]()

    def play(self, orders: RolloutRequest, hurry: Callable[[], bool]) -> Rollout:
        """Play until a quota is met, a new behaviour turns up, or `hurry()` says so."""
        rollout = Rollout(restarted=self._env is None and orders.number > 0)
        try:
            env = self._obey(orders)
            while self._play_tick(env, rollout) and not hurry():
                if any(rollout.decisions[name] >= quota for name, quota in orders.quotas.items()):
                    break
            rollout.behaviors, rollout.news = dict(env.behaviors), self._site.news(env)
        except Exception as error:  # the steps before it are still good
            rollout.error = error
        return rollout

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _obey(self, orders: RolloutRequest) -> Env:
        if self._env is None:
            self._env, self._resets = self._site.open(orders.number), orders.resets
        if orders.parameters != self._parameters:
            self._parameters = dict(orders.parameters)
            self._env.set_parameters(orders.parameters)  # type: ignore[attr-defined]  # only Unity is given any
        if orders.resets != self._resets:
            self._resets, self._waiting = orders.resets, None
            self._env.reset()
            self._abandon(None)
        for name, briefing in orders.briefings.items():
            if name not in self._copies:
                self._copies[name] = _acting_copy(name, briefing, orders.seed)
            _bring_up_to_date(self._copies[name], briefing)
        return self._env

    def _play_tick(self, env: Env, rollout: Rollout) -> bool:
        """Whether it could be played."""
        tick, self._waiting = self._waiting or env.receive(), None
        if self._number:
            tick = on_host(tick, self._number)
        if any(stream.behavior not in self._copies for stream in tick.reports):
            # Empty reports make the trainer's loop set up a learner.
            rollout.ticks.append(pickle.dumps(Tick(dict.fromkeys(tick.reports, Report(None, None)))))
            self._waiting = tick
            return False
        if tick.lost_workers:
            self._abandon(tick.lost_workers)
        actions, decisions = {}, {}
        for stream, report in tick.reports.items():
            copy = self._copies[stream.behavior]
            collector = copy.collector(stream.team)
            if (answer := collector.step(report)[0]) is not None:
                actions[stream] = answer
                decisions[stream] = Decision(collector.outputs, copy.trains(stream.team))
                rollout.decisions[stream.behavior] += len(answer.discrete)
        rollout.ticks.append(pickle.dumps(Tick(tick.reports, tick.lost_workers, tick.stats, decisions), protocol=5))
        env.send(actions)
        return True

    def _abandon(self, workers: Sequence[int] | None) -> None:
        for copy in self._copies.values():
            for collector in copy.collectors.values():
                collector.abandon(workers)


def _acting_copy(name: str, briefing: ActorState, seed: int) -> Learner:
    settings = briefing.settings.model_copy(deep=True)
    settings.hyperparameters.buffer_size = settings.hyperparameters.batch_size  # its table stays empty
    seeds = np.random.SeedSequence([seed, zlib.crc32(name.encode())])
    copy = Learner(
        name, briefing.spec, settings, Context(seeds, torch.device("cpu"), compile=briefing.compile, learning=False)
    )
    copy.stop_learning()
    return copy


def _bring_up_to_date(copy: Learner, briefing: ActorState) -> None:
    _load(copy.algorithm.state_dict(), briefing.weights)
    if side := copy.self_play:
        side.learning_team = briefing.learning_team
        for team, weights in briefing.opponents.items():
            _load(side.opponent(team).policy.state_dict(), weights)
        copy.assign_roles()


def _arrays(state: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.numpy(force=True).copy() for name, tensor in state.items()}


def _load(state: Mapping[str, Tensor], weights: Weights) -> None:
    for name, array in weights.items():
        state[name].numpy()[...] = array
