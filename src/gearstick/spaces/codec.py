"""The translation between a pair of Gymnasium spaces and what training sees."""

import difflib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space

from gearstick.core import ActionTuple, BehaviorSpec, ConfigError, SpaceError, Steps
from gearstick.spaces.actions import ActionCodec, Bounds
from gearstick.spaces.batches import RowError, describe, is_rows, leaf_array, part_of, snapshot, to_rows
from gearstick.spaces.bounds import BOUNDS_KEY, BoundsReader
from gearstick.spaces.images import IMAGE, VECTOR, can_be_image, former_reading
from gearstick.spaces.masks import MASK_KEY, MaskReader
from gearstick.spaces.observations import ObservationCodec
from gearstick.spaces.structure import (
    check_supported,
    difference,
    shape_of,
    space_from_json,
    space_to_json,
    subspaces,
)

logger = logging.getLogger(__name__)

_MOST_LISTED = 8


class Codec:
    """`observations.leaves` and `actions.leaves` say where each leaf of the spaces goes.

    `readings` has "image" or "vector" for each observation that could be either.

    `masked` and `bounded` turn true with the first mask and the first bounds, whenever those come. `spec.bounded`
    makes the bounds inputs of the network as well, so it is set before training or never, by `expect_bounds`.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, readings: Mapping[str, str] | None = None
    ) -> None:
        check_supported(observation_space, "obs")
        check_supported(action_space, "action")
        # A copy, since some environments narrow their own in place.
        action_space = space_from_json(space_to_json(action_space))
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = ObservationCodec(observation_space, readings or {})
        self.actions = ActionCodec(action_space)
        self.readings = {leaf.name: leaf.reading for leaf in self.observations.leaves if can_be_image(leaf.space)}
        self._masks = MaskReader(self.actions)
        self._bounds = BoundsReader(self.actions, self._masks)
        layout = self.actions.layout
        self.spec = BehaviorSpec(tuple(leaf.spec for leaf in self.observations.leaves), layout.spec, layout)
        self._mask_space = subspaces(observation_space).get(MASK_KEY) if layout.branches else None
        self.masked = self.observes_mask = self._mask_space is not None
        self.bounded = False
        self.mask_by_method = False  # set by an adapter that has to call `action_masks()`
        self._warned = False
        self.to_json()  # A key that cannot be stored is refused now, not at the first checkpoint.

    def expect_bounds(self) -> None:
        self.spec, self.bounded = replace(self.spec, bounded=True), True

    def encode(self, obs: Any, info: Mapping[str, Any] | None = None) -> Steps:
        """One observation, with the mask and bounds that it and `info` hold."""
        masks, bounds = _entry(info, MASK_KEY), _entry(info, BOUNDS_KEY)
        if masks is None and self.mask_by_method:
            self._warn('Pass its mask: agent.act(obs, {**info, "action_mask": env.action_masks()}).')
        elif info is None and (self.bounded or (self.masked and not self.observes_mask)):
            self._warn("Pass its info: agent.act(obs, info).")
        return self.encode_batch(np.zeros(1, np.int64), [snapshot(obs)], np.zeros(1, np.float32), masks, bounds)[0]

    def _warn(self, fix: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("The environment restricts its actions, so this one may be illegal. %s", fix)

    def encode_batch(
        self,
        agent_id: np.ndarray,
        obs: Any,
        reward: np.ndarray,
        masks: Any,
        bounds: Any,
        *,
        final: bool = False,
    ) -> tuple[Steps, Bounds | None]:
        """`obs`, `masks` and `bounds` are batches, the last two None if no agent has any.

        Also returns the bounds in full precision, for `actions.decode`. Raises `RowError`.
        """
        count, exact = len(agent_id), None
        steps = Steps(agent_id, self.observations.encode(obs, count), reward)
        if self.observes_mask:
            masks = self._with_observed(masks, obs, count)
        if masks is not None:
            mask = self._masks.read(masks, count, final=final)
            if mask.size:
                steps.mask, self.masked = mask, True
        if bounds is not None and self.spec.action_spec.continuous_size:
            exact = self._bounds.read(bounds, count, steps.mask, final=final)
            steps.low, steps.high = self._bounds.for_policy(exact)
            self.bounded = True
        return steps, exact

    def _with_observed(self, masks: Any, obs: Any, count: int) -> Any:
        """`masks`, with its gaps filled from the observations."""
        if masks is not None and not (is_rows(masks) and any(mask is None for mask in masks)):
            return masks
        assert self._mask_space is not None
        observed, shape = part_of(obs, MASK_KEY, "obs"), shape_of(self._mask_space)
        if len(shape) == 2 and shape[1] == self.spec.layout.choice_count:  # Stacked frames: the newest counts.
            observed = leaf_array(observed, count, shape, f"obs.{MASK_KEY}")[:, -1]
        if masks is None:
            return observed
        return [seen if mask is None else mask for mask, seen in zip(masks, to_rows(observed, count), strict=True)]

    def decode(self, actions: ActionTuple, info: Mapping[str, Any] | None = None) -> list[Any]:
        """One value of the action space for each row.

        With the `info` that `encode` was given, its bounds hold even where float32 cannot express them.
        """
        bounds, exact = _entry(info, BOUNDS_KEY), None
        if bounds is not None and self.spec.action_spec.continuous_size:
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
        if found:
            raise SpaceError(
                f"The environment does not fit the trained agent: {found}. "
                "Use the spaces that it was trained with, or start a new run."
            )

    def _observation_difference(self, other: "Codec") -> str | None:
        # The bounds of an observation often come from the data, and the model never reads them.
        ours, theirs = (
            [(leaf.spec, leaf.axes, leaf.space.shape, np.asarray(leaf.start).tolist()) for leaf in leaves]
            for leaves in (self.observations.leaves, other.observations.leaves)
        )
        if ours == theirs:
            return None
        if [spec.name for spec, *_ in ours] != [spec.name for spec, *_ in theirs]:
            return f"it observes {[spec.name for spec, *_ in theirs]}, not {[spec.name for spec, *_ in ours]}"
        at = next(i for i, leaf in enumerate(ours) if leaf != theirs[i])
        leaf, given = self.observations.leaves[at], other.observations.leaves[at]
        if leaf.space.shape == given.space.shape and leaf.reading != given.reading:
            return f"{leaf.name} is read as {given.reading!r}, not {leaf.reading!r} (see the setting `observations`)"
        return f"{leaf.name} is {given.space}, not {leaf.space}"

    def reread(self, obs: Sequence[np.ndarray], spec: BehaviorSpec) -> tuple[Self, tuple[np.ndarray, ...]]:
        """This codec and the observations that it encoded, with images and vectors where `spec` has them."""
        wanted = {each.name: IMAGE if len(each.shape) == 3 else VECTOR for each in spec.observation_specs}
        other = self.from_json(self.to_json() | {"readings": self.readings | wanted})
        columns = list(obs)
        for i, (old, new) in enumerate(zip(self.observations.leaves, other.observations.leaves, strict=True)):
            if old.reading != new.reading:
                columns[i] = other.observations.encode_leaf(new, old.original(obs[i]), len(obs[i]))
        return other, tuple(columns)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "readings": self.readings,
            "masked": self.masked,
            "mask_by_method": self.mask_by_method,
            "bounded": self.bounded,
            "observes_bounds": self.spec.bounded,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        observation_space, readings = space_from_json(data["observation_space"]), data.get("readings")
        if readings is None:
            leaves = ObservationCodec(observation_space, {}).leaves
            readings = {leaf.name: former_reading(leaf.space) for leaf in leaves}
        codec = cls(observation_space, space_from_json(data["action_space"]), dict(readings))
        codec.masked, codec.bounded = data["masked"], data["bounded"]
        codec.mask_by_method = data.get("mask_by_method", False)
        if data["observes_bounds"]:
            codec.expect_bounds()
        return codec


def check_readings(wanted: Mapping[str, str], codecs: Iterable[Codec]) -> None:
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
        if reading not in (IMAGE, VECTOR):
            raise ConfigError(f"The setting `observations` has {reading!r} for {name}. Use {IMAGE!r} or {VECTOR!r}.")
        if all(leaf.reading != reading for leaf in named):
            raise ConfigError(
                f"The setting `observations` asks for {name} as an image, but it is {named[0].space}. "
                "Declare it as a Box of shape (H, W), (H, W, C) or (C, H, W), or remove the setting."
            )


def _entry(info: Mapping[str, Any] | None, key: str) -> list[Any] | None:
    """One agent's entry, as a batch."""
    if info is not None and not isinstance(info, Mapping):
        raise SpaceError(f"info {describe(info)}. Pass the dict that the environment returned.")
    return None if info is None or info.get(key) is None else [snapshot(info[key])]
