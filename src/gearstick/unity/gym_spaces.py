"""What the wrappers share: a behaviour's actions and masks, in Gymnasium's terms."""

import math
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gearstick.core import ActionTuple, BehaviorSpec
from gearstick.spaces.warn_once import WarnOnce
from gearstick.unity.errors import UnityException
from gearstick.unity.masks import MaskReader
from gearstick.unity.steps import DecisionSteps

MAX_FLAT_CHOICES = 1 << 20


class UnityGymException(UnityException, gym.error.Error):
    """A game does not suit its Gymnasium or PettingZoo wrapper, or the wrapper was misused."""


class Actions:
    """The action space of the behaviour `name`. With `flatten`, all its branches are one `Discrete`.

    `legal` is always (choices,) or (agents, choices) bool, branch after branch.
    """

    def __init__(self, name: str, spec: BehaviorSpec, *, flatten: bool = False) -> None:
        self._name, self._layout = name, spec.layout
        self._size, self._branches = spec.action_spec
        self._slices = [slice(*edges) for edges in pairwise([0, *accumulate(self._branches)])]
        self._masks, self._warn = MaskReader(name, spec.layout), WarnOnce()
        self._one_choice = bool(self._branches) and (flatten or (len(self._branches) == 1 and not self._size))
        parts: list[spaces.Space] = [spaces.Box(-1, 1, (self._size,), np.float32)] if self._size else []
        if self._branches:
            parts.append(self._choice_space())
        if not parts:
            raise UnityGymException(f"Behaviour {name!r} has no actions. Give it some in its Behavior Parameters.")
        self.space = parts[0] if len(parts) == 1 else spaces.Tuple(parts)

    def legal(self, decisions: DecisionSteps) -> np.ndarray:
        if decisions.action_mask is None:
            return np.ones((len(decisions), sum(self._branches)), bool)
        return self._masks.legal_choices(np.concatenate(decisions.action_mask, axis=1))

    def flat_mask(self, legal: np.ndarray) -> np.ndarray:
        """One agent's mask, with an entry for each choice of `space`."""
        if self._one_choice:
            return reduce(np.logical_and.outer, [legal[branch] for branch in self._slices]).ravel()
        return legal

    def info(self, legal: np.ndarray) -> dict[str, Any]:
        """One agent's mask, in the form that `space.sample` takes."""
        if not self._branches:
            return {}
        flags = self.flat_mask(legal).astype(np.int8)
        mask = flags if self._one_choice else tuple(flags[branch] for branch in self._slices)
        return {"action_mask": (None, mask) if self._size else mask}

    def idle(self, legal: np.ndarray) -> ActionTuple:
        """For agents that are given no action: zeros, and the first legal choice of each branch."""
        choices = self._layout.first_legal(legal) if self._branches else None
        return ActionTuple(np.zeros((len(legal), self._size), np.float32), choices)

    def read(self, action: Any, legal: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """One agent's action, as its continuous values and its choices."""
        try:
            values, choices = self._split(action)
        except (TypeError, ValueError):
            raise UnityGymException(
                f"Behaviour {self._name!r} takes actions from {self.space}, but was given {action!r:.200}."
            ) from None
        for number, branch in enumerate(self._slices):
            if not legal[branch.start + choices[number]]:
                choices[number] = int(legal[branch].argmax())
                self._warn(
                    "masked",
                    f"Behaviour {self._name!r} was given a choice that the game has masked. The first legal one is "
                    'sent in place of any such. To choose well, obey info["action_mask"].',
                )
        return values, choices

    def _choice_space(self) -> spaces.Space:
        if not self._one_choice:
            return spaces.MultiDiscrete(list(self._branches))
        if (count := math.prod(self._branches)) > MAX_FLAT_CHOICES:
            raise UnityGymException(
                f"The branches of {self._name!r} make {count:,} combinations, over the limit of "
                f"{MAX_FLAT_CHOICES:,}. Leave out flatten_branched."
            )
        return spaces.Discrete(count)

    def _split(self, action: Any) -> tuple[np.ndarray, list[int]]:
        """Raises TypeError or ValueError if it is no action. As in Unity, values may lie outside [-1, 1]."""
        if self._size and self._branches:
            continuous, discrete = action
        else:
            continuous, discrete = (action, ()) if self._size else ((), action)
        values = np.asarray(continuous, np.float32).reshape(self._size)
        given = np.asarray(discrete).ravel().tolist()
        sizes = [math.prod(self._branches)] if self._one_choice else self._branches
        in_range = all(0 <= choice < size and choice % 1 == 0 for choice, size in zip(given, sizes, strict=True))
        if not (in_range and math.isfinite(sum(values.tolist()))):
            raise ValueError
        if len(given) < len(self._branches):
            given = np.unravel_index(int(given[0]), self._branches)
        return values, list(map(int, given))
