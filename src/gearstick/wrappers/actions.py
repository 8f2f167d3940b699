"""The wrappers. Each applies one of the transforms in `parts` to a part of the action.

A `part` is named as `gearstick check` lists it, such as "action.move.0", with or without the leading "action.".
"""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, OneOf, Space, Tuple
from gymnasium.utils import RecordConstructorArgs

from gearstick.core import ConfigError, EnvError, SpaceError
from gearstick.envs.declared import declared_rules
from gearstick.envs.reading import MASK_METHOD, mask_method
from gearstick.spaces.actions import MAX_CHOICES, ActionCodec, ActionPart, Bounds
from gearstick.spaces.bounds import BOUNDS_KEY, BoundsReader
from gearstick.spaces.masks import MASK_KEY, MaskReader, observed_mask_space
from gearstick.spaces.rules import RULES_KEY
from gearstick.spaces.structure import check_supported, ordered_dict, subspaces
from gearstick.wrappers.parts import Arms, Bins, FewerChoices, Flat, Limits, Transform
from gearstick.wrappers.tables import RuledParts

_MOST_LISTED = 12


class _PartWrapper(gym.ActionWrapper):
    """The new mask is flat. It is in `info`, and wherever else the environment had one."""

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env, gym.Env):
            raise EnvError(
                f"{type(self).__name__} wraps one Gymnasium environment, not a {type(env).__name__}. "
                "Wrap an instance, or each copy with gymnasium.make_vec(..., wrappers=[...])."
            )
        super().__init__(env)
        check_supported(env.action_space, "action")
        self._inner = ActionCodec(env.action_space, declared_rules(env))
        self._masks = MaskReader(self._inner)
        self._bounds = BoundsReader(self._inner)
        self._mask_method = mask_method(env)
        self._observes_mask = observed_mask_space(env.observation_space, self._inner.layout) is not None

    def _find(self, name: str | int) -> tuple[ActionPart, int | None]:
        """The part of that name. If one branch of a discrete leaf is named, the leaf and the branch's position."""
        parts = list(self._inner.root.walk())
        found: dict[str, tuple[ActionPart, int | None]] = {
            branch.name: (leaf, position)
            for leaf in self._inner.leaves
            for position, branch in enumerate(self._inner.layout.branches[leaf.branches])
        }
        found |= {part.name: (part, None) for part in parts}
        found |= {part.index.name: (part, 0) for part in parts if part.index}
        if match := found.get(str(name)) or found.get(f"action.{name}"):
            return match
        known = [part.name for part in parts[:_MOST_LISTED]] + ["..."] * (len(parts) > _MOST_LISTED)
        raise SpaceError(f"The action space has no part {name!r}. Give one of {', '.join(known)}.")

    def _whole_part(self, name: str | int) -> ActionPart:
        part, branch = self._find(name)
        if branch is not None:
            raise SpaceError(f"{name!r} is only one choice within {part.name}. Name a whole part.")
        return part

    def _apply(self, transforms: Iterable[Transform]) -> None:
        """`transforms` come in the order of the space, and none lies within another."""
        self._transforms = {transform.part: transform for transform in transforms}
        self.action_space = self._space(self._inner.root)
        self._ruled = RuledParts(self._inner, self._transforms, type(self).__name__) if self._inner.rules else None
        self._outer = ActionCodec(self.action_space, self._ruled and self._ruled.rules)
        if self._ruled:
            self.metadata = {**self.metadata, RULES_KEY: self._ruled.rules}
        kept = np.ones(len(self._inner.layout.dimensions), bool)
        for part, transform in self._transforms.items():
            kept[part.dimensions] = False
            kept[part.dimensions.start + transform.dimensions] = True
        self._kept_dimensions = kept.nonzero()[0]
        if self._observes_mask:
            mask_space = MultiBinary(self._outer.layout.mask_size)
            self.observation_space = ordered_dict((subspaces(self.observation_space) | {MASK_KEY: mask_space}).items())
        if self._mask_method:
            setattr(self, MASK_METHOD, self._action_masks)
        unbounded, _ = self._bounds.narrow(self._bounds.parse(None, 1))
        self._limits = self._no_limits = Limits(self._masks.parse(None, 1)[0], unbounded.low[0], unbounded.high[0])
        layout = self._inner.layout
        self._plain_limits = Limits(np.ones(layout.choice_count, bool), layout.low, layout.high)  # with no tables

    def _space(self, part: ActionPart) -> Space:
        if part in self._transforms:
            return self._transforms[part].space
        if not part.children:
            return part.space
        spaces = {key: self._space(child) for key, child in part.children.items()}
        if isinstance(part.space, Dict):
            return ordered_dict(spaces.items())
        return OneOf(spaces.values()) if part.index else Tuple(spaces.values())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._translate(*self.env.reset(seed=seed, options=options), terminated=False)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = super().step(action)
        obs, info = self._translate(obs, info, terminated=terminated)
        return obs, reward, terminated, truncated, info

    def action(self, action: Any) -> Any:
        """The wrapped environment's form of `action`, within the bounds that it reported last."""
        root, limits = self._inner.root, self._limits
        if self._ruled:  # Its choices come first, since they say which rows hold.
            limits = self._ruled.after(self._restore(root, action, self._plain_limits), limits)
        return self._restore(root, action, limits)

    def _restore(self, part: ActionPart, value: Any, limits: Limits) -> Any:
        if part in self._transforms:
            return self._transforms[part].restore(value, limits.of(part))
        if part.index:
            return value[0], self._restore(part.children[value[0]], value[1], limits)
        if part.children:
            return part.assemble(self._restore(child, value[key], limits) for key, child in part.children.items())
        return value

    def _translate(self, obs: Any, info: Mapping[str, Any] | None, *, terminated: bool) -> tuple[Any, dict[str, Any]]:
        info = dict(info or {})
        mask, bounds = info.pop(MASK_KEY, None), info.pop(BOUNDS_KEY, None)
        if mask is None and self._observes_mask:
            mask = obs[MASK_KEY]
        elif mask is None and self._mask_method and not terminated:
            mask = self._mask_method()
        self._limits = self._no_limits
        if mask is None and bounds is None and not self._ruled:
            return obs, info
        if mask is not None:
            self._limits = self._limits._replace(mask=self._masks.parse([mask], 1)[0])
        if bounds is not None:
            kept = self._read_bounds(bounds)
            if len(self._kept_dimensions):
                info[BOUNDS_KEY] = _nested(kept, self._outer.root)
        legal = self._action_masks()
        if legal.size and (mask is not None or not legal.all()):
            info[MASK_KEY] = legal
        return ({**obs, MASK_KEY: legal} if self._observes_mask else obs), info

    def _read_bounds(self, bounds: Any) -> Bounds:
        """Those of the new space. An empty range is passed on for the trainer to judge, unless its arm is illegal."""
        reported = self._bounds.parse([bounds], 1)
        inside, empty = self._bounds.narrow(reported)
        self._limits = Limits(self._limits.mask, *(np.where(empty, np.nan, side)[0] for side in inside))
        if self._ruled:
            return self._ruled.bounds(Limits(self._limits.mask, reported.low[0], reported.high[0]))
        ignored = empty & ~self._inner.layout.can_count(self._limits.mask[None])[1]
        low, high = np.where(ignored, -np.inf, reported.low), np.where(ignored, np.inf, reported.high)
        return Bounds(low[0, self._kept_dimensions], high[0, self._kept_dimensions])

    def _action_masks(self) -> np.ndarray:
        if self._ruled:
            return self._ruled.mask(self._limits).astype(np.int8)
        pieces, done = [], 0
        for part, transform in self._transforms.items():
            pieces += [self._limits.mask[done : part.choices.start], transform.mask(self._limits.of(part))]
            done = part.choices.stop
        return np.concatenate([*pieces, self._limits.mask[done:]]).astype(np.int8)


def _nested(bounds: Bounds, part: ActionPart) -> Any:
    """Flat bounds in the shape of the action space."""
    if part.dimensions.start == part.dimensions.stop:
        return None
    if isinstance(part.space, Box):
        return tuple(side[part.bounds].reshape((*part.rows, *part.shape)) for side in bounds)
    return part.assemble(_nested(bounds, child) for child in part.children.values())


class RemoveChoices(_PartWrapper, RecordConstructorArgs):
    """Take `choices` out of a Discrete, out of one element of a MultiDiscrete, or out of the arms of a OneOf.

    The others are renumbered: without choice 1, a Discrete(3) is a Discrete(2) whose 1 is sent as 2.
    """

    def __init__(self, env: gym.Env, choices: int | Iterable[int], part: str | int = "action") -> None:
        choices = list(choices) if isinstance(choices, Iterable) else [choices]
        RecordConstructorArgs.__init__(self, choices=choices, part=part)
        super().__init__(env)
        found, branch = self._find(part)
        if branch is None and not (found.index or (found.start is not None and len(found.start) == 1)):
            examples = [each.name for each in self._inner.layout.branches[found.branches]]
            fix = f"Name one, such as part={examples[0]!r}." if examples else "Name a discrete part."
            raise SpaceError(f"{found.name} is {found.space}, which is not one choice. {fix}")
        self._apply([FewerChoices(found, branch or 0, choices)])


class DiscretiseAction(_PartWrapper, RecordConstructorArgs):
    """Turn every Box in `part` into choices among `bins` evenly spaced values for each element, ends included.

    A Box of one element becomes a Discrete, and any other a MultiDiscrete of its shape. Bounds become masks.
    """

    def __init__(self, env: gym.Env, bins: int, part: str | int = "action") -> None:
        RecordConstructorArgs.__init__(self, bins=bins, part=part)
        super().__init__(env)
        if not isinstance(bins, Integral) or not 2 <= bins <= MAX_CHOICES:
            raise ConfigError(f"bins is {bins!r}. Give a whole number from 2 to {MAX_CHOICES:,}.")
        found = self._whole_part(part)
        boxes = [leaf for leaf in found.leaves() if leaf.dimensions.start < leaf.dimensions.stop]
        if not boxes:
            raise SpaceError(f"{found.name} is {found.space}, which holds no Box. Name a part that does.")
        self._apply(Bins(box, bins) for box in boxes)


class FlattenAction(_PartWrapper, RecordConstructorArgs):
    """Turn `part` into one Discrete of every combination of its choices, one Box of its values, or a Tuple of both."""

    def __init__(self, env: gym.Env, part: str | int = "action") -> None:
        RecordConstructorArgs.__init__(self, part=part)
        super().__init__(env)
        self._apply([Flat(self._whole_part(part))])


class AsOneOf(_PartWrapper, RecordConstructorArgs):
    """Read `Tuple(Discrete(n), Tuple(n spaces))` as a OneOf, so that only the chosen option's parameters are learned.

    `Tuple(Discrete(n), n spaces)` will do too. The other options are sent the legal values nearest to zero.
    """

    def __init__(self, env: gym.Env, part: str | int = "action") -> None:
        RecordConstructorArgs.__init__(self, part=part)
        super().__init__(env)
        self._apply([Arms(self._whole_part(part))])
