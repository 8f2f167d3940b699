"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from urllib.parse import quote

from gearstick.core.errors import ConfigError, StorageError

PATIENCE, _PAUSE = 5.0, 0.05  # seconds
_WINDOWS_DEVICES = {
    "CON",
    "PRN",
    "AUX",
    "NUL",
    *(f"{port}{n}" for port in ("COM", "LPT") for n in range(1, 10)),
}


def write_atomically(path: Path, content: bytes, *, patience: float = PATIENCE) -> None:
    """Afterwards `path` holds either all of `content` or what it held before."""
    with replacing(path, patience=patience) as partial, partial.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, patience: float = PATIENCE) -> Iterator[Path]:
    """Gives a temporary path to write. If that goes well, the file then takes the place of `path` in one step."""
    with explaining("write", path):
        partial = path.parent / f".{path.name}.partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # left by a crash
        try:
            yield partial
            rename(partial, path, patience=patience)
        finally:
            partial.unlink(missing_ok=True)


def rename(source: Path, target: Path, *, patience: float = PATIENCE) -> None:
    """Tries for `patience` seconds: on Windows, a virus scanner or an indexer often holds a file for a moment."""
    for _ in range(round(patience / _PAUSE)):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(_PAUSE)
    source.replace(target)


@contextmanager
def explaining(verb: str, path: Path) -> Iterator[None]:
    """Turns the system's errors into ours: "Cannot <verb> <path>: <cause>."."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def file_name(text: str) -> str:
    """`text` as one path component on any system. Ordinary names stay as they are; no two texts collide."""
    name = "".join(quote(c, safe="") if c in '%/\\:*?"<>|' or c < " " else c for c in text)
    if name.split(".")[0].upper() in _WINDOWS_DEVICES or name.startswith("."):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if name.endswith((".", " ")):
        name = f"{name[:-1]}%{ord(name[-1]):02X}"
    return name or "%"


def unused_name(path: Path) -> Path:
    """`path`, or if that exists, the first of name-2, name-3 and so on that does not."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def expand_home(path: str | os.PathLike[str]) -> str:
    """`~` becomes the home folder. Unlike with pathlib, a name such as `~old.demo` stays as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def as_path(name: str, value: object) -> Path:
    """`value` with `~` expanded, as a path that the system can look up."""
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise ConfigError(f"{name} is {value!r:.60}. Give a path.")
    path = Path(expand_home(value))
    with explaining("use", path):
        path.exists()
    return path
