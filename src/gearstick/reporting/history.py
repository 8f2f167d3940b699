"""What a run's folder says about the training of each behaviour. Reading it runs nothing, and locks nothing."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gearstick.core import ActionLayout, GearstickError, StorageError
from gearstick.reporting.runs import Figures, behavior_folders, in_natural_order, is_seed, read_tables
from gearstick.settings.document import Document
from gearstick.settings.env_values import ARGUMENT_KEYS, typed
from gearstick.settings.yaml_file import read_document
from gearstick.storage.checkpoints import Checkpoint, DamagedCheckpoint, load_checkpoint
from gearstick.storage.layouts import CHECKPOINTS, CONTINUATION, METRICS, LearnLayout, TrainLayout
from gearstick.storage.recognition import run_holding
from gearstick.storage.series import numbered_checkpoints


@dataclass(eq=False)
class History:
    """One behaviour of one run. Whatever the folder lacks is left empty."""

    run: Path
    name: str  # of the run
    behavior: str
    figures: Figures
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key, without seeds and without None
    seed: Any = None
    unread: list[tuple[str, str]] = field(default_factory=list)  # cells of the run's tables that are no numbers
    saved_steps: int = 0
    saved_returns: list[float] = field(default_factory=list)  # of the last episodes before the checkpoint
    layout: ActionLayout | None = None
    may_have_masks: bool = True

    @cached_property
    def steps(self) -> int:
        return max([self.saved_steps, *(int(curve[-1, 0]) for curve in self.figures.values())])

    @property
    def is_held_out(self) -> bool:
        """Whether evaluations were in another environment than training, or in one with other arguments."""
        return any(key.startswith("eval_env") for key in self.settings)

    @cached_property
    def task(self) -> dict[str, Any] | None:
        """The settings that say which environment it trained in, or None if they do not tell."""
        keys = ("env", "env_kwargs", "environment_parameters", "env_settings")
        task = {key: value for key, value in self.settings.items() if key.partition(".")[0] in keys}
        is_named = "env" in task or "env_settings.env_path" in task
        return task if is_named and "<not stored>" not in task.values() else None

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """For each discrete part of the action, the choices that are logged."""
        choices = defaultdict(list)
        for metric in sorted(self.figures, key=in_natural_order):
            part, _, choice = metric.removeprefix("choice/").rpartition("/")
            if metric.startswith("choice/") and choice.removeprefix("-").isdecimal():
                choices[part].append(choice)
        return {part: sorted(numbers, key=int) for part, numbers in choices.items()}


def read_histories(run: Path, name: str) -> list[History]:
    tables = read_tables(run)
    histories = {behavior: History(run, name, behavior, figures) for behavior, figures in tables.figures.items()}
    stored: dict[str, dict[str, Any]] = {}
    for folder in behavior_folders(run):
        checkpoint = _newest_checkpoint(folder)
        for behavior, saved in checkpoint.behaviors.items():
            history = histories.setdefault(behavior, History(run, name, behavior, {}))
            history.saved_steps, history.saved_returns = saved.steps, saved.state["recent_returns"]
            history.layout, history.may_have_masks = saved.spec.layout, saved.codec is None or saved.codec.masked
            # Version 0.1.0 kept the environment's name beside the settings.
            stored[behavior] = saved.settings.model_dump(mode="json") | {"env": checkpoint.run.get("env")}
    _check_read(run, histories)
    configuration = _configuration(run)
    for behavior, history in histories.items():
        # A run that has only just begun has no checkpoint.
        own = stored.get(behavior) or configuration.at("behaviors", behavior) or _settings_file(run, behavior)
        game = {key: configuration.at(key) for key in ("env_settings", "engine_settings", "environment_parameters")}
        settings = dict(_flat(own, "")) | dict(_flat(game, ""))
        history.unread = tables.unread
        history.seed = settings.get("env_settings.seed", settings.get("seed"))
        history.settings = {key: value for key, value in settings.items() if not _varies_by_seed(key)}
    return list(histories.values())


def group_seeds(histories: Sequence[History]) -> list[list[History]]:
    """Runs that differ in nothing but their seed. Two folders of seeds stay apart: the code may have changed."""
    groups: list[list[History]] = []
    for history in histories:
        group = next((group for group in groups if all(_is_other_seed(history, each) for each in group)), None)
        if group is None:
            groups.append([history])
        else:
            group.append(history)
    return groups


def _is_other_seed(one: History, other: History) -> bool:
    homes = [each.run.resolve().parent if is_seed(each.run) else None for each in (one, other)]
    is_one_task = homes[0] == homes[1] and (homes[0] is not None or one.task is not None)
    return is_one_task and one.settings == other.settings and (one.seed != other.seed or one.seed is None)


def _check_read(run: Path, histories: dict[str, History]) -> None:
    if not histories:
        cause = f"has nothing in {CHECKPOINTS}/ and no row in {METRICS}" if run.exists() else "does not exist"
        raise StorageError(f"{run} {cause}. Give the folder of a run that has begun, or a folder of runs.")


def _newest_checkpoint(folder: Path) -> Checkpoint:
    """A trainer may be deleting one as we read, and that of a user's own algorithm opens only beside its code."""
    for each in reversed(numbered_checkpoints(TrainLayout(folder).files("").checkpoints)):
        with suppress(DamagedCheckpoint):
            return load_checkpoint(each)
    return Checkpoint({})


def _configuration(run: Path) -> Document:
    """That of `learn`. In a run that mlagents-learn began, ours is the one further in."""
    return _first_document(LearnLayout(root).configuration for root in (run / CONTINUATION, run_holding(run) or run))


def _settings_file(run: Path, behavior: str) -> dict[str, Any]:
    layouts = TrainLayout(run, [behavior, "another"]), TrainLayout(run)  # With several, each file bears a name.
    return _first_document(layout.files(behavior).settings for layout in layouts).values


def _first_document(paths: Iterator[Path]) -> Document:
    for path in paths:
        with suppress(GearstickError):
            return Document(_as_typed(read_document(path).values))
    return Document()


def _as_typed(value: Any) -> Any:
    """The reader leaves all but arguments as text. They must compare equal to the settings of a checkpoint."""
    if isinstance(value, dict):
        return {key: item if key in ARGUMENT_KEYS else _as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_typed(item) for item in value]
    return typed(value) if isinstance(value, str) else value


def _flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and (value or not key):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}" if key else str(name))
    elif value is not None:
        yield key, json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def _varies_by_seed(key: str) -> bool:
    is_of_sampler = key.startswith("environment_parameters.") and key.endswith(".sampler_parameters.seed")
    return is_of_sampler or key in ("seed", "env_settings.seed", "env_settings.base_port")
