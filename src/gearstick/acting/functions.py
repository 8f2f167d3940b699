"""A user's function that chooses actions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gearstick.core import ActionTuple, SpaceError, Steps
from gearstick.demos.recording import forbidden_choices
from gearstick.envs import Codec
from gearstick.spaces.obeying import check_obeyed


def accepts(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    """Whether `function` can be called like this."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


def legal_action(codec: Codec, value: Any, steps: Steps) -> ActionTuple:
    """The action `value` of the one agent in `steps`, checked against its mask and rules, and clipped to its bounds."""
    action, layout = codec.actions.encode([value]), codec.spec.layout
    low = layout.widest[0][None] if steps.low is None else steps.low
    high = layout.widest[1][None] if steps.high is None else steps.high
    if rules := codec.actions.rules:
        continuous = np.clip(action.continuous, *rules.bounds_after(action.discrete, low, high))
        check_obeyed(rules, action.discrete, continuous, steps.mask)
        return ActionTuple(continuous, action.discrete)
    if steps.mask is not None and (forbidden := forbidden_choices(layout, action.discrete, steps.mask)[0]).any():
        raise SpaceError(f"the mask rules out that {layout.branches[forbidden.argmax()].name}. Obey the mask.")
    return ActionTuple(np.clip(action.continuous, low, high), action.discrete)
