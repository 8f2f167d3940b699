"""Optuna's part: what to try next, and when to give a trial up.

Each question gets a new study, built from the record. So a study that was resumed goes on as if it had never stopped.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from gearstick.tuning.record import Trial
from gearstick.tuning.space import Choices, Dimension, Space
from gearstick.tuning.task import Values

_RANDOM_TRIALS = 6  # before TPE has enough to go on
_UNPRUNED_TRIALS = 4  # must have finished before their median means anything


def propose(space: Space, ended: Sequence[Trial], running: Sequence[Values], seed: Sequence[int]) -> Values:
    state = int(np.random.SeedSequence(seed).generate_state(1)[0])
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=state)
    with _quietly():
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(_ended_trial(space, trial) for trial in ended)
        study.add_trials(_trial(space, values, TrialState.RUNNING, []) for values in running)
        trial = study.ask({key: _distribution(each) for key, each in space.dimensions.items()})
    return space.values_at(trial.params)


def is_hopeless(space: Space, ended: Sequence[Trial], returns: Sequence[float]) -> bool:
    """Whether the best of `returns` is below the median that finished trials had reached by then."""
    pruner = optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS, n_warmup_steps=1)
    with _quietly():
        study = optuna.create_study(direction="maximize")
        study.add_trials(_ended_trial(space, trial) for trial in ended)
        return bool(pruner.prune(study, _trial(space, {}, TrialState.RUNNING, returns)))


def _ended_trial(space: Space, trial: Trial) -> FrozenTrial:
    # TPE ignores a failed trial and would go there again. One that was pruned with no score it ranks last.
    state = TrialState.COMPLETE if trial.state == "finished" else TrialState.PRUNED
    return _trial(space, trial.values, state, [] if trial.state == "failed" else trial.returns)


def _trial(space: Space, values: Values, state: TrialState, returns: Sequence[float]) -> FrozenTrial:
    known = {key: value for key, value in (space.defaults | values).items() if space.dimensions[key].admits(value)}
    return create_trial(
        state=state,
        value=returns[-1] if state == TrialState.COMPLETE else None,
        params={key: space.dimensions[key].position(value) for key, value in known.items()},
        distributions={key: _distribution(space.dimensions[key]) for key in known},
        intermediate_values=dict(enumerate(returns)),
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.position(dimension.low), dimension.position(dimension.high)
    return (
        IntDistribution(low, high) if isinstance(low, int) and isinstance(high, int) else FloatDistribution(low, high)
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna announces every study that is made."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
