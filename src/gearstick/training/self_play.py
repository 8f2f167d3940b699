"""One behaviour's side of self-play: its earlier policies, their ratings, and which of them plays for which team."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from gearstick.acting.actor import Actor
from gearstick.algorithms import BaseAlgorithm, Context, policy_actor
from gearstick.experience import with_prefix
from gearstick.settings import BehaviorSettings
from gearstick.storage.checkpoints import SavedBehavior

_COUNTERS = ("learning_team", "turn", "turn_began", "saved_at", "opponent_steps")


def self_play_defaults(steps: int) -> dict[str, Any]:
    """What `train` puts beneath the user's `self_play` block."""
    return {
        "save_steps": max(steps // 20, 1),
        "window": 20,
        "team_change": max(steps // 400, 1),
        "swap_steps": max(steps // 1000, 1),
        "play_against_latest_model_ratio": 0.2,
        "reset_on_team_change": False,
    }


@dataclass(eq=False)
class Snapshot:
    weights: dict[str, Tensor]
    rating: float


@dataclass
class Opponent:
    """What plays for a team while another learns. It holds the weights of `snapshot`."""

    actor: Actor
    snapshot: Snapshot

    def become(self, snapshot: Snapshot) -> None:
        self.actor.policy.load_state_dict(snapshot.weights)
        self.snapshot = snapshot


class SelfPlay:
    """`learning_team` acts with the policy in training, and only its rows are kept. Others act by `opponents`."""

    def __init__(self, algorithm: BaseAlgorithm, settings: BehaviorSettings, context: Context) -> None:
        assert settings.self_play is not None
        self.settings = settings.self_play
        self.latest = Snapshot(algorithm.policy.state_dict(), self.settings.initial_elo)  # the live tensors
        self.pool: deque[Snapshot] = deque(maxlen=self.settings.window)
        self.opponents: dict[int, Opponent] = {}
        self.learning_team: int | None = None
        self.turn = 0  # team changes so far
        self.turn_began = self.saved_at = 0  # in the learner's steps
        self.opponent_steps = 0  # since the last swap
        deterministic = settings.network_settings.deterministic
        self._make_actor = partial(policy_actor, algorithm.policy.spec, settings, context, deterministic=deterministic)
        self._rng = context.rng

    def opponent(self, team: int) -> Opponent:
        if team not in self.opponents:
            self.opponents[team] = Opponent(self._make_actor(), self.latest)
            self.opponents[team].become(self._draw())
        return self.opponents[team]

    def advance(self, steps: int) -> None:
        """Take a snapshot and swap the opponents, where that is due."""
        if not self.pool or steps - self.saved_at >= self.settings.save_steps:
            self.pool.append(Snapshot({name: x.clone() for name, x in self.latest.weights.items()}, self.latest.rating))
            self.saved_at = steps
        if self.opponent_steps >= self.settings.swap_steps:
            self.swap()

    def swap(self) -> None:
        self.opponent_steps = 0
        for opponent in self.opponents.values():
            opponent.become(self._draw())

    def play_latest(self) -> None:
        """Every team plays the current policy."""
        for opponent in self.opponents.values():
            if opponent.snapshot is not self.latest:
                opponent.become(self.latest)

    def save(self, saved: SavedBehavior) -> None:
        state = {name: getattr(self, name) for name in _COUNTERS}
        saved.state["self_play"] = state | {"elo": self.latest.rating, "ratings": [old.rating for old in self.pool]}
        for index, old in enumerate(self.pool):
            saved.tensors |= {f"self_play.{index}.{name}": x for name, x in old.weights.items()}

    def resume(self, saved: SavedBehavior) -> None:
        state: Mapping[str, Any] | None = saved.state.get("self_play")
        if state is None:  # Self-play is new in this run.
            self.turn_began = self.saved_at = saved.steps
            return
        for name in _COUNTERS:
            setattr(self, name, state[name])
        self.latest.rating = state["elo"]
        for index, rating in enumerate(state["ratings"]):
            self.pool.append(Snapshot(with_prefix(saved.tensors, f"self_play.{index}."), rating))

    def _draw(self) -> Snapshot:
        if not self.pool or self._rng.random() < self.settings.play_against_latest_model_ratio:
            return self.latest
        return self.pool[self._rng.integers(len(self.pool))]
