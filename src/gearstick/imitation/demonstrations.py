"""Recordings as an experience table: the rows that the policy would have left, had it played them."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from gearstick.demos import Recording, load_recordings
from gearstick.experience import NO_ROW, Table
from gearstick.maths import TanhGaussian
from gearstick.maths.sums import Shares
from gearstick.networks import Policy

# A squashed value reaches its bound only at infinity. This is within 0.5% of it.
_SATURATED = 3.0


def read_demonstrations(source: str, policy: Policy) -> Table:
    return demonstration_table(load_recordings(source, policy.spec), policy)


def demonstration_table(recordings: Sequence[Recording], policy: Policy) -> Table:
    """`recordings` are in the columns of the policy's spec. No link leads out of an episode or a file."""
    table = Table(sum(map(len, recordings)))
    masked = any(recording.mask is not None for recording in recordings)
    for recording in recordings:
        count, (low, high) = len(recording), recording.bounds()
        columns = {
            f"obs.{i}": _as_stored(column, spec.dtype)
            for i, (column, spec) in enumerate(zip(recording.obs, policy.spec.observation_specs, strict=True))
        }
        columns |= {
            "memory": np.zeros((count, policy.memory_size), np.float32),
            "terminated": recording.terminated,
            "discrete": recording.discrete,
            "continuous": raw_values(policy, recording.continuous, *recording.bounds_in_force()),
        }
        if masked:
            everything = np.broadcast_to(True, (count, policy.spec.layout.mask_size))
            columns["mask"] = everything if recording.mask is None else recording.mask
        if policy.spec.bounded:
            columns |= {"low": low, "high": high}
        follows = np.concatenate([[False], recording.decided[:-1]])
        rows = table.append(columns, np.full(count, NO_ROW))
        table.columns["next"][rows[follows] - 1] = rows[follows]
        table.transitions += int(follows.sum())
    return table


def only(table: Table, kept: np.ndarray) -> Table:
    """The same rows, with steps that leave only those `kept` (rows,)."""
    view = copy.copy(table)
    view.columns = table.columns | {"next": np.where(kept, table["next"], NO_ROW)}
    view.transitions = int(np.count_nonzero(view.complete))
    return view


def episode_starts(table: Table) -> np.ndarray:
    """The rows that a step leaves and none reaches."""
    complete = table.complete
    return np.flatnonzero(complete & ~np.concatenate([[False], complete[:-1]]))


def _as_stored(column: np.ndarray, dtype: str) -> np.ndarray:
    """A sensor may have been compressed in the recording and not in training, or the reverse."""
    if column.dtype == dtype:
        return column
    return (column * 255).round().clip(0, 255).astype(np.uint8) if dtype == "uint8" else column / np.float32(255)


def raw_values(policy: Policy, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The samples that the policy would turn into `values`."""
    device, family = policy.structure.low.device, policy.continuous.family
    values_, low_, high_ = (torch.tensor(array, device=device) for array in (values.clip(low, high), low, high))
    bounds = policy.structure.bounds(low_, high_)
    raw = family.from_unit(bounds.unscale(values_), bounds.open_ended)
    if isinstance(family, TanhGaussian):
        clipped = raw.clamp(-_SATURATED, _SATURATED)
        raw = clipped if bounds.open_ended is None else torch.where(bounds.open_ended, raw, clipped)
    for part in policy.structure.summed:
        raw[:, part.dimensions] = Shares(part, family, bounds).from_env(values_[:, part.dimensions])
    return raw.cpu().numpy()
