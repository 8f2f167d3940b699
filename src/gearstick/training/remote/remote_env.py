"""The trainer's side: hosts' rollouts, seen as one `Env` whose agents have already been answered."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from gearstick.core import ActionTuple, BehaviorSpec, Decision, Stream, Tick
from gearstick.training.learner import Learner
from gearstick.training.remote.host import ActorState, PlayedTicks, PlayRequest

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 0.25
# With replay there is no rollout to fill, so this only has to be worth a round trip.
_REPLAY_QUOTA = 64
# A rollout is not learned from if, since its weights were copied, every host could have played this many.
MOST_ROUNDS_BEHIND = 8


class Hosts(Protocol):
    """Each of `count` hosts has at most one rollout under way."""

    count: int

    def request(self, host: int, request: PlayRequest) -> None: ...

    def collect(self, timeout: float) -> tuple[int, PlayedTicks] | None:
        """Of the hosts that are done, the one that was asked first."""

    def close(self) -> None: ...


class _Sent(NamedTuple):
    resets: int
    steps: dict[str, int]


class RemoteEnv:
    """Give it the run's `learners` before the first `receive`. `on_description` hears what each host has opened."""

    def __init__(self, hosts: Hosts, seed: int, on_description: Callable[[int, Any], None] = lambda *_: None) -> None:
        self.specs: dict[str, BehaviorSpec] = {}
        self._hosts, self._seed, self.on_description = hosts, seed, on_description
        self.learners: Mapping[str, Learner] = {}
        self._parameters: dict[str, Any] = {}
        self._idle = list(range(hosts.count))
        self._sent: dict[int, _Sent] = {}
        self._numbers = [0] * hosts.count
        self._resets = 0
        self._ticks: deque[Tick] = deque()
        self._error: Exception | None = None

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self.specs

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Unity's environment parameters. Each host gets them with its next request."""
        self._parameters = self._parameters | dict(parameters)

    def wait_for_all(self) -> None:
        """Before any learner exists: return once every host has opened its environment."""
        self._send_requests()
        while self._sent and not self._error:
            self._collect()
        if self._error:
            raise self._error

    def receive(self) -> Tick:
        if not (self._ticks or self._error):
            self._send_requests()
            self._collect()
            # The host plays on while we learn, unless the loop must first set up a learner for it.
            if not self._error and self.behaviors.keys() <= self.learners.keys():
                self._send_requests()
        if self._error and not self._ticks:
            raise self._error
        return self._ticks.popleft() if self._ticks else Tick({})

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        """The host has sent them already."""

    def reset(self) -> None:
        self._resets += 1
        self._ticks.clear()

    def close(self) -> None:
        self._hosts.close()

    def _send_requests(self) -> None:
        learners = self.learners.items()
        while self._idle:
            host = self._idle.pop(0)
            number, self._numbers[host] = self._numbers[host], self._numbers[host] + 1
            seed = (self._seed << 64) + (host << 32) + number
            actors = {name: ActorState.of(learner) for name, learner in learners}
            quotas = {name: self._quota(learner) for name, learner in learners}
            self._hosts.request(host, PlayRequest(number, seed, self._resets, self._parameters, actors, quotas))
            self._sent[host] = _Sent(self._resets, {name: learner.steps for name, learner in learners})

    def _quota(self, learner: Learner) -> int:
        """Together the hosts are half a buffer ahead, so most steps are learned from within one update."""
        if learner.algorithm.experience.keeps_rows:
            return _REPLAY_QUOTA
        return max(learner.settings.hyperparameters.buffer_size // (2 * self._hosts.count), 1)

    def _collect(self) -> None:
        if (done := self._hosts.collect(_QUIET_SECONDS)) is None:
            return
        host, played = done
        sent, self._error = self._sent.pop(host), played.error
        self._idle.append(host)
        self.specs = dict(played.behaviors) | self.specs
        if played.error is None:
            self.on_description(host, played.description)
        if played.restarted:
            logger.warning("Host %d was lost with its unfinished rollout, and has been restarted.", host)
            self._ticks.append(Tick({}, lost_workers=[host]))
        if sent.resets != self._resets:  # its episodes have been abandoned
            return
        outdated = {name for name, count in played.decisions.items() if self._is_outdated(name, count, sent)}
        for tick in map(pickle.loads, played.ticks):
            for stream in tick.decisions if outdated else ():
                if stream.behavior in outdated:
                    tick.decisions[stream] = Decision(tick.decisions[stream].outputs, usable=False)
            self._ticks.append(tick)

    def _is_outdated(self, behavior: str, decisions: int, sent: _Sent) -> bool:
        """Also logs the lag: the agent steps that the trainer has taken in since the host's weights were copied."""
        learner = self.learners[behavior]
        lag = learner.steps - sent.steps[behavior]
        outdated = lag > MOST_ROUNDS_BEHIND * self._hosts.count * max(self._quota(learner), decisions)
        learner.statistics.add_metrics({"policy_lag": lag, "outdated_rollouts": outdated})
        return outdated
