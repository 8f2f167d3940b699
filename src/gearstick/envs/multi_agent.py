"""PettingZoo environments, stepped one after another in this process."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gearstick.core import ActionTuple, EnvError, Report, Steps, Stream, Tick
from gearstick.envs.adapter import SUCCESS_KEY, Adapter, copy_seeds, read_outcomes, read_rewards
from gearstick.envs.games import Game, News, Turn, agents_at_once, game_of, split_mask
from gearstick.envs.limit_warnings import LimitWatch
from gearstick.envs.roles import Cast, Readings, Role, RoleRules, Spaces
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import RowError, column, describe
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY

# An agent's id is its copy above its seat, and a group's id its copy above its number.
SEAT_BITS = 16


class _Seat(NamedTuple):
    copy: int
    id: int
    role: Role


_Rows = dict[Stream, list[tuple[_Seat, Turn]]]


class MultiAgent(Adapter):
    """A copy whose game is over is reset at once. `close` closes only those in `owned`.

    An agent's seat is its place in `possible_agents`. One that is not listed there takes the first free seat.
    """

    def __init__(
        self, envs: Sequence[Any], seed: int, casting: RoleRules, readings: Readings, *, owned: Sequence[Any]
    ) -> None:
        self._games, self._owned = [game_of(env) for env in envs], list(owned)
        self._steps, self._watch = 0, LimitWatch()
        self._finished: list[int] = []
        starts = self._start_all(copy_seeds(seed, len(envs)))
        possible = list(getattr(envs[0], "possible_agents", None) or ())
        names = possible or list(getattr(envs[0], "agents", None) or (turn.name for turn in starts[0].deciding))
        # An agent's spaces may exist only while it does, and only in its own copy.
        self._current = envs[0]
        self._cast = Cast(casting, names, self._spaces_of, readings, complete=bool(possible))
        self._listed = {name: seat for seat, name in enumerate(names)}
        super().__init__(self._cast.codecs, len(envs))
        self.width = len(envs) * agents_at_once(envs[0])
        self.behavior_of = self._cast.behavior_of
        self._begin(starts)
        for codec in self.codecs.values():
            if codec.bounded:
                codec.expect_bounds()

    def copy_of(self, agent_id: np.ndarray) -> np.ndarray:
        return agent_id >> SEAT_BITS

    def seat_of(self, agent_id: np.ndarray) -> np.ndarray:
        return agent_id & ((1 << SEAT_BITS) - 1)

    def finished_copies(self) -> np.ndarray:
        return np.array(self._finished, np.int64)

    def receive(self) -> Tick:
        return Tick(self._reports)

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        self._steps += 1
        moves: list[dict[Hashable, Any]] = [{} for _ in self._games]
        for stream, rows in self._deciding.items():
            values = self.codecs[stream.behavior].actions.decode(actions[stream], self._bounds[stream])
            for (seat, turn), value in zip(rows, values, strict=True):
                moves[seat.copy][turn.name] = value
        ended: _Rows = defaultdict(list)
        deciding: _Rows = defaultdict(list)
        self._finished = []
        for copy, game in enumerate(self._games):
            news = self._asking(copy, game.step, moves[copy])
            for turn in news.ended:
                seat = self._seats[copy].pop(turn.name)
                ended[seat.role.stream].append((seat, turn))
            if news.over:
                self._finished.append(copy)
                if self.before_reset and copy == 0:
                    self.before_reset()
                news = self._start(copy, game, None)
            self._seat(copy, news.deciding, deciding)
        self._report(ended, deciding)

    def reset(self) -> None:
        self._begin(self._start_all([None] * self.copies))

    def _start_all(self, seeds: Sequence[int | None]) -> list[News]:
        return [self._start(copy, game, seeds[copy]) for copy, game in enumerate(self._games)]

    def _start(self, copy: int, game: Game, seed: int | None) -> News:
        news = self._asking(copy, game.start, seed)
        if news.over:
            raise EnvError(f"Environment copy {copy} has no live agent after its reset. Fill self.agents there.")
        return news

    def _asking(self, copy: int, call: Callable[[Any], News], argument: Any) -> News:
        try:
            return call(argument)
        except EnvError as error:
            raise EnvError(f"Environment copy {copy}, step {self._steps}: {error}") from None

    def _begin(self, starts: list[News]) -> None:
        self._seats: list[dict[Hashable, _Seat]] = [{} for _ in starts]
        self._finished = []
        deciding: _Rows = defaultdict(list)
        for copy, news in enumerate(starts):
            self._seat(copy, news.deciding, deciding)
        self._report({}, deciding)

    def _seat(self, copy: int, turns: list[Turn], rows: _Rows) -> None:
        seats = self._seats[copy]
        for turn in turns:
            if (seat := seats.get(turn.name)) is None:
                if (number := self._listed.get(turn.name)) is None:
                    taken = {other.id - (copy << SEAT_BITS) for other in seats.values()}
                    number = next(free for free in count(len(self._listed)) if free not in taken)
                self._current = self._games[copy].env
                seat = seats[turn.name] = _Seat(copy, copy << SEAT_BITS | number, self._cast.role(turn.name))
            rows[seat.role.stream].append((seat, turn))

    def _spaces_of(self, name: Hashable) -> Spaces:
        try:
            return self._current.observation_space(name), self._current.action_space(name)
        except (AttributeError, KeyError, TypeError) as error:
            raise EnvError(
                f"Cannot get the spaces of agent {name!r} ({error!r}). "
                "Define the methods observation_space(self, agent) and action_space(self, agent)."
            ) from error

    def _report(self, ended: _Rows, deciding: _Rows) -> None:
        self._deciding = deciding
        self._bounds: dict[Stream, Bounds | None] = {}
        self._reports = {
            stream: Report(
                self._encode(stream, ended[stream], final=True) if stream in ended else None,
                self._encode(stream, deciding[stream], final=False) if stream in deciding else None,
            )
            for stream in sorted({*ended, *deciding})
        }
        if self._watch.is_due(self._steps):
            for stream, rows in deciding.items():
                seat, turn = rows[self._steps % len(rows)]
                env = self._games[seat.copy].env
                self._watch.inspect(self.codecs[stream.behavior], env, env.action_space(turn.name), turn.info)

    def _encode(self, stream: Stream, rows: list[tuple[_Seat, Turn]], *, final: bool) -> Steps:
        codec = self.codecs[stream.behavior]
        seats, turns = zip(*rows, strict=True)
        _, observations, rewards, infos, deaths = map(list, zip(*turns, strict=True))
        try:
            for row, info in enumerate(infos):
                if info is not None and not isinstance(info, Mapping):
                    raise RowError(f"info {describe(info)}. Use a dict.", row)
                if not codec.observes_mask:
                    observations[row], infos[row] = split_mask(codec.observation_space, observations[row], info)
            ids, earned = np.array([seat.id for seat in seats], np.int64), read_rewards(rewards, len(rows))
            masks, bounds = column(infos, MASK_KEY), column(infos, BOUNDS_KEY)
            steps, exact = codec.encode_batch(ids, observations, earned, masks, bounds, final=final)
            if final:
                steps.terminated, steps.success = read_outcomes(deaths, column(infos, SUCCESS_KEY), len(rows))
            else:
                self._bounds[stream] = exact
        except RowError as error:
            seat, turn = rows[error.row]
            raise EnvError(f"Environment copy {seat.copy}, step {self._steps}, agent {turn.name!r}: {error}") from None
        groups = [seat.role.group and seat.copy << SEAT_BITS | seat.role.group for seat in seats]
        steps.group_id = np.array(groups, np.int64)
        return steps

    def _frame(self) -> Any:
        return self._games[0].env.render()

    def close(self) -> None:
        while self._owned:
            self._owned.pop().close()
