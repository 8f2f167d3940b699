"""Minari datasets as recordings."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import GearstickError, StorageError
from gearstick.core.files import expand_home
from gearstick.demos.minari_checks import check_contents, check_metadata
from gearstick.demos.recording import Recording
from gearstick.envs import BEHAVIOR, Codec, reference
from gearstick.spaces.batches import to_rows
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.warn_once import WarnOnce

_METADATA = "metadata.json"
_DATASET_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")


def looks_like_id(source: str) -> bool:
    return bool(_DATASET_ID.fullmatch(source))


def find_dataset(source: str) -> Path | None:
    """The data folder of the dataset that has this folder or id. Minari need not be installed to find it."""
    folders = [Path(expand_home(source)), Path(expand_home(source), "data")]
    if looks_like_id(source):
        root = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets"
        folders.append(Path(root, source, "data"))
    return next((folder for folder in folders if os.path.isfile(folder / _METADATA)), None)  # noqa: PTH113


def read_dataset(folder: Path, source: str) -> Recording:
    """All its episodes, one after another."""
    try:
        import minari

        check_metadata(folder / _METADATA, source)
        dataset = minari.MinariDataset(folder)
        check_contents(dataset, folder, source)
        episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
    except StorageError:
        raise
    except ImportError as error:
        raise StorageError(
            f"{source} is a Minari dataset, which needs {error.name or 'more packages'}. "
            'Run: pip install "minari[hdf5,hf]", or "minari[arrow]" for a dataset in that format.'
        ) from error
    except Exception as error:  # Minari, h5py and pyarrow raise all kinds.
        raise StorageError(f"Minari cannot read {source}: {error!r}.") from error
    if not episodes:
        raise StorageError(f"{source} holds no episodes, so there is nothing to learn from.")
    codec, parts = Codec.of(dataset.observation_space, dataset.action_space), []
    warn = WarnOnce()
    for episode in episodes:
        try:
            parts.append(_columns(codec, episode, warn))
        except GearstickError as error:
            raise StorageError(f"{source}, episode {episode.id}: {error}") from error
    names = [name for name in parts[0] if all(name in part for part in parts)]
    columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in names}
    masked, bounded = (any(name in part for part in parts) for name in ("mask", "low"))
    codec = replace(codec, masked=masked, bounded=bounded, observes_bounds="low" in columns)
    obs = tuple(columns.pop(f"obs.{i}") for i in range(len(codec.spec.observation_specs)))
    env = dataset.env_spec and reference(dataset.env_spec)
    return Recording(source, BEHAVIOR, codec.spec, obs, **columns, codec=codec, env=env)


def _columns(codec: Codec, episode: Any, warn: WarnOnce) -> dict[str, np.ndarray]:
    count, infos = len(episode) + 1, episode.infos or {}
    reward = np.concatenate([[0], episode.rewards]).astype(np.float32)
    masks, bounds = (_per_step(infos.get(key), count) for key in (MASK_KEY, BOUNDS_KEY))
    steps, _ = codec.encode_batch(np.arange(count), episode.observations, reward, masks, bounds, warn, final=True)
    actions, ended = codec.encode_actions(to_rows(episode.actions, count - 1)), np.arange(count) == count - 1
    columns = {f"obs.{i}": column for i, column in enumerate(steps.obs)} | {
        "reward": reward,
        "ended": ended,
        "terminated": ended & bool(episode.terminations[-1]),
        "discrete": np.pad(actions.discrete, ((0, 1), (0, 0))).astype(np.int64),
        "continuous": np.pad(actions.continuous, ((0, 1), (0, 0))),
    }
    optional = {"mask": steps.mask, "low": steps.low, "high": steps.high}
    return columns | {name: column for name, column in optional.items() if column is not None}


def _per_step(values: Any, count: int) -> list[Any] | None:
    """One of an episode's infos as rows, if every step has it."""
    if values is None or not (isinstance(values, Mapping | tuple) or len(values) == count):
        return None
    return to_rows(values, count)
