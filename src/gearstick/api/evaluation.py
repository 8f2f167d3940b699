"""Playing episodes with a fixed policy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from gearstick.core import EnvError
from gearstick.envs import SpacesEnv
from gearstick.training.collector import Collector, Episodes

LONGEST_EPISODE = 200_000


@dataclass(frozen=True)
class Evaluation:
    """`success_rate` is None unless the environment reports `info["is_success"]`."""

    mean_return: float
    std_return: float
    success_rate: float | None
    episodes: int


def play(env: SpacesEnv, collectors: Mapping[str, Collector]) -> Iterator[list[Episodes]]:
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


def evaluate(env: SpacesEnv, collectors: Mapping[str, Collector], episodes: int) -> Evaluation:
    # Each copy owes a fixed share. Taking the first to finish would favour short episodes.
    owed = np.bincount(np.arange(episodes) % env.copies, minlength=env.copies)
    returns, successes, last_ending = [], [], 0
    for tick, ended in enumerate(play(env, collectors)):
        for batch in ended:
            copies = env.copy_of(batch.endings.agent_id)
            counted = owed[copies] > 0
            owed[copies[counted]] -= 1
            returns.append(batch.returns[counted])
            success = batch.endings.success
            successes.append((np.full(len(copies), np.nan) if success is None else success)[counted])
            last_ending = tick if counted.any() else last_ending
        if not owed.any():
            break
        if tick - last_ending > LONGEST_EPISODE:
            raise EnvError(
                f"An episode has not ended after {LONGEST_EPISODE:,} steps, so it cannot be scored. "
                "Wrap the environment in gymnasium.wrappers.TimeLimit."
            )
    scores, outcomes = np.concatenate(returns), np.concatenate(successes)
    # Some environments mention success only when it happens.
    rate = None if np.isnan(outcomes).all() else float(np.nan_to_num(outcomes).mean(dtype=np.float64))
    return Evaluation(float(scores.mean()), float(scores.std()), rate, episodes)
