"""From the text that names an environment to the thing itself, and back."""

import difflib
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gearstick.core import ConfigError, EnvError
from gearstick.core.files import expand_home
from gearstick.envs.games import is_pettingzoo_class
from gearstick.envs.old_gym import INSTALL, converted, is_old_gym, old_registry, old_spec, package_of
from gearstick.godot.game import Game, names_a_game

# Names that look like ids, but that only we know: Gymnasium's registry takes no PettingZoo environments.
_TEAM_TASKS = {"gearstick/Heist-v0": "gearstick.tasks.heist:Heist"}
# What a PettingZoo module calls its factories. The parallel form takes fewer calls for the same steps.
_FACTORIES = ("parallel_env", "env", "raw_env")
_MAIN_GUARD = re.compile(rb"^if\b.*__main__", re.MULTILINE)
_importing: ContextVar[str | None] = ContextVar("importing", default=None)  # the file that `import_stored` is running


def resolve(source: Any) -> Any:
    """An `EnvSpec`, a class, a factory, an instance or a Godot `Game`."""
    if names_a_game(source):
        return Game.named(source)
    found = _find(_TEAM_TASKS.get(str(source), str(source))) if isinstance(source, str | Path) else source
    if inspect.ismodule(found):
        return _only_env(found, source if isinstance(source, str) else found.__name__)
    return converted(found)


def import_stored(source: str) -> None:
    """Import the file that a run names, if it names one. That may be the very script that trained the run."""
    place, _ = _split(source)
    if _is_file(place):
        token = _importing.set(place)
        try:
            resolve(source)
        finally:
            _importing.reset(token)


def refuse_during_import(function: str) -> None:
    """Stops a script from doing its work again when we only want its environment."""
    if place := _importing.get():
        raise ConfigError(
            f"The agent's environment is in {place}, which calls {function} as it is imported. Put that call under "
            "`if __name__ == '__main__':`, or move the environment to a file of its own and name that (`env=`)."
        )


def import_place(place: str) -> ModuleType:
    """`place` is a .py file, or the name of a module."""
    return _load_file(_full_path(place)) if _is_file(place) else _import(place)


def _find(text: str) -> Any:
    place, name = _split(text)
    if not place:
        return _registered(name)
    try:
        module = import_place(place)
    except ModuleNotFoundError as error:
        if error.name == "gym":
            raise EnvError(f"{place} imports the old gym package, which is not installed. {INSTALL}") from None
        raise
    if not name:
        return module
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        if (old := old_spec(name)) and _means_old_spec(module, old):
            return old
        if _find_spec(name) or not name.replace(".", "").isidentifier():
            return _registered(name, place)
        public = [key for key in vars(module) if not key.startswith("_")]
        fix = _nearest(name, public) or "Name an environment class, or a function that makes one."
        raise EnvError(f"{place} defines no {name!r}. {fix}") from None


def _means_old_spec(module: ModuleType, old: EnvSpec) -> bool:
    """Whether `module` means this id of the old package's registry. Gymnasium's may have one of the same name."""
    ours = _find_spec(old.id)
    if ours is None:
        return True
    return package_of(old) == module.__name__.partition(".")[0] != package_of(ours)


def names_a_place(source: Any) -> bool:
    """Whether `source` is text that names a file or a module, and so needs no registry."""
    return isinstance(source, str | Path) and bool(_split(str(source))[0])


def code_named(source: str) -> Path | None:
    """The file, or the top package's folder, that resolving `source` would import first. Nothing is imported.

    None for a registered id, and for a module that is missing or built into Python.
    """
    place, _ = _split(source)
    if not place:
        return None
    if _is_file(place):
        return _full_path(place)
    top, *inner = place.split(".")
    spec = _top_spec(top)
    # A folder with no __init__.py has no code of its own, and others of its name may lie elsewhere on the path.
    while spec and not spec.has_location and spec.submodule_search_locations and inner:
        spec = PathFinder.find_spec(inner.pop(0), list(spec.submodule_search_locations))
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).resolve()
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


def _top_spec(name: str) -> ModuleSpec | None:
    """What `_import` would find for a name with no dots."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    importlib.invalidate_caches()
    folders = [*sys.path, str(Path.cwd())]
    specs = (finder.find_spec(name, folders if finder is PathFinder else None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _split(text: str) -> tuple[str, str]:
    """(file or module, name). Only the last colon divides, since a Windows path has one of its own."""
    if _is_file(text):
        return text, ""
    place, _, name = text.rpartition(":")
    return (name, "") if not place and _is_module(name) else (place, name)


def _is_module(name: str) -> bool:
    """Whether a bare name is meant as a module rather than as an id."""
    if _find_spec(name) or not all(part.isidentifier() for part in name.split(".")):
        return False
    return "." in name or name in sys.modules or bool(PathFinder.find_spec(name, [*sys.path, str(Path.cwd())]))


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py")


def _full_path(place: str) -> Path:
    return Path(expand_home(place)).resolve()


def _nearest(word: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[matches[0]]!r}?" if matches else ""


def _find_spec(env_id: str) -> EnvSpec | None:
    """An id without a version means the newest."""
    if env_id in gym.registry:
        return gym.registry[env_id]
    versions = [spec for spec in gym.registry.values() if spec.id == f"{env_id}-v{spec.version}"]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _registered(env_id: str, place: str = "") -> Any:
    """`place` is the file or module that was imported to register it."""
    if spec := _find_spec(env_id) or old_spec(env_id):
        return spec
    games = _pettingzoo_registry()
    if game := games.get(re.sub(r"_v(?=\d+$)", "-v", env_id)):
        return game.make
    known = [*gym.registry, *old_registry(), *_TEAM_TASKS, *games]
    if place and place.partition(".")[0] != "gearstick":  # Our tasks are not theirs, whatever their names.
        fix = _nearest(env_id, (other for other in known if not other.startswith("gearstick/")))
        fix = fix or "Call gymnasium.register there, or name the environment's class."
        raise EnvError(f"{place} registers no {env_id!r} with Gymnasium. {fix}")
    namespaced = [other for other in known if other.partition("/")[2] == env_id.replace("_v", "-v")]
    fix = f"Did you mean {namespaced[0]!r}?" if namespaced else _nearest(env_id, known)
    fix = fix or 'Give a registered id, "package:Id-v0" to import its package first, or "file.py:Name".'
    raise EnvError(f"No environment is registered as {env_id!r}. {fix}")


def _pettingzoo_registry() -> dict[str, Any]:
    try:
        from pettingzoo import aec_registry, parallel_registry
    except ImportError:
        return {}
    return aec_registry | parallel_registry


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise EnvError(f'{name!r} is neither a module nor a .py file. Write "module:Name" or "file.py:Name".')
    # An installed command does not have the working directory on its path, as `python -m` has.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "pettingzoo":
            raise EnvError(f"{name} needs PettingZoo. Install it: pip install pettingzoo") from None
        if not f"{name}.".startswith(f"{error.name}."):
            if name.startswith("pettingzoo."):
                raise EnvError(f'{name} needs {error.name}: pip install "pettingzoo[{name.split(".")[1]}]".') from None
            raise  # The user's module was found, and one of its own imports has failed.
        package = str(error.name).rpartition(".")[0]
        siblings = pkgutil.iter_modules(getattr(sys.modules.get(package), "__path__", []), f"{package}.")
        fix = _nearest(name, (sibling.name for sibling in siblings))
        fix = fix or "Install it, or run from the folder that holds it."
        raise EnvError(f"There is no module {name!r}. {fix}") from None


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        fix = _nearest(path.name, (file.name for file in path.parent.glob("*.py"))) or "Check the path."
        raise EnvError(f"There is no file {path}. {fix}")
    if _file_of(sys.modules["__main__"]) == path:
        return sys.modules["__main__"]
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    for folder in (str(root), str(path.parent)):
        if folder not in sys.path:
            sys.path.append(folder)
    importlib.invalidate_caches()
    # Under its own name where that leads here, so that relative imports and pickling work.
    if parts and all(part.isidentifier() for part in parts) and _top_folder(parts[0]) == root:
        return importlib.import_module(".".join(parts))
    name = f"gearstick_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)  # Dataclasses look their module up.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _top_folder(name: str) -> Path | None:
    """The folder from which `import name` would take it."""
    spec = _top_spec(name)
    if spec is None or not spec.has_location or spec.origin is None:
        return None
    return Path(spec.origin).resolve().parents[1 if spec.submodule_search_locations else 0]


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and _is_file(file) else None


def _only_env(module: ModuleType, place: str) -> Any:
    for name in _FACTORIES:
        if callable(factory := vars(module).get(name)):
            return factory
    classes = {
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and value.__module__ == module.__name__
        and (issubclass(value, gym.Env | VectorEnv) or is_pettingzoo_class(value) or is_old_gym(value))
        and not issubclass(value, gym.Wrapper | gym.vector.VectorWrapper)
    }
    if len(classes) == 1:
        return classes.pop()
    names = sorted(found.__name__ for found in classes)
    defined = f"several environments: {', '.join(names)}" if names else "no Gymnasium or PettingZoo environment"
    raise EnvError(f'{place} defines {defined}. Name the one to use: "{place}:{names[0] if names else "Name"}".')


def reference(source: Any) -> str | None:
    """Text from which a later process, in any folder, makes the same environment. None if there is none."""
    if isinstance(source, Game) or names_a_game(source):
        return resolve(source).name
    if isinstance(source, str | Path):
        place, name = _split(str(source))
        if not place:
            return name
        where = str(_full_path(place)) if _is_file(place) else _place_of(_import(place))
        return f"{where}:{name}" if where and name else where
    if inspect.ismodule(source):
        return _place_of(source)
    if isinstance(source, gym.Env | EnvSpec):
        spec = source.spec if isinstance(source, gym.Env) else source
        return spec.id if spec and _is_as_registered(spec) else None
    module, name = sys.modules.get(getattr(source, "__module__", "")), getattr(source, "__qualname__", "")
    # Lambdas, partials, bound methods and local classes cannot be found again by name.
    if module is None or getattr(module, name, None) is not source:
        return _pettingzoo_factory(source) if "<locals>" in name else None
    where = _place_of(module)
    return where and f"{where}:{name}"


def _pettingzoo_factory(function: Any) -> str | None:
    """PettingZoo makes `env` and `parallel_env` inside other functions, so they do not know their own names."""
    modules = [module for name, module in list(sys.modules.items()) if name != "__main__" and inspect.ismodule(module)]
    found = ((module, name) for module in modules for name in _FACTORIES if vars(module).get(name) is function)
    return next((f"{_place_of(module)}:{name}" for module, name in found), None)


def _place_of(module: ModuleType) -> str | None:
    """The name of an installed module, and the file of any other."""
    file = _file_of(module)
    if module.__name__ == "__main__":
        # A notebook has no file. Importing a script with no guard would do its work again, deletions included.
        return str(file) if file and file.is_file() and _MAIN_GUARD.search(file.read_bytes()) else None
    if file is None or {"site-packages", "dist-packages"} & set(file.parts) or module.__name__.startswith("gearstick."):
        return module.__name__
    return str(file)


def _is_as_registered(spec: EnvSpec) -> bool:
    def definition(of: EnvSpec) -> str:
        kwargs = {key: value for key, value in of.kwargs.items() if key != "render_mode"}
        return repr((of.entry_point, kwargs, of.max_episode_steps, of.additional_wrappers))

    return spec.id in gym.registry and definition(spec) == definition(gym.registry[spec.id])
