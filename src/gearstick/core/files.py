"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from pathlib import Path
from urllib.parse import quote

from gearstick.core.errors import StorageError

_WINDOWS_DEVICES = {
    "CON",
    "PRN",
    "AUX",
    "NUL",
    *(f"{port}{n}" for port in ("COM", "LPT") for n in range(1, 10)),
}


def write_atomically(path: Path, content: bytes) -> None:
    """Afterwards `path` holds either all of `content` or what it held before."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


def file_name(text: str) -> str:
    """`text` as one path component on any system. Ordinary names stay as they are; no two texts collide."""
    name = "".join(quote(c, safe="") if c in '%/\\:*?"<>|' or c < " " else c for c in text)
    if name.split(".")[0].upper() in _WINDOWS_DEVICES or name.startswith("."):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if name.endswith((".", " ")):
        name = f"{name[:-1]}%{ord(name[-1]):02X}"
    return name or "%"
