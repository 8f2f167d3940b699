"""Who is asked, and what makes an answer legal."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gearstick.acting.functions import accepts, legal_action
from gearstick.core import ActionTuple, SpaceError, Steps
from gearstick.envs import Codec
from gearstick.envs.adapter import Original

logger = logging.getLogger(__name__)

_BOUNDS_TOLERANCE = 1e-5
_MOST_WARNINGS = 3


class Question(NamedTuple):
    """What one agent should do now."""

    original: Original
    proposal: Any  # a value of the action space
    codec: Codec
    state: Steps  # of this agent alone
    number: int
    budget: int
    step: int


class Adviser:
    is_person = False
    has_left = False

    def answer(self, question: Question) -> ActionTuple | None:
        """A legal action, or None to leave the agent to its proposal."""
        raise NotImplementedError


class Function(Adviser):
    """A user's `function(obs, info, proposal)`. An illegal answer is skipped."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_name = function, accepts(function, None, None, None, name=None)
        self._complain = Complaints()

    def answer(self, question: Question) -> ActionTuple | None:
        obs, info, name = question.original
        keywords = {"name": name} if self._takes_name and name is not None else {}
        if (value := self._function(obs, info, question.proposal, **keywords)) is None:
            return None
        try:
            return legal_advice(question.codec, question.codec.actions.encode([value]), question.state)
        except SpaceError as error:
            self._complain(f"At step {question.step:,} the adviser's answer {value!r:.80} is skipped: {error}")
            return None


class Complaints:
    """Warns of the first few illegal actions."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, message: str) -> None:
        self._count += 1
        if self._count <= _MOST_WARNINGS:
            logger.warning("%s%s", message, " Any more go unreported." * (self._count == _MOST_WARNINGS))


def legal_advice(codec: Codec, wanted: ActionTuple, state: Steps) -> ActionTuple:
    """The action of the one agent in `state`. Raises `SpaceError` unless it keeps to mask, rules and bounds."""
    layout = codec.spec.layout
    legal = legal_action(codec, codec.actions.value(wanted.discrete[0], wanted.continuous[0]), state)
    is_near = np.isclose(wanted.continuous, legal.continuous, _BOUNDS_TOLERANCE, _BOUNDS_TOLERANCE)
    if (clipped := ~is_near & layout.in_force(legal.discrete)[1]).any():
        at = clipped.argmax()
        raise SpaceError(
            f"{layout.dimensions[at].name} is {wanted.continuous[0, at]:g}, "
            f"but the nearest legal value is {legal.continuous[0, at]:g}. Keep within the bounds."
        )
    return legal
