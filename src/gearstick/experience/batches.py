"""Typed batches. They hold arrays where they are drawn, and tensors inside a step."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gearstick.compiler.context import Batch, Context

Array = Any  # a NumPy array outside a step, and a tensor inside
Columns = dict[str, Array]  # by their names in the table
Outputs = dict[str, np.ndarray]
TypedStep = Callable[..., Outputs]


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


def typed_step(
    context: Context, function: Callable[..., dict[str, Tensor]], name: str, *, batched: bool = False
) -> TypedStep:
    """Like `context.step`, for arguments that are arrays, numbers or None, or dicts and tuples of those."""
    latest: list[Any] = []
    step = context.step(lambda tensors: function(*_rebuilt(tuple(latest), "", tensors)), name, batched=batched)

    def call(*arguments: Any) -> Outputs:
        latest[:] = arguments
        return step(_flattened(arguments, "", {}))

    return call


def mean_outputs(outputs: Iterable[Outputs]) -> dict[str, Any]:
    """Each output's mean over the steps that gave it, as a float or a list."""
    seen = defaultdict(list)
    for output in outputs:
        for name, value in output.items():
            seen[name].append(value)
    return {name: np.asarray(sum(values) / len(values)).tolist() for name, values in seen.items()}


def _flattened(parts: dict | tuple, path: str, arrays: Outputs) -> Outputs:
    """Add the arrays within `parts` to `arrays`, each named by the way to it."""
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        if isinstance(part, np.ndarray):
            arrays[f"{path}/{key}"] = part
        elif isinstance(part, dict | tuple):
            _flattened(part, f"{path}/{key}", arrays)
        elif part is not None:
            arrays[f"{path}/{key}"] = np.array(part, np.float32)
    return arrays


def _rebuilt(like: Any, path: str, tensors: Batch) -> Any:
    """The inverse of `_flattened`."""
    if isinstance(like, dict):
        return {key: _rebuilt(part, f"{path}/{key}", tensors) for key, part in like.items()}
    if isinstance(like, tuple):
        parts = [_rebuilt(part, f"{path}/{key}", tensors) for key, part in enumerate(like)]
        return tuple(parts) if type(like) is tuple else type(like)(*parts)
    return None if like is None else tensors[path]
