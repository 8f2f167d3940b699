"""Gymnasium spaces as trees: walking, naming, storing and comparing them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Space, Text, Tuple

from gearstick.core import SpaceError
from gearstick.spaces.text import is_text, text_length

COMPOSITES = (Dict, Tuple, OneOf)
LEAVES = (Box, Discrete, MultiDiscrete, MultiBinary)
MAX_DEPTH = 32


def subspaces(space: Space) -> dict[Any, Space]:
    """The direct parts of a space, by key or position. A leaf has none."""
    if isinstance(space, Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, Tuple | OneOf) else {}


def check_supported(space: Any, name: str, depth: int = 0, *, in_sequence: bool = False) -> None:
    """`name` begins with "obs" or "action"."""
    if type(space).__module__.startswith("gym."):
        raise SpaceError(f"{name} is a space of the old gym package. Build it from gymnasium.spaces.")
    if in_sequence and not isinstance(space, (Dict, Tuple, *LEAVES)):
        raise SpaceError(
            f"{name} is {_brief(space)} inside a Sequence, which is not supported. "
            "Make its items of Box, Discrete, MultiDiscrete or MultiBinary, nested in Dict or Tuple."
        )
    is_observable = isinstance(space, Sequence) or is_text(space)
    if not (isinstance(space, COMPOSITES + LEAVES) or (is_observable and name.startswith("obs"))):
        raise SpaceError(f"{name} is {_brief(space)}, which is not supported. {_instead(space, name)}")
    if depth > MAX_DEPTH:
        raise SpaceError(f"{name} is nested more than {MAX_DEPTH} deep. Flatten the space.")
    for key, part in subspaces(space).items():
        check_supported(part, f"{name}.{key}", depth + 1, in_sequence=in_sequence)
    if isinstance(space, Sequence):
        check_supported(space.feature_space, name, depth + 1, in_sequence=True)


def _brief(space: Any) -> str:
    return f"a {type(space).__name__} space" if isinstance(space, Space) else f"{space!r:.60}"


def _instead(space: Any, name: str) -> str:
    fix = "Use Box, Discrete, MultiDiscrete or MultiBinary, nested in Dict, Tuple or OneOf"
    if isinstance(space, Sequence | Graph):
        fix = "Pad it to a fixed size, in a Box or MultiDiscrete"
    elif isinstance(space, Text):
        fix = "Number the possible texts or tokens, in a Discrete or MultiDiscrete"
    elif isinstance(space, dict | list | tuple):
        fix = f"Wrap it in gymnasium.spaces.{'Dict' if isinstance(space, dict) else 'Tuple'}"
    can_drop = isinstance(space, Space) and name.startswith("obs.") and name.count(".") == 1
    return f"{fix}, or drop it with gymnasium.wrappers.FilterObservation." if can_drop else f"{fix}."


class UniqueNames:
    """Keeps dotted names apart: the key "a.b" and the key "b" inside "a" would read the same."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self.unique(f"{name}_{self._uses[name]}")

    def elements(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """A name for each element of the leaf `name`, in row-major order."""
        if all(side == 1 for side in shape):
            return [name]
        return [self.unique(".".join([name, *map(str, index)])) for index in np.ndindex(shape)]


def categories(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a discrete leaf, flat: how many values it has, and the first of them."""
    if isinstance(space, Discrete):
        return np.array([space.n], np.int64), np.array([space.start])
    if isinstance(space, MultiDiscrete):
        return space.nvec.ravel().astype(np.int64), space.start.ravel()
    size = int(np.prod(shape_of(space)))
    return np.full(size, 2), np.zeros(size, np.int8)


def shape_of(leaf: Space) -> tuple[int, ...]:
    return leaf.shape or ()


def open_bounds(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """A Box's bounds, flat and in float64. An integer Box stores an open side as its dtype's limit."""
    low = np.where(box.bounded_below, box.low.astype(np.float64), -np.inf)
    return low.ravel(), np.where(box.bounded_above, box.high.astype(np.float64), np.inf).ravel()


def ordered_dict(parts: Iterable[tuple[Any, Space]]) -> Dict:
    """Dict sorts a mapping's keys, but leaves a list of pairs in its order."""
    return Dict(list(parts))


def space_to_json(space: Space) -> dict[str, Any]:
    parts = [space_to_json(part) for part in subspaces(space).values()]
    if isinstance(space, Dict):
        return {"type": "Dict", "keys": [_key_to_json(key) for key in space.spaces], "spaces": parts}
    if isinstance(space, Tuple | OneOf):
        return {"type": "Tuple" if isinstance(space, Tuple) else "OneOf", "spaces": parts}
    if isinstance(space, Sequence):
        return {"type": "Sequence", "stack": bool(space.stack), "spaces": [space_to_json(space.feature_space)]}
    if is_text(space):
        return {"type": "Text", "max_length": text_length(space)}
    leaf = {"shape": [int(side) for side in shape_of(space)], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": space.n}
    if isinstance(space, Box):
        low = _bound_to_json(space.low, space.bounded_below, "-inf")
        high = _bound_to_json(space.high, space.bounded_above, "inf")
        return {"type": "Box", **leaf, "low": low, "high": high}
    sizes, starts = categories(space)
    kind = "Discrete" if isinstance(space, Discrete) else "MultiDiscrete"
    return {"type": kind, **leaf, "n": sizes.tolist(), "start": starts.tolist()}


def space_from_json(data: dict[str, Any]) -> Space:
    kind, parts = data["type"], [space_from_json(part) for part in data.get("spaces", ())]
    if kind == "Dict":
        return ordered_dict(zip(map(_key_from_json, data["keys"]), parts, strict=True))
    if kind in ("Tuple", "OneOf"):
        return Tuple(parts) if kind == "Tuple" else OneOf(parts)
    if kind == "Sequence":
        return Sequence(parts[0], stack=data["stack"])
    if kind == "Text":
        return Text(data["max_length"], min_length=0)
    if kind == "MultiBinary":
        return MultiBinary(data["n"])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
    if kind == "Box":
        low, bounded_below = _bound_from_json(data["low"], shape, dtype)
        high, bounded_above = _bound_from_json(data["high"], shape, dtype)
        box = Box(low, high, shape, dtype.type)
        box.bounded_below, box.bounded_above = bounded_below, bounded_above
        return box
    sizes, starts = (np.array(data[key], dtype).reshape(shape) for key in ("n", "start"))
    if kind == "MultiDiscrete":
        return MultiDiscrete(sizes, dtype.type, start=starts)
    # Early releases of Gymnasium have no dtype argument here.
    typed: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype.type}
    return Discrete(int(sizes), start=int(starts), **typed)


def _key_to_json(key: Any) -> Any:
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return [_key_to_json(item) for item in key]
    if key is None or isinstance(key, str | int) or (isinstance(key, float) and np.isfinite(key)):
        return key
    raise SpaceError(f"The Dict key {key!r} cannot be stored. Use strings, numbers or tuples of them.")


def _key_from_json(key: Any) -> Any:
    return tuple(map(_key_from_json, key)) if isinstance(key, list) else key


def _bound_to_json(bound: np.ndarray, closed: np.ndarray, infinity: str) -> list[Any]:
    """Flat, or one value where all are equal. Infinity is text, because JSON has none."""
    bound, closed = bound.ravel(), np.ravel(closed)
    if (bound == bound[:1]).all():
        bound, closed = bound[:1], closed[:1]
    finite = closed & np.isfinite(bound)
    return [value if known else infinity for value, known in zip(bound.tolist(), finite, strict=True)]


def _bound_from_json(values: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> list[np.ndarray]:
    limits: dict[str, Any] = {"-inf": -np.inf, "inf": np.inf}
    if dtype.kind in "iu":
        limits = {"-inf": np.iinfo(dtype).min, "inf": np.iinfo(dtype).max}
    bound = np.array([limits.get(value, value) for value in values], dtype)
    closed = np.array([value not in limits for value in values], bool)
    return [np.full(shape, flat[0]) if len(flat) == 1 else flat.reshape(shape) for flat in (bound, closed)]


def difference(ours: Space, theirs: Space, name: str) -> str | None:
    """The first place where two spaces differ, in words. Unlike `==`, it is exact and minds key order."""
    if space_to_json(ours) == space_to_json(theirs):
        return None
    parts, other_parts = subspaces(ours), subspaces(theirs)
    if parts and type(ours) is type(theirs):
        if list(parts) != list(other_parts):
            return f"{name} has the parts {list(other_parts)}, not {list(parts)}"
        found = (difference(part, other_parts[key], f"{name}.{key}") for key, part in parts.items())
        return next(filter(None, found), None)
    return f"{name} is {theirs}, not {ours}"
