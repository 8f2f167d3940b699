"""The trainer's view of Unity: the Editor or several players, as one `Env`."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from time import monotonic

from gearstick.core import ActionTuple, BehaviorSpec, Stat, Stream, Tick
from gearstick.unity.batch import Batch, Behavior, Part, stream_of
from gearstick.unity.channels import read_stats
from gearstick.unity.connection import POLL_SECONDS, Connection, News, Stage
from gearstick.unity.errors import UnityEnvironmentException, UnityException, UnityObservationException
from gearstick.unity.options import PlayerOptions, Sampler, parameter_frames
from gearstick.unity.session import Session

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 0.25
# A player that is ready waits this share of its own step, and no longer than this, for others that are nearly so.
_LINGER_SHARE, _LINGER_SECONDS = 0.2, 0.005


class _Worker:
    def __init__(self, number: int, connection: Connection) -> None:
        self.number, self.connection = number, connection
        self.frames = b""  # side-channel data for its next reply
        self.must_reset = False
        self.restarts: list[float] = []
        self.answered_at = self.step_seconds = 0.0

    def take_frames(self) -> bytes:
        frames, self.frames = self.frames, b""
        return frames


class UnityPlayers(Session):
    """Listens and launches at once, but waits for Unity only in `receive`.

    A player that dies, hangs or quits is restarted within the limits in `options`. The Editor is not: leaving
    Play mode raises `UnityCommunicatorStoppedException`.
    """

    def __init__(self, options: PlayerOptions) -> None:
        self._options = options
        self._engine_frames = options.engine_frames()
        self._parameters: dict[str, float | Sampler] = {}
        self._specs: dict[str, BehaviorSpec] = {}
        self._behaviors: dict[str, Behavior] = {}
        self._streams: dict[str, Stream] = {}
        self._ready: list[_Worker] = []
        self._batches: dict[Stream, Batch] = {}
        self._parts: dict[Stream, list[Part]] = defaultdict(list)
        self._stats: list[Stat] = []
        self._checked_at = monotonic()
        super().__init__(options)
        numbered = enumerate(self._connections, options.first_worker)
        self._workers = {connection.port: _Worker(number, connection) for number, connection in numbered}

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._specs

    @property
    def package_version(self) -> str | None:
        """Of com.unity.ml-agents, once a player has connected."""
        versions = (connection.package_version for connection in self._connections)
        return next((version for version in versions if version is not None), None)

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        """Set environment parameters. Each player gets them with its next reply, and again if it is restarted."""
        frames = parameter_frames(parameters)
        self._parameters.update(parameters)
        for worker in self._workers.values():
            worker.frames += frames

    def receive(self) -> Tick:
        """The news of the players that are ready. After a quarter second of silence, an empty tick."""
        self._parts, self._stats = defaultdict(list), []
        lost: list[int] = []
        started = now = monotonic()
        while not (self._ready or lost) and now - started < _QUIET_SECONDS:
            self._take_call(POLL_SECONDS)
            if len(self._workers) > 1:
                self._gather()
            if (now := monotonic()) - self._checked_at >= POLL_SECONDS:
                self._checked_at, lost = now, self._restart_lost()
        self._batches = {stream: self._batch(stream, parts) for stream, parts in self._parts.items()}
        return Tick({stream: batch.report for stream, batch in self._batches.items()}, lost, self._stats)

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        answers: dict[int, dict[str, ActionTuple]] = defaultdict(dict)
        for stream, batch in self._batches.items():
            for number, key, share in batch.split(actions.get(stream)):
                answers[number][key] = share
        for worker in self._ready:
            worker.connection.step(answers[worker.number], worker.take_frames())
            worker.answered_at = monotonic()
        self._ready, self._batches = [], {}

    def reset(self) -> None:
        for worker in self._workers.values():
            worker.must_reset = True
        for worker in self._ready:
            self._reset(worker)
        self._ready, self._batches = [], {}

    def _take_call(self, timeout: float) -> bool:
        """Whether a call came within `timeout`."""
        call = self._server.poll(timeout)
        if call is None:
            return False
        worker = self._workers[call.port]
        news = worker.connection.accept(call)
        if news is None:
            return True
        if news.side_channel:
            stats = read_stats(news.side_channel)
            # "Most recent" means little across players, so the first speaks for all.
            self._stats += [stat for stat in stats if stat.aggregation != "latest"] if worker.number else stats
        if worker.connection.stage is Stage.GREETED:
            worker.frames = self._engine_frames + parameter_frames(self._parameters)
            self._reset(worker)
        elif worker.must_reset:  # these records are of abandoned episodes
            self._reset(worker)
        else:
            self._add(worker, news)
        return True

    def _add(self, worker: _Worker, news: News) -> None:
        self._ready.append(worker)
        worker.step_seconds = monotonic() - worker.answered_at
        for key, records in news.records.items():
            if key not in self._streams:
                self._meet(worker.connection, key, records[0])
            self._parts[self._streams[key]].append(Part(worker.number, key, records))

    def _gather(self) -> None:
        """Add the players that are ready too, and those that their last step says are about to be."""
        linger = min(_LINGER_SHARE * self._ready[0].step_seconds, _LINGER_SECONDS) if self._ready else 0.0
        started = monotonic()
        while busy := [worker for worker in self._workers.values() if not worker.connection.waiting]:
            expected = any(abs(worker.answered_at + worker.step_seconds - started) < linger for worker in busy)
            if not self._take_call(max(0.0, started + linger - monotonic()) if expected else 0.0):
                return

    def _reset(self, worker: _Worker) -> None:
        worker.connection.reset(worker.take_frames())
        worker.must_reset, worker.answered_at = False, monotonic()

    def _meet(self, connection: Connection, key: str, record: bytes) -> None:
        stream = stream_of(key)
        name = stream.behavior
        decoder = connection.decoder(key, record, place=f"Behaviour {name!r}", png_dtype="uint8")
        if name not in self._behaviors:
            self._behaviors[name], self._specs[name] = Behavior(name, decoder), decoder.spec
        elif decoder.spec.action_spec != self._specs[name].action_spec:
            raise UnityEnvironmentException(
                f"Behaviour {name!r} has {self._specs[name].action_spec}, but on team {stream.team} "
                f"{decoder.spec.action_spec}. Give its teams the same actions, or different behaviour names."
            )
        self._streams[key] = stream

    def _batch(self, stream: Stream, parts: list[Part]) -> Batch:
        behavior = self._behaviors[stream.behavior]
        try:
            return Batch(behavior, parts)
        except UnityObservationException:
            if len(self._workers) > 1:  # an agent's id is no help without its player
                for part in parts:
                    try:
                        behavior.decoder.decode(part.records)
                    except UnityObservationException as error:
                        raise UnityObservationException(f"Player {part.worker}: {error}") from None
            raise

    def _restart_lost(self) -> list[int]:
        lost = []
        for worker in self._workers.values():
            if not worker.connection.waiting and (fault := worker.connection.fault()):
                self._check_restart(worker, fault)
                logger.warning("%s Restarting it.", fault)
                worker.restarts.append(monotonic())
                worker.connection.start()
                lost.append(worker.number)
        return lost

    def _check_restart(self, worker: _Worker, fault: UnityException) -> None:
        """Raise `fault` unless another try is allowed, and could help."""
        if worker.connection.player is None or self.package_version is None:  # the build has never worked
            raise fault
        options = self._options
        period = options.restarts_rate_limit_period_s
        recent = sum(monotonic() - moment < period for moment in worker.restarts)
        if 0 <= options.max_lifetime_restarts <= len(worker.restarts):
            limit = f"max_lifetime_restarts ({options.max_lifetime_restarts})"
        elif 0 <= options.restarts_rate_limit_n <= recent:
            limit = f"restarts_rate_limit_n ({options.restarts_rate_limit_n} in {period:g} s)"
        else:
            return
        raise type(fault)(f"{fault} Another restart would exceed {limit}: fix the game, or raise that limit.")
