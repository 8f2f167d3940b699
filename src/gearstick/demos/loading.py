"""From a `demo_path` to checked recordings."""

import logging
import os
from pathlib import Path

from gearstick.core import ActionSpec, BehaviorSpec, StorageError
from gearstick.core.files import expand_home
from gearstick.demos import godot
from gearstick.demos.framing import open_demo
from gearstick.demos.layout import ImageLayout
from gearstick.demos.limits import check_decoded, check_file_bytes
from gearstick.demos.minari import find_dataset, looks_like_id, read_dataset
from gearstick.demos.reader import EmptyRecording, measure_demo, read_demo
from gearstick.demos.recording import Recording
from gearstick.demos.schema import SUFFIX

logger = logging.getLogger(__name__)


def is_recording(source: str) -> bool:
    """Whether `source` is meant as demonstrations, and not as the name of an environment."""
    path = Path(expand_home(source))
    if path.suffix.lower() == godot.SUFFIX:  # which settings may have too
        return godot.looks_like_play(path)
    return source.lower().endswith(SUFFIX) or bool(find_dataset(source) or _files_in(path) or godot_files(source))


def godot_files(source: str | os.PathLike[str]) -> list[Path]:
    """The file, or those in a folder that has no .demo files, if they are recordings from Godot."""
    path = Path(expand_home(source))
    try:
        if path.is_file():
            return [path] if path.suffix.lower() == godot.SUFFIX else []
        return [] if _files_in(path) else sorted(filter(godot.looks_like_play, path.iterdir()))
    except (OSError, ValueError):
        return []


def load_recordings(
    source: str | os.PathLike[str], spec: BehaviorSpec | None = None, *, image_layout: str = "auto"
) -> list[Recording]:
    """Those of a file, a folder or a Minari dataset, all in the columns of `spec` or else of the first.

    `image_layout`, "hwc" or "chw", is the order in which Unity wrote uncompressed images. "auto" takes that of
    `spec`, or what a file declares, and raises `UnknownImageLayout` where neither tells.
    """
    recordings = _read(os.fspath(source), ImageLayout(image_layout, spec), spec)
    owner = "the behaviour" if spec else recordings[0].source
    spec = spec or _with_all_choices(recordings)
    return [recording.fitted_to(spec, owner).checked() for recording in recordings]


def _read(source: str, layout: ImageLayout, spec: BehaviorSpec | None) -> list[Recording]:
    if files := godot_files(source):
        plays = godot.read_plays(source, files)
        return [godot.as_recording(play, str(file), spec) for play, file in zip(plays, files, strict=True)]
    path = Path(expand_home(source))
    is_file = os.path.isfile(path)  # noqa: PTH113  (it takes any text, where Path.is_file may raise)
    if files := [path] if is_file else _files_in(path):
        return _read_all(source, files, layout)
    if dataset := find_dataset(source):
        return [read_dataset(dataset, source)]
    if os.path.isdir(path):  # noqa: PTH112
        raise StorageError(f"{path} holds no {SUFFIX} files. Give the folder that has them; subfolders are not read.")
    fix = "A relative path starts from the working directory."
    if looks_like_id(source):
        fix = f'If it is a Minari dataset, run: pip install "minari[hdf5,hf]" and then: minari download {source}'
    raise StorageError(f"There is no recording {path.absolute()}. {fix}")


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == SUFFIX and path.is_file())
    except (OSError, ValueError):
        return []


def _read_all(source: str, paths: list[Path], layout: ImageLayout) -> list[Recording]:
    """Unity leaves an empty file whenever play is stopped at once, so one among others is passed over."""
    check_file_bytes(source, paths)
    records = size = 0
    for path in paths:  # All are measured before any is decoded.
        with open_demo(path) as file:
            its_records, its_size = measure_demo(file, layout)
        records, size = records + its_records, size + its_size
        check_decoded(source, records, size)
    recordings, empty = [], []
    for path in paths:
        try:
            with open_demo(path) as file:
                recordings.append(read_demo(file, layout, path.stem))
        except EmptyRecording as error:
            empty.append(error)
    if not recordings:
        raise empty[0]
    for problem in empty:
        logger.warning("%s It is left out.", problem)
    return recordings


def _with_all_choices(recordings: list[Recording]) -> BehaviorSpec:
    """The first one's spec. If its branches were guessed, each is widened to the choices made in any file."""
    first = recordings[0].spec
    if not recordings[0].branches_guessed:
        return first
    sizes = zip(*(each.spec.action_spec.discrete_branches for each in recordings), strict=False)
    actions = ActionSpec(first.action_spec.continuous_size, tuple(map(max, sizes)))
    logger.warning(
        "%s does not say how many choices its actuators offer. Going by those made, the branches are %s.",
        *(recordings[0].source, list(actions.discrete_branches)),
    )
    return BehaviorSpec(first.observation_specs, actions)
