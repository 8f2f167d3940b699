"""Limits on actions that an environment has, but gives in no way that we obey. Each gets one warning."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import RescaleAction

from gearstick.core import ActionLayout, SpaceError
from gearstick.envs.declared import declared_rules
from gearstick.spaces.actions import ActionCodec
from gearstick.spaces.batches import numeric
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.rules import RULES_KEY
from gearstick.spaces.structure import check_supported, difference, shape_of, subspaces
from gearstick.spaces.warn_once import WarnOnce

logger = logging.getLogger(__name__)

_LEGAL = "legal|valid|avail|available|allowed|possible|feasible"
_MASK_NAME = re.compile(
    rf"(get_?)?(({_LEGAL})_?(action|move)s(_?masks?)?|(({_LEGAL}|invalid)_?)?(act|action|move)s?_?masks?)", re.I
)
# Such a name counts only on a value that has one entry for each choice.
_MASK_WORD = re.compile(rf"mask|{_LEGAL}", re.I)
_BOUNDS_NAME = re.compile(r"actions?_?(bounds?|limits?|ranges?|low|high|min|max)", re.I)
_MOST_SHOWN = 32  # entries of a mask


def warn_of_hidden_limits(env: gym.Env, codec: Codec) -> None:
    """Some of Gymnasium's wrappers spoil masks and bounds. `codec` has read the first observations of `env`."""
    while isinstance(env, gym.Wrapper):
        outside, inside = (MASK_KEY in subspaces(each.observation_space) for each in (env, env.env))
        if inside and not outside and codec.spec.layout.branches and not codec.masked:
            logger.warning(
                '%s hides obs["%s"], so illegal actions will be sent. Leave it out, or put the mask in info.',
                type(env).__name__,
                MASK_KEY,
            )
        if isinstance(env, RescaleAction) and codec.bounded:
            logger.warning("RescaleAction does not rescale action_bounds. Leave it out: actions need no scaling.")
        env = env.env


class LimitWatch:
    """Inspects an environment on each of its first ticks, and then ever more seldom, so that it costs little."""

    def __init__(self, warn: WarnOnce) -> None:
        self._warn = warn
        self.due = 0  # the tick of the next inspection

    def inspect(self, tick: int, codec: Codec, env: Any, action_space: gym.Space, info: Mapping[Any, Any]) -> None:
        """`action_space` and `info` are one agent's, as they are now."""
        self.due = tick + 1 + tick // 8
        if codec.spec.layout.branches and not codec.masked:
            for place in _possible_masks(codec, getattr(env, "unwrapped", env), info):
                self._warn(
                    MASK_KEY,
                    f"{place} looks like a list or mask of legal actions, but is not obeyed under that name. "
                    f'If it is one, give it as info["{MASK_KEY}"], with 1 for each legal choice and 0 for each other.',
                )
        if codec.spec.layout.dimensions and not codec.bounded:
            for key in filter(_BOUNDS_NAME.fullmatch, map(str, info)):
                self._warn(
                    BOUNDS_KEY,
                    f'info["{key}"] looks like a limit on actions, but is not obeyed under that name. '
                    f'If it is one, give it as info["{BOUNDS_KEY}"], with (low, high) for each Box.',
                )
        if not codec.spec.layout.rules and (RULES_KEY in info or _has_late_rules(env)):
            self._warn(
                RULES_KEY,
                f"The environment's {RULES_KEY} are not obeyed, as they are read only once, from its metadata, before "
                f'the first reset. Set metadata["{RULES_KEY}"] in __init__.',
            )
        if "action_space" not in self._warn.keys and (change := _change_of_space(codec, action_space)):
            self._warn("action_space", change)


def _has_late_rules(env: Any) -> bool:
    """A game is not asked, as its rules may be for other agents."""
    rules = declared_rules(env) if isinstance(env, gym.Env) else None
    return bool(rules and ActionCodec(env.action_space, rules).rules)


def _possible_masks(codec: Codec, env: Any, info: Mapping[Any, Any]) -> Iterator[str]:
    def is_mask(key: Any, size: int) -> bool:
        fits = size == codec.spec.layout.choice_count
        return bool(_MASK_NAME.fullmatch(str(key)) or (fits and _MASK_WORD.search(str(key))))

    for leaf in codec.observations.leaves:
        if leaf.path and is_mask(leaf.path[-1], math.prod(shape_of(leaf.space))):
            yield leaf.name
    for key, value in info.items():
        values = numeric(value) if _MASK_WORD.search(str(key)) else None
        if key != MASK_KEY and is_mask(key, 0 if values is None else values.size):
            yield f'info["{key}"]'
    if MASK_KEY not in info:  # or else it is known, and None for now
        yield from (f"{type(env).__name__}.{name}" for name in dir(env) if _MASK_NAME.fullmatch(name))


def _change_of_space(codec: Codec, now: gym.Space) -> str | None:
    """A warning, unless `now` is the first space, or masks and bounds already stand for the change."""
    try:
        check_supported(now, "action")
        found = difference(codec.action_space, now, "action")
        fixes = _limits_for(codec, ActionCodec(now)) if found else []
    except SpaceError:
        found, fixes = f"action is {now}", None
    if fixes == []:
        return None
    fix = " and ".join(fixes or [f'info["{MASK_KEY}"] or info["{BOUNDS_KEY}"]'])
    return (
        f"The environment's action_space has changed: {found}. Actions still come from the first space, so some may "
        f"be illegal or out of reach. Declare the widest space once, in __init__, and narrow it with {fix}."
    )


def _part_names(layout: ActionLayout) -> tuple[list[str], list[str]]:
    return [part.name for part in layout.branches], [part.name for part in layout.dimensions]


def _limits_for(codec: Codec, now: ActionCodec) -> list[str] | None:
    """The mask and the bounds still to be given to narrow the first space to `now`. None if none can."""
    first, later = codec.spec.layout, now.layout
    if _part_names(first) != _part_names(later):
        return None
    mask, bounds, fixes = [], [], []
    for old, new in zip(first.branches, later.branches, strict=True):
        legal = [int(new.start <= old.start + i < new.start + new.size) for i in range(old.size)]
        if sum(legal) < new.size:
            return None
        mask += legal
    for wide, narrow in zip(first.dimensions, later.dimensions, strict=True):
        if narrow.low < wide.low or narrow.high > wide.high:
            return None
        if (narrow.low, narrow.high) != (wide.low, wide.high):
            bounds.append(f"({narrow.low:g}, {narrow.high:g}) for {narrow.name}")
    if not all(mask) and not codec.masked:
        fixes.append(f'info["{MASK_KEY}"]' + (f" = {mask}" if len(mask) <= _MOST_SHOWN else ""))
    if bounds and not codec.bounded:
        fixes.append(f'info["{BOUNDS_KEY}"], with {bounds[0]}' + (" and so on" if bounds[1:] else ""))
    return fixes
