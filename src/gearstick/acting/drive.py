"""The one loop between an environment and whoever acts in it: training, hosts, evaluation and recording."""

from collections.abc import Callable, Iterator, Sequence
from time import perf_counter

from gearstick.acting.collector import Collector, Episodes
from gearstick.core import ActionTuple, Env, Stream, Tick

Actions = dict[Stream, ActionTuple]
Answer = Callable[[Tick], Actions | None]


def drive(env: Env, answer: Answer, pending: Tick | None = None) -> Iterator[float]:
    """Receive a tick, answer it and send the actions, until `answer` gives None or the caller stops.

    Yields the seconds that each tick spent in the environment. It does so once the actions are out, so that
    environments in other processes work while the caller learns. `pending` is a tick that is yet to be answered.
    """
    while True:
        began = perf_counter()
        tick, pending = pending or env.receive(), None
        received = perf_counter()
        if (actions := answer(tick)) is None:
            return
        answered = perf_counter()
        env.send(actions)
        yield (received - began) + (perf_counter() - answered)


class Collectors(dict[Stream, Collector]):
    """A collector for each stream, which `make` gives when the stream first reports."""

    def __init__(self, make: Callable[[Stream], Collector]) -> None:
        self._make = make
        self.ended: list[Episodes] = []  # in the latest tick

    def __missing__(self, stream: Stream) -> Collector:
        return self.setdefault(stream, self._make(stream))

    def answer(self, tick: Tick) -> Actions:
        if tick.lost_workers:
            self.abandon(tick.lost_workers)
        actions, self.ended = {}, []
        for stream, report in tick.reports.items():
            action, episodes, _ = self[stream].step(report)
            if action is not None:
                actions[stream] = action
            if episodes:
                self.ended.append(episodes)
        return actions

    def abandon(self, workers: Sequence[int] | None = None) -> None:
        """Forget the episodes of these workers, or of all."""
        for collector in self.values():
            collector.abandon(workers)
