"""Describes what users can rely on. After a release: python -m tests.released.interface > interface-<commit>.json"""

import argparse
import dataclasses
import enum
import inspect
import json
from importlib import import_module
from unittest.mock import patch

from pydantic_core import PydanticUndefined

from gearstick.cli import main
from gearstick.settings import TRAINERS, BehaviorSettings, RunSettings
from gearstick.settings.fields import block_type
from gearstick.settings.parameters import SAMPLERS, Curriculum

MODULES = ("gearstick", "gearstick.wrappers", "gearstick.unity", "gearstick.godot")
REQUIRED = "required"


def names():
    """Each public name and member, with its parameters if it is called."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _parameters(value)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": parameters for member, parameters in _members(value).items()}
    return found


def _members(kind):
    if issubclass(kind, enum.Enum):
        return {f"{name}={member.value}": None for name, member in kind.__members__.items()}
    ours = [base for base in kind.__mro__ if base.__module__.startswith("gearstick")]
    members = {name: _parameters(getattr(kind, name)) for base in ours for name in vars(base) if _is_public(name)}
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    bases = [f"is a {base.__name__}" for base in kind.__mro__[1:] if _is_public(base.__name__)]
    return members | dict.fromkeys([*fields, *bases])


def _is_public(name):
    return not name.startswith("_") or name in ("__iter__", "__len__", "__getitem__")


def _parameters(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, enum.Enum | Exception)):
        return None
    return [
        [each.name, each.kind.name, REQUIRED if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(value).parameters.values()
    ]


def flags():
    """Each command's flags and positional arguments, with how many values they take."""
    with patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        try:
            main([])
        except SystemExit:
            top = parse.call_args.args[0]
    (commands,) = top._subparsers._group_actions
    found = {}
    for command, parser in {"gearstick": top, **commands.choices}.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        found |= {f"{command} #{place}": action.nargs for place, action in enumerate(positionals, 1)}
        found |= {f"{command} {flag}": action.nargs for action in parser._actions for flag in action.option_strings}
    return found


def settings():
    """Each key, with its default."""
    roots = {"run": RunSettings, "behavior": BehaviorSettings, "parameter": Curriculum, **TRAINERS, **SAMPLERS}
    return {key: default for name, kind in roots.items() for key, default in _keys(name, kind)}


def _keys(path, kind):
    for name, field in kind.model_fields.items():
        yield f"{path}.{name}", None if field.default is PydanticUndefined else field.default
        if (inner := block_type(field)) and inner is not BehaviorSettings:
            yield from _keys(f"{path}.{name}", inner)


if __name__ == "__main__":
    sections = {"names": names(), "flags": flags(), "settings": settings()}
    entries = {
        title: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        for title, section in sections.items()
    }
    print("{\n" + ",\n".join(f' "{title}": {{\n{lines}\n }}' for title, lines in entries.items()) + "\n}")
