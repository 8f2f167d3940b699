"""A true copy of an environment, for a search to step.

`copy.deepcopy` will not do. It obeys pickling hooks, with which many environments are built anew and lose their state.
It also parts an array from its views, leaves closures pointing at the original, and is several times slower.
"""

import copy
import enum
import logging
import types
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gearstick.envs.chance import is_generator

_ATOMS = frozenset({float, int, bool, str, bytes, type(None), *np.sctypeDict.values()} - {np.void})
_UNCHANGING = (type, types.ModuleType, enum.Enum, np.dtype, logging.Logger, gym.envs.registration.EnvSpec)
# By package and class, so that neither need be installed. No step changes these, or only to draw a picture.
_SHARED = {
    "mujoco": {"MjModel"},
    "gymnasium": {"MujocoRenderer"},
    "pygame": {"Surface", "Clock", "Font"},
    "matplotlib": {"Figure", "Axes"},
}


class Uncopyable(Exception):
    """`path` has the attributes and keys that lead to the value."""

    def __init__(self, value: Any) -> None:
        self.kind, self.path = type(value).__name__, list[str]()


class Copier:
    """Makes one copy. `stand_ins` take the place of the objects that have those ids.

    Random generators are shared, since `Chance` sets them for each step. So are spaces, unless `with_spaces`.
    """

    def __init__(self, stand_ins: Mapping[int, Any], *, with_spaces: bool = False) -> None:
        self._copies, self._with_spaces = dict(stand_ins), with_spaces

    def copy(self, value: Any) -> Any:
        if (known := self._copies.get(id(value))) is not None:
            return known
        if (method := _METHODS.get(kind := type(value))) is None:
            method = _METHODS[kind] = _method_for(value)
        return method(self, value)

    def _share(self, value: Any) -> Any:
        return value

    def _dict(self, value: dict) -> dict:
        new = self._copies[id(value)] = value.copy()
        if not _ATOMS.issuperset(map(type, value)):
            new.clear()
            new.update({self.copy(key): self.copy(item) for key, item in value.items()})
        elif not _ATOMS.issuperset(map(type, value.values())):
            self._copy_items(new)
        return new

    def _copy_items(self, items: dict) -> None:
        try:
            for key, item in items.items():
                if type(item) not in _ATOMS:
                    items[key] = self.copy(item)
        except Uncopyable as error:
            error.path.insert(0, str(key))
            raise

    def _list(self, value: list) -> list:
        new = self._copies[id(value)] = value.copy()
        if not _ATOMS.issuperset(map(type, value)):
            new[:] = map(self.copy, value)
        return new

    def _tuple(self, value: tuple) -> tuple:
        return value if _ATOMS.issuperset(map(type, value)) else tuple(map(self.copy, value))

    def _array(self, value: np.ndarray) -> np.ndarray:
        base = value.base
        if value.dtype.hasobject:
            return self._deepcopy(value)
        if type(base) is np.ndarray and base.flags.forc and value.size:
            # A view of the base's copy, so that writing to one still changes the other.
            offset = value.ctypes.data - base.ctypes.data
            new = np.ndarray(value.shape, value.dtype, self.copy(base).ravel("K"), offset, value.strides)
        else:
            is_constant = base is None and not value.flags.writeable
            new = value if is_constant else value.copy("K")
        self._copies[id(value)] = new
        return new

    def _object(self, value: Any) -> Any:
        new = self._copies[id(value)] = object.__new__(type(value))
        attributes = vars(new)
        attributes.update(vars(value))
        self._copy_items(attributes)
        return new

    def _space(self, value: gym.Space) -> gym.Space:
        return self._object(value) if self._with_spaces else value

    def _function(self, value: types.FunctionType) -> types.FunctionType:
        if not (value.__closure__ or value.__defaults__):
            return value
        cells = value.__closure__ or ()
        fresh = [cell for cell in cells if id(cell) not in self._copies]  # Functions may share a cell.
        self._copies |= {id(cell): types.CellType() for cell in fresh}
        closure = tuple(self._copies[id(cell)] for cell in cells)
        new = self._copies[id(value)] = types.FunctionType(value.__code__, value.__globals__, None, None, closure)
        new.__defaults__, new.__kwdefaults__ = self.copy(value.__defaults__), self.copy(value.__kwdefaults__)
        vars(new).update(vars(value))
        for cell in fresh:
            if cell != types.CellType():  # It is empty until its variable is assigned.
                self._copies[id(cell)].cell_contents = self.copy(cell.cell_contents)
        return new

    def _method(self, value: types.MethodType) -> types.MethodType:
        return types.MethodType(value.__func__, self.copy(value.__self__))

    def _builtin(self, value: types.BuiltinMethodType) -> Any:
        """Such as a list's `append`."""
        owner = self.copy(value.__self__)
        return value if owner is value.__self__ else getattr(owner, value.__name__)

    def _mujoco_data(self, value: Any) -> Any:
        """MuJoCo's own copy, which shares the model. A step also reads figures that its saved state leaves out."""
        new = self._copies[id(value)] = copy.copy(value)
        return new

    def _deepcopy(self, value: Any) -> Any:
        try:
            return copy.deepcopy(value, self._copies)
        except Exception as error:
            raise Uncopyable(value) from error


Method = Callable[[Copier, Any], Any]
_METHODS: dict[Any, Method] = dict.fromkeys(_ATOMS, Copier._share) | {
    dict: Copier._dict,
    list: Copier._list,
    tuple: Copier._tuple,
    np.ndarray: Copier._array,
    types.FunctionType: Copier._function,
    types.MethodType: Copier._method,
    types.BuiltinMethodType: Copier._builtin,
}


def _method_for(value: Any) -> Method:
    kind = type(value)
    package = str(getattr(kind, "__module__", "")).partition(".")[0]
    if isinstance(value, _UNCHANGING) or is_generator(value) or kind.__name__ in _SHARED.get(package, ()):
        return Copier._share
    if (package, kind.__name__) == ("mujoco", "MjData"):
        return Copier._mujoco_data
    if isinstance(value, gym.Space):
        return Copier._space
    is_env = hasattr(kind, "step") and hasattr(kind, "reset")
    if _is_all_in_attributes(kind) and (is_env or not hasattr(kind, "__deepcopy__")):
        return Copier._object
    return Copier._deepcopy


def _is_all_in_attributes(kind: type) -> bool:
    """Whether an instance holds nothing beyond its `__dict__`: no slots, and no memory of compiled code."""
    if any(vars(base).get("__slots__") for base in kind.__mro__):
        return False
    try:
        return hasattr(object.__new__(kind), "__dict__")
    except TypeError:
        return False
