"""One behaviour's advice. It changes the rows that the collector has stored, so that they hold what was really done."""

import hashlib
import logging
import math
from functools import cached_property
from typing import Any

import numpy as np

from gearstick.acting.collector import Collector
from gearstick.algorithms import BaseAlgorithm, Context, Metrics
from gearstick.algorithms.off_policy import TwinCritics, TwinValues
from gearstick.core import ActionTuple, ConfigError, Report, SpaceError, Steps, Stream
from gearstick.envs import Codec
from gearstick.experience import NO_ROW, Replay
from gearstick.experience.replay import row_bytes
from gearstick.imitation.demonstrations import raw_values
from gearstick.settings.advice import MOST_ADVICE, AdviceSettings
from gearstick.training.advice.adviser import Complaints, legal_advice
from gearstick.training.advice.answers import SavedAnswers
from gearstick.training.advice.doubt import Doubt
from gearstick.training.advice.fading import Fading
from gearstick.training.advice.lessons import Lessons
from gearstick.training.advice.questions import Questions

logger = logging.getLogger(__name__)

# Unless it is set, the share of steps that are asked about spends the budget over this part of the run.
_ASKING_PART, _LARGEST_ASK_SHARE = 0.1, 0.25
_FADING_PART = 0.2
# Without replay, the agent steps for each gradient step on advice.
_STEPS_PER_LESSON = 16
_MOST_BYTES = 2**31


def obstacle(algorithm: BaseAlgorithm, method: str) -> str:
    """Why `algorithm` cannot learn from advice; empty if it can."""
    settings = algorithm.settings
    name, h = settings.trainer_type, settings.hyperparameters
    if settings.network_settings.memory:
        return "A network with memory cannot learn from single steps of advice. Remove network_settings.memory."
    if method == "qdp" and not isinstance(algorithm, TwinCritics):
        return f"advice.method qdp teaches twin critics, which {name} does not have. Use 'sac' or 'td3'."
    if h.searches:
        return f"{name} learns from its own search, and takes no advice. Use 'sac'."
    return ""


class Advice:
    """Every learner in a Gymnasium or PettingZoo environment has one, since a person may take over at any step."""

    def __init__(
        self,
        behavior: str,
        algorithm: BaseAlgorithm,
        context: Context,
        codec: Codec,
        questions: Questions | None,
        saved: SavedAnswers | None,
    ) -> None:
        self._behavior, self._algorithm, self._context, self._codec = behavior, algorithm, context, codec
        self._questions, self._saved = questions, saved
        self._is_wanted = algorithm.settings.advice is not None
        self._settings = algorithm.settings.advice or AdviceSettings()
        self._obstacle = obstacle(algorithm, self._settings.method)
        self._most = min(MOST_ADVICE, _MOST_BYTES // (2 * row_bytes(codec.spec)))
        self._replay = algorithm.experience if isinstance(algorithm.experience, Replay) else None
        self.asked = self.given = 0
        self.doubt: Doubt | None = None  # while there are questions to ask
        max_steps = algorithm.settings.max_steps
        self._fading = Fading(self._settings.fade_steps or _FADING_PART * max_steps, max_steps)
        self._learned_at = 0  # in agent steps
        self._known: dict[bytes, ActionTuple | None] = {}  # answers that need not be asked for, by state
        self._complain = Complaints()
        if self._is_wanted:
            self._check()

    def _check(self) -> None:
        algorithm, settings = self._algorithm, self._settings
        if self._obstacle:
            raise ConfigError(self._obstacle)
        can_doubt = isinstance(algorithm, TwinValues) or algorithm.settings.hyperparameters.learns_std
        if self._questions and not (can_doubt or settings.method == "random"):
            raise ConfigError(
                f"{algorithm.settings.trainer_type} cannot tell when it is unsure. "
                "Set advice.method to random, or use 'sac'."
            )
        if self._questions and settings.budget > self._most:
            raise ConfigError(
                f"advice.budget is {settings.budget:,}, but at most {self._most:,} answers about observations "
                "of this size are kept. Lower it."
            )
        if self._saved:
            self._saved.check_free()

    @cached_property
    def _lessons(self) -> Lessons:
        return Lessons(self._algorithm, self._settings, self._context)

    @property
    def counts(self) -> Metrics:
        """Since the run began."""
        return {"advice/asked": self.asked, "advice/given": self.given} if self._is_wanted or self.given else {}

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        rows = self._replay.favoured.tolist() if self._replay and self._replay.saved else []
        fading = [self._fading.weight, self._fading.amount]
        return {"asked": self.asked, "given": self.given, "fading": fading, "rows": rows}

    def begin(self, steps: int, state: dict[str, Any]) -> None:
        """Take up what a checkpoint's `state` and the folder hold. After a kill the folder knows more."""
        self.asked, self.given = state.get("asked", 0), state.get("given", 0)
        self._fading.weight, self._fading.amount = state.get("fading", (0.0, 0.0))
        self._fading.step = self._learned_at = steps
        if self._replay:
            rows = [row for row in state.get("rows", []) if row in self._replay.table.loaded]
            self._replay.favoured = np.array(rows, np.int64)
            self._replay.favoured_share = 0.0 if self._settings.method == "qdp" else self._settings.replay_share
        if self._saved:
            self.asked = max(self.asked, self._saved.read_asked())
            self._recall(steps)
        if self._questions:
            self._questions.asked += self.asked
        elif 0 < self.asked < self._settings.budget:
            left = self._settings.budget - self.asked
            logger.warning("The run has %s questions left, but nobody to ask. Name the `adviser=` again.", f"{left:,}")

    def _recall(self, steps: int) -> None:
        assert self._saved is not None
        if (recording := self._saved.read(self._codec.spec)) is None:
            return
        (rows,) = recording.decided.nonzero()
        ids = np.arange(len(recording))
        states = Steps(ids, recording.obs, recording.reward, None, recording.mask, recording.low, recording.high)
        states, actions = states.select(rows), ActionTuple(recording.continuous[rows], recording.discrete[rows])
        if not self._obstacle:
            self._lessons.add(states, actions.discrete, self._raw(states, actions))
        if self._questions:
            # The steps since the checkpoint are played again, and may lead to the same questions.
            for i in range(0 if self._questions.adviser.is_person else self.given, len(rows)):
                one = slice(i, i + 1)
                self._known[_key(states.select(one))] = ActionTuple(actions.continuous[one], actions.discrete[one])
        for _ in range(self.given, len(rows)):
            self.given += 1
            self._fading.refresh(steps)

    def note_takeovers(self, collector: Collector, report: Report, steps: int) -> None:
        """Call it before the collector sees the `report`, while the steps that it tells of are still open."""
        if (table := collector.table) is None:
            return
        seen: set[int] = set()  # An agent that has ended and begun anew tells of its last step only once.
        for half in filter(None, report):
            if half.intervened is not None and half.intervention is not None:
                slots, known = collector.agents.find(half.agent_id)
                for i in np.flatnonzero(half.intervened & known):
                    if half.agent_id[i] not in seen and collector.agents.row[slots[i]] >= table.start:
                        self._take_over(collector, slots[i], half.intervention[i], steps)
            seen.update(half.agent_id.tolist())

    def _take_over(self, collector: Collector, slot: int, columns: np.ndarray, steps: int) -> None:
        if np.isnan(columns).any():
            collector.agents.row[slot] = NO_ROW
            return
        state = self._state_at(collector.agents.row[slot])
        discrete, continuous = np.split(columns[None], [len(self._codec.spec.layout.branches)], 1)
        try:
            action = legal_advice(self._codec, ActionTuple(continuous, discrete), state)
        except SpaceError as error:
            self._complain(f'At step {steps:,} info["intervene_action"] is illegal, and not learned from: {error}')
            collector.agents.row[slot] = NO_ROW
            return
        if self._obstacle and not self.given:
            logger.warning("A person has taken over, but is not imitated. %s", self._obstacle)
        self._keep(state, action, steps)
        self._store(collector, slot, state, action)

    def ask(self, collector: Collector, team: int, deciding: Steps, actions: ActionTuple, steps: int) -> None:
        """Where the learner is unsure of the `actions` that it has just chosen, put the adviser's in their place."""
        questions, agents = self._questions, collector.agents
        if collector.table is None:
            return
        assert self.doubt and questions
        slots, _ = agents.find(deciding.agent_id)
        for i in np.flatnonzero(self.doubt.unsure(agents.row[slots], agents.score[slots])):
            if not questions.may_ask(self._settings.budget):
                self.doubt = None
                return
            state, proposal = self._state_at(agents.row[slots[i]]), (actions.discrete[i], actions.continuous[i])
            if (key := _key(state)) in self._known:
                action = self._known[key] if questions.adviser.is_person else self._known.pop(key)
                action = action if self._fading.weight else None
            else:
                action = self._put_question(Stream(self._behavior, team), int(i), state, proposal, steps)
                if questions.adviser.is_person:
                    self._known[key] = action
            if action is not None:
                actions.discrete[i], actions.continuous[i] = action.discrete[0], action.continuous[0]
                self._store(collector, slots[i], state, action)

    def _put_question(self, stream: Stream, row: int, state: Steps, proposal: Any, steps: int) -> ActionTuple | None:
        assert self._questions is not None
        self.asked += 1
        if self._saved:
            self._saved.write_asked(self.asked)
        value = self._codec.actions.value(*proposal)
        action = self._questions.put(stream, row, state, value, self._settings.budget, steps)
        if action is not None:
            self._keep(state, action, steps)
        return action

    def _keep(self, state: Steps, action: ActionTuple, steps: int) -> None:
        """Save new advice, and learn from it from now on."""
        self.given += 1
        self._fading.refresh(steps)
        if self.given == self._most + 1:
            logger.warning("Only the first %s advised steps are saved and imitated.", f"{self._most:,}")
        if self.given > self._most:
            return
        if self._saved:
            self._saved.write(state, action)
        if not self._obstacle:
            self._lessons.add(state, action.discrete, self._raw(state, action))

    def _store(self, collector: Collector, slot: int, state: Steps, action: ActionTuple) -> None:
        """Put `action` into the open row of the agent in `slot`."""
        table, row = self._algorithm.table, collector.agents.row[slot]
        table.columns["discrete"][row % table.capacity] = action.discrete[0]
        table.columns["continuous"][row % table.capacity] = self._raw(state, action)[0]
        if self._replay is None:
            # The policy did not draw it, so this step is left open. The one before bootstraps, as at a time limit.
            collector.agents.row[slot] = NO_ROW
        elif not self._obstacle:
            self._replay.favoured = np.append(self._replay.favoured, row)

    def learn(self, steps: int) -> Metrics:
        """Called after each of the algorithm's updates. Questions wait for the first, as doubt needs learning."""
        questions, settings = self._questions, self._settings
        if questions and not self.doubt and questions.may_ask(settings.budget):
            share = settings.ask_share or self._usual_share(settings.budget - questions.asked, steps)
            self.doubt = Doubt(self._algorithm, settings, share, self._context)
        elapsed, self._learned_at = steps - self._learned_at, steps
        return self._teach(elapsed, steps) if self._fading.weight and not self._obstacle else {}

    def _teach(self, elapsed: int, steps: int) -> Metrics:
        algorithm, settings, fading = self._algorithm, self._settings, self._fading
        fading.advance(steps)
        if isinstance(algorithm, TwinCritics) and settings.method != "qdp" and settings.strength:
            algorithm.policy_pace = fading.policy_pace
        metrics = {"advice/weight": fading.weight}
        if len(self._lessons):
            h = algorithm.settings.hyperparameters
            count = max(math.ceil(elapsed / getattr(h, "steps_per_update", _STEPS_PER_LESSON)), 1)
            rate = fading.weight * settings.strength * h.learning_rate
            metrics[f"advice/{self._lessons.name}"] = self._lessons.learn(count, rate)
        return metrics

    def _usual_share(self, questions: int, steps: int) -> float:
        steps_left = max(self._algorithm.settings.max_steps - steps, 1)
        return min(questions / (_ASKING_PART * steps_left), _LARGEST_ASK_SHARE)

    def _state_at(self, row: int) -> Steps:
        table, rows = self._algorithm.table, np.array([row])
        obs = tuple(table.get(f"obs.{i}", rows) for i in range(len(self._codec.spec.observation_specs)))
        limits = table.gather([name for name in ("mask", "low", "high") if name in table.columns], rows)
        return Steps(np.zeros(1, np.int64), obs, np.zeros(1, np.float32), **limits)

    def _raw(self, states: Steps, actions: ActionTuple) -> np.ndarray:
        """The samples that the policy would turn into these values."""
        sides = [side[None].repeat(len(states), 0) for side in self._codec.spec.layout.widest]
        if states.low is not None and states.high is not None:
            sides = [states.low, states.high]
        if rules := self._codec.actions.rules:
            sides = rules.bounds_after(actions.discrete, *sides)
        return raw_values(self._algorithm.policy, actions.continuous, *sides)


def _key(state: Steps) -> bytes:
    columns = (*state.obs, state.mask, state.low, state.high)
    return hashlib.sha256(b"".join(column.tobytes() for column in columns if column is not None)).digest()
