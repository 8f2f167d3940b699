"""The argument `adviser`. A run never stores it, so no file can make us import one."""

from functools import reduce
from typing import Any

from gearstick.acting.functions import accepts
from gearstick.core import ConfigError, EnvError
from gearstick.envs.names import import_place
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import describe
from gearstick.settings.hyperparameters import OffPolicyHyperparameters
from gearstick.training.advice.adviser import Adviser, Function
from gearstick.training.advice.person import Person

PERSON = "me"
_LONGEST_WARM_UP = 1000
_FORMS = f'Give a function of (obs, info, proposal), its "file.py:name" or "module:name", or "{PERSON}".'


def find_adviser(given: Any) -> Adviser | None:
    if given is None:
        return None
    if isinstance(given, str) and given == PERSON:
        return Person()
    function = _imported(given) if isinstance(given, str) else given
    if not callable(function) or isinstance(function, type):
        raise ConfigError(f"`adviser=` is {describe(given)}, which is no function. {_FORMS}")
    if not (accepts(function, None, None, None) or accepts(function, None, None, None, name=None)):
        raise ConfigError(f"The adviser {describe(given)} must take three arguments: obs, info and proposal.")
    return Function(function)


def shorten_warm_up(settings: BehaviorSettings) -> None:
    """Questions wait for the first update, and their answers are worth more than a long spell of random play."""
    if isinstance(h := settings.hyperparameters, OffPolicyHyperparameters):
        h.buffer_init_steps = min(h.buffer_init_steps, _LONGEST_WARM_UP)


def _imported(text: str) -> Any:
    place, _, name = text.rpartition(":")
    if not place or not name.replace(".", "").isidentifier():
        raise ConfigError(f"`adviser=` is {describe(text)}. {_FORMS}")
    try:
        module = import_place(place)
    except EnvError as error:
        raise ConfigError(f"Cannot load the adviser. {error}") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ConfigError(f"{place} defines no {name!r}. Name the adviser's function.") from None
