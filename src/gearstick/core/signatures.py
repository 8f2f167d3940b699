"""Telling by its content whether gearstick wrote a file."""

import re
from pathlib import Path
from typing import Any

import yaml

from gearstick.core.errors import StorageError
from gearstick.core.files import explaining

MARK = "Made by gearstick"  # in the metadata of pictures, and at the top of reports
WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.safetensors")
CHECKPOINT_JSON = "checkpoint.json"
_READ_BYTES = 2**22

# What the start of a file holds, by its name or else by its suffix.
_SIGNATURES = {
    ".onnx": rb"\A\x08.\x12\tgearstick",  # the producer's name
    ".csv": rb'\A(\xef\xbb\xbf)?"?behavior\b',
    ".demo": rb"\A.\x08\x01\x12\tgearstick",  # the recording's name
    ".json": rb'\A\{"asked": \d+\}\Z',  # the count of a run's questions
    ".html": rb"\A<!DOCTYPE html>\n<!-- %s -->" % MARK.encode(),
    ".safetensors": rb'\A.{8}\{"__metadata__":\{[^\n]*"signature":',
    "training_status.json": rb'"gearstick_version"',
    "timers.json": rb'"learner": \{',
    # Version 0.1.0 left no mark on its curves, which are 910 × 520.
    ".png": rb"\A\x89PNG.*(%s|IHDR\0\0\x03\x8e\0\0\x02\x08.{13}tEXtSoftware\0Matplotlib)" % MARK.encode(),
} | dict.fromkeys((".gif", ".jpg", ".jpeg", ".svg", ".pdf"), MARK.encode())


def is_ours(path: Path) -> bool:
    """Whether the file `path` is as we write one of that name. A checkpoint counts even if it is damaged."""
    if not path.is_file():
        return False
    if re.fullmatch(r"events\.out\.tfevents\.\d+\.\d{6}\.\d+", path.name):
        return True
    if path.name == CHECKPOINT_JSON:
        return bool(weight_files(path.parent)) or b'"gearstick_version"' in _start_of(path)
    if path.suffix == ".yaml":
        return _is_dumped_settings(_start_of(path))
    return _has_signature(path, path.name if path.name in _SIGNATURES else path.suffix.lower())


def check_replaceable(path: Path, suffix: str) -> None:
    """Refuse to write a `suffix` file at `path`, unless that is free, empty, or an earlier one of ours."""
    with explaining("write", path):
        if path.is_dir():
            raise StorageError(f"{path} is a folder. Name a {suffix} file.")
        if path.exists() and path.stat().st_size and not _has_signature(path, suffix):
            raise StorageError(
                f"{path} already exists, and is not a {suffix} file that gearstick wrote. "
                "Choose another name, or delete it first."
            )


def weight_files(checkpoint: Path) -> list[Path]:
    return [path for path in checkpoint.glob("weights-*") if WEIGHTS.fullmatch(path.name)]


def _has_signature(path: Path, kind: str) -> bool:
    return kind in _SIGNATURES and re.search(_SIGNATURES[kind], _start_of(path), re.DOTALL) is not None


def _start_of(path: Path) -> bytes:
    with explaining("read", path), path.open("rb") as file:
        return file.read(_READ_BYTES)


def _is_dumped_settings(content: bytes) -> bool:
    """A person's file has comments, or leaves keys out, or is laid out in another way."""
    if b"even_checkpoints:" not in content:
        return False
    try:
        document: Any = yaml.compose(content, yaml.SafeLoader)
        return content in (yaml.serialize(document, allow_unicode=plain).encode() for plain in (True, False))
    except (yaml.YAMLError, RecursionError):
        return False
