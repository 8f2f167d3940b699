"""A study's folder. study.json is the record, and the other files are made from it."""

import csv
import hashlib
import io
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError, model_validator

from gearstick.core import StorageError, write_atomically
from gearstick.core.errors import only_warning
from gearstick.core.files import PATIENCE, explaining, rename, unused_name
from gearstick.settings.env_values import Dumper
from gearstick.settings.fields import describe
from gearstick.storage.recognition import run_holding
from gearstick.storage.run_folder import acquire_lock
from gearstick.tuning.space import Space

logger = logging.getLogger(__name__)

RECORD, TABLE, BEST = "study.json", "trials.csv", "best.yaml"
_MOST_BYTES = 2**26


class Trial(BaseModel):
    """One run of the search. `values` are the settings that it changed, by their dotted keys; trial 0 changes none."""

    model_config = ConfigDict(frozen=True)

    number: int
    seed: int
    values: dict[str, Any]
    state: Literal["finished", "pruned", "failed"]
    returns: list[FiniteFloat]  # of each evaluation
    seconds: float
    error: str | None = None

    @model_validator(mode="after")
    def _check_returns(self) -> Self:
        if self.state != "failed" and not self.returns:
            raise ValueError("only a failed trial has no returns")
        return self

    @property
    def score(self) -> float | None:
        """The last evaluation's return."""
        return None if self.state == "failed" else self.returns[-1]

    @property
    def rank(self) -> tuple[float, float]:
        """Where the return has a ceiling, many trials tie. The one that got there sooner wins."""
        return self.returns[-1], fmean(self.returns)


class Record(BaseModel):
    gearstick_study: Literal[1]  # the format's version
    about: dict[str, Any]  # all that must be the same for two trials to be comparable
    trials: list[Trial] = []
    confirmed: dict[int, dict[int, FiniteFloat]] = {}  # returns, by the trial's number and the seed
    checksums: dict[str, list[str]] = {}  # of the other files, as we last wrote them and are about to


class StudyFolder:
    """Refuses at once a folder that the study may not have, and keeps other trainers out until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as stack, explaining("use", path):
            self._check_contents()
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(acquire_lock(path / ".lock"))
            self.record = self._read() if (path / RECORD).exists() else Record(gearstick_study=1, about={})
            self._lock = stack.pop_all()

    def close(self) -> None:
        self._lock.close()

    def begin(self, about: Mapping[str, Any], space: Space) -> None:
        """A study in which no trial has finished holds nothing of worth, and may start again in any form."""
        record, about = self.record, json.loads(json.dumps(dict(_flattened(about))))
        if not any(trial.state == "finished" for trial in record.trials):
            record.about, record.trials, record.confirmed = about, [], {}
        if changed := [key for key in about | record.about if about.get(key) != record.about.get(key)]:
            key = changed[0]
            raise StorageError(
                f"{self.path} holds another study: its {key:.100} is {describe(record.about.get(key))}, and this one's "
                f"is {describe(about.get(key))}. To go on with it, give the same arguments. Or choose another folder."
            )
        if not all(space.admits(trial.values) for trial in record.trials):
            raise self._unreadable("a trial has settings that the study does not vary")

    def save(self, space: Space, config: Mapping[str, Any] | None, comment: str) -> None:
        files = {TABLE: _table(space, self.record.trials)}
        if config is not None:
            text = yaml.dump(config, Dumper=Dumper, sort_keys=False, allow_unicode=True)
            files[BEST] = "".join([*(f"# {line}\n" for line in comment.splitlines()), text]).encode()
        for name, content in files.items():
            # Listed before it is written, so that a crash never leaves a file of ours that we would not know.
            found = self._checksum_of(name)
            kept = [each for each in self.record.checksums.get(name, []) if each == found]
            self.record.checksums[name] = [*kept[:1], _checksum(content)]
        write_atomically(self.path / RECORD, self.record.model_dump_json(indent=1).encode())
        for name, content in files.items():
            with only_warning(f"Nothing is lost: the same command writes it again from {RECORD}."):
                self._write(name, content)

    def _write(self, name: str, content: bytes) -> None:
        path, found = self.path / name, self._checksum_of(name)
        if found is not None and found not in self.record.checksums[name]:
            aside = unused_name(path.with_stem(f"{path.stem}-kept"))
            with explaining("move", path):
                rename(path, aside)
            logger.warning("%s is not as the study wrote it. It is kept as %s.", path, aside.name)
        # The table is often open in a spreadsheet, and the next trial should not wait for that.
        write_atomically(path, content, patience=0 if name == TABLE else PATIENCE)

    def _checksum_of(self, name: str) -> str | None:
        try:
            return _checksum((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except OSError:
            return "unreadable"

    def _check_contents(self) -> None:
        if run := run_holding(self.path):
            raise StorageError(f"{self.path} is part of the run in {run}. Choose another folder.")
        if (self.path / RECORD).exists():
            self._read()
        elif self.path.exists() and (names := sorted(e.name for e in self.path.iterdir() if e.name[0] != ".")):
            raise StorageError(f"{self.path} holds {names[0]}, which is no part of a study. Choose an empty folder.")

    def _read(self) -> Record:
        path = self.path / RECORD
        if path.stat().st_size > _MOST_BYTES:
            raise self._unreadable(f"it is larger than {_MOST_BYTES >> 20} MB")
        try:
            return Record.model_validate_json(path.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            raise self._unreadable(f"{'.'.join(map(str, first['loc'])):.100} {first['msg']}".strip()) from None

    def _unreadable(self, cause: str) -> StorageError:
        return StorageError(
            f"{self.path / RECORD} is not a study that this version of gearstick wrote ({cause}). "
            "Restore it, or choose another folder."
        )


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _table(space: Space, trials: list[Trial]) -> bytes:
    """A spreadsheet takes no cell for a formula: settings are JSON, and our own words come before an error."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["trial", "state", "return", "evaluations", "seconds", "seed", *space.dimensions, "error"])
    for trial in sorted(trials, key=lambda each: each.number):
        figures = [trial.number, trial.state, trial.score, len(trial.returns), round(trial.seconds, 1), trial.seed]
        values = [json.dumps(trial.values.get(key, default)) for key, default in space.defaults.items()]
        writer.writerow([*figures, *values, trial.error and f"Failed with {trial.error}"])
    return text.getvalue().encode()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
