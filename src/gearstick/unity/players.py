"""The trainer's view of Unity: the Editor or several players, as one `Env`."""

from collections import defaultdict
from collections.abc import Mapping
from time import monotonic

from gearstick.core import ActionTuple, BehaviorSpec, Stat, Stream, Tick
from gearstick.unity.batch import Batch, Behavior, WorkerRecords, stream_of
from gearstick.unity.channels import read_stats
from gearstick.unity.connection import Connection, State, UnityOutput
from gearstick.unity.errors import UnityEnvironmentException, UnityException, UnityObservationException
from gearstick.unity.options import PlayerOptions, Sampler, parameter_frames
from gearstick.unity.sensors import version_numbers
from gearstick.unity.session import Session

_EMPTY_TICK_SECONDS = 0.25
# To make larger batches, a player that is ready waits for others that nearly are: this share of its own step at most.
_BATCHING_SHARE, _MAX_BATCHING_SECONDS = 0.2, 0.005


class UnityPlayers(Session):
    """Listens and launches at once, but waits for Unity only in `receive`.

    A player that dies, hangs or quits is restarted within the limits in `options`. The Editor is never
    hurried, and within the same limits it may stop and play again.
    """

    def __init__(self, options: PlayerOptions) -> None:
        self._engine_frames = options.engine_frames()
        self._parameters: dict[str, float | Sampler] = {}
        self._specs: dict[str, BehaviorSpec] = {}
        self._behaviors: dict[str, Behavior] = {}
        self._streams: dict[str, Stream] = {}  # by Unity's key
        self._must_reset: set[Connection] = set()
        self._played_before: set[str] = set()  # the behaviours of the Editor's earlier plays
        # The current tick.
        self._ready: list[Connection] = []
        self._records: dict[Stream, list[WorkerRecords]] = defaultdict(list)
        self._batches: dict[Stream, Batch] = {}
        self._stats: list[Stat] = []
        self._lost: list[int] = []
        super().__init__(options)
        self._check_time_scale(self._engine_frames)

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._specs

    @property
    def package_version(self) -> str | None:
        """Of com.unity.ml-agents, once a player has connected."""
        versions = (connection.package_version for connection in self._connections.values())
        return next((version for version in versions if version is not None), None)

    @property
    def editor_restarts(self) -> int:
        """How often the Editor has stopped playing, or crashed and come back."""
        return self._editor.restarts if self._editor else 0

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        """Set environment parameters. Each player gets them with its next reply, and again if it is restarted."""
        frames = parameter_frames(parameters)
        self._parameters.update(parameters)
        for connection in self._connections.values():
            connection.outgoing += frames

    def receive(self) -> Tick:
        """The reports of the players that are ready. After a quarter second of silence, an empty tick."""
        self._records, self._stats, self._lost = defaultdict(list), [], []
        while not self._ready and (output := self._next_output(_EMPTY_TICK_SECONDS)):
            self._add(output)
        if self._ready and len(self._connections) > 1:
            self._wait_for_others()
        self._batches = {stream: self._batch(stream, parts) for stream, parts in self._records.items()}
        return Tick({stream: batch.report for stream, batch in self._batches.items()}, self._lost, self._stats)

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        by_worker: dict[int, dict[str, ActionTuple]] = defaultdict(dict)
        for stream, batch in self._batches.items():
            for worker, key, share in batch.split(actions.get(stream)):
                by_worker[worker][key] = share
        for connection in self._ready:
            connection.step(by_worker[connection.worker])
        self._ready, self._batches = [], {}

    def reset(self) -> None:
        # Those in mid-step can be told only when they next call.
        self._must_reset = set(self._connections.values()) - set(self._ready)
        for connection in self._ready:
            connection.reset()
        self._ready, self._batches = [], {}

    def _add(self, output: UnityOutput) -> None:
        """Put a player's output in the current tick, or answer it with a reset if one is due."""
        connection = output.sender
        if output.side_channel:
            stats = read_stats(output.side_channel)
            # "Most recent" means little across players, so the first speaks for all.
            self._stats += [stat for stat in stats if connection.worker == 0 or stat.aggregation != "latest"]
        if connection.state is State.CONNECTED:
            self._check_package(connection.package_version or "")
            connection.outgoing = self._engine_frames + parameter_frames(self._parameters)
            self._must_reset.add(connection)
        if connection in self._must_reset:  # any records are of abandoned episodes
            self._must_reset.remove(connection)
            connection.reset()
            return
        self._ready.append(connection)
        for key, records in output.records.items():
            if key not in self._streams:
                self._add_stream(connection, key, records[0])
            self._records[self._streams[key]].append(WorkerRecords(connection.worker, key, records))

    def _check_package(self, version: str) -> None:
        if () < version_numbers(version) < (2,):
            self._warn(
                "package",
                f"ML-Agents package {version} can train, but cannot load the models that gearstick exports. "
                "To use them in the game, upgrade com.unity.ml-agents to 2.0 or later.",
            )

    def _wait_for_others(self) -> None:
        """Add the players that are ready too, and those that their last step says are about to be."""
        patience = min(_BATCHING_SHARE * self._ready[0].step_seconds, _MAX_BATCHING_SECONDS)
        started = monotonic()
        while busy := [each for each in self._connections.values() if not each.waiting]:
            one_is_due = any(abs(each.answered_at + each.step_seconds - started) < patience for each in busy)
            output = self._next_output(max(0.0, started + patience - monotonic()) if one_is_due else 0.0)
            if output is None:
                return
            self._add(output)

    def _add_stream(self, connection: Connection, key: str, record: bytes) -> None:
        stream = stream_of(key)
        name = stream.behavior
        decoder = connection.decoder(key, record, name=name, png_dtype="uint8")
        if name not in self._behaviors:
            self._behaviors[name], self._specs[name] = Behavior(name, decoder), decoder.spec
        elif name in self._played_before and _sizes(decoder.spec) != _sizes(self._specs[name]):
            raise UnityEnvironmentException(
                f"Behaviour {name!r} has changed since the Editor last played: from {_sizes(self._specs[name])} to "
                f"{_sizes(decoder.spec)}. Its networks no longer fit. Undo the change and --resume, or start a new run."
            )
        elif decoder.spec.action_spec != self._specs[name].action_spec:
            raise UnityEnvironmentException(
                f"Behaviour {name!r} has {self._specs[name].action_spec}, but on team {stream.team} "
                f"{decoder.spec.action_spec}. Give its teams the same actions, or different behaviour names."
            )
        self._streams[key] = stream

    def _batch(self, stream: Stream, parts: list[WorkerRecords]) -> Batch:
        behavior = self._behaviors[stream.behavior]
        try:
            return Batch(behavior, parts)
        except UnityObservationException:
            if len(self._connections) > 1:  # an agent's id is no help without its player
                for part in parts:
                    try:
                        behavior.decoder.decode(part.records)
                    except UnityObservationException as error:
                        raise UnityObservationException(f"Player {part.worker}: {error}") from None
            raise

    def _on_lost(self, connection: Connection, fault: UnityException) -> None:
        if self.package_version is None:  # a build that never ran, or an Editor that never played
            raise fault
        if connection is self._editor:
            if connection.state not in (State.QUITTING, State.REPLACED):
                raise fault
            # The game may be edited before it plays again, so its behaviours are checked anew.
            self._played_before, self._streams = set(self._specs), {}
        connection.restart(fault)
        self._lost.append(connection.worker)


def _sizes(spec: BehaviorSpec) -> str:
    sensors = [f"{each.shape}{' as PNG' if each.dtype == 'uint8' else ''}" for each in spec.observation_specs]
    continuous, branches = spec.action_spec
    return f"sensors [{', '.join(sensors)}], {continuous} continuous actions and branches {list(branches)}"
