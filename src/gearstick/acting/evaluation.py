"""Playing episodes with a fixed policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gearstick.acting.drive import Actions, Collectors, drive
from gearstick.acting.opponents import Match, Opponent
from gearstick.core import EnvError, Tick
from gearstick.envs import Adapter

LONGEST_EPISODE = 200_000


@dataclass(frozen=True)
class Evaluation:
    """`success_rate` is None unless the environment reports success. `returns` and `lengths` have each episode's.

    In PettingZoo an episode is a whole game, and its return is the mean over the agents, leaving out an opponent's.
    `agent_returns` then has each one's own mean, by name.
    """

    mean_return: float
    std_return: float
    success_rate: float | None
    episodes: int
    agent_returns: dict[str, float] = field(default_factory=dict)
    returns: list[float] = field(default_factory=list, repr=False, compare=False)
    lengths: list[int] = field(default_factory=list, repr=False, compare=False)


def evaluation_copies(episodes: int, most: int) -> int:
    """How many copies of the environment are worth making."""
    return min(episodes, max(episodes // 16, 8), 64, most)


def evaluate(
    env: Adapter,
    collectors: Collectors,
    episodes: int,
    *,
    max_steps: int | None = None,
    opponent: Opponent | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Against an `opponent`, `collectors` play each team in turn, and `episodes` is rounded up to give equal shares.

    `progress` is told after each tick how many episodes have been played, and of how many.
    """
    match = Match(env, collectors, opponent)
    share = math.ceil(episodes / len(match.seats))
    games: list[_Game] = []

    def answer(tick: Tick) -> Actions | None:
        actions = match.own_actions(tick)
        tally.add(tick)
        if progress:
            progress(len(games) + len(tally.games), share * len(match.seats))
        return actions | match.opposing_actions(tick) if tally.under_way else None

    for seat in match.seats:
        match.seat, tally = seat, _Tally(match, share, max_steps)
        while len(tally.games) < share:
            if games or tally.games:
                match.restart()
                tally.restart()
            for _ in drive(env, answer):
                if max_steps is None and tally.ticks_since_ending > LONGEST_EPISODE:
                    raise EnvError(
                        f"An episode has not ended after {LONGEST_EPISODE:,} steps, so it cannot be scored. Give the "
                        "environment a time limit, such as gymnasium.wrappers.TimeLimit, or evaluate with `max_steps=`."
                    )
        games += [tally.games[number] for number in range(share)]
    return _summary(games, list(env.behavior_of))


class _Game(NamedTuple):
    # For each named agent, plus one row for all others: how many have ended, the sum of their returns, how many
    # said whether they succeeded, and how many did.
    sums: np.ndarray
    length: int


class _Tally:
    """Each copy owes a fixed share of the episodes. Taking the first to finish would favour short ones.

    Copies can only be reset together. So one that has been cut off at `max_steps` plays on uncounted, until its
    episode ends or no other is under way.
    """

    def __init__(self, match: Match, episodes: int, max_steps: int | None) -> None:
        self._match, self._env, self._episodes, self._max_steps = match, match.env, episodes, max_steps
        self.games: dict[int, _Game] = {}  # by number
        self.ticks_since_ending = 0
        self._numbers = np.arange(self._env.num_envs)  # of each copy's episode
        self.restart()

    def restart(self) -> None:
        """Every copy is at the start of an episode."""
        copies = self._env.num_envs
        self._sums = np.zeros((copies, len(self._env.behavior_of) + 1, 4))
        self._lengths = np.zeros(copies, np.int64)
        self._counts = self._numbers < self._episodes
        self.under_way = True  # some episode that counts

    def add(self, tick: Tick) -> None:
        env, match = self._env, self._match
        self.ticks_since_ending += 1
        for batch in match.collectors.ended:
            self._add_agents(batch.endings.agent_id, batch.returns, batch.endings.success)
        for stream, agent_id, reward in env.bystanders:
            if match.is_own(stream):
                self._add_agents(np.array([agent_id]), np.array([reward]))
        if len(finished := env.finished_copies()):
            self._score(finished[self._counts[finished]])
            self._sums[finished] = self._lengths[finished] = 0
            self._counts[finished] = self._numbers[finished] < self._episodes
            self.under_way = bool(self._counts.any())
        if self._max_steps is not None:
            self._cut_off(np.flatnonzero(self._counts & (self._lengths >= self._max_steps)))
        stepping = np.zeros(env.num_envs, bool)
        for report in tick.reports.values():
            if report.deciding:
                stepping[env.copy_of(report.deciding.agent_id)] = True
        self._lengths += stepping

    def _add_agents(self, ids: np.ndarray, returns: np.ndarray, success: np.ndarray | None = None) -> None:
        env, ones = self._env, np.ones(len(ids))
        success = ones * np.nan if success is None else success
        terms = np.stack([ones, returns, ~np.isnan(success), np.nan_to_num(success)], 1)
        np.add.at(self._sums, (env.copy_of(ids), np.minimum(env.index_of(ids), len(env.behavior_of))), terms)

    def _cut_off(self, copies: np.ndarray) -> None:
        if not len(copies):
            return
        for collector in self._match.collectors.values():
            agents = collector.agents
            playing = (agents.age > 0) & np.isin(self._env.copy_of(agents.ids), copies)
            self._add_agents(agents.ids[playing], agents.score[playing])
        self._score(copies)
        self._counts[copies] = False
        self.under_way = bool(self._counts.any())

    def _score(self, copies: np.ndarray) -> None:
        for copy in copies:
            self.games[int(self._numbers[copy])] = _Game(self._sums[copy].copy(), int(self._lengths[copy]))
            self.ticks_since_ending = 0
        self._numbers[copies] += self._env.num_envs


def _summary(games: list[_Game], names: list[str]) -> Evaluation:
    sums, lengths = np.stack([game.sums for game in games]), [game.length for game in games]
    agents, returns, verdicts, successes = sums.sum(1).T
    scores = returns / np.maximum(agents, 1)  # A game can be over before the agent has joined it.
    # Some environments mention success only when it happens.
    rate = float(np.mean(successes / np.maximum(verdicts, 1))) if verdicts.any() else None
    named = zip(names, sums.sum(0).tolist(), strict=False)
    by_agent = {name: total / lives for name, (lives, total, *_) in named if lives}
    return Evaluation(float(scores.mean()), float(scores.std()), rate, len(games), by_agent, scores.tolist(), lengths)
