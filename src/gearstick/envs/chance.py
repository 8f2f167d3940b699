"""The random generators that an environment may draw from, and how a search borrows them.

A search saves each one, seeds it anew, and puts it back at the end. So it never sees the draws that the real
environment is about to make, and takes none of them away.
"""

import gc
import random
import sys
import types
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

_NUMPY = (np.random.Generator, np.random.BitGenerator, np.random.RandomState)
_LEAVES = frozenset({float, int, bool, str, bytes, type(None), np.ndarray, *np.sctypeDict.values()})
_NOT_ENTERED = (type, types.ModuleType, gym.envs.registration.EnvSpec)
# A longer list or dict is data. If it hides a generator, no copy replays the environment, and that is refused.
_MOST_ITEMS = 2048


def is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, (*_NUMPY, random.Random)) or (torch is not None and type(value) is torch.Generator)


class Source(NamedTuple):
    """One generator, whatever its library. Two of a `kind` draw the same after the same seed."""

    kind: Any
    save: Callable[[], Any]
    restore: Callable[[Any], Any]
    seed: Callable[[int], Any]
    draw: Callable[[], Any]


def source_of(generator: Any) -> Source:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        restore = partial(setattr, bits, "state")
        kind: Any = type(bits)
        return Source(kind, lambda: bits.state, restore, lambda seed: restore(_seeded(kind, seed)), bits.random_raw)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return Source("numpy", generator.get_state, generator.set_state, generator.seed, generator.random_sample)
    if generator is random or isinstance(generator, random.Random):
        return Source("python", generator.getstate, generator.setstate, generator.seed, generator.random)
    draw = partial(sys.modules["torch"].randint, 2**62, (), generator=generator, device=generator.device)
    return Source(
        generator.device, generator.get_state, generator.set_state, generator.manual_seed, lambda: int(draw())
    )


@lru_cache(maxsize=256)
def _seeded(kind: type, seed: int) -> Any:
    return kind(seed).state


def global_generators() -> list[Any]:
    """The first two are those behind the functions of `random` and `numpy.random`."""
    torch = sys.modules.get("torch")
    return [random.random.__self__, np.random.random.__self__, *([torch.default_generator] if torch else [])]  # type: ignore[attr-defined]


def generators_in(env: Any) -> list[Any]:
    """Those that `env` holds at any depth, and those among the globals and attributes of the classes that it uses."""
    found, seen, waiting = [], {id(env)}, [env]
    for value in waiting:
        if isinstance(value, random.SystemRandom):  # It has no state.
            continue
        if is_generator(value):
            found.append(value)
            continue
        for part in _parts(value):
            if type(part) not in _LEAVES and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
    return found


def _parts(value: Any) -> Iterable[Any]:
    kind: Any = type(value)
    if kind in (dict, list, tuple):
        return () if len(value) > _MOST_ITEMS else value.values() if kind is dict else value
    if isinstance(value, _NOT_ENTERED):
        return ()
    if kind is types.FunctionType:
        return value.__closure__, value.__defaults__
    if isinstance(value, gym.Env | gym.Space):
        _ = value.np_random  # It is made when first asked for, which must not be in a copy.
    return [*gc.get_referents(value), *(namespace.get(name) for namespace, name in _outer_names(kind))]


@lru_cache(maxsize=1024)
def _outer_names(kind: type) -> list[tuple[Any, str]]:
    """Where the methods of a class can find a generator that no instance holds."""
    classes = [vars(base) for base in kind.__mro__]
    methods = [each for own in classes for each in own.values() if isinstance(each, types.FunctionType)]
    namespaces = [*classes, *{id(method.__globals__): method.__globals__ for method in methods}.values()]
    return [
        (namespace, name)
        for namespace in namespaces
        for name, each in namespace.items()
        if is_generator(each) or isinstance(each, gym.Space)
    ]


class Chance:
    """The generators of all the environments in one search, from its start until `give_back`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._borrowed: dict[int, tuple[Source, Any, int]] = {}  # by id, with the real state and our seed
        self._first_draws: dict[tuple[Any, int], Any] = {}

    def borrow(self, generators: Iterable[Any]) -> list[Source]:
        sources = []
        for place, generator in enumerate(generators):
            if id(generator) not in self._borrowed:
                source = source_of(generator)
                self._borrowed[id(generator)] = source, source.save(), place
                self.seed(source, self._seed + place)
            sources.append(self._borrowed[id(generator)][0])
        return sources

    def seed(self, source: Source, seed: int) -> None:
        if (source.kind, seed) not in self._first_draws:
            source.seed(seed)
            self._first_draws[source.kind, seed] = source.draw()
        source.seed(seed)

    def has_drawn(self, source: Source, seed: int) -> bool:
        """Since it was given this `seed`. Asking takes a draw."""
        return bool(source.draw() != self._first_draws[source.kind, seed])

    def give_back(self) -> set[int]:
        """Returns the places, in the lists that were borrowed, of the generators that have moved on."""
        moved = set()
        for source, state, place in self._borrowed.values():
            if self.has_drawn(source, self._seed + place):
                moved.add(place)
            source.restore(state)
        return moved
