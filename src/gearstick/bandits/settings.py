"""The settings of a bandit. Each method has a block of its own, so that a key which it would ignore is refused."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any, TypeAlias

from pydantic import ValidationError

from gearstick.core import ConfigError
from gearstick.settings.document import Document
from gearstick.settings.fields import Block, Integer, Real, describe, setting
from gearstick.settings.problems import explain
from gearstick.settings.yaml_file import read_document

Given: TypeAlias = Mapping[str, Any] | str | PathLike[str] | Document | None


class BanditSettings(Block):
    max_pending: Integer = setting(100_000, "A choice waits for its reward until this many more are made.", ge=1)
    missing_reward: Real | None = setting(None, "What a choice earns if its reward never comes; null forgets it.")
    buffer_size: Integer = setting(200_000, "It learns from this many of the latest rewards.", ge=100)
    hidden_units: Integer = setting(64, "Width of the two hidden layers.", ge=1, le=4096)
    learning_rate: Real = setting(0.01, "Adam's first step size, which then falls.", gt=0, le=1)


class IGWSettings(BanditSettings):
    exploration: Real = setting(3.0, "Exploring costs a round up to this × the reward's noise / √rewards.", gt=0)
    cap: Real = setting(32.0, "A continuous value's density is at most this many times the uniform one.", ge=1)
    epsilon: Real = setting(0.01, "The share of draws that are uniform.", ge=0, le=1)


class CATSSettings(BanditSettings):
    depth: Integer = setting(5, "The tree has 2^depth leaves.", ge=1, le=10)
    bandwidth: Real = setting(0.05, "Half the window around a leaf, as a share of the range.", ge=0.001, le=0.5)
    epsilon: Real = setting(0.05, "The share of draws that are uniform.", gt=0, le=1)


METHODS: dict[str, type[BanditSettings]] = {"igw": IGWSettings, "cats": CATSSettings}


def read_settings(method: str, given: Given) -> BanditSettings:
    """From a dict, or the path of a YAML file."""
    if not isinstance(method, str) or method not in METHODS:
        raise ConfigError(f"method is {describe(method)}. Use {' or '.join(map(repr, METHODS))}.")
    kind, document = METHODS[method], _document(given)
    for key in document.values:
        if key not in kind.model_fields:
            raise document.error((key,), f"unknown key. Those of {method} are {', '.join(kind.model_fields)}")
    try:
        return kind.model_validate(document.values)
    except ValidationError as error:
        raise explain(error.errors(), document) from None


def _document(given: Given) -> Document:
    if isinstance(given, Document):
        return given
    if isinstance(given, str | PathLike):
        return read_document(fspath(given))
    if given is None or isinstance(given, Mapping):
        return Document.of(given or {}, "settings")
    raise ConfigError(f"settings must be a dict or the path of a YAML file, but got {describe(given)}.")
