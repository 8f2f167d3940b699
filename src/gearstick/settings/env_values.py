"""The arguments of an environment or an encoder. No model says what they mean, so their spelling gives their type.

YAML's own rules would make False of `no`, 8 of `010`, a date of `2020-01-01` and text of `1e-3`.
"""

import logging
import re
from typing import Any

import yaml

from gearstick.settings.fields import MAX_DIGITS

logger = logging.getLogger(__name__)

ARGUMENT_KEYS = ("env_kwargs", "eval_env_kwargs", "encoder_args")

_CONSTANTS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "None"), None),
}
_INTEGER = r"[-+]?(?:0|[1-9](?:_?[0-9])*)"
_FLOAT = rf"(?:{_INTEGER}(?:\.[0-9]*)?|[-+]?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?inf"


def typed(text: str) -> Any:
    """A value that was written without quotes."""
    if len(text) <= MAX_DIGITS and re.fullmatch(_FLOAT, text):
        return int(text) if re.fullmatch(_INTEGER, text) else float(text)
    if text.lower() in ("yes", "no", "on", "off"):
        logger.warning("An argument takes %r as text. For a truth value write true or false; else quote it.", text)
    return _CONSTANTS.get(text, text)


class Dumper(yaml.SafeDumper):
    """Also puts quotes around text that `typed` would take for something else."""


Dumper.add_implicit_resolver("!typed", re.compile(rf"(?:{_FLOAT}|{'|'.join(_CONSTANTS)})\Z"), None)
