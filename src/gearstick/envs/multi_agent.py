"""PettingZoo environments, stepped one after another in this process."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gearstick.core import ActionTuple, EnvError, Report, Steps, Stream
from gearstick.envs.adapter import Adapter, Original, copy_seeds
from gearstick.envs.games import GameStep, Parallel, TurnBased, agents_at_once, is_turn_based, split_mask
from gearstick.envs.metrics import METRICS_KEY
from gearstick.envs.reading import AgentStep
from gearstick.envs.roles import Readings, RoleRules, Roles
from gearstick.spaces.batches import RowError


class _Agent(NamedTuple):
    name: Hashable
    copy: int
    id: int
    group_id: int
    stream: Stream


_Rows = dict[Stream, list[tuple[_Agent, AgentStep]]]


class MultiAgent(Adapter):
    """A copy whose game is over is reset at once.

    An agent's index is its place in `possible_agents`. One that is not listed there takes the first free index.
    """

    index_bits = 16
    bystanders: list[tuple[Stream, int, float]]
    _deciding: _Rows
    _finished: list[int]  # the copies whose game has just ended

    def __init__(
        self, envs: Sequence[Any], seed: int, rules: RoleRules, readings: Readings, owned: Sequence[Any]
    ) -> None:
        super().__init__({}, len(envs), owned)
        self._games = [TurnBased(env) if is_turn_based(env) else Parallel(env) for env in envs]
        # First, because a game that lists no possible_agents names its agents only once it is reset.
        starts = self._start_all(seed)
        possible = list(getattr(envs[0], "possible_agents", None) or ())
        names = possible or list(getattr(envs[0], "agents", None) or starts[0].deciding)
        self._roles = Roles(rules, envs[0], names, readings, complete=bool(possible))
        self._listed = {name: index for index, name in enumerate(names)}
        self.codecs, self.behavior_of = dict(self._roles.codecs), self._roles.behavior_of
        self.stream_of = {str(name): self._roles.role(name, envs[0]).stream for name in names}
        self.width = len(envs) * agents_at_once(envs[0])
        self._begin(starts)

    def finished_copies(self) -> np.ndarray:
        return np.array(self._finished, np.int64)

    def deciding(self, stream: Stream) -> list[tuple[Hashable, Any, dict[str, Any]]]:
        """For each row of the stream's report: the agent's name, and its observation and info as they were given."""
        return [(agent.name, obs, info) for agent, (obs, *_, info) in self._deciding[stream]]

    def original(self, stream: Stream, row: int) -> Original:
        agent, (obs, *_, info) = self._deciding[stream][row]
        return Original(obs, info, agent.name)

    @property
    def outermost(self) -> Any:
        return self._games[0].env

    def positions(self, copies: Sequence[int]) -> list[tuple[Any, Any, dict[str, Any]]]:
        steps = {agent.copy: step for rows in self._deciding.values() for agent, step in rows}
        return [(self._games[copy].env, steps[copy][0], steps[copy][-1]) for copy in copies]

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        self._steps += 1
        moves: list[dict[Hashable, Any]] = [{} for _ in self._games]
        for stream, rows in self._deciding.items():
            values = self.codecs[stream.behavior].actions.decode(actions[stream], self._bounds[stream])
            for (agent, _), value in zip(rows, values, strict=True):
                moves[agent.copy][agent.name] = value
        ended: _Rows = defaultdict(list)
        self._deciding, self._finished, self.bystanders = defaultdict(list), [], []
        for copy, game in enumerate(self._games):
            result = self._call(copy, game.step, moves[copy])
            for step in (*result.ended.values(), *result.deciding.values()):
                if METRICS_KEY in step[-1]:
                    self._metrics.add(step[-1][METRICS_KEY])
            for name, step in result.ended.items():
                agent = self._playing[copy].pop(name)
                ended[agent.stream].append((agent, step))
            for name, reward in result.bystanders:
                agent = self._new_agent(copy, name)
                self.bystanders.append((agent.stream, agent.id, float(reward)))
            if not result.deciding:
                self._finished.append(copy)
                if self.before_reset and copy == 0:
                    self.before_reset()
                result = self._start(copy, None)
            self._add_deciding(copy, result)
        self._report(ended)

    def reset(self, seed: int | None = None) -> None:
        self._begin(self._start_all(seed))

    def _start_all(self, seed: int | None) -> list[GameStep]:
        return [self._start(copy, own) for copy, own in enumerate(copy_seeds(seed, self.num_envs))]

    def _start(self, copy: int, seed: int | None) -> GameStep:
        result = self._call(copy, self._games[copy].start, seed)
        if not result.deciding:
            raise EnvError(f"Environment copy {copy} has no live agent after its reset. Fill self.agents there.")
        return result

    def _call(self, copy: int, method: Callable[[Any], GameStep], argument: Any) -> GameStep:
        try:
            return method(argument)
        except EnvError as error:
            raise EnvError(f"{self._place(copy)}: {error}") from None

    def _begin(self, starts: list[GameStep]) -> None:
        self._playing: list[dict[Hashable, _Agent]] = [{} for _ in starts]
        self._deciding, self._finished, self.bystanders = defaultdict(list), [], []
        for copy, result in enumerate(starts):
            self._add_deciding(copy, result)
        self._report({})

    def _add_deciding(self, copy: int, result: GameStep) -> None:
        playing = self._playing[copy]
        for name, step in result.deciding.items():
            if (agent := playing.get(name)) is None:
                agent = playing[name] = self._new_agent(copy, name)
            self._deciding[agent.stream].append((agent, step))

    def _new_agent(self, copy: int, name: Hashable) -> _Agent:
        first_id = copy << self.index_bits
        if (index := self._listed.get(name)) is None:
            taken = {other.id - first_id for other in self._playing[copy].values()}
            index = next(free for free in count(len(self._listed)) if free not in taken)
        stream, group = self._roles.role(name, self._games[copy].env)
        return _Agent(name, copy, first_id | index, first_id | group if group else 0, stream)

    def _report(self, ended: _Rows) -> None:
        deciding = self._deciding
        self._reports = {
            stream: Report(
                self._encode_agents(stream, ended[stream], final=True) if stream in ended else None,
                self._encode_agents(stream, deciding[stream], final=False) if stream in deciding else None,
            )
            for stream in sorted({*ended, *deciding})
        }
        if self._steps >= self._watch.due:
            for stream, rows in deciding.items():
                agent, (*_, info) = rows[self._steps % len(rows)]
                env = self._games[agent.copy].env
                self._watch.inspect(self._steps, self.codecs[stream.behavior], env, env.action_space(agent.name), info)

    def _encode_agents(self, stream: Stream, rows: list[tuple[_Agent, AgentStep]], *, final: bool) -> Steps:
        space, own_steps = self.codecs[stream.behavior].observation_space, []
        for _, (obs, reward, terminated, truncated, info) in rows:
            obs, info = split_mask(space, obs, info)
            own_steps.append((obs, reward, terminated, truncated, info))
        ids = np.array([agent.id for agent, _ in rows], np.int64)
        try:
            steps = self._encode_rows(stream, ids, own_steps, final=final)
        except RowError as error:
            agent = next(agent for agent, _ in rows if agent.id == error.row)
            raise EnvError(f"{self._place(agent.copy)}, agent {agent.name!r}: {error}") from None
        steps.group_id = np.array([agent.group_id for agent, _ in rows], np.int64)
        return steps

    def _frame(self) -> Any:
        return self._games[0].env.render()
