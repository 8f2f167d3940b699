"""Gives a learner hindsight, once a short trial has shown that the environment's `compute_reward` can be relied on."""

import logging
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from gearstick.acting.collector import Collector
from gearstick.algorithms.plain import PlainActor
from gearstick.core import ConfigError, Env, EnvError
from gearstick.envs.adapter import STREAM, Adapter, CodecEnv, GymnasiumAdapter
from gearstick.envs.goals import ACHIEVED, DESIRED, SETTING, Goals, alike, goal_columns
from gearstick.envs.workers.hosting import HostedEnv
from gearstick.experience import Replay, Table
from gearstick.experience.hindsight import GoalSteps, Hindsight
from gearstick.training.learner import Learner

logger = logging.getLogger(__name__)

_TRIAL_STEPS = 200
# Rounding can put a goal on the other side of a threshold, and a rare penalty may have nothing to do with goals.
_MOST_CONTRADICTIONS = 0.05


def set_up_hindsight(learner: Learner, env: Env, seed: int, stack: ExitStack) -> None:
    """If the settings ask for it. `env` then starts afresh from `seed`, and `stack` closes any copy that is made."""
    if (settings := getattr(learner.settings.hyperparameters, "hindsight", None)) is None:
        _suggest_hindsight(learner, env)
        return
    if obstacle := _obstacle(learner):
        raise ConfigError(f"{SETTING} cannot be used {obstacle}.")
    if isinstance(env, HostedEnv):
        env = stack.enter_context(closing(env.open_here()))
    if not isinstance(env, GymnasiumAdapter):
        raise ConfigError(f"{SETTING} needs a Gymnasium environment that has compute_reward. Remove the setting.")
    goals = Goals(env)
    table, rows, infos = _play_trial(learner, env)
    env.reset(seed)
    goals.reward.info = infos[0]
    steps = GoalSteps.leaving(rows, table, goals)

    # Beside the real goals, each step is tried with the one that it achieved and with another step's.
    other_goals = [steps.achieved, np.roll(steps.achieved, len(infos) // 2 + 1, axis=0)]
    reads_info = _check_rewards(goals, steps, infos, other_goals)
    pairs = np.concatenate([steps.achieved] * 3), np.concatenate([steps.desired, *other_goals])
    goals.reward.try_batches(*pairs)
    if not goals.reward.takes_batches:
        logger.warning("compute_reward takes one goal at a time, which slows hindsight. Let it take a batch of them.")
    if goals.terminated:
        goals.terminated.info = infos[0]
        _check_endings(goals, steps, infos)
        goals.terminated.try_batches(*pairs)

    replay, extrinsic = learner.algorithm.experience, learner.settings.reward_signals.extrinsic
    assert isinstance(replay, Replay) and extrinsic is not None
    replay.hindsight = hindsight = Hindsight(replay.table, goals, settings.share, extrinsic, learner.context.rng)
    hindsight.expects_differences = reads_info
    hindsight.endings.study(*pairs, goals.reward(*pairs))
    hindsight.endings.watch(steps)


def _obstacle(learner: Learner) -> str | None:
    settings, algorithm = learner.settings, learner.algorithm
    if isinstance(algorithm.actor, PlainActor) or not isinstance(algorithm.experience, Replay):
        return f"with {settings.trainer_type}, which draws its own batches. Use 'sac'"
    if settings.hyperparameters.has_groups:
        return f"with {settings.trainer_type}, whose critic sees other agents that had other goals. Use 'sac'"
    if settings.network_settings.memory:
        return "with network_settings.memory, since what was remembered holds the real goal. Remove one of them"
    if settings.reward_signals.gail:
        return "with gail, which judges a step by its real goal. Use behavioral_cloning to learn from demonstrations"
    if not settings.reward_signals.extrinsic:
        return "without reward_signals.extrinsic, which is the reward that it changes. Add that signal"
    return None


def _suggest_hindsight(learner: Learner, env: Env) -> None:
    if learner.steps or not isinstance(env, CodecEnv) or env.behavior_of:  # The last is PettingZoo's.
        return
    if goal_columns(env.codecs[learner.name]):
        logger.info(
            "The environment observes %s and %s. If it has compute_reward and its rewards are rare, try sac with "
            "the setting %s: {}.",
            ACHIEVED,
            DESIRED,
            SETTING,
        )


def _play_trial(learner: Learner, env: Adapter) -> tuple[Table, np.ndarray, list[dict[str, Any]]]:
    """Some steps of the learner's policy, which are not learned from: the rows that they leave, and their infos."""
    table, infos = Table(_TRIAL_STEPS), []
    collector = Collector(learner.algorithm.actor, table)
    while table.transitions < _TRIAL_STEPS:
        actions = collector.step(env.receive().reports[STREAM])[0]
        infos += env.infos()
        env.send({} if actions is None else {STREAM: actions})
    env.receive()  # Its metrics are not the run's.
    rows = np.flatnonzero(table.complete)
    return table, rows, [infos[row] for row in table["next"][rows]]


def _check_rewards(goals: Goals, steps: GoalSteps, infos: list[dict[str, Any]], other_goals: list[np.ndarray]) -> bool:
    """Refuse a `compute_reward` that would give wrong rewards in hindsight. Says whether `info` matters to it."""
    real = goals.reward.one_by_one(steps.achieved, steps.desired, infos)
    if (wrong := steps._replace(computed=real).contradictory).mean() > _MOST_CONTRADICTIONS:
        raise EnvError(
            f"{SETTING} needs compute_reward to give the environment's own rewards, but in {wrong.sum()} of "
            f"{len(wrong)} steps it did not: one paid {steps.paid[wrong][0]:.6g}, where it gives "
            f"{real[wrong][0]:.6g}. Let step return what it gives. A wrapper that changes rewards or goals needs a "
            "compute_reward of its own, and a vector environment's cannot read info."
        )
    from_info, follows_goal = real - steps.computed, False
    for other in other_goals:
        right = goals.reward.one_by_one(steps.achieved, other, infos)
        if not alike(goals.reward(steps.achieved, other) + from_info, right).all():
            raise EnvError(
                f"What compute_reward takes from info counts differently for each goal, but {SETTING} keeps no infos. "
                f"Only add or subtract such a term, or make it a part of {ACHIEVED}."
            )
        follows_goal |= not np.array_equal(right, real)
    if not follows_goal:
        raise EnvError(
            f"compute_reward gave the same reward for every {DESIRED}, even the one achieved, so {SETTING} would "
            "teach nothing. Work it out from the two goals that it is given, not from info or the environment's state."
        )
    return not alike(steps.computed, real).all()


def _check_endings(goals: Goals, steps: GoalSteps, infos: list[dict[str, Any]]) -> None:
    """An episode may end for other reasons too, but must not go on where `compute_terminated` ends it."""
    assert goals.terminated is not None
    wrong = (goals.terminated.one_by_one(steps.achieved, steps.desired, infos) != 0) & ~steps.terminated
    if wrong.mean() > _MOST_CONTRADICTIONS:
        raise EnvError(
            f"compute_terminated ends episodes that the environment lets go on, which would mislead {SETTING}. "
            "Let step return what it gives, or define it on the wrapper that changes endings."
        )
