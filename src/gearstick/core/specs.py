"""What the agents of one behaviour see and do."""

import math
from dataclasses import asdict, dataclass, field
from enum import Enum, IntFlag
from typing import Any, Literal, Self

from gearstick.core.actions import ActionLayout, ActionSpec, Branch, Dimension, Rule
from gearstick.core.tuples import LikeList, LikeNamedTuple


class DimensionProperty(IntFlag):
    """Unity's description of one axis of an observation."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(Enum):
    DEFAULT = 0
    GOAL_SIGNAL = 1


@dataclass(frozen=True)
class ObservationSpec(LikeNamedTuple):
    """One sensor, or one leaf of a nested space. Its rank says what it is.

    (n,) is a vector; (rows, features) a list of entities, padded with zero rows; (C, H, W) an image.
    An image of `dtype` uint8 holds 0..255. A vector with `categories` holds, in element i, an index below
    `categories[i]`, which the model reads as one-hot. In a `flagged` list, the first feature of a row is 1 if it is
    real and 0 if it is padding, so that an entity may be all zeros. A `text` is a vector of hashed counts.
    """

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...] = ()
    observation_type: ObservationType = ObservationType.DEFAULT
    name: str = ""
    dtype: Literal["float32", "uint8"] = "float32"
    categories: tuple[int, ...] = ()
    flagged: bool = False
    text: bool = False

    _fields = ("shape", "dimension_property", "observation_type", "name")

    def to_json(self) -> dict[str, Any]:
        """A stored replay is matched by this very text, so `flagged` and `text` appear only where they are set."""
        fields = asdict(self) | {"observation_type": self.observation_type.value}
        return {name: value for name, value in fields.items() if value or name not in ("flagged", "text")}

    def in_words(self) -> str:
        if self.categories:
            return f"discrete, as {sum(self.categories)} one-hot inputs"
        if len(self.shape) == 3:
            return "image, {} channels of {} x {}".format(*self.shape)
        if self.text:
            return f"text, as {self.shape[0]} counts"
        if self.flagged:
            return f"sequence of up to {self.shape[0]} items"
        if len(self.shape) == 2:
            return "list of up to {} entities of {}".format(*self.shape)
        return f"vector of {math.prod(self.shape)}"


@dataclass(frozen=True)
class BehaviorSpec(LikeNamedTuple):
    """The observations and actions shared by the agents of one policy.

    `layout` defaults to Unity's plain one. `bounded` says that the environment reports changing bounds.
    """

    observation_specs: tuple[ObservationSpec, ...]
    action_spec: ActionSpec
    layout: ActionLayout = field(default=ActionLayout(), repr=False)
    bounded: bool = False
    # The order in which Unity's players write uncompressed images, by which their recordings are read too.
    image_layout: str = field(default="auto", compare=False, repr=False)
    # The Gymnasium space behind `observation_specs`, as a checkpoint stores it, for a user's encoder. Unity has none.
    observation_space: Any = field(default=None, compare=False, repr=False)
    # Likewise behind `layout`, while an environment is open. Godot's recordings follow the order of its parts.
    action_space: Any = field(default=None, compare=False, repr=False)

    _fields = ("observation_specs", "action_spec")

    def __post_init__(self) -> None:
        object.__setattr__(self, "observation_specs", LikeList(self.observation_specs))
        if self.layout == ActionLayout():
            object.__setattr__(self, "layout", ActionLayout.plain(self.action_spec))

    def _replace(self, **changes: Any) -> Self:
        if "action_spec" in changes:
            changes.setdefault("layout", ActionLayout())  # the old one describes the old actions
        return super()._replace(**changes)

    def to_json(self) -> dict[str, Any]:
        rules = {"rules": [asdict(rule) for rule in self.layout.rules]} if self.layout.rules else {}
        return {
            "observations": [spec.to_json() for spec in self.observation_specs],
            "branches": [asdict(branch) for branch in self.layout.branches],
            # As text, because JSON has no infinity.
            "dimensions": [
                asdict(part) | {"low": str(part.low), "high": str(part.high)} for part in self.layout.dimensions
            ],
            "bounded": self.bounded,
            **rules,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        observations = tuple(
            ObservationSpec(
                tuple(spec["shape"]),
                tuple(DimensionProperty(value) for value in spec["dimension_property"]),
                ObservationType(spec["observation_type"]),
                spec["name"],
                spec["dtype"],
                tuple(spec["categories"]),
                spec.get("flagged", False),
                spec.get("text", False),
            )
            for spec in data["observations"]
        )
        layout = ActionLayout(
            tuple(Branch(**branch) for branch in data["branches"]),
            tuple(
                Dimension(**part | {"low": float(part["low"]), "high": float(part["high"])})
                for part in data["dimensions"]
            ),
            tuple(Rule(**_with_tuples(rule)) for rule in data.get("rules", ())),
        )
        return cls(observations, layout.spec, layout, data["bounded"])


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
