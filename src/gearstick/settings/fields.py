"""What every block of settings is made of.

The YAML reader leaves scalars as text, so these types alone decide what `1e4`, `007` or `PPO` means.
"""

import math
import numbers
import os
import re
import reprlib
import unicodedata
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from gearstick.core import ConfigError
from gearstick.core.files import expand_home

MAX_DIGITS = 100
MAX_PATH = 4096

_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:e[-+]?\d{1,3})?"
# Some countries write thousands like this, and others decimals.
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}(?:[.,]\d{3})+\s?[kmb]?"
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_LONGEST_CHOICE = 100
_LARGEST_INTEGER = 2**63 - 1


def parse_count(value: object) -> int:
    """A count of steps as people write it: 200000, "200k", "1.5M", "1e6" or "1_000"."""
    count = _parse_integer(value)
    if count < 0:
        raise ConfigError(f"expected a count of 0 or more, but got {describe(value)}")
    return count


def _parse_integer(value: object) -> int:
    text = _number_text(value)
    if re.fullmatch(_AMBIGUOUS, text):
        raise ConfigError(
            f"{describe(value)} is ambiguous, because a dot or a comma may mark thousands or decimals. "
            "Write a whole number such as 200000, 200_000, 200k or 1.5M"
        )
    match = re.fullmatch(rf"({_NUMBER})\s?([kmb]?)", text)
    number = Fraction(match[1].replace("_", "")) * _MULTIPLIERS[match[2]] if match else None
    if number is None or number.denominator != 1:
        raise ConfigError(f"expected a whole number such as 64, 200k or 1e6, but got {describe(value)}")
    if abs(number) > _LARGEST_INTEGER:
        raise ConfigError(f"expected a whole number below 2^63, but got {describe(value)}")
    return int(number)


def parse_real(value: object) -> float:
    text = _number_text(value)
    if not re.fullmatch(_NUMBER, text) or not math.isfinite(number := float(text.replace("_", ""))):
        raise ConfigError(f"expected a finite number such as 0.5 or 3e-4, but got {describe(value)}")
    return number


def _number_text(value: object) -> str:
    if not isinstance(value, str | numbers.Real):
        return ""
    text = str(value).strip()
    if len(text) > MAX_DIGITS:
        raise ConfigError(f"expected a number of at most {MAX_DIGITS} characters, but got {describe(value)}")
    return text.lower().replace("\N{MINUS SIGN}", "-")


def _parse_text(value: object) -> object:
    return str(value) if isinstance(value, os.PathLike | numbers.Real) else value


def _expand_path(text: str) -> str:
    if len(text) > MAX_PATH:
        raise ConfigError(f"expected a path of at most {MAX_PATH:,} characters, but got {describe(text)}")
    if any(character < " " for character in text.rstrip()):
        raise ConfigError(
            f"the path {describe(text)} holds a control character. Between double quotes a backslash "
            "starts an escape, so write / in its place"
        )
    return expand_home(text)


def _fold(value: object) -> object:
    # No choice is this long, and normalising can take quadratic time.
    if not isinstance(value, str) or len(value) > _LONGEST_CHOICE:
        return value
    # NFKC turns the full-width letters of East Asian keyboards into plain ones.
    return unicodedata.normalize("NFKC", value).strip().lower().replace("discretized", "discretised")


def describe(value: object) -> str:
    """A value, short enough for a message."""
    if value is None:
        return "no value"
    if isinstance(value, Mapping):
        return "a block of keys"
    text = reprlib.repr(value) if isinstance(value, list | tuple) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


Integer = Annotated[int, BeforeValidator(_parse_integer)]
Real = Annotated[float, BeforeValidator(parse_real)]
Text = Annotated[str, BeforeValidator(_parse_text)]
PathText = Annotated[Text, AfterValidator(_expand_path)]
ANY_CASE = BeforeValidator(_fold)
# Dotted keys that change nothing, each with the reason.
Idle = Iterator[tuple[str, str]]


def setting(default: Any, description: str, **limits: Any) -> Any:
    """A key with its default (`...` if it is required), meaning and range."""
    return Field(default, description=description, **limits)


def derived(placeholder: Any, rule: str, description: str, **limits: Any) -> Any:
    """A key whose default follows from other keys by `rule`. Its block's validator fills it in."""
    return Field(placeholder, description=description, json_schema_extra={"rule": rule}, **limits)


def block(description: str) -> Any:
    """A nested block that always exists."""
    return Field(default_factory=dict, validate_default=True, description=description)


def block_type(field: FieldInfo) -> "type[Block] | None":
    """The class of a nested block, optional or not."""
    for kind in (field.annotation, *get_args(field.annotation)):
        if isinstance(kind, type) and issubclass(kind, Block):
            return kind
    return None


def null_means_default(field: FieldInfo) -> bool:
    """True for derived keys, and for headings with nothing beneath them."""
    return field.default_factory is not None or field.json_schema_extra is not None


class Conflict(ValueError):
    """Values that cannot go together. `keys` are dotted, from the block that raises this."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class UnknownKeys(ValueError):
    """Keys that are not among the `known` ones of their block."""

    def __init__(self, keys: list[str], known: list[str]) -> None:
        super().__init__(f"unknown keys {keys}")
        self.keys, self.known = keys, known


class Block(BaseModel):
    """The base of every block of settings."""

    # Deferred, so that importing the package builds no validators.
    model_config = ConfigDict(defer_build=True)
    refused: ClassVar[dict[str, str]] = {}
    """Inherited switches that must stay off, each with the reason. They remain keys, as stored runs spell them out."""

    @classmethod
    def offered_fields(cls) -> dict[str, FieldInfo]:
        """The keys that hints and the manual name."""
        return {key: field for key, field in cls.model_fields.items() if key not in cls.refused}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        fields = cls.model_fields
        if unknown := [key for key in values if key not in fields]:
            raise UnknownKeys(unknown, list(cls.offered_fields()))
        return {k: v for k, v in values.items() if v is not None or not null_means_default(fields[k])}

    @model_validator(mode="after")
    def _check_refused(self) -> Self:
        for key, reason in self.refused.items():
            if getattr(self, key):
                raise Conflict(f"{reason}. Remove this key", key)
        return self
