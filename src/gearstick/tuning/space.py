"""Which settings a study varies, and how far. Each range lies around the value that `train` would take."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic.fields import FieldInfo

from gearstick.core import BehaviorSpec, ConfigError
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import describe
from gearstick.tuning.task import Task, Values, value_at

# "near_one" is logarithmic in 1 - value, as suits a discount. "doubling" takes only low, 2 × low, 4 × low and so on.
Scale = Literal["linear", "log", "near_one", "doubling"]

_BATCH, _BUFFER = "hyperparameters.batch_size", "hyperparameters.buffer_size"
_WIDTH, _SEQUENCE = "network_settings.hidden_units", "network_settings.memory.sequence_length"

# Each setting's scale, and the factor by which it may go either way. An algorithm gets those that it has.
_SPREADS: dict[str, tuple[Scale, float]] = {
    "hyperparameters.learning_rate": ("log", 5),
    _BATCH: ("doubling", 4),
    _BUFFER: ("doubling", 4),
    "hyperparameters.num_epoch": ("log", 2.5),
    "hyperparameters.beta": ("log", 10),
    "hyperparameters.epsilon": ("log", 2),
    "hyperparameters.lambd": ("near_one", 4),
    "hyperparameters.kl_penalty": ("log", 5),
    "hyperparameters.target_kl": ("log", 3),
    "hyperparameters.tau": ("log", 4),
    "hyperparameters.n_step": ("log", 3),
    "hyperparameters.steps_per_update": ("log", 2),
    "hyperparameters.init_entcoef": ("log", 5),
    "hyperparameters.exploration_noise": ("log", 2.5),
    "hyperparameters.exploration_fraction": ("log", 2.5),
    "hyperparameters.final_epsilon": ("log", 3),
    _WIDTH: ("doubling", 2),
    "reward_signals.extrinsic.gamma": ("near_one", 8),
    "reward_signals.curiosity.strength": ("log", 10),
    "reward_signals.rnd.strength": ("log", 10),
}
_FEWEST_UPDATES = 8  # that a larger batch or rollout must leave room for
_OWN_SPREAD = 3  # of the settings that a user's algorithm adds
# The other blocks say what the task is or how it is scored, so trials that differed in them could not be compared.
_SEARCHABLE = ("hyperparameters", "network_settings", "reward_signals", "behavioral_cloning", "self_play")
_MOST_CHOICES = 100


@dataclass(frozen=True)
class Range:
    """The sampler draws a `position`, evenly between those of the ends. If the ends are ints, so are the values."""

    low: float
    high: float
    scale: Scale

    def position(self, value: float) -> float:
        value = self._within(value)
        if self.scale == "doubling":
            return round(math.log2(value / self.low))
        if self.scale == "near_one":
            return -math.log(1 - value)
        return math.log(value) if self.scale == "log" else value

    def value(self, position: float) -> float:
        if self.scale == "doubling":
            return self.low * 2**position
        if self.scale == "near_one":
            return self._within(_complement(math.exp(-position)))
        value = math.exp(position) if self.scale == "log" else position
        return self._within(round(value) if isinstance(self.low, int) else _rounded(value))

    def admits(self, value: Any) -> bool:
        return isinstance(value, int | float) and math.isfinite(value)

    def _within(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def __str__(self) -> str:
        return f"{self.low} to {self.high}"


@dataclass(frozen=True)
class Choices:
    values: Sequence[Any]

    def position(self, value: Any) -> int:
        return self.values.index(value)

    def value(self, position: Any) -> Any:
        return self.values[position]

    def admits(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return " or ".join(map(str, self.values))


Dimension = Range | Choices


class Space:
    """The `dimensions` by their dotted keys. Those of the user's `search` join or replace ours."""

    def __init__(self, task: Task, search: Mapping[str, Any]) -> None:
        self._task = task
        self.dimensions: dict[str, Dimension] = {}
        for spec, settings in task.behaviors.values():
            for key, usual in _usual_ranges(spec, settings):
                # Weights fit only a network of their own size.
                if not task.fixes(key) and not (key == _WIDTH and task.starts_from_weights):
                    self.dimensions.setdefault(key, usual)
        self.dimensions |= {key: _users_dimension(task, key, values) for key, values in search.items()}
        if not self.dimensions:
            raise ConfigError(
                "The settings fix everything that tune would vary, as a run's settings.yaml or a best.yaml does. "
                "Leave out those that are to be tuned, or name others (`search=`)."
            )
        self.defaults: Values = {key: task.default(key) for key in self.dimensions}

    def values_at(self, positions: Mapping[str, Any]) -> Values:
        """The searched sizes give way until sequence_length <= batch_size <= buffer_size."""
        values = {key: self.dimensions[key].value(position) for key, position in positions.items()}
        if _BATCH in values and self._task.fixes(_SEQUENCE):
            values[_BATCH] = max(values[_BATCH], self._task.default(_SEQUENCE))
        if _BUFFER in values:
            values[_BUFFER] = max(values[_BUFFER], values.get(_BATCH, self._task.default(_BATCH)))
        elif _BATCH in values:
            values[_BATCH] = min(values[_BATCH], self._task.default(_BUFFER))
        return values

    def admits(self, values: Values) -> bool:
        """Whether a stored trial sets only what this study varies. Any other setting could name code."""
        return all(
            key in self.dimensions
            and (self.dimensions[key].admits(value) or (key in (_BATCH, _BUFFER) and isinstance(value, int)))
            for key, value in values.items()
        )


def _usual_ranges(spec: BehaviorSpec, settings: BehaviorSettings) -> Iterator[tuple[str, Range]]:
    fields, values = type(settings.hyperparameters).model_fields, settings.model_dump(mode="json")
    unused = _unused_keys(spec, settings)
    for key, (scale, factor) in (_own_spreads(settings) | _SPREADS).items():
        centre = value_at(values, key)
        if key in unused or type(centre) not in (int, float) or centre <= 0 or (scale == "near_one" and centre >= 1):
            continue
        found = _around(centre, scale, factor)
        while key in (_BATCH, _BUFFER) and found.high > max(centre, settings.max_steps / _FEWEST_UPDATES):
            found = replace(found, high=found.high // 2)
        if field := fields.get(key.removeprefix("hyperparameters.")):
            found = _narrowed(found, centre, field)
        if found.low < found.high:
            yield key, found


def _own_spreads(settings: BehaviorSettings) -> dict[str, tuple[Scale, float]]:
    """The real-valued hyperparameters that the user's own classes declare."""
    kind = type(settings.hyperparameters)
    ours: Any = next(each for each in kind.__mro__ if each.__module__.startswith("gearstick."))
    return {
        f"hyperparameters.{name}": ("near_one" if 0.8 <= value < 1 else "log", _OWN_SPREAD)
        for name, value in settings.hyperparameters
        if name not in ours.model_fields and isinstance(value, float)
    }


def _unused_keys(spec: BehaviorSpec, settings: BehaviorSettings) -> set[str]:
    unused = {key for key, _ in settings.hyperparameters.idle_keys(settings)}
    if not spec.action_spec.continuous_size:
        unused.add("hyperparameters.exploration_noise")
    if settings.hyperparameters.uses_replay:
        unused.add(_BUFFER)  # Its default is already as large as memory allows.
        if not spec.action_spec.discrete_branches:
            unused.add("hyperparameters.beta")
    return unused


def _around(centre: float, scale: Scale, factor: float) -> Range:
    if scale == "near_one":
        return Range(max(_complement((1 - centre) * factor), centre / 2), _complement((1 - centre) / factor), scale)
    if scale == "doubling":
        # Halved only as often as it divides, so that doubling leads back to it.
        return Range(int(centre) // math.gcd(int(centre), int(factor)), int(centre * factor), scale)
    if isinstance(centre, int):
        return Range(max(round(centre / factor), 1), round(centre * factor), scale)
    return Range(_rounded(centre / factor), _rounded(centre * factor), scale)


def _narrowed(found: Range, centre: float, field: FieldInfo) -> Range:
    """Within the bounds that the setting declares. It goes only halfway to one that is itself not allowed."""
    low, high, kind = found.low, found.high, type(centre)
    for rule in field.metadata:
        low, high = max(low, getattr(rule, "ge", low)), min(high, getattr(rule, "le", high))
        if low <= getattr(rule, "gt", -math.inf):
            low = (centre + rule.gt + (kind is int)) / 2
        if high >= getattr(rule, "lt", math.inf):
            high = (centre + rule.lt) / 2
    if found.scale == "doubling":
        high = low * 2 ** int(math.log2(high / low))
    return replace(found, low=kind(low), high=kind(high))


def _users_dimension(task: Task, key: str, given: Any) -> Dimension:
    place = f"`search=` {describe(key)}"
    if not (isinstance(key, str) and "." in key and key.partition(".")[0] in _SEARCHABLE):
        raise ConfigError(f"{place}: name a setting under {', '.join(_SEARCHABLE)}, such as hyperparameters.beta.")
    if task.fixes(key):
        raise ConfigError(f"{place}: the settings also fix it. Either search it or set it.")
    is_range = isinstance(given, tuple) and len(given) == 2
    if not (is_range or (isinstance(given, list) and 2 <= len(given) <= _MOST_CHOICES)):
        raise ConfigError(
            f"{place}: got {describe(given)}. Give the two ends of a range, or a list of 2 to {_MOST_CHOICES} choices."
        )
    values = [task.checked(key, value, place) for value in given]
    if not is_range:
        return Choices(values)
    low, high = values
    if not (all(type(each) in (int, float) for each in values) and low < high):
        raise ConfigError(f"{place}: a range goes from a number to a larger one, but got {describe(given)}.")
    return Range(low, high, "log" if 0 < low <= high / 10 else "linear")


def _rounded(value: float) -> float:
    """Three digits are more than a study can tell apart, and keep best.yaml readable."""
    return float(f"{value:.3g}")


def _complement(distance: float) -> float:
    return round(1 - _rounded(distance), 12)
