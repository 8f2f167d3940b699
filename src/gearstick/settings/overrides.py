"""The settings of `train`: the user's values, laid over tuned defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from gearstick.core import ConfigError
from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, merge
from gearstick.settings.fields import block_type, describe, null_means_default
from gearstick.settings.flat_format import refuse_flat_format
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.networks import MemorySettings
from gearstick.settings.problems import advise, explain
from gearstick.settings.reader import read_document, read_value


@dataclass(frozen=True)
class Overrides:
    """The user's values for one behaviour, each checked on its own, and where they were written."""

    document: Document

    def get(self, dotted_key: str, default: Any = None) -> Any:
        """The user's value in its proper type, or `default` if they gave none. A block is a dict."""
        *parents, last = dotted_key.split(".")
        parent = self.document.at(*parents)
        return parent.get(last, default) if isinstance(parent, dict) else default

    def with_value(self, dotted_key: str, value: Any, place: str) -> "Overrides":
        """These values, and above them one that has been checked already."""
        return Overrides(Document.of_key(dotted_key, value, place).over(self.document))


def read_overrides(source: Mapping[str, Any] | str | Path | None, assignments: Sequence[str] = ()) -> Overrides:
    """Read a nested dict or a YAML file, then `dotted.key=value` assignments on top of it."""
    if isinstance(source, str | Path):
        document = read_document(source)
    elif source is None or isinstance(source, Mapping):
        document = Document.of(source or {}, "settings")
    else:
        raise ConfigError(f"settings must be a dict or the path of a YAML file, but got {describe(source)}.")
    refuse_flat_format(document)
    document = _only_behavior(document)
    for assignment in assignments:
        document = _read_assignment(assignment).over(document)
    return Overrides(Document(_check_block(document, (), BehaviorSettings.model_fields), document.places))


def resolve_behavior(overrides: Overrides, algorithm: str, defaults: Mapping[str, Any]) -> BehaviorSettings:
    """The user's values over `defaults`. A ConfigError is the user's mistake, a RuntimeError ours."""
    user, algorithm = overrides.document, str(algorithm).lower()
    if algorithm not in TRAINERS:
        raise ConfigError(f"Unknown algorithm {algorithm!r}. Choose one of {', '.join(TRAINERS)}.")
    if (written := overrides.get("trainer_type", algorithm)) != algorithm:
        raise user.error(("trainer_type",), f"this says {written}, but the algorithm is {algorithm}. Make them agree")
    base = merge({"trainer_type": algorithm, "reward_signals": {"extrinsic": {}}}, defaults)
    try:
        return BehaviorSettings.model_validate(_fit_sizes(base, overrides))
    except ValidationError as error:
        try:
            BehaviorSettings.model_validate(_fit_sizes(base, Overrides(Document())))
        except ValidationError as ours:
            raise RuntimeError(f"gearstick's defaults for {algorithm} are invalid; this is a bug.") from ours
        raise explain(error, user) from None


def _only_behavior(document: Document) -> Document:
    """The one behaviour of a file written for `learn`."""
    if not document.values.keys() & {"behaviors", "default_settings"}:
        return document
    names = list(document.block("behaviors"))
    if len(names) > 1:
        raise document.error(
            ("behaviors",), f"`train` takes one behaviour, but this lists {', '.join(names)}. Keep one"
        )
    for key, value in document.values.items():
        if key not in ("behaviors", "default_settings") and value:
            raise document.error((key,), "beside `behaviors`, `train` reads only default_settings. Remove it")
    shared = document.part("default_settings")
    return document.part("behaviors", names[0]).over(shared) if names else shared


def _read_assignment(assignment: str) -> Document:
    key, equals, text = assignment.partition("=")
    place = f"--set {assignment}"
    if not (equals and key.strip() and text.strip()):
        raise ConfigError(f"{place}: expected dotted.key=value, such as hyperparameters.batch_size=64.")
    return Document.of_key(key.strip(), read_value(text, place), place)


def _check_block(document: Document, path: tuple[str, ...], fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """Check and convert what needs neither the algorithm nor the defaults."""
    checked: dict[str, Any] = {}
    for key, value in document.block(*path).items():
        here = (*path, key)
        if key not in fields:
            raise document.error(here, f"unknown key. {advise(path, key, list(fields))}")
        field = fields[key]
        if value is None and field.default_factory:  # A heading with nothing beneath it.
            continue
        if value is None and (block_type(field) or null_means_default(field)):
            checked[key] = None
        elif key == "hyperparameters":
            of_any_trainer = {k: f for kind in TRAINERS.values() for k, f in kind.model_fields.items()}
            checked[key] = _check_block(document, here, of_any_trainer)
        elif kind := block_type(field):
            checked[key] = _check_block(document, here, kind.model_fields)
        else:
            try:
                annotation: Any = Annotated[field.annotation, field]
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
