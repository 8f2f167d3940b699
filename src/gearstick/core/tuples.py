"""In ML-Agents, specs are named tuples and their sensors are a list. These let its users' scripts treat ours alike."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

Item = TypeVar("Item")


class LikeNamedTuple:
    """For a dataclass. As a tuple it has only `_fields`, which are those that ML-Agents has."""

    _fields: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]


class LikeList(tuple[Item, ...]):
    """A tuple that can also be joined to a list, and compared with one."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: Any) -> Any:
        return [*self, *other] if isinstance(other, list) else LikeList(tuple(self) + other)

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else NotImplemented

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return LikeList(found) if isinstance(index, slice) else found

    def copy(self) -> list[Item]:
        return list(self)
