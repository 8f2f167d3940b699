"""Fixed opponents, and games in which the agent plays one team and an opponent the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gearstick.acting.collector import Collector
from gearstick.acting.drive import Actions, Collectors
from gearstick.acting.functions import accepts, legal_action
from gearstick.compiler import Isolation
from gearstick.core import ActionLayout, ActionTuple, ConfigError, SpaceError, Steps, Stream, Tick
from gearstick.envs import Adapter
from gearstick.envs.multi_agent import MultiAgent
from gearstick.maths import ActionStructure, Beta, RuledDistribution


class Opponent:
    def answer(self, env: MultiAgent, tick: Tick) -> Actions:
        """`tick` holds only the opponent's streams."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Forget the games that are under way."""


class RandomOpponent(Opponent):
    """Uniform over the legal choices, and between the bounds."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._structures: dict[str, ActionStructure] = {}

    def answer(self, env: MultiAgent, tick: Tick) -> Actions:
        with Isolation():
            return {
                stream: self._draw(stream.behavior, env.codecs[stream.behavior].spec.layout, report.deciding)
                for stream, report in tick.reports.items()
                if report.deciding
            }

    def _draw(self, behavior: str, layout: ActionLayout, steps: Steps) -> ActionTuple:
        if behavior not in self._structures:
            self._structures[behavior] = ActionStructure(layout)
        structure = self._structures[behavior]
        if layout.rules:
            return self._draw_under_rules(structure, steps)
        scores = torch.rand((len(steps), layout.choice_count), generator=self._generator)
        if steps.mask is not None:
            scores = torch.where(torch.tensor(steps.mask), scores, -1.0)
        bounds = structure.bounds(*(torch.tensor(side) for side in (steps.low, steps.high) if side is not None))
        unit = 2 * torch.rand((len(steps), len(layout.dimensions)), generator=self._generator) - 1
        return ActionTuple(bounds.scale(unit).numpy(), structure.argmax(scores).numpy())

    def _draw_under_rules(self, structure: ActionStructure, steps: Steps) -> ActionTuple:
        mask, low, high = (None if x is None else torch.tensor(x) for x in (steps.mask, steps.low, steps.high))
        logits = torch.zeros(len(steps), structure.layout.choice_count)
        # This family's raw values are uniform if they are so between 0 and 1. It is never asked for parameters.
        distribution = RuledDistribution(structure, logits, mask, Beta(), torch.zeros_like, structure.bounds(low, high))
        discrete = distribution.sample_choices(self._generator)
        raw = torch.rand((len(steps), len(structure.layout.dimensions)), generator=self._generator)
        return ActionTuple(distribution.to_env(raw, discrete).numpy(), discrete.numpy())


class TrainedOpponent(Opponent):
    """Another agent. `collector_for` gives its collector for a stream of the environment."""

    def __init__(self, collector_for: Callable[[Stream], Collector]) -> None:
        self._collectors = Collectors(collector_for)

    def answer(self, env: MultiAgent, tick: Tick) -> Actions:
        return self._collectors.answer(tick)

    def abandon(self) -> None:
        self._collectors.abandon()


class FunctionOpponent(Opponent):
    """A function of `(obs, info, name=)`, `(obs, info)` or `(obs)`. Its `reset`, if any, is called before each game."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._is_new_game = function, True
        self._takes_name, self._takes_info = accepts(function, None, None, name=None), accepts(function, None, None)
        if not (self._takes_name or self._takes_info or accepts(function, None)):
            raise ConfigError(f"opponent is {function!r:.60}. Give a function that takes (obs, info) or (obs).")

    def answer(self, env: MultiAgent, tick: Tick) -> Actions:
        if (self._is_new_game or len(env.finished_copies())) and hasattr(self._function, "reset"):
            self._function.reset()
        self._is_new_game = False
        return {
            stream: self._ask_each(env, stream, report.deciding)
            for stream, report in tick.reports.items()
            if report.deciding
        }

    def abandon(self) -> None:
        self._is_new_game = True

    def _ask_each(self, env: MultiAgent, stream: Stream, steps: Steps) -> ActionTuple:
        codec, actions = env.codecs[stream.behavior], []
        for row, (name, obs, info) in enumerate(env.deciding(stream)):
            value = self._ask(name, obs, info)
            try:
                actions.append(legal_action(codec, value, steps.select(slice(row, row + 1))))
            except SpaceError as error:
                raise SpaceError(f"As {name!r} the opponent chose {value!r:.80}: {error}") from None
        continuous, discrete = [each.continuous for each in actions], [each.discrete for each in actions]
        return ActionTuple(np.concatenate(continuous), np.concatenate(discrete))

    def _ask(self, name: Any, obs: Any, info: dict[str, Any]) -> Any:
        if self._takes_name:
            return self._function(obs, info, name=name)
        return self._function(obs, info) if self._takes_info else self._function(obs)


class Match:
    """`collectors` play the team `seat`, and `opponent` the others. With no opponent they play every agent."""

    def __init__(self, env: Adapter, collectors: Collectors, opponent: Opponent | None) -> None:
        self.env, self.collectors, self._opponent = env, collectors, opponent
        self.seats = [0]
        if opponent:
            assert isinstance(env, MultiAgent)
            self.seats = sorted({stream.team for stream in env.stream_of.values()})
        self.seat = self.seats[0]

    def is_own(self, stream: Stream) -> bool:
        return self._opponent is None or stream.team == self.seat

    def answer(self, tick: Tick) -> Actions:
        return self.own_actions(tick) | self.opposing_actions(tick)

    def own_actions(self, tick: Tick) -> Actions:
        return self.collectors.answer(self._part(tick, own=True))

    def opposing_actions(self, tick: Tick) -> Actions:
        if self._opponent is None:
            return {}
        assert isinstance(self.env, MultiAgent)
        return self._opponent.answer(self.env, self._part(tick, own=False))

    def restart(self) -> None:
        """Begin a new episode in every copy."""
        self.env.reset()
        self.collectors.abandon()
        if self._opponent:
            self._opponent.abandon()

    def _part(self, tick: Tick, *, own: bool) -> Tick:
        return Tick({stream: report for stream, report in tick.reports.items() if self.is_own(stream) == own})
