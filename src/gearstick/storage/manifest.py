"""The list of the files that a run has written. No other file is ever replaced or deleted."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gearstick.core import StorageError, write_atomically
from gearstick.core.files import PATIENCE, explaining, rename, unused_name
from gearstick.core.signatures import CHECKPOINT_JSON, is_ours
from gearstick.storage.checkpoints import FORMAT_VERSION, delete_checkpoint

logger = logging.getLogger(__name__)

MANIFEST = ".manifest.json"


class Manifest:
    """`command` is the one that made the run, if there is one. A checkpoint is listed by its JSON.

    A file is listed before it is written, so a crash never leaves one of ours unlisted. Settings files invite
    editing, and would look like ours afterwards, so they are also listed with their `checksums`.
    """

    def __init__(
        self, root: Path, command: str | None, files: Iterable[Path] = (), checksums: Mapping[str, str] | None = None
    ) -> None:
        self.root, self.command, self._checksums = root, command, dict(checksums or {})
        # A run that someone sent must not claim files elsewhere, by ".." or through a link.
        inside = root.resolve()
        self.files = {path for path in files if root in path.parents and path.parent.resolve().is_relative_to(inside)}

    @classmethod
    def read(cls, root: Path) -> "Manifest | None":
        """None if the folder has none, or a damaged one."""
        try:
            contents = json.loads((root / MANIFEST).read_bytes())
            return cls(root, contents["command"], [root / name for name in contents["files"]], contents["checksums"])
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def has_files_in(self, folder: Path) -> bool:
        return any(folder in path.parents and path.exists() for path in self.files)

    def check_free(self, path: Path) -> None:
        if path not in self.files and (path.exists() or path.is_symlink()):
            raise StorageError(
                f"The run needs to write {path}, but a file that it did not write is there. "
                "Move that file, or choose another folder."
            )

    def claim(self, path: Path) -> None:
        """Call it before writing `path`."""
        self.check_free(path)
        if self._was_changed(path):
            self.keep_aside(path)
        if path not in self.files or not (self.root / MANIFEST).exists():
            self._write(self.files | {path})

    def write(self, path: Path, content: bytes, *, patience: float = PATIENCE) -> None:
        self.claim(path)
        write_atomically(path, content, patience=patience)
        if path.suffix == ".yaml":
            self._checksums[path.name] = _checksum(content)
            self._write(self.files)

    def keep_aside(self, path: Path, why: str = "was changed after the run wrote it") -> None:
        """Move one of our files, so that what it holds outlives our next write."""
        aside = unused_name(path.with_stem(f"{path.stem}-kept"))
        with explaining("move", path):
            rename(path, aside)
        logger.warning("%s %s. It is kept as %s.", path, why, aside.name)

    def delete(self, paths: Iterable[Path]) -> None:
        """Those that are listed and still as we wrote them. One that is in use stays listed, for the next time."""
        deleted = set()
        for path in self.files.intersection(paths):
            with suppress(OSError, StorageError):
                if self._was_changed(path):
                    continue
                if path.name == CHECKPOINT_JSON:
                    delete_checkpoint(path.parent)
                else:
                    path.unlink(missing_ok=True)
                deleted.add(path)
        if deleted:
            self._write(self.files - deleted)

    def _was_changed(self, path: Path) -> bool:
        if path.is_file() and path.name in self._checksums:
            with explaining("read", path):
                return _checksum(path.read_bytes()) != self._checksums[path.name]
        return path.exists() and not is_ours(path)

    def _write(self, files: set[Path]) -> None:
        names = sorted(path.relative_to(self.root).as_posix() for path in files)
        contents = {
            "format_version": FORMAT_VERSION,
            "command": self.command,
            "files": names,
            "checksums": self._checksums,
        }
        write_atomically(self.root / MANIFEST, json.dumps(contents, indent=1).encode())
        self.files = files


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
