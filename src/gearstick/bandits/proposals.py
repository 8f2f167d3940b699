"""What a policy would do in each row of a log, as columns of the log's own values."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from gearstick.bandits.bandit import Bandit
from gearstick.bandits.columns import folded
from gearstick.core import ConfigError
from gearstick.spaces.batches import numeric
from gearstick.spaces.structure import LEAVES, ordered_dict, shape_of, subspaces

if TYPE_CHECKING:
    from gearstick.bandits.logs.reading import Log


def proposals(policy: Bandit | Callable[[dict[str, Any]], Any], log: "Log") -> dict[str, np.ndarray]:
    names, contexts = (
        [each.name for each in log.columns.action],
        {x.name: log.values[x.name] for x in log.columns.context},
    )
    if not isinstance(policy, Bandit):
        lists = {name: values.tolist() for name, values in contexts.items()}
        answers = [policy({name: values[row] for name, values in lists.items()}) for row in range(len(log))]
        proposed = _from_answers(answers, names)
    elif policy.columns:
        best = policy.best_batch(contexts or [None] * len(log))
        proposed = list(best.values()) if isinstance(best, dict) else [best]
    else:
        best = policy.best_batch(_in_space(policy.context_space, contexts, log.name))
        proposed = _by_name(policy.action_space, best, names)
    if len(proposed) != len(names):
        raise ConfigError(f"The policy's action has {len(proposed)} numbers, but `action=` names {', '.join(names)}.")
    for column, values in zip(log.columns.action, proposed, strict=True):
        numbers = numeric(values)
        if not column.labels and (numbers is None or not np.isfinite(numbers).all()):
            raise ConfigError(f"The policy gave a {column.name} that is not a finite number.")
    return dict(zip(names, proposed, strict=True))


def _from_answers(answers: list[Any], names: list[str]) -> list[np.ndarray]:
    try:
        rows = [[each[name] for name in names] if isinstance(each, Mapping) else each for each in answers]
        return list(np.array(rows, object).reshape(len(rows), len(names)).T)
    except (KeyError, ValueError):
        raise ConfigError(f"The policy gave {answers[0]!r:.60}. Return a value for {', '.join(names)}.") from None


def _in_space(space: Space, columns: Mapping[str, np.ndarray], log: str) -> Any:
    """A Dict takes the columns that its keys name, and any other space takes them all, in their order."""
    if isinstance(space, Dict):
        found = {folded(name): values for name, values in columns.items()}
        if lacking := [key for key in space if folded(key) not in found]:
            raise ConfigError(f"The context of {log} has no column {lacking[0]!r}, which the bandit reads.")
        return {key: _in_space(part, {key: found[folded(key)]}, log) for key, part in space.items()}
    try:
        if isinstance(space, LEAVES):
            table = np.array(list(columns.values()), float).T
            return table.reshape(len(table), *shape_of(space))
    except ValueError:
        pass
    raise ConfigError(
        f"The bandit reads {space}, which the columns {', '.join(columns)} of {log} do not fill. "
        "Name a column for each of its numbers with `context=`, or give a function as the policy."
    )


def _by_name(space: Space, batch: Any, names: list[str]) -> list[np.ndarray]:
    """A column for each number of the action, in the order of `names` if those are the keys of its Dict."""
    if isinstance(space, Dict) and set(map(folded, space)) == set(map(folded, names)):
        keys = {folded(key): key for key in space}
        space = ordered_dict((keys[folded(name)], space[keys[folded(name)]]) for name in names)
    if isinstance(space, Dict | Tuple):
        return [column for key, part in subspaces(space).items() for column in _by_name(part, batch[key], [])]
    if not isinstance(space, LEAVES):
        raise ConfigError("A log's columns cannot hold a OneOf. Give a function as the policy.")
    return list(batch.reshape(len(batch), -1).T)
