"""The processes of a Godot game, which step together. Each agent in them counts as a copy of the environment."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from gearstick.core import ActionTuple, ConfigError, Report, SpaceError, Steps, Stream, Tick
from gearstick.envs.adapter import BEHAVIOR, Adapter, CodecEnv, Original, copy_seeds
from gearstick.envs.metrics import METRICS_KEY
from gearstick.envs.reading import SUCCESS_KEY, read_rewards
from gearstick.envs.roles import Readings
from gearstick.godot.agents import Agents, read_agents, read_numbers, read_observations
from gearstick.godot.connection import Connection
from gearstick.godot.game import Game
from gearstick.spaces.batches import RowError, column, take
from gearstick.spaces.codec import Codec, check_readings

if TYPE_CHECKING:
    from gearstick.envs.config import EnvConfig

logger = logging.getLogger(__name__)

# The entries of an agent's info by which a game can say how an episode ended.
_LAST_OBSERVATION, _TRUNCATED = "terminal_observation", "TimeLimit.truncated"


def open_game(game: Game, config: "EnvConfig", readings: Readings, beside: CodecEnv | None) -> Adapter:
    """`config.num_envs` counts processes. What a game cannot do is refused before any is launched."""
    if config.render:
        raise ConfigError("A Godot game sends no picture to film. Watch it in the editor, with `env=` godot://")
    if config.searched:
        raise ConfigError("A search copies its environment, which a Godot game cannot do. Use another algorithm.")
    if config.roles.opposed or config.roles.agents:
        raise ConfigError(
            "A Godot game tells of no teams or groups, so it cannot have an opponent, self_play or the setting "
            "`agents`. Agents share a policy if they have the same policy name in the game."
        )
    if game.path is None and (beside or config.kwargs or config.num_envs not in (None, 1)):
        raise ConfigError(
            "The editor plays one game, with the arguments in its own settings. "
            "For `envs=`, `env_kwargs=` or evaluation during training, give the game's path."
        )
    games = GodotGames(game, config.num_envs or 1, config.seed, readings, config.kwargs)
    with ExitStack() as on_failure:
        on_failure.callback(games.close)
        check_readings(config.observations, games.codecs.values())
        on_failure.pop_all()
    return games


class GodotGames(Adapter):
    """The game resets its own agents. A row is an agent's place among those of all processes, in the game's order."""

    index_bits = 16
    _is_stepping: bool  # the game owes the answer to an action
    _fresh_seed: int | None  # until the first action

    def __init__(self, game: Game, processes: int, seed: int, readings: Readings, arguments: Mapping[str, Any]) -> None:
        super().__init__({}, 0, ())
        self._game, self._processes, self._arguments = game, processes, arguments
        self._connections: list[Connection] = []
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._agents = self._start(seed)
            self._assign(readings)
            self._warn_of_old_plugin()
            self.reset()
            on_failure.pop_all()

    def receive(self) -> Tick:
        """While the editor is paused the ticks are empty, so that the run can still be stopped."""
        if self._is_stepping and self._connections[0].is_paused():
            self._reports = {}
        elif self._is_stepping:
            self._is_stepping = False
            self._report(self._gather("step"), is_first=False)
        return super().receive()

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        if self._is_stepping:  # The tick was empty.
            return
        self._steps += 1
        self._act(actions)
        self._is_stepping, self._fresh_seed = True, None

    def reset(self, seed: int | None = None) -> None:
        """A game takes a seed only as it starts, so with one it is launched again."""
        if seed is not None and seed == self._fresh_seed:
            return
        if seed is not None and self._game.path:
            self.close()
            self._check_same(self._start(seed), self._agents, self._connections[0])
        elif self._is_stepping:
            self._is_stepping = False
            self._gather("step")
        for connection in self._connections:
            connection.send("reset")
        self._gather("reset")
        # The first step's reward and ending include all that happened around the reset, so it is not reported.
        specs = {stream: self.codecs[stream.behavior].spec.action_spec for stream in self._rows}
        self._act({stream: specs[stream].empty_action(len(rows)) for stream, rows in self._rows.items()})
        self._report(self._gather("step"), is_first=True)

    def original(self, stream: Stream, row: int) -> Original:
        agent, space = self._rows[stream][row], self.codecs[stream.behavior].observation_space
        obs = read_observations(space, [self._latest["obs"][agent]])
        name = list(self.behavior_of)[agent % len(self.behavior_of)] if self.behavior_of else None
        return Original({key: values[0] for key, values in obs.items()}, self._latest["info"][agent], name)

    def finished_copies(self) -> np.ndarray:
        ended = [report.ended.agent_id for report in self._reports.values() if report.ended]
        return self.copy_of(np.concatenate([self._ids[:0], *ended]))

    def close(self) -> None:
        connections, self._connections = self._connections, []
        with ExitStack() as closing:
            for connection in connections:
                closing.callback(connection.close)
                connection.hang_up()

    def _frame(self) -> Any:
        raise NotImplementedError

    def _start(self, seed: int) -> Agents:
        self._is_stepping, self._fresh_seed = False, seed
        for number, own_seed in enumerate(copy_seeds(seed, self._processes)):
            self._connections.append(Connection(self._game, number, own_seed or 0, self._arguments))
        for connection in self._connections:
            connection.accept()
            connection.send("env_info")
        first, *others = map(_described_agents, self._connections)
        for agents, connection in zip(others, self._connections[1:], strict=True):
            self._check_same(agents, first, connection)
        return first

    @staticmethod
    def _check_same(agents: Agents, first: Agents, connection: Connection) -> None:
        if agents != first:
            raise connection.fault("has other agents or spaces than at its first launch. Keep them the same.")

    def _assign(self, readings: Readings) -> None:
        """Give each policy a behaviour, and each agent an id."""
        policies, spaces = self._agents.policies, self._agents.spaces
        every_policy = np.array(policies * self._processes)
        self._rows: dict[Stream, np.ndarray] = {}
        for policy, own_spaces in spaces.items():
            behavior = policy if len(spaces) > 1 else BEHAVIOR
            self.codecs[behavior] = Codec.of(*own_spaces, readings(behavior))
            self._rows[Stream(behavior)] = np.flatnonzero(every_policy == policy)
        if len(spaces) > 1:
            self.behavior_of = {f"{policy}_{agent}": policy for agent, policy in enumerate(policies)}
        self.num_envs = self.width = len(every_policy)
        # An evaluation of few episodes scores only the first copies, so the policies take turns among those.
        turns = np.empty(self.num_envs, np.int64)
        for rows in self._rows.values():
            turns[rows] = np.arange(len(rows))
        copies = turns.argsort(kind="stable").argsort()
        self._ids = copies << self.index_bits | np.arange(self.num_envs) % len(policies)

    def _warn_of_old_plugin(self) -> None:
        """Training works with any. This is about the model, which the game would misread without a word."""
        sizes = [branch.size for codec in self.codecs.values() for branch in codec.spec.layout.branches]
        if self._agents.is_old_plugin and sizes:
            export = "Export it with `form=` godot-old"
            fix = "Update the plugin, since those read only choices of two" if max(sizes) > 2 else export
            logger.warning(
                "This game's plugin names no policies, so it is probably an older one, which would misread the "
                "choices of the run's model.onnx. %s.",
                fix,
            )
        names = [list(actions) for _, actions in self._agents.spaces.values() if len(actions) > 1]
        if self._agents.sorts_keys and names:
            logger.warning(
                "This game's plugin sends its actions sorted by name, but reads a model in the order of "
                "get_action_space. To use the model, declare them in this order: %s.",
                ", ".join(names[0]),
            )

    def _act(self, actions: Mapping[Stream, ActionTuple]) -> None:
        moves = np.empty(self.num_envs, object)
        for stream, rows in self._rows.items():
            parts = self.codecs[stream.behavior].actions.decode(actions[stream], batched=True)
            by_agent = zip(*(values.tolist() for values in parts.values()), strict=True)
            moves[rows] = [dict(zip(parts, values, strict=True)) for values in by_agent]
        for connection, own in zip(self._connections, moves.reshape(self._processes, -1).tolist(), strict=True):
            connection.send("action", action=own)

    def _gather(self, kind: str) -> dict[str, list[Any]]:
        """Every process's answer, as one list for each field."""
        count = len(self._agents.policies)
        fields: dict[str, list[Any]] = {"obs": [], "reward": [], "done": [], "info": []} if kind == "step" else {}
        for connection in self._connections:
            message: dict[str, Any] = {"info": [{}] * count} | connection.receive(kind)
            for name, joined in fields.items():
                if not (isinstance(values := message.get(name), list) and len(values) == count):
                    raise connection.fault(f"has {count} agents, but sent {values!r:.60} as their {name}.")
                joined += values
        return fields

    def _report(self, fields: dict[str, list[Any]], *, is_first: bool) -> None:
        with self._blaming(np.arange(self.num_envs)):
            rewards = read_rewards(read_numbers(fields["reward"], (), "The reward"), self.num_envs)
            done = read_numbers(fields["done"], (), "done").astype(bool)
        infos = [info if isinstance(info, dict) else {} for info in fields["info"]]
        self._latest = {"obs": fields["obs"], "info": infos}
        if is_first:
            rewards[:] = done[:] = 0
        elif any(infos):
            self._metrics.add_batch(column(infos, METRICS_KEY), np.ones(self.num_envs, bool))
        self._reports = {}
        for stream, rows in self._rows.items():
            over = rows[done[rows]]
            ended = self._endings(stream, over, fields["obs"], rewards, take(infos, over)) if len(over) else None
            rewards[over] = 0
            self._reports[stream] = Report(ended, self._steps_of(stream, rows, take(fields["obs"], rows), rewards))

    def _endings(self, stream: Stream, rows: np.ndarray, obs: list[Any], rewards: np.ndarray, infos: Any) -> Steps:
        """With `done` comes an observation of the next episode. So an ending is final, unless it has one of its own."""
        last_obs, terminated = take(obs, rows), np.ones(len(rows), bool)
        for i, info in enumerate(infos):
            if info.get(_LAST_OBSERVATION):
                last_obs[i], terminated[i] = info[_LAST_OBSERVATION], not info.get(_TRUNCATED)
        return self._steps_of(stream, rows, last_obs, rewards, terminated, column(infos, SUCCESS_KEY))

    def _steps_of(self, stream: Stream, rows: np.ndarray, obs: list[Any], rewards: np.ndarray, *ending: Any) -> Steps:
        with self._blaming(rows):
            columns = read_observations(self.codecs[stream.behavior].observation_space, obs)
            steps = self._encode(stream, np.arange(len(rows)), columns, rewards[rows], None, None, *ending)
        steps.agent_id = self._ids[rows]
        return steps

    @contextmanager
    def _blaming(self, rows: np.ndarray) -> Iterator[None]:
        """Names the agent that a `RowError` among `rows` is about."""
        try:
            yield
        except RowError as error:
            process, agent = divmod(int(rows[error.row]), len(self._agents.policies))
            raise self._connections[process].fault(f"at step {self._steps}, agent {agent}: {error}") from None


def _described_agents(connection: Connection) -> Agents:
    message = connection.receive("env_info")
    try:
        return read_agents(message)
    except SpaceError as error:
        raise connection.fault(f"has agents that cannot be trained: {error}") from None
