"""The side that plays: an environment, and copies of the actors."""

import pickle
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector
from gearstick.acting.drive import Actions, Collectors, drive
from gearstick.algorithms import Context, make_actor, policy_actor
from gearstick.core import BehaviorSpec, Decision, Env, Report, Stream, Tick
from gearstick.envs.workers.hosting import on_host
from gearstick.settings import BehaviorSettings
from gearstick.training.learner import Learner

Weights = dict[str, np.ndarray]


class EnvOpener(Protocol):
    def open(self, life: int) -> Env:
        """`life` is 0 at first, and another number after each restart."""

    def describe(self, env: Any) -> Any:
        """What the trainer needs to know of `env`, besides its behaviours."""


@dataclass
class ActorState:
    """A learner as it stands, as far as acting goes."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    compile: bool
    weights: Weights
    learning_team: int | None  # None if every team learns
    opponents: dict[int, Weights]

    @classmethod
    def of(cls, learner: Learner) -> "ActorState":
        side, weights = learner.self_play, learner.algorithm.actor.weights()
        opponents = {team: each.actor.weights() for team, each in side.opponents.items()} if side else {}
        team = side.learning_team if side else None
        return cls(learner.spec, learner.settings, learner.context.compile, weights, team, opponents)

    def trains(self, team: int) -> bool:
        return self.learning_team in (team, None)


@dataclass
class PlayRequest:
    """All that a host needs in order to play, even one that has just been restarted."""

    number: int
    seed: int
    resets: int  # how often the trainer has abandoned every episode
    parameters: Mapping[str, Any]
    actors: dict[str, ActorState]
    quotas: dict[str, int]  # stop once some behaviour has made this many decisions


@dataclass
class PlayedTicks:
    """The ticks are pickled one by one, since an environment may reuse its arrays."""

    restarted: bool = False
    ticks: list[bytes] = field(default_factory=list)
    decisions: Counter[str] = field(default_factory=Counter)
    behaviors: Mapping[str, BehaviorSpec] = field(default_factory=dict)
    description: Any = None
    error: Exception | None = None  # what cut it short


class Host:
    def __init__(self, opener: EnvOpener, number: int = 0) -> None:
        self._opener, self._number = opener, number
        self._env: Env | None = None
        self._request = PlayRequest(0, 0, 0, {}, {}, {})  # the latest
        self._actors: dict[tuple[str, int | None], Actor] = {}  # by behaviour, and for an opponent by team
        self._collectors = Collectors(lambda stream: Collector(self._actor(stream)))
        self._pending: Tick | None = None  # it waits for the actor of a new behaviour

    def play(self, request: PlayRequest, cut_short: Callable[[], bool]) -> PlayedTicks:
        """Play until a quota is met, a new behaviour turns up, or `cut_short()` says so."""
        played = PlayedTicks(restarted=self._env is None and request.number > 0)
        try:
            env = self._prepare(request)
            pending, self._pending = self._pending, None
            for _ in drive(env, partial(self._answer, played), pending):
                if cut_short() or any(played.decisions[name] >= quota for name, quota in request.quotas.items()):
                    break
            played.behaviors, played.description = dict(env.behaviors), self._opener.describe(env)
        except Exception as error:  # the steps before it are still good
            played.error = error
        return played

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _prepare(self, request: PlayRequest) -> Env:
        earlier, self._request = self._request, request
        if self._env is None:
            self._env, earlier.resets = self._opener.open(request.number), request.resets
        if request.parameters != earlier.parameters:
            self._env.set_parameters(request.parameters)  # type: ignore[attr-defined]  # only Unity is given any
        if request.resets != earlier.resets:
            self._pending = None
            self._env.reset()
            self._collectors.abandon()
        for stream, collector in self._collectors.items():
            collector.hand_over(self._actor(stream), None)
        return self._env

    def _actor(self, stream: Stream) -> Actor:
        """The one that plays for `stream`, with the weights of the latest request."""
        state = self._request.actors[stream.behavior]
        opposing_team = None if state.trains(stream.team) else stream.team
        if (key := (stream.behavior, opposing_team)) not in self._actors:
            seed = np.random.SeedSequence([self._request.seed, zlib.crc32(repr(key).encode())])
            context = Context(seed, torch.device("cpu"), compile=state.compile)
            if opposing_team is None:
                self._actors[key] = make_actor(state.spec, state.settings, context)
                assert self._env is not None
                self._actors[key].enter(self._env)
            else:
                greedy = state.settings.network_settings.deterministic
                self._actors[key] = policy_actor(state.spec, state.settings, context, deterministic=greedy)
        # Until the trainer has met an opposing team, that team plays the policy in training.
        is_known_opponent = opposing_team in state.opponents
        self._actors[key].load(state.opponents[stream.team] if is_known_opponent else state.weights)
        return self._actors[key]

    def _answer(self, played: PlayedTicks, tick: Tick) -> Actions | None:
        if self._number:
            tick = on_host(tick, self._number)
        if any(stream.behavior not in self._request.actors for stream in tick.reports):
            # Empty reports make the trainer's loop set up a learner.
            played.ticks.append(pickle.dumps(Tick(dict.fromkeys(tick.reports, Report(None, None)))))
            self._pending = tick
            return None
        actions, decisions = self._collectors.answer(tick), {}
        for stream, action in actions.items():
            usable = self._request.actors[stream.behavior].trains(stream.team)
            decisions[stream] = Decision(self._collectors[stream].outputs, usable)
            played.decisions[stream.behavior] += len(action.discrete)
        played.ticks.append(pickle.dumps(replace(tick, decisions=decisions), protocol=5))
        return actions
