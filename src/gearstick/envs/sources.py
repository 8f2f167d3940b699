"""From the text that names an environment to the thing itself, and back."""

import ast
import difflib
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gearstick.core import EnvError


def resolve(source: Any) -> Any:
    """An `EnvSpec`, a class, a factory or an instance. Anything but text is returned as it is."""
    if not isinstance(source, str | Path):
        return source
    place, name = _split(str(source))
    if not place:
        return _registered(name)
    module = _load_file(Path(place)) if _is_file(place) else _import(place)
    if not name:
        return _only_env(module, place)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        if _find_spec(name) or not name.replace(".", "").isidentifier():
            return _registered(name)
        public = [key for key in vars(module) if not key.startswith("_")]
        fix = _nearest(name, public) or "Name an environment class, or a function that makes one."
        raise EnvError(f"{place} defines no {name!r}. {fix}") from None


def _split(text: str) -> tuple[str, str]:
    """(file or module, name). Only the last colon divides, since a Windows path has one of its own."""
    if _is_file(text):
        return text, ""
    place, _, name = text.rpartition(":")
    return place, name


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py")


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


def _registered(env_id: str) -> EnvSpec:
    if spec := _find_spec(env_id):
        return spec
    namespaced = [known for known in gym.registry if known.partition("/")[2] == env_id]
    fix = f"Did you mean {namespaced[0]!r}?" if namespaced else _nearest(env_id, gym.registry)
    fix = fix or 'Give a registered id, "package:Id-v0" to import its package first, or "file.py:Name".'
    raise EnvError(f"No environment is registered as {env_id!r}. {fix}")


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
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The user's module was found, and one of its own imports has failed.
        raise EnvError(f"There is no module {name!r}. Install it, or run from the folder that holds it.") from None


def _load_file(given: Path) -> ModuleType:
    path = given.expanduser().resolve()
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
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    if spec is None or not spec.has_location or spec.origin is None:
        return None
    return Path(spec.origin).resolve().parents[1 if spec.submodule_search_locations else 0]


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and _is_file(file) else None


def _only_env(module: ModuleType, place: str) -> type:
    classes = {
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and value.__module__ == module.__name__
        and issubclass(value, gym.Env | VectorEnv)
        and not issubclass(value, gym.Wrapper | gym.vector.VectorWrapper)
    }
    if len(classes) == 1:
        return classes.pop()
    names = sorted(found.__name__ for found in classes)
    defined = f"several environments: {', '.join(names)}" if names else "no subclass of gymnasium.Env"
    raise EnvError(f'{place} defines {defined}. Name the one to use: "{place}:{names[0] if names else "Name"}".')


def reference(source: Any) -> str | None:
    """Text from which a later process, in any folder, makes the same environment. None if there is none."""
    if isinstance(source, str | Path):
        place, name = _split(str(source))
        if not place:
            return name
        where = str(Path(place).expanduser().resolve()) if _is_file(place) else _place_of(_import(place))
        return f"{where}:{name}" if where and name else where
    if isinstance(source, gym.Env | EnvSpec):
        spec = source.spec if isinstance(source, gym.Env) else source
        return spec.id if spec and _is_as_registered(spec) else None
    module, name = sys.modules.get(getattr(source, "__module__", "")), getattr(source, "__qualname__", "")
    # Lambdas, partials, bound methods and local classes cannot be found again by name.
    if module is None or getattr(module, name, None) is not source:
        return None
    if module.__name__ == "__main__":
        file = _file_of(module)
        return f"{file}:{name}" if file and _is_safe_to_import(file, name) else None
    where = _place_of(module)
    return where and f"{where}:{name}"


def _place_of(module: ModuleType) -> str | None:
    """The name of an installed module, and the file of any other."""
    file = _file_of(module)
    if file is None or {"site-packages", "dist-packages"} & set(file.parts) or module.__name__.startswith("gearstick."):
        return module.__name__ if module.__name__ != "__main__" else None
    return str(file)


def _is_as_registered(spec: EnvSpec) -> bool:
    def recipe(of: EnvSpec) -> str:
        kwargs = {key: value for key, value in of.kwargs.items() if key != "render_mode"}
        return repr((of.entry_point, kwargs, of.max_episode_steps, of.additional_wrappers))

    return spec.id in gym.registry and recipe(spec) == recipe(gym.registry[spec.id])


def _is_safe_to_import(script: Path, name: str) -> bool:
    """Whether importing the running script defines `name` without starting its work again."""
    try:
        statements = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError):
        return False
    defined = any(isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name for node in statements)
    # The statement of the script that is running now is the one that would train a second time.
    frame, running = inspect.currentframe(), None
    while frame:
        if frame.f_globals.get("__name__") == "__main__" and frame.f_code.co_name == "<module>":
            running = frame.f_lineno
        frame = frame.f_back
    return defined and any(
        isinstance(node, ast.If)
        and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
        and node.lineno <= (running or 0) <= (node.end_lineno or 0)
        for node in statements
    )
