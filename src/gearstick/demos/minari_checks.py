"""What a Minari dataset must pass before Minari reads it, since Minari trusts whatever a dataset says."""

import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Space, Tuple
from PIL import Image

from gearstick.core import StorageError
from gearstick.demos import limits
from gearstick.spaces.structure import shape_of, subspaces
from gearstick.spaces.text import TEXT_FEATURES, is_text

_SPACES = ("observation_space", "action_space")
_Node = Any  # an HDF5 group or dataset


def check_metadata(path: Path, source: str) -> None:
    size = path.stat().st_size
    limits.check(size, limits.MAX_DESCRIPTION_BYTES, f"{path} has {size:,} bytes")
    metadata = json.loads(path.read_bytes())
    # Minari would make the dataset's environment to learn a missing space, and so run the code that it names.
    if not all(key in metadata for key in _SPACES):
        raise StorageError(
            f"{source} does not state its spaces, and code that a dataset names is never run to find them. If you "
            "trust it, load it with Minari and save it again with minari.create_dataset_from_buffers."
        )
    limits.check_spaces(source, *(json.loads(metadata[key]) for key in _SPACES))
    limits.check_decoded(source, metadata["total_episodes"] + abs(metadata["total_steps"]), 0)


def check_contents(dataset: Any, folder: Path, source: str) -> None:
    """Compressed or unwritten arrays take no space on disk, so their shapes are what counts."""
    spaces = {"observations": dataset.observation_space, "actions": dataset.action_space}
    records = dataset.total_steps + dataset.total_episodes
    limits.check_decoded(source, records, records * sum(map(_bytes_of, spaces.values())))
    if dataset.storage.FORMAT != "hdf5":
        limits.check_file_bytes(source, folder.rglob("*"))
        return
    import h5py
    from minari.dataset.minari_storage import is_image_space

    has_jpeg = getattr(dataset.storage, "jpeg_encoding", True)  # it has no such choice before Minari 0.5.4
    records = size = 0
    with h5py.File(folder / "main_data.hdf5", "r") as file:
        for number in range(dataset.total_episodes):
            episode = file[f"episode_{number}"]
            records += len(episode["rewards"]) + 1
            for array, space in _arrays(episode, spaces, source):
                size += array.nbytes
                limits.check_decoded(source, records, size)
                if has_jpeg and space is not None and is_image_space(space):
                    size += len(array) * _bytes_of(space)
                    limits.check_decoded(source, records, size)
                    _check_pictures(array, space, source)


def _bytes_of(space: Space) -> int:
    if parts := subspaces(space):
        return sum(map(_bytes_of, parts.values()))
    if is_text(space):
        return 4 * TEXT_FEATURES
    return math.prod(shape_of(space)) * (1 if space.dtype == np.uint8 else 4)


def _arrays(group: _Node, spaces: dict[str, Space], source: str) -> Iterator[tuple[_Node, Space | None]]:
    """Every array under `group`, with its space if it has one."""
    import h5py

    for key in group:
        is_link = isinstance(group.get(key, getlink=True), h5py.ExternalLink)
        node, space = None if is_link else group[key], spaces.get(key)
        if isinstance(node, h5py.Group):
            parts = {} if space is None else subspaces(space)
            prefix = "_index_" if isinstance(space, Tuple) else ""
            yield from _arrays(node, {f"{prefix}{name}": part for name, part in parts.items()}, source)
        elif node is None or node.external or node.is_virtual:
            raise StorageError(f"{source} takes {group.name}/{key} from another file, which is never followed.")
        else:
            yield node, space


def _check_pictures(frames: _Node, space: Space, source: str) -> None:
    """Minari stores images as JPEG, but would unpack any format at any size."""
    height, width = shape_of(space)[:2]
    for frame in frames[()]:
        with Image.open(io.BytesIO(frame), formats=["JPEG"]) as image:
            if image.size != (width, height):
                raise StorageError(
                    f"{source} has a picture of {image.width}×{image.height} pixels, but its space declares "
                    f"{width}×{height}."
                )
