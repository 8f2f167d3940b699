"""What it takes to open an `EnvConfig` in another process, and to make sense of what comes back."""

import inspect
import io
import linecache
import marshal
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from gearstick.core import ConfigError, EnvError, GearstickError, SpaceError, Tick, pack_ids
from gearstick.envs.adapter import Adapter, CodecEnv
from gearstick.envs.config import EnvConfig
from gearstick.envs.names import names_a_place, reference, resolve
from gearstick.spaces.codec import Codec

_PACKAGE = str(Path(__file__).parents[2])


@dataclass(frozen=True)
class PickledEnv:
    """A source that plain pickle can carry, even if it was defined in a script or a notebook.

    The other process never imports `__main__`, so a script needs no guard.
    """

    source: bytes
    registered: tuple[bytes, ...]  # the ids that a factory may hand to `gymnasium.make`

    @classmethod
    def of(cls, source: Any) -> Self:
        found = resolve(source)
        by_name = names_a_place(source) and getattr(found, "__module__", "") != "__main__"
        try:
            packed = pickled(reference(source) if by_name else found)
        except Exception as error:
            raise EnvError(
                f"Cannot send the environment to another process: {error}. Pass its class or a function that makes "
                "it, and open files, connections and the like in its __init__."
            ) from error
        registered = []
        for spec in gym.registry.values():
            if not str(spec.entry_point).startswith(("gymnasium.", "gearstick.")):
                with suppress(Exception):  # It is most likely of no use to this source.
                    registered.append(pickled(spec))
        return cls(packed, tuple(registered))

    def open(self, config: EnvConfig) -> Adapter:
        """`config`, with this as its source."""
        config = replace(config, source=pickle.loads(self.source))
        try:
            return config.open()
        except gym.error.UnregisteredEnv:
            self.register()  # Only now, because unpickling the ids imports their modules.
        return config.open()

    def register(self) -> None:
        for packed in self.registered:
            with suppress(Exception):
                spec = pickle.loads(packed)
                gym.registry.setdefault(spec.id, spec)


def pickled(value: Any) -> bytes:
    if isinstance(value, EnvSpec):
        value = replace(value, entry_point=_loaded(value.entry_point))
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _loaded(entry_point: Any) -> Any:
    """The class itself, where its name would mean nothing in another process."""
    module = sys.modules.get(entry_point.partition(":")[0]) if isinstance(entry_point, str) else None
    return load_env_creator(entry_point) if module and not _importable(module) else entry_point


class _Pickler(cloudpickle.Pickler):
    """Sends the code of any module that was loaded from a path, as cloudpickle does for `__main__`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.by_value: list[ModuleType] = []
        self._checked = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: Any) -> Any:
        if inspect.iscode(value):
            return _restore_code, (marshal.dumps(value), linecache.getlines(value.co_filename))
        if inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
            name = value.__name__ if inspect.ismodule(value) else value.__module__
            if name not in self._checked:
                self._checked.add(name)
                if (module := sys.modules.get(name)) and module.__name__ == name and not _importable(module):
                    cloudpickle.register_pickle_by_value(module)
                    self.by_value.append(module)
        return super().reducer_override(value)


def _restore_code(marshalled: bytes, lines: list[str]) -> CodeType:
    """Tracebacks need the name of the file, which cloudpickle drops, and the lines of a notebook's cell."""
    code = marshal.loads(marshalled)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def _importable(module: ModuleType) -> bool:
    """Whether a new process with this `sys.path` finds it by its name."""
    top, dot, _ = module.__name__.partition(".")
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if found is None or top == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return bool(dot) or not (found.has_location and file) or Path(str(found.origin)).resolve() == Path(file).resolve()


@dataclass(frozen=True)
class EnvSummary:
    """What the trainer needs to know of the copies that one host has opened."""

    codecs: Mapping[str, Mapping[str, Any]]
    num_envs: int
    width: int
    behavior_of: Mapping[str, str]

    @classmethod
    def of(cls, env: CodecEnv) -> Self:
        codecs = {name: codec.to_json() for name, codec in env.codecs.items()}
        return cls(codecs, env.num_envs, env.width, env.behavior_of)


class HostedEnv(CodecEnv):
    """An environment whose copies are spread over other processes."""

    _pickled: PickledEnv
    _config: EnvConfig

    def __init__(self, hosts: Sequence[EnvSummary]) -> None:
        codecs = {name: Codec.from_json(data) for name, data in hosts[0].codecs.items()}
        super().__init__(codecs, sum(host.num_envs for host in hosts))
        self.width, self.behavior_of = sum(host.width for host in hosts), hosts[0].behavior_of
        for number, host in enumerate(hosts[1:], 1):
            self.admit(number, host)
        for name, codec in self.codecs.items():
            observes_bounds = any(host.codecs[name]["observes_bounds"] for host in hosts)
            self.codecs[name] = replace(codec, observes_bounds=observes_bounds)

    def open_here(self) -> Adapter:
        """One more copy, in this process."""
        return self._pickled.open(replace(self._config, num_envs=None, default_num_envs=1))

    def admit(self, number: int, host: EnvSummary) -> None:
        """Refuse a host whose spaces are not the first one's, and note whether it has met masks or bounds."""
        different = SpaceError(f"Worker {number} has other spaces than worker 0. Give every copy the same spaces.")
        if host.codecs.keys() != self.codecs.keys():
            raise different
        for name, codec in self.codecs.items():
            other = Codec.from_json(host.codecs[name])
            try:
                codec.check_compatible(other)
            except SpaceError as error:
                raise different from error
            self.codecs[name] = codec.merged(other)


def on_host(tick: Tick, host: int) -> Tick:
    """`tick`, changed to have ids that no other host has."""
    for report in tick.reports.values():
        for steps in filter(None, report):
            steps.agent_id = pack_ids(host, steps.agent_id)
            if steps.group_id is not None:
                steps.group_id = np.where(steps.group_id != 0, pack_ids(host, steps.group_id), 0)
    return tick


def portable_error(error: BaseException, host: int) -> GearstickError:
    """What to raise in the trainer: our own errors as they are, and any other with the user's traceback."""
    if isinstance(error, GearstickError):
        kind = next((kind for kind in (ConfigError, SpaceError) if isinstance(error, kind)), EnvError)
        return kind(f"Worker {host}: {error}")
    trace = traceback.TracebackException.from_exception(error)
    while len(trace.stack) > 1 and trace.stack[0].filename.startswith(_PACKAGE):
        del trace.stack[0]
    return EnvError(f"The environment has failed in worker {host}:\n{''.join(trace.format()).rstrip()}")
