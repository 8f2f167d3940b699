"""The translation between a pair of Gymnasium spaces and what training sees."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space

from gearstick.core import ActionTuple, BehaviorSpec, ConfigError, ObservationSpec, SpaceError, Steps
from gearstick.spaces.actions import ActionCodec, Bounds
from gearstick.spaces.batches import RowError, describe, has_gaps, leaf_array, part_of, snapshot, to_rows
from gearstick.spaces.bounds import BOUNDS_KEY, BoundsReader
from gearstick.spaces.images import IMAGE, VECTOR, can_be_image, former_reading
from gearstick.spaces.masks import MASK_KEY, MaskReader, observed_mask_space
from gearstick.spaces.obeying import check_possible
from gearstick.spaces.observations import ObservationCodec, Readings, SequenceLeaf
from gearstick.spaces.rules import RULES_KEY, declaration
from gearstick.spaces.structure import check_supported, difference, shape_of, space_from_json, space_to_json
from gearstick.spaces.warn_once import WarnOnce

_MOST_LISTED = 8
_ILLEGAL = "The environment restricts its actions, so this one may be illegal."


@dataclass(frozen=True, eq=False)
class Codec:
    """Made by `of`. `observations.leaves` and `actions.leaves` say where each leaf of the spaces goes.

    A mask or bounds may first come at any step. Whoever reads the steps then keeps the codec from `having_seen`.
    """

    observation_space: Space
    action_space: Space
    observations: ObservationCodec
    actions: ActionCodec
    masked: bool = False  # the environment is known to give masks
    bounded: bool = False  # and to give bounds
    mask_by_method: bool = False  # its masks come from `action_masks()`
    observes_bounds: bool = False  # the bounds are inputs of the network, which is settled before training

    @classmethod
    def of(
        cls, observation_space: Space, action_space: Space, readings: Readings | None = None, rules: Any = None
    ) -> Self:
        check_supported(observation_space, "obs")
        check_supported(action_space, "action")
        space_to_json(observation_space)  # A key that cannot be stored is refused now, not at the first checkpoint.
        # A copy, since some environments narrow their own in place.
        action_space = space_from_json(space_to_json(action_space))
        observations, actions = ObservationCodec(observation_space, readings or {}), ActionCodec(action_space, rules)
        masked = observed_mask_space(observation_space, actions.layout) is not None
        return cls(observation_space, action_space, observations, actions, masked)

    @cached_property
    def spec(self) -> BehaviorSpec:
        layout, observations = self.actions.layout, tuple(leaf.spec for leaf in self.observations.leaves)
        space = space_from_json(space_to_json(self.observation_space))
        spaces: dict[str, Any] = {"observation_space": space, "action_space": self.action_space}
        return BehaviorSpec(observations, layout.spec, layout, self.observes_bounds, **spaces)

    @property
    def readings(self) -> dict[str, str | int]:
        """How each observation is read that could be an image or a vector, and each Sequence's greatest length."""
        leaves = self.observations.leaves
        return {leaf.name: leaf.reading for leaf in leaves if can_be_image(leaf.space) or leaf.items}

    @property
    def rules(self) -> dict[str, dict[str, Any]]:
        """The action's rules, as they would be declared."""
        return declaration(self.actions.layout)

    @cached_property
    def mask_space(self) -> Space | None:
        """The part of the observation that is the mask, if there is one."""
        return observed_mask_space(self.observation_space, self.actions.layout)

    @cached_property
    def _masks(self) -> MaskReader:
        return MaskReader(self.actions)

    @cached_property
    def _bounds(self) -> BoundsReader:
        return BoundsReader(self.actions)

    def having_seen(self, steps: Steps) -> Self:
        masked, bounded = self.masked or steps.mask is not None, self.bounded or steps.low is not None
        if masked == self.masked and bounded == self.bounded:
            return self
        return replace(self, masked=masked, bounded=bounded)

    def merged(self, other: "Codec") -> Self:
        """This codec, having also seen what `other` has."""
        return replace(self, masked=self.masked or other.masked, bounded=self.bounded or other.bounded)

    def encode(self, obs: Any, info: Mapping[str, Any] | None = None, warn: WarnOnce | None = None) -> Steps:
        """One observation, with the mask and bounds that it and `info` hold."""
        warn = warn or WarnOnce()
        masks, bounds = _entry(info, MASK_KEY), _entry(info, BOUNDS_KEY)
        if masks is None and self.mask_by_method:
            warn(_ILLEGAL, _ILLEGAL + ' Pass its mask: agent.act(obs, {**info, "action_mask": env.action_masks()}).')
        elif info is None and (self.bounded or (self.masked and self.mask_space is None)):
            warn(_ILLEGAL, _ILLEGAL + " Pass its info: agent.act(obs, info).")
        agent_id, reward = np.zeros(1, np.int64), np.zeros(1, np.float32)
        return self.encode_batch(agent_id, [snapshot(obs)], reward, masks, bounds, warn)[0]

    def encode_batch(
        self,
        agent_id: np.ndarray,
        obs: Any,
        reward: np.ndarray,
        masks: Any,
        bounds: Any,
        warn: WarnOnce,
        *,
        final: bool = False,
    ) -> tuple[Steps, Bounds | None]:
        """`obs`, `masks` and `bounds` are batches, the last two None if no agent has any.

        A `final` step needs no legal action. Also returns the bounds in full precision, for `actions.decode`.
        Raises `RowError`.
        """
        count, exact = len(agent_id), None
        steps = Steps(agent_id, self.observations.encode(obs, count, warn), reward)
        if self.mask_space is not None and has_gaps(masks):
            masks = self._with_observed(masks, obs, count)
        if masks is not None:
            mask = self._masks.read(masks, count, final=final)
            steps.mask = mask if mask.size else None
        if bounds is not None and self.actions.layout.dimensions:
            exact = self._bounds.read(bounds, count, steps.mask, final=final)
            steps.low, steps.high = self._bounds.for_policy(exact)
        if self.actions.rules and not final and (steps.mask is not None or exact is not None):
            check_possible(self.actions.rules, steps.mask, steps.low, steps.high)
        return steps, exact

    def _with_observed(self, masks: Any, obs: Any, count: int) -> Any:
        """`masks`, with its gaps filled from the observations."""
        assert self.mask_space is not None
        observed, shape = part_of(obs, MASK_KEY, "obs"), shape_of(self.mask_space)
        if len(shape) == 2 and shape[1] == self.spec.layout.mask_size:  # Stacked frames: the newest counts.
            observed = leaf_array(observed, count, shape, f"obs.{MASK_KEY}")[:, -1]
        if masks is None:
            return observed
        return [seen if mask is None else mask for mask, seen in zip(masks, to_rows(observed, count), strict=True)]

    def decode(self, actions: ActionTuple, info: Mapping[str, Any] | None = None) -> list[Any]:
        """One value of the action space for each row.

        With the `info` that `encode` was given, its bounds hold even where float32 cannot express them.
        """
        bounds, exact = _entry(info, BOUNDS_KEY), None
        if bounds is not None and self.actions.layout.dimensions:
            exact = self._bounds.read(bounds, 1, None, final=True)
        return self.actions.decode(actions, exact)

    def encode_actions(self, values: Iterable[Any]) -> ActionTuple:
        """The inverse of `decode`, for demonstrations. Arms that were not chosen get zeros."""
        try:
            return self.actions.encode(list(values))
        except RowError as error:
            raise SpaceError(f"Action {error.row}: {error}") from None

    def check_compatible(self, other: "Codec") -> None:
        """Refuse `other` unless an agent trained with this codec can act there."""
        found = self._observation_difference(other) or difference(self.action_space, other.action_space, "action")
        if not found and self.rules != other.rules:
            found = f"its {RULES_KEY} are {other.rules or 'none'}, not {self.rules or 'none'}"
        if found:
            raise SpaceError(
                f"The environment does not fit the trained agent: {found}. "
                "Use the spaces that it was trained with, or start a new run."
            )

    def _observation_difference(self, other: "Codec") -> str | None:
        ours, theirs = (
            [each for leaf in codec.observations.leaves for each in (leaf, *leaf.items)] for codec in (self, other)
        )
        our_names, their_names = [leaf.name for leaf in ours], [leaf.name for leaf in theirs]
        if our_names != their_names:
            return f"it observes {their_names}, not {our_names}"
        for leaf, given in zip(ours, theirs, strict=True):
            name, same_shape = leaf.name, leaf.space.shape == given.space.shape
            if same_shape and leaf.reading != given.reading:
                verb = "has a greatest length of" if leaf.items else "is read as"
                return f"{name} {verb} {given.reading!r}, not {leaf.reading!r} (see the setting `observations`)"
            # A Box's bounds are not compared. They often come from the data, and the model never reads them.
            if not (same_shape and leaf.spec == given.spec and np.all(leaf.start == given.start)):
                return f"{name} is {given.space}, not {leaf.space}"
        return None

    def reread(self, obs: Sequence[np.ndarray], spec: BehaviorSpec) -> tuple[Self, tuple[np.ndarray, ...]]:
        """This codec and the observations that it encoded, read as `spec` has them. Raises `RowError`."""
        wanted = {each.name: reading_of(each) for each in spec.observation_specs}
        other = self.from_json(self.to_json() | {"readings": self.readings | wanted})
        columns = list(obs)
        for i, (old, new) in enumerate(zip(self.observations.leaves, other.observations.leaves, strict=True)):
            if old.reading != new.reading:
                columns[i] = new.reread(obs[i], old)
        return other, tuple(columns)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "readings": self.readings,
            "masked": self.masked,
            "mask_by_method": self.mask_by_method,
            "bounded": self.bounded,
            "observes_bounds": self.observes_bounds,
            **({"rules": self.rules} if self.rules else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        observation_space, readings = space_from_json(data["observation_space"]), data.get("readings")
        if readings is None:
            leaves = ObservationCodec(observation_space, {}).leaves
            readings = {leaf.name: former_reading(leaf.space) for leaf in leaves}
        return replace(
            cls.of(observation_space, space_from_json(data["action_space"]), dict(readings), data.get("rules")),
            masked=data["masked"],
            bounded=data["bounded"] or data["observes_bounds"],
            mask_by_method=data.get("mask_by_method", False),
            observes_bounds=data["observes_bounds"],
        )


def reading_of(spec: ObservationSpec) -> str | int:
    if spec.flagged:
        return spec.shape[0]
    return IMAGE if len(spec.shape) == 3 else VECTOR


def check_readings(wanted: Readings, codecs: Iterable[Codec]) -> None:
    """Refuse an entry of the setting `observations` that has taken effect in none of `codecs`."""
    leaves = [leaf for codec in codecs for leaf in codec.observations.leaves]
    for name, reading in wanted.items():
        named = [leaf for leaf in leaves if leaf.name == name]
        if not named:
            nearest = difflib.get_close_matches(name, {leaf.name for leaf in leaves}, n=_MOST_LISTED, cutoff=0)
            raise ConfigError(
                f"The setting `observations` names {name!r}, which is not observed. "
                f"Use a name that `gearstick check` shows: {', '.join(nearest)}."
            )
        if any(leaf.reading == reading for leaf in named):
            continue
        if isinstance(named[0], SequenceLeaf):
            raise ConfigError(
                f"The setting `observations` has {reading!r} for {name}, a Sequence. Give its greatest length."
            )
        if reading != IMAGE:
            raise ConfigError(f"The setting `observations` has {reading!r} for {name}. Use {IMAGE!r} or {VECTOR!r}.")
        raise ConfigError(
            f"The setting `observations` asks for {name} as an image, but it is {named[0].space}. "
            "Declare it as a Box of shape (H, W), (H, W, C) or (C, H, W), or remove the setting."
        )


def _entry(info: Mapping[str, Any] | None, key: str) -> list[Any] | None:
    """One agent's entry, as a batch."""
    if info is not None and not isinstance(info, Mapping):
        raise SpaceError(f"info {describe(info)}. Pass the dict that the environment returned.")
    return None if info is None or info.get(key) is None else [snapshot(info[key])]
