"""Evaluation during training: greedy play in copies of the environment that are kept for nothing else."""

import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector
from gearstick.acting.drive import Collectors
from gearstick.acting.evaluation import Evaluation, evaluate
from gearstick.acting.opponents import RandomOpponent
from gearstick.algorithms import Context, Metrics, policy_actor, restore_planner, usual_simulations
from gearstick.core import EnvError, SpaceError
from gearstick.envs import Adapter, CodecEnv, EnvConfig
from gearstick.storage.checkpoints import SavedBehavior

logger = logging.getLogger(__name__)

EVAL_RETURN = "eval/return"
# The same in every run, so that runs meet the same episodes. It is not the default of `evaluate`, whose score
# would otherwise come from the episodes by which best/ was chosen.
EVAL_SEED = 1_000_000


class Schedule(NamedTuple):
    every: int  # agent steps, of all behaviours together
    episodes: int
    max_steps: int  # of one episode


class Evaluator:
    """It has its own copies, policies and random numbers, so training goes as it would without it."""

    def __init__(self, config: EnvConfig, training: CodecEnv, schedule: Schedule, *, compile: bool) -> None:
        if config.searched and len(training.behavior_of) == 2:  # It learns by self-play, with or without the setting.
            config = replace(config, roles=replace(config.roles, opposed=True))
        self.schedule, self._opposed = schedule, config.roles.opposed
        self._context = Context(0, torch.device("cpu"), compile=compile)
        self._actors: dict[str, Actor] = {}
        self._warned = False
        self.seed = EVAL_SEED  # of every evaluation's episodes
        # They stay open, because some simulators are slow to start, or start only once in a process.
        with _sparing_global_generators():
            self._env = config.open(beside=training)
        try:
            _check_fit(self._env, training)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._context.close()
        self._env.close()

    def score(self, behaviors: Mapping[str, SavedBehavior]) -> dict[str, Metrics]:
        """The figures of each behaviour that the environment has."""
        for name, saved in behaviors.items():
            if name not in self._actors:
                self._actors[name] = self._actor(saved)
            for key, tensor in self._actors[name].tensors().items():
                tensor.copy_(saved.tensors.get(key, tensor))
        try:
            with _sparing_global_generators():
                result = self._play()
        except EnvError as error:
            raise EnvError(f"In an evaluation: {error}") from error
        if max(result.lengths) >= self.schedule.max_steps and not self._warned:
            self._warned = True
            longest = f"{self.schedule.max_steps:,}"
            logger.warning("An evaluation's episode was cut at %s steps. See the setting eval_max_steps.", longest)
        success = {} if result.success_rate is None else {"eval/success_rate": result.success_rate}
        return {name: {EVAL_RETURN: self._return_of(name, result)} | success for name in self._env.codecs}

    def _actor(self, saved: SavedBehavior) -> Actor:
        actor = policy_actor(saved.spec, saved.settings, self._context, deterministic=True)
        if usual_simulations(saved.settings):
            actor = restore_planner(actor.policy, saved.settings, saved.tensors, self._context, deterministic=True)
            actor.enter(self._env)
        return actor

    def _play(self) -> Evaluation:
        _, episodes, max_steps = self.schedule
        opponent = RandomOpponent(self.seed) if self._opposed else None  # Against itself, any policy scores about 0.
        collectors = Collectors(lambda stream: Collector(self._actors[stream.behavior]))
        self._env.reset(self.seed)
        return evaluate(self._env, collectors, episodes, max_steps=max_steps, opponent=opponent)

    def _return_of(self, behavior: str, result: Evaluation) -> float:
        own = [value for agent, value in result.agent_returns.items() if self._env.behavior_of[agent] == behavior]
        return sum(own) / len(own) if own and len(self._env.codecs) > 1 else result.mean_return


def overall_return(scores: Mapping[str, Metrics]) -> float:
    return sum(metrics[EVAL_RETURN] for metrics in scores.values()) / len(scores)


def _check_fit(env: Adapter, training: CodecEnv) -> None:
    for behavior, codec in env.codecs.items():
        if behavior not in training.codecs:
            raise SpaceError(
                f"The held-out environment needs a policy for {behavior!r}, but the run trains "
                f"{', '.join(training.codecs)}. Give it the agents of the one in training."
            )
        try:
            training.codecs[behavior].check_compatible(codec)
        except SpaceError as error:
            raise SpaceError(f"Cannot evaluate in the held-out environment. {error}") from None


@contextmanager
def _sparing_global_generators() -> Iterator[None]:
    """Many environments draw from these, or even seed them in `reset`. Those in training must not notice."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
