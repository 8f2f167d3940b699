"""The side that plays: an environment, and copies of the policies."""

import pickle
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gearstick.acting.drive import Actions, Collectors, drive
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

    def describe(self, env: Any) -> Any:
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
        opponents = (
            {team: _arrays(each.actor.policy.state_dict()) for team, each in side.opponents.items()} if side else {}
        )
        team = side.learning_team if side else None
        return cls(learner.spec, learner.settings, learner.context.compile, _arrays(acting), team, opponents)


@dataclass
class PlayRequest:
    """All that a rollout depends on, so that a restarted host needs nothing else."""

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
        self._copies: dict[str, Learner] = {}
        self._collectors = Collectors(lambda stream: self._copies[stream.behavior].collector(stream.team))
        self._pending: Tick | None = None  # for the policy of a new behaviour
        self._resets, self._parameters = 0, dict[str, Any]()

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
        if self._env is None:
            self._env, self._resets = self._opener.open(request.number), request.resets
        if request.parameters != self._parameters:
            self._parameters = dict(request.parameters)
            self._env.set_parameters(request.parameters)  # type: ignore[attr-defined]  # only Unity is given any
        if request.resets != self._resets:
            self._resets, self._pending = request.resets, None
            self._env.reset()
            self._collectors.abandon()
        for name, state in request.actors.items():
            if name not in self._copies:
                self._copies[name] = _acting_copy(name, state, request.seed)
            _bring_up_to_date(self._copies[name], state)
        return self._env

    def _answer(self, played: PlayedTicks, tick: Tick) -> Actions | None:
        if self._number:
            tick = on_host(tick, self._number)
        if any(stream.behavior not in self._copies for stream in tick.reports):
            # Empty reports make the trainer's loop set up a learner.
            played.ticks.append(pickle.dumps(Tick(dict.fromkeys(tick.reports, Report(None, None)))))
            self._pending = tick
            return None
        actions, decisions = self._collectors.answer(tick), {}
        for stream, action in actions.items():
            usable = self._copies[stream.behavior].trains(stream.team)
            decisions[stream] = Decision(self._collectors[stream].outputs, usable)
            played.decisions[stream.behavior] += len(action.discrete)
        played.ticks.append(pickle.dumps(replace(tick, decisions=decisions), protocol=5))
        return actions


def _acting_copy(name: str, state: ActorState, seed: int) -> Learner:
    settings = state.settings.model_copy(deep=True)
    settings.hyperparameters.buffer_size = settings.hyperparameters.batch_size  # its table stays empty
    seeds = np.random.SeedSequence([seed, zlib.crc32(name.encode())])
    copy = Learner(
        name, state.spec, settings, Context(seeds, torch.device("cpu"), compile=state.compile, learning=False)
    )
    copy.stop_learning()
    return copy


def _bring_up_to_date(copy: Learner, state: ActorState) -> None:
    _load(copy.algorithm.state_dict(), state.weights)
    if side := copy.self_play:
        side.learning_team = state.learning_team
        for team, weights in state.opponents.items():
            _load(side.opponent(team).actor.policy.state_dict(), weights)
        copy.assign_roles()


def _arrays(state: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.numpy(force=True).copy() for name, tensor in state.items()}


def _load(state: Mapping[str, Tensor], weights: Weights) -> None:
    for name, array in weights.items():
        state[name].numpy()[...] = array
