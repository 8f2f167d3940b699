"""Reads the settings of every command: merge the documents, then validate the result with the model.

`train` and `clone` lay the user's `Overrides` over tuned defaults, which wait for the environment's spaces.
`learn` lays its flags over a file, and the model supplies the defaults of ML-Agents.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from gearstick.core import ConfigError
from gearstick.core.files import expand_home
from gearstick.settings import run_checks
from gearstick.settings.behavior import DEFAULT_ALGORITHM, BehaviorSettings
from gearstick.settings.command_line import flag_keys, read_assignment
from gearstick.settings.document import Document, KeyPath, merge
from gearstick.settings.fields import Block, block_type, describe
from gearstick.settings.flat_format import refuse_flat_format
from gearstick.settings.hyperparameters import TRAINERS, known_algorithm
from gearstick.settings.idle import idle_in_overrides, idle_in_run
from gearstick.settings.lookup import field_at, is_block, types_at, written_blocks
from gearstick.settings.networks import MemorySettings
from gearstick.settings.problems import explain, holds_with_any_defaults
from gearstick.settings.run import BEHAVIOR_HEADINGS, RunSettings
from gearstick.settings.yaml_file import read_document


@dataclass(frozen=True)
class Overrides:
    """The user's values for one behaviour, as and where they were written."""

    document: Document
    file: str | None = None  # that some of them were read from
    warned: set[KeyPath] = field(default_factory=set, compare=False, repr=False)
    """Several behaviours may be resolved from the same values, and one warning is enough."""

    def get(self, dotted_key: str, default: Any = None) -> Any:
        """The user's value in its proper type, or `default` if they gave none. A block is a dict, as written."""
        path = tuple(dotted_key.split("."))
        block, info = self.document.block(*path[:-1]), field_at(BehaviorSettings, path)
        if info is None or block_type(info) or path[-1] not in block:
            return block.get(path[-1], default)
        try:
            annotation: Any = Annotated[info.annotation, info]
            return TypeAdapter(annotation).validate_python(block[path[-1]])
        except ValidationError as error:
            raise explain(error.errors(), self.document, DEFAULT_ALGORITHM, path) from None

    def file_of(self, *path: str) -> Path | None:
        """The file that gave the value at `path`. None if it was typed, or passed in a dict."""
        if self.file and self.document.places.get(path, "").startswith(f"{self.file}, line "):
            return Path(expand_home(self.file))
        return None

    def with_value(self, dotted_key: str, value: Any, place: str) -> "Overrides":
        """These values, and one more above them."""
        return replace(self, document=Document.of_path(dotted_key.split("."), value, place).over(self.document))


def read_overrides(
    source: Mapping[str, Any] | str | PathLike[str] | None, assignments: Sequence[str] = ()
) -> Overrides:
    """Read a nested dict or a YAML file, then `dotted.key=value` assignments on top of it."""
    if isinstance(source, str | PathLike):
        return replace(_overrides(read_document(fspath(source)), assignments), file=fspath(source))
    if source is None or isinstance(source, Mapping):
        return _overrides(Document.of(source or {}, "settings"), assignments)
    raise ConfigError(f"settings must be a dict or the path of a YAML file, but got {describe(source)}.")


def read_run_settings(path: str | Path | None, flags: Mapping[str, Any]) -> RunSettings:
    """`flags` holds only those that were typed, such as {"--seed": "3", "--resume": True}."""
    return _run_settings(Document({"default_settings": {}}) if path is None else read_document(path), flags)


def read_config(path: str | Path) -> Overrides | RunSettings:
    """A file for either `train` or `learn`. Its keys tell which."""
    document = read_document(path)
    keys = document.values.keys()
    if keys & BehaviorSettings.model_fields.keys() and not keys & RunSettings.model_fields.keys():
        return _overrides(document, ())
    return _run_settings(document, {})


def check_overrides(overrides: Overrides, algorithm: str) -> None:
    """Refuse wrong values and unknown keys without the defaults, so before a slow environment is opened."""
    algorithm = _agreed_algorithm(overrides, algorithm)
    try:
        BehaviorSettings.model_validate(overrides.document.values | {"trainer_type": algorithm})
    except ValidationError as error:
        if certain := list(filter(holds_with_any_defaults, error.errors())):
            raise explain(certain, overrides.document, algorithm) from None


def resolve_behavior(
    overrides: Overrides, algorithm: str, defaults: Mapping[str, Any], *, goals: bool = False
) -> BehaviorSettings:
    """The user's values over `defaults`. A ConfigError is the user's mistake, a RuntimeError ours.

    `goals` says that observations may be marked as goals, as Unity's may.
    """
    algorithm = _agreed_algorithm(overrides, algorithm)
    base = merge({"trainer_type": algorithm, "reward_signals": {"extrinsic": {}}}, defaults)
    try:
        settings = BehaviorSettings.model_validate(_over_defaults(overrides, base))
    except ValidationError as error:
        try:
            BehaviorSettings.model_validate(_over_defaults(Overrides(Document()), base))
        except ValidationError as ours:
            raise RuntimeError(f"gearstick's defaults for {algorithm} are invalid; this is a bug.") from ours
        raise explain(error.errors(), overrides.document, algorithm) from None
    for path, text in idle_in_overrides(overrides.document, settings, base, goals=goals):
        if path not in overrides.warned:
            overrides.warned.add(path)
            overrides.document.warn(path, text)
    return settings


def _overrides(document: Document, assignments: Sequence[str]) -> Overrides:
    if document.values.keys() & BEHAVIOR_HEADINGS:
        _check_form(document, RunSettings)
        document = _only_behavior(document)
    else:
        _check_form(document, BehaviorSettings)
    for assignment in assignments:
        document = read_assignment(assignment).over(document)
    _drop_empty_headings(document, BehaviorSettings)
    return Overrides(document)


def _run_settings(document: Document, flags: Mapping[str, Any]) -> RunSettings:
    _check_form(document, RunSettings)
    _drop_empty_headings(document, RunSettings)
    run_checks.check_behaviors(document)
    run_checks.drop_ignored_keys(document)
    for flag, path in flag_keys().items():
        if flag in flags:
            document.block(*path[:-1])  # A flag must not hide that its block is malformed.
            document = Document.of_path(path, flags[flag], flag).over(document)
    try:
        settings = RunSettings.model_validate(document.values)
    except ValidationError as error:
        raise explain(error.errors(), document) from None
    if flags.get("--deterministic"):
        for behavior in settings.every_behavior():
            behavior.network_settings.deterministic = True
    run_checks.choose_start(document, settings, flags)
    run_checks.check_parameters(document, settings)
    for idle_path, text in idle_in_run(document, settings):
        document.warn(idle_path, text)
    return settings


def _check_form(document: Document, root: type[Block]) -> None:
    refuse_flat_format(document)
    # YAML reads a key with nothing after it as null, where its writer may have meant the defaults.
    for path in document.blanks:
        types = types_at(root, path)
        if type(None) in types and is_block(types[0]):
            advice = "Write `{}` after it to turn it on with its defaults, or `null` to leave it off"
            document.warn(path, f"has nothing beneath it, so it is read as off. {advice}")
        elif type(None) in types:
            document.warn(path, "has no value, so it is read as null. Give it a value, or write `null`")


def _drop_empty_headings(document: Document, root: type[Block]) -> None:
    """A bare `hyperparameters:` sets nothing, so it must not wipe out the defaults beneath it."""
    for _, block, kind in written_blocks(document, root):
        for key, info in kind.model_fields.items():
            if info.default_factory and block.get(key) is None:
                block.pop(key, None)


def _only_behavior(document: Document) -> Document:
    """The one behaviour of a file written for `learn`."""
    names = list(document.block("behaviors"))
    if len(names) > 1:
        problem = f"`train` takes one behaviour, but this lists {', '.join(names)}. Keep one"
        raise document.error(("behaviors",), problem)
    for key, value in document.values.items():
        if key not in BEHAVIOR_HEADINGS and value:
            raise document.error((key,), "beside `behaviors`, `train` reads only default_settings. Remove it")
    shared = document.part("default_settings")
    return document.part("behaviors", names[0]).over(shared) if names else shared


def _agreed_algorithm(overrides: Overrides, algorithm: str) -> str:
    algorithm = known_algorithm(algorithm)
    if (written := overrides.get("trainer_type", algorithm)) != algorithm:
        problem = f"this says {written}, but the algorithm is {algorithm}. Make them agree"
        raise overrides.document.error(("trainer_type",), problem)
    return algorithm


def _over_defaults(overrides: Overrides, defaults: dict[str, Any]) -> dict[str, Any]:
    """Merge, moving our defaults until sequence_length <= batch_size <= buffer_size. The user's values stay."""
    values = merge(defaults, overrides.document.values)
    if rules := overrides.get("agents"):
        values["agents"] |= rules  # A rule replaces the whole of a resumed run's rule for that name.

    given_length = overrides.get("network_settings.memory.sequence_length")
    given_batch = overrides.get("hyperparameters.batch_size")
    given_buffer = overrides.get("hyperparameters.buffer_size")
    sizes, fields = values.setdefault("hyperparameters", {}), TRAINERS[defaults["trainer_type"]].model_fields
    batch = given_batch or max(sizes.get("batch_size", fields["batch_size"].default), given_length or 1)
    if given_buffer and not given_batch:
        batch = min(batch, given_buffer)
    buffer = given_buffer or max(sizes.get("buffer_size", fields["buffer_size"].default), batch)
    sizes.update(batch_size=batch, buffer_size=buffer)
    memory = values.get("network_settings", {}).get("memory")
    if memory is not None and not given_length:
        length = memory.get("sequence_length", MemorySettings.model_fields["sequence_length"].default)
        memory["sequence_length"] = min(length, batch)
    return values
