"""Ticks and actions in the form that crosses a `Channel`. Pickling arrays would cost more than a quick step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

import numpy as np

from gearstick.core import ActionTuple, Report, Steps, Stream, Tick
from gearstick.envs.workers.channel import Batches
from gearstick.spaces.codec import Codec

_COLUMNS = [field.name for field in fields(Steps) if field.name != "obs"]
_DECIDING = Report._fields.index("deciding")

# By (behaviour, team): the continuous and the discrete half, as lists.
PackedActions = dict[tuple[str, int], tuple[list, list]]


def pack_tick(tick: Tick) -> Batches:
    """Each batch is labelled (behaviour, team, half), where `half` is its place in the `Report`."""
    return {
        (*stream, half): {name: column for name in _COLUMNS if (column := getattr(steps, name)) is not None}
        | {f"obs.{i}": column for i, column in enumerate(steps.obs)}
        for stream, report in tick.reports.items()
        for half, steps in enumerate(report)
        if steps
    }


def join_ticks(ticks: Iterable[Batches], codecs: Mapping[str, Codec]) -> dict[Stream, Report]:
    """The reports of several workers as one, copied out of shared memory."""
    parts = defaultdict(list)
    for batches in ticks:
        for label, columns in batches.items():
            parts[label].append(columns)
    joined = {label: _joined(batches, codecs[label[0]]) for label, batches in parts.items()}
    streams = sorted({label[:2] for label in joined})
    return {Stream(*stream): Report(joined.get((*stream, 0)), joined.get((*stream, 1))) for stream in streams}


def split_actions(actions: Mapping[Stream, ActionTuple], ticks: Iterable[Batches]) -> list[PackedActions]:
    """The answer to `join_ticks(ticks)`, worker by worker."""
    taken, answers = dict.fromkeys(actions, 0), []
    for batches in ticks:
        own = {}
        for label, columns in batches.items():
            if label[2] == _DECIDING:
                stream = label[:2]
                rows = slice(taken[stream], taken[stream] + len(columns["agent_id"]))
                own[stream] = actions[stream].continuous[rows].tolist(), actions[stream].discrete[rows].tolist()
                taken[stream] = rows.stop
        answers.append(own)
    return answers


def deciding_count(batches: Batches, stream: Stream) -> int:
    """How many of the stream's agents are deciding in one worker's tick."""
    columns = batches.get((*stream, _DECIDING))
    return len(columns["agent_id"]) if columns else 0


def _joined(parts: Sequence[Mapping[str, np.ndarray]], codec: Codec) -> Steps:
    examples = {name: column for part in parts for name, column in part.items()}
    columns = {
        name: np.concatenate([part[name] if name in part else _unreported(name, like, part, codec) for part in parts])
        for name, like in examples.items()
    }
    obs = tuple(columns.pop(f"obs.{i}") for i in range(len(codec.spec.observation_specs)))
    return Steps(obs=obs, **columns)


def _unreported(name: str, like: np.ndarray, part: Mapping[str, np.ndarray], codec: Codec) -> np.ndarray:
    """What stands in for a column that only other workers have given."""
    low, high = codec.spec.layout.widest
    fillers = {"mask": True, "success": np.nan, "low": low, "high": high}
    return np.full((len(part["agent_id"]), *like.shape[1:]), fillers.get(name, 0), like.dtype)
