"""A file of figures. Failing to write one never ends a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gearstick.core import StorageError
from gearstick.core.files import explaining
from gearstick.storage.manifest import Manifest

logger = logging.getLogger(__name__)


class Log:
    def __init__(self, manifest: Manifest, path: Path) -> None:
        self.manifest, self.path = manifest, path
        self._failing = False

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Turns a failure into one warning. The caller keeps what it could not write, for the next time."""
        try:
            yield
            self._failing = False
        except StorageError as error:
            if not self._failing:
                logger.warning("%s Is it open in another program? The run goes on, and will try again.", error)
            self._failing = True

    def append(self, content: bytes) -> None:
        if self.path not in self.manifest.files:
            self.manifest.claim(self.path)
        with explaining("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(content)
