"""Playing episodes with a fixed policy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from gearstick.acting.collector import Collector, Episodes
from gearstick.core import EnvError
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


def play(env: Adapter, collectors: Mapping[str, Collector]) -> Iterator[list[Episodes]]:
    """For each tick, the episodes that ended. The caller decides when to stop."""
    while True:
        actions, ended = {}, []
        for stream, report in env.receive().reports.items():
            action, episodes, _ = collectors[stream.behavior].step(report)
            if action is not None:
                actions[stream] = action
            if episodes:
                ended.append(episodes)
        yield ended
        env.send(actions)


def evaluate(env: Adapter, collectors: Mapping[str, Collector], episodes: int) -> Evaluation:
    # Each copy owes a fixed share. Taking the first to finish would favour short episodes.
    owed = np.bincount(np.arange(episodes) % env.copies, minlength=env.copies)
    # For each seat in each copy's episode: the agents that have ended, their returns, verdicts and successes.
    sums = np.zeros((env.copies, len(env.behavior_of) + 1, 4))
    results, last_ending = [], 0
    for tick, ended in enumerate(play(env, collectors)):
        for batch in ended:
            ids, ones = batch.endings.agent_id, np.ones(len(batch.returns))
            success = ones * np.nan if batch.endings.success is None else batch.endings.success
            terms = np.stack([ones, batch.returns, ~np.isnan(success), np.nan_to_num(success)], 1)
            np.add.at(sums, (env.copy_of(ids), np.minimum(env.seat_of(ids), len(env.behavior_of))), terms)
        finished = env.finished_copies()
        if len(counted := finished[owed[finished] > 0]):
            owed[counted] -= 1
            results.append(sums[counted])
            last_ending = tick
        sums[finished] = 0
        if not owed.any():
            break
        if tick - last_ending > LONGEST_EPISODE:
            raise EnvError(
                f"An episode has not ended after {LONGEST_EPISODE:,} steps, so it cannot be scored. "
                "Give the environment a time limit, such as gymnasium.wrappers.TimeLimit."
            )
    return _summarise(np.concatenate(results), list(env.behavior_of))


def _summarise(sums: np.ndarray, names: list[str]) -> Evaluation:
    agents, returns, verdicts, successes = sums.sum(1).T
    scores = returns / agents
    # Some environments mention success only when it happens.
    rate = float(np.mean(successes / np.maximum(verdicts, 1))) if verdicts.any() else None
    seats = zip(names, sums.sum(0).tolist(), strict=False)
    by_agent = {name: total / lives for name, (lives, total, *_) in seats if lives}
    return Evaluation(float(scores.mean()), float(scores.std()), rate, len(sums), by_agent)
