"""What the settings model expects at a path of keys."""

from collections.abc import Iterator
from itertools import chain
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block
from gearstick.settings.hyperparameters import TRAINERS, Hyperparameters


def types_at(root: type[Block], path: KeyPath) -> list[Any]:
    """The types that the value at `path` may have; none if there is no such key."""
    types: list[Any] = [root]
    for key in path:
        if get_origin(types[0]) in (dict, list):
            types = _alternatives(get_args(types[0])[-1])
        elif field := _field(types[0], str(key)):
            types = _alternatives(field.annotation)
        else:
            return []
    return types


def field_at(root: type[Block], path: KeyPath) -> FieldInfo | None:
    types = types_at(root, path[:-1])
    return _field(types[0], str(path[-1])) if types else None


def written_blocks(document: Document, root: type[Block]) -> Iterator[tuple[KeyPath, dict[str, Any], type[Block]]]:
    """The path, the values and the class of each block in `document`, outermost first."""
    for path in document.places:
        if isinstance(values := document.at(*path), dict) and (types := types_at(root, path)) and is_block(types[0]):
            yield path, values, types[0]


def is_block(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Block)


def _field(kind: Any, key: str) -> FieldInfo | None:
    if not is_block(kind):
        return None
    # The algorithm is not known yet, so its key may be that of any.
    kinds = chain([kind], TRAINERS.values() if kind is Hyperparameters else [])
    return next((each.model_fields[key] for each in kinds if key in each.model_fields), None)


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for each in get_args(annotation) for kind in _alternatives(each)]
    return [annotation]
