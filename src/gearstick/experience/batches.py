"""Typed batches. They hold arrays where they are drawn, and tensors inside a step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gearstick.compiler.bursts import Rows, run_in_turn
from gearstick.compiler.context import Context

Array = Any  # a NumPy array or `Rows` outside a step, and a tensor inside
Columns = dict[str, Array]  # by their names in the table
Outputs = dict[str, np.ndarray]


class Window(NamedTuple):
    """For recurrent networks: the `observations` (T, B, ...) of consecutive steps.

    Once T and B are flattened, transition i starts at i and ends at `next_index[i]`.
    """

    observations: Columns
    next_index: Array


class Transitions(NamedTuple):
    """M steps from replay, each with the state n steps later from which it bootstraps. S counts the reward signals."""

    rows: Array  # (M,), in the table
    next_rows: Array
    now: Columns  # the state, its "memory", and the action taken
    next: Columns
    reward: Array  # (M, S), summed over the n steps
    discount: Array  # (M, S), of the next state's value
    valid: Array  # (M,), 0 on padding and burn-in
    window: Window | None  # If there is one, it has the observations, and "memory" is that of its first step.


class TypedStep:
    """Like `context.step`, for arguments that are arrays, numbers or None, or dicts and tuples of those."""

    def __init__(
        self, context: Context, function: Callable[..., dict[str, Tensor]], name: str, *, batched: bool = False
    ) -> None:
        self._latest = latest = list[Any]()  # the arguments, whose structure a trace needs
        self._step = context.step(lambda flat: function(*_rebuilt(tuple(latest), "", flat)), name, batched=batched)

    def __call__(self, *arguments: Any) -> Outputs:
        self._latest[:] = arguments
        return self._step(_flattened(arguments, "", {}))

    def repeat(self, count: int, *arguments: Any) -> Outputs:
        """See `in_turn`."""
        return in_turn([self] * count, *arguments)


typed_step = TypedStep


def in_turn(steps: Sequence[TypedStep], *arguments: Any) -> Outputs:
    """Take the steps in one call. `Rows` among the arguments give each step its own, and outputs come stacked."""
    for step in set(steps):
        step._latest[:] = arguments
    return run_in_turn([step._step for step in steps], _flattened(arguments, "", {}))


def at_step(arguments: Any, step: int) -> Any:
    """What that step of `in_turn` sees."""
    arrays = {name: x.at(step) if isinstance(x, Rows) else x for name, x in _flattened((arguments,), "", {}).items()}
    return _rebuilt((arguments,), "", arrays)[0]


def means(*stacked: Outputs) -> dict[str, Any]:
    """Each output's mean over the steps that gave it, as a float or a list."""
    seen = defaultdict(list)
    for outputs in stacked:
        for name, values in outputs.items():
            seen[name].append(values)
    return {name: (np.concatenate(parts).sum(0) / sum(map(len, parts))).tolist() for name, parts in seen.items()}


def mean_outputs(outputs: Iterable[Outputs]) -> dict[str, Any]:
    """Likewise, for the outputs of single steps."""
    return means(*({name: value[None] for name, value in output.items()} for output in outputs))


def _flattened(parts: dict | tuple, path: str, arrays: Columns) -> Columns:
    """Add the arrays within `parts` to `arrays`, each named by the way to it."""
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        if isinstance(part, np.ndarray | Rows):
            arrays[f"{path}/{key}"] = part
        elif isinstance(part, dict | tuple):
            _flattened(part, f"{path}/{key}", arrays)
        elif part is not None:
            arrays[f"{path}/{key}"] = np.array(part, np.float32)
    return arrays


def _rebuilt(like: Any, path: str, tensors: Mapping[str, Array]) -> Any:
    """The inverse of `_flattened`."""
    if isinstance(like, dict):
        return {key: _rebuilt(part, f"{path}/{key}", tensors) for key, part in like.items()}
    if isinstance(like, tuple):
        parts = [_rebuilt(part, f"{path}/{key}", tensors) for key, part in enumerate(like)]
        return tuple(parts) if type(like) is tuple else type(like)(*parts)
    return None if like is None else tensors[path]
