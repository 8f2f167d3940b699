"""The settings of `train`: the user's values, laid over tuned defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from gearstick.core import ConfigError
from gearstick.settings.behavior import AgentSettings, BehaviorSettings
from gearstick.settings.document import Document, KeyPath, merge, printable
from gearstick.settings.fields import block_type, describe, null_means_default
from gearstick.settings.flat_format import refuse_flat_format
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.idle import has_default, idle_settings
from gearstick.settings.ignored import warn, warn_of_blanks
from gearstick.settings.lookup import fields_of, types_at
from gearstick.settings.networks import MemorySettings
from gearstick.settings.problems import explain
from gearstick.settings.reader import read_document, read_value
from gearstick.settings.run import RunSettings

_RUN_HEADINGS = {"behaviors", "default_settings"}
# A run's settings.yaml spells out even these, which a person leaves out unless they are wanted.
_MARKS_OF_A_DUMP = {"init_path", "self_play", "behavioral_cloning"}


@dataclass(frozen=True)
class Overrides:
    """The user's values for one behaviour, each checked on its own, and where they were written."""

    document: Document
    warned: set[KeyPath] = field(default_factory=set, compare=False, repr=False)
    """Several behaviours may be resolved from the same values, and one warning is enough."""

    def get(self, dotted_key: str, default: Any = None) -> Any:
        """The user's value in its proper type, or `default` if they gave none. A block is a dict."""
        *parents, last = dotted_key.split(".")
        parent = self.document.at(*parents)
        return parent.get(last, default) if isinstance(parent, dict) else default

    def with_value(self, dotted_key: str, value: Any, place: str) -> "Overrides":
        """These values, and above them one that has been checked already."""
        return replace(self, document=Document.of_key(dotted_key, value, place).over(self.document))


def read_overrides(source: Mapping[str, Any] | str | Path | None, assignments: Sequence[str] = ()) -> Overrides:
    """Read a nested dict or a YAML file, then `dotted.key=value` assignments on top of it."""
    if isinstance(source, str | Path):
        document = read_document(source)
    elif source is None or isinstance(source, Mapping):
        document = Document.of(source or {}, "settings")
    else:
        raise ConfigError(f"settings must be a dict or the path of a YAML file, but got {describe(source)}.")
    refuse_flat_format(document)
    warn_of_blanks(document, RunSettings if document.values.keys() & _RUN_HEADINGS else BehaviorSettings)
    document = _only_behavior(document)
    for assignment in assignments:
        document = _read_assignment(assignment).over(document)
    return Overrides(Document(_check_block(document, (), BehaviorSettings.model_fields), document.places))


def resolve_behavior(
    overrides: Overrides, algorithm: str, defaults: Mapping[str, Any], *, goals: bool = False
) -> BehaviorSettings:
    """The user's values over `defaults`. A ConfigError is the user's mistake, a RuntimeError ours.

    `goals` says that observations may be marked as goals, as Unity's may.
    """
    user, algorithm = overrides.document, str(algorithm).lower()
    if algorithm not in TRAINERS:
        raise ConfigError(f"Unknown algorithm {algorithm!r}. Choose one of {', '.join(TRAINERS)}.")
    if (written := overrides.get("trainer_type", algorithm)) != algorithm:
        raise user.error(("trainer_type",), f"this says {written}, but the algorithm is {algorithm}. Make them agree")
    base = merge({"trainer_type": algorithm, "reward_signals": {"extrinsic": {}}}, defaults)
    try:
        settings = BehaviorSettings.model_validate(_fit_sizes(base, overrides))
    except ValidationError as error:
        try:
            BehaviorSettings.model_validate(_fit_sizes(base, Overrides(Document())))
        except ValidationError as ours:
            raise RuntimeError(f"gearstick's defaults for {algorithm} are invalid; this is a bug.") from ours
        raise explain(error, user, algorithm=algorithm) from None
    _warn_of_idle_settings(settings, overrides, Document(base), goals)
    return settings


def _warn_of_idle_settings(settings: BehaviorSettings, overrides: Overrides, defaults: Document, goals: bool) -> None:
    user = overrides.document
    dumped = user.values.keys() >= _MARKS_OF_A_DUMP
    for path, text in idle_settings(settings, user, goals=goals).items():
        untouched = dumped and (user.at(*path) == defaults.at(*path) or has_default(settings, path))
        if not untouched and path not in overrides.warned:
            overrides.warned.add(path)
            warn(user, path, text)


def _only_behavior(document: Document) -> Document:
    """The one behaviour of a file written for `learn`."""
    if not document.values.keys() & _RUN_HEADINGS:
        return document
    names = list(document.block("behaviors"))
    if len(names) > 1:
        raise document.error(
            ("behaviors",), f"`train` takes one behaviour, but this lists {', '.join(names)}. Keep one"
        )
    for key, value in document.values.items():
        if key not in _RUN_HEADINGS and value:
            raise document.error((key,), "beside `behaviors`, `train` reads only default_settings. Remove it")
    shared = document.part("default_settings")
    return document.part("behaviors", names[0]).over(shared) if names else shared


def _read_assignment(assignment: str) -> Document:
    key, equals, text = assignment.partition("=")
    if key.endswith(" "):  # key = value
        text = text.lstrip()
    place, path = f"--set {printable(assignment)}", _split_key(key.strip())
    types = types_at(BehaviorSettings, path)
    if equals and text in ("", "null") and types == [str, type(None)]:
        return Document.of_path(path, None, place)
    if not (equals and key.strip() and text.strip()):
        raise ConfigError(f"{place}: expected dotted.key=value, such as hyperparameters.batch_size=64.")
    # YAML would misread a path or a name that holds `#`, `: ` or `[`.
    is_text = not types or str in types
    return Document.of_path(path, text if is_text else read_value(text, place), place)


def _split_key(dotted_key: str) -> tuple[str, ...]:
    """The name of an observation or of an agent may itself hold dots."""
    heading, _, rest = dotted_key.partition(".")
    if heading not in ("observations", "agents") or not rest:
        return tuple(dotted_key.split("."))
    name, _, last = rest.rpartition(".")
    if heading == "agents" and name and last in AgentSettings.model_fields:
        return heading, name, last
    return heading, rest


def _check_block(document: Document, path: tuple[str, ...], fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """Check and convert what needs neither the algorithm nor the defaults."""
    checked: dict[str, Any] = {}
    for key, value in document.block(*path).items():
        here = (*path, key)
        if key not in fields:
            # `resolve_behavior` refuses it, as the right hint depends on the algorithm.
            checked[key] = value
            continue
        info = fields[key]
        if value is None and info.default_factory:  # A heading with nothing beneath it.
            continue
        if value is None and (block_type(info) or null_means_default(info)):
            checked[key] = None
        elif kind := block_type(info):
            checked[key] = _check_block(document, here, fields_of(kind))
        else:
            try:
                annotation: Any = Annotated[info.annotation, info]
                checked[key] = TypeAdapter(annotation).validate_python(value)
            except ValidationError as error:
                raise explain(error, document, here) from None
            if key == "trainer_type" and checked[key] not in TRAINERS:
                raise document.error(here, f"expected one of {', '.join(TRAINERS)}, but got {describe(value)}")
    return checked


def _fit_sizes(base: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Merge, moving our defaults until sequence_length <= batch_size <= buffer_size. The user's stay."""
    values = merge(base, overrides.document.values)
    sizes = values.setdefault("hyperparameters", {})
    fields = TRAINERS[base["trainer_type"]].model_fields
    batch, buffer = (sizes.get(key, fields[key].default) for key in ("batch_size", "buffer_size"))
    given_length = overrides.get("network_settings.memory.sequence_length")
    if overrides.get("hyperparameters.batch_size") is None:
        batch = max(batch, given_length or 1)
        batch = min(batch, overrides.get("hyperparameters.buffer_size", batch))
    if overrides.get("hyperparameters.buffer_size") is None:
        buffer = max(buffer, batch)
    sizes.update(batch_size=batch, buffer_size=buffer)
    memory = values.get("network_settings", {}).get("memory")
    if memory is not None and given_length is None:
        length = memory.get("sequence_length", MemorySettings.model_fields["sequence_length"].default)
        memory["sequence_length"] = min(length, batch)
    return values
