"""The questions of a run. All its behaviours share one adviser, and one budget."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from gearstick.core import ActionTuple, Steps, Stream
from gearstick.envs import CodecEnv
from gearstick.training.advice.adviser import Adviser, Question
from gearstick.training.interrupt import Interrupt


class Questions:
    def __init__(self, adviser: Adviser, env: CodecEnv, interrupt: Interrupt) -> None:
        self.adviser, self._env, self._interrupt = adviser, env, interrupt
        self.asked = 0
        self.on_wait: Callable[[float], None] = lambda seconds: None

    def may_ask(self, budget: int) -> bool:
        return self.asked < budget and not (self.adviser.has_left or self._interrupt())

    def put(self, stream: Stream, row: int, state: Steps, proposal: Any, budget: int, step: int) -> ActionTuple | None:
        """Ask about the agent in this `row` of the stream's deciding ones. Ctrl-C counts as no answer."""
        self.asked += 1
        if (original := self._env.original(stream, row)) is None:
            return None
        question = Question(original, proposal, self._env.codecs[stream.behavior], state, self.asked, budget, step)
        action, began = None, perf_counter()
        with self._interrupt.breaking_in():
            action = self.adviser.answer(question)
        self.on_wait(perf_counter() - began)
        return action
