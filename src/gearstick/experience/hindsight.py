"""Hindsight replay (Andrychowicz et al. 2017): a step is replayed as if its goal had been one that was achieved later.

The table keeps what happened. Goals are swapped in each batch as it is drawn.
"""

import logging
from typing import NamedTuple

import numpy as np

from gearstick.compiler.bursts import Rows
from gearstick.envs.goals import Goals, alike
from gearstick.experience.table import Table
from gearstick.settings import RewardSignalSettings

logger = logging.getLogger(__name__)

# `Futures` sorts the whole table, so it waits until this share of the rows is new.
_NEW_ROWS_TO_SORT = 1 / 32
_QUESTIONS_PER_DRAW = 16


class GoalSteps(NamedTuple):
    """What N steps led to."""

    achieved: np.ndarray
    desired: np.ndarray
    terminated: np.ndarray
    paid: np.ndarray  # by the environment
    computed: np.ndarray  # by `compute_reward`

    @classmethod
    def leaving(cls, rows: np.ndarray, table: Table, goals: Goals) -> "GoalSteps":
        reached = table.get("next", rows)
        achieved, desired = table.get(goals.achieved, reached), table.get(goals.desired, reached)
        paid, computed = table.get("reward", reached), goals.reward(achieved, desired)
        # Some environments show the next goal in the very step that is paid for the last one.
        doubtful = np.flatnonzero(~alike(computed, paid))
        former = table.get(goals.desired, rows[doubtful])
        by_former = goals.reward(achieved[doubtful], former)
        fits = alike(by_former, paid[doubtful])
        desired[doubtful[fits]], computed[doubtful[fits]] = former[fits], by_former[fits]
        return cls(achieved, desired, table.get("terminated", reached), paid, computed)

    @property
    def unexplained(self) -> np.ndarray:
        """The part of each reward that `compute_reward` does not give."""
        return np.where(alike(self.computed, self.paid), 0, self.paid - self.computed)

    @property
    def contradictory(self) -> np.ndarray:
        """A penalty at an ending is no contradiction: a crash costs the same whatever the goal."""
        return np.where(self.terminated, self.unexplained > 0, self.unexplained != 0)


class Futures:
    """Draws a later row of the same episode. A ring overwrites its oldest rows, so that one is always still there."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._sorted = range(0)  # the rows that the three arrays cover
        self._by_episode = self._place = self._steps_left = np.empty(0, np.int64)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Evenly, for `rows` (N,) whose step is complete. Those that came since the last sort get their next row."""
        table = self._table
        if table.end - self._sorted.stop > _NEW_ROWS_TO_SORT * len(self._sorted):
            self._sort()
        index = np.minimum(rows - self._sorted.start, len(self._sorted) - 1)
        steps_left = np.where(rows < self._sorted.stop, self._steps_left[index], 0)
        ahead = np.ceil((1 - rng.random(len(rows))) * steps_left).astype(np.int64)
        return np.where(ahead > 0, self._by_episode[self._place[index] + ahead], table.get("next", rows))

    def _sort(self) -> None:
        table = self._table
        rows = table.rows_from(0)
        # Each pass doubles how far `last` has come along its episode.
        last = np.maximum(table.get("next", rows), rows) - table.start
        while not np.array_equal(further := last[last], last):
            last = further
        order = last.argsort(kind="stable")
        self._place = np.empty_like(order)
        self._place[order] = np.arange(len(order))
        self._by_episode, self._steps_left = rows[order], self._place[last] - self._place
        self._sorted = range(table.start, table.end)


class GoalEndings:
    """Whether a pair of goals ends an episode.

    `compute_terminated` says so, but it may be missing, or too slow because it takes one pair at a time. Then it is
    told from the reward: an episode ends at the rewards that have ended one, and that are higher than any that has not.
    """

    def __init__(self, goals: Goals) -> None:
        self._terminated = goals.terminated
        self._asks_always = self._terminated is not None and self._terminated.takes_batches
        self._highest_survived, self._lowest_ending = -np.inf, np.inf

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """(N,) bool. `rewards` are those of `compute_reward`."""
        if self._terminated is not None:
            if self._asks_always:
                return self._terminated(achieved, desired) != 0
            doubtful = np.flatnonzero((self._highest_survived < rewards) & (rewards < self._lowest_ending))
            asked = doubtful[:_QUESTIONS_PER_DRAW]
            self._note(rewards[asked], self._terminated(achieved[asked], desired[asked]) != 0)
        return rewards >= self._lowest_ending

    def study(self, achieved: np.ndarray, desired: np.ndarray, rewards: np.ndarray) -> None:
        """Begin with what these pairs show. In some of them, the two goals are equal."""
        if self._terminated is not None:
            ends = self._terminated(achieved, desired) != 0
            self._note(rewards, ends)
            self._asks_always |= not np.array_equal(ends, rewards >= self._lowest_ending)
        elif len(np.unique(rewards)) == 2 and rewards.min() <= 0:
            # A real success may be long in coming. Until then, reaching a goal is learned best as an ending.
            self._lowest_ending = rewards.max()

    def watch(self, steps: GoalSteps) -> None:
        """Without `compute_terminated`, real steps are all that there is to go by."""
        if self._terminated is None:
            self._note(steps.computed, steps.terminated)

    def _note(self, rewards: np.ndarray, ends: np.ndarray) -> None:
        self._highest_survived = rewards[~ends].max(initial=self._highest_survived)
        endings = np.append(rewards[ends], self._lowest_ending)
        self._lowest_ending = endings[endings > self._highest_survived].min(initial=np.inf)


class Hindsight:
    """Relabels a `share` of the steps that are drawn from `table`. `extrinsic` is the first reward signal."""

    def __init__(
        self, table: Table, goals: Goals, share: float, extrinsic: RewardSignalSettings, rng: np.random.Generator
    ) -> None:
        self._table, self.goals, self._share, self._extrinsic, self._rng = table, goals, share, extrinsic, rng
        self._futures, self.endings = Futures(table), GoalEndings(goals)
        self.expects_differences = False  # between real rewards and computed ones

    def relabel(
        self, path: np.ndarray, moved: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
    ) -> tuple[dict[str, Rows], dict[str, Rows]]:
        """Change the arguments in place, and give the column of desired goals at the start and at the end of each path.

        For `count` batches of M, path: (n + 1, count, M). moved: (n, count, M). rewards, discounts: (n, count, M, S).
        """
        table, goals = self._table, self.goals
        chosen = self._rng.random(path.shape[1:]) < self._share
        rows = path[0][chosen]
        new_goals = table.get(goals.achieved, self._futures.draw(rows, self._rng))
        reward, terminated = self._outcomes(GoalSteps.leaving(rows, table, goals), new_goals)
        rewards[0][chosen, 0] = self._extrinsic.strength * reward
        discounts[0][chosen, 0] = self._extrinsic.gamma * ~terminated
        # The actions that followed were aimed at another goal, so the target bootstraps after one step.
        moved[1:, chosen], path[2:, chosen] = False, path[1][chosen]
        at_start, at_end = table.get(goals.desired, path[0]), table.get(goals.desired, path[-1])
        at_start[chosen] = at_end[chosen] = new_goals
        return {goals.desired: Rows.stacked(at_start)}, {goals.desired: Rows.stacked(at_end)}

    def mix_goals(self, states: dict[str, np.ndarray]) -> None:
        """Swap goals in place, as often as batches do. Statistics of the real ones alone would clip the others."""
        achieved, desired = states[self.goals.achieved], states[self.goals.desired]
        chosen = self._rng.random(len(desired)) < self._share
        desired[chosen] = achieved[chosen]

    def _outcomes(self, steps: GoalSteps, new_goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's reward under its new goal, and whether it terminates. What owed nothing to the goal stays."""
        self._warn_of_differences(steps)
        self.endings.watch(steps)
        new = self.goals.reward(steps.achieved, new_goals)
        ended = np.flatnonzero(steps.terminated)
        ends_anyway = np.zeros(len(new), bool)
        ends_anyway[ended] = ~self.endings(steps.achieved[ended], steps.desired[ended], steps.computed[ended])
        return new + steps.unexplained, ends_anyway | self.endings(steps.achieved, new_goals, new)

    def _warn_of_differences(self, steps: GoalSteps) -> None:
        if not self.expects_differences and len(wrong := np.flatnonzero(steps.contradictory)):
            self.expects_differences = True
            logger.warning(
                "A step paid %.6g where compute_reward gives %.6g. Hindsight adds such a difference under every goal, "
                "which is wrong if it is a bonus for reaching one. In that case, move it into compute_reward.",
                steps.paid[wrong[0]],
                steps.computed[wrong[0]],
            )
