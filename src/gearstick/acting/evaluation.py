"""Playing episodes with a fixed policy."""

from dataclasses import dataclass, field

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.acting.drive import Actions, Collectors, drive
from gearstick.core import EnvError, Tick
from gearstick.envs import Adapter

LONGEST_EPISODE = 200_000


@dataclass(frozen=True)
class Evaluation:
    """`success_rate` is None unless the environment reports `info["is_success"]`.

    In PettingZoo an episode is a whole game, and its return is the mean over the agents. `agent_returns` then has
    each one's own mean, by name.
    """

    mean_return: float
    std_return: float
    success_rate: float | None
    episodes: int
    agent_returns: dict[str, float] = field(default_factory=dict)


def evaluate(env: Adapter, collectors: Collectors, episodes: int) -> Evaluation:
    tally = _Tally(env, episodes)

    def answer(tick: Tick) -> Actions | None:
        actions = collectors.answer(tick)
        tally.add(collectors.ended)
        return actions if tally.owed.any() else None

    for _ in drive(env, answer):
        if tally.ticks_since_ending > LONGEST_EPISODE:
            raise EnvError(
                f"An episode has not ended after {LONGEST_EPISODE:,} steps, so it cannot be scored. "
                "Give the environment a time limit, such as gymnasium.wrappers.TimeLimit."
            )
    return tally.summary()


class _Tally:
    """Each copy owes a fixed share of the episodes. Taking the first to finish would favour short ones."""

    def __init__(self, env: Adapter, episodes: int) -> None:
        self._env, self._names = env, list(env.behavior_of)
        self.owed = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
        self.ticks_since_ending = 0
        # For each copy's episode and each named agent, plus one for all others: how many have ended, the sum of
        # their returns, how many said whether they succeeded, and how many did.
        self._sums = np.zeros((env.num_envs, len(self._names) + 1, 4))
        self._finished: list[np.ndarray] = []

    def add(self, ended: list[Episodes]) -> None:
        env = self._env
        for batch in ended:
            ids, ones = batch.endings.agent_id, np.ones(len(batch.returns))
            success = ones * np.nan if batch.endings.success is None else batch.endings.success
            terms = np.stack([ones, batch.returns, ~np.isnan(success), np.nan_to_num(success)], 1)
            np.add.at(self._sums, (env.copy_of(ids), np.minimum(env.index_of(ids), len(self._names))), terms)
        finished = env.finished_copies()
        self.ticks_since_ending += 1
        if len(counted := finished[self.owed[finished] > 0]):
            self.owed[counted] -= 1
            self._finished.append(self._sums[counted])
            self.ticks_since_ending = 0
        self._sums[finished] = 0

    def summary(self) -> Evaluation:
        sums = np.concatenate(self._finished)
        agents, returns, verdicts, successes = sums.sum(1).T
        scores = returns / agents
        # Some environments mention success only when it happens.
        rate = float(np.mean(successes / np.maximum(verdicts, 1))) if verdicts.any() else None
        named = zip(self._names, sums.sum(0).tolist(), strict=False)
        by_agent = {name: total / lives for name, (lives, total, *_) in named if lives}
        return Evaluation(float(scores.mean()), float(scores.std()), rate, len(sums), by_agent)
