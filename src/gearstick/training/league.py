"""Self-play across the behaviours of a run: whose turn it is to learn, and the ratings (Elo 1978)."""

import logging

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.training.learner import Learner
from gearstick.training.self_play import SelfPlay

logger = logging.getLogger(__name__)

# The games of one tick are rated together. Beyond this many, full steps would overshoot.
_MOST_GAMES_AT_ONCE = 256
_GAMES_TO_JUDGE_REWARDS = 100


def expected_score(rating: float, opponent_rating: float) -> float:
    return 1 / (1 + 10 ** ((opponent_rating - rating) / 400))


class League:
    """One team learns at a time: the first one seen, and then each in turn."""

    def __init__(self) -> None:
        self.sides: dict[Learner, SelfPlay] = {}
        self.teams: dict[int, list[Learner]] = {}  # who has been seen to play for each
        self.learning_team: int | None = None
        self._turn = 0
        self._joined_at: dict[Learner, int] = {}
        self._waited = 0  # opponents' steps while the learning team has not been seen
        self._results = np.zeros((2, 2))  # [opponents, learners] × [points, games]
        self._warned: set[str] = set()

    def join(self, learner: Learner, side: SelfPlay) -> None:
        self.sides[learner], self._joined_at[learner] = side, learner.steps
        # Behaviours may have been saved at different times.
        if side.learning_team is not None and (self.learning_team is None or side.turn > self._turn):
            self.learning_team, self._turn = side.learning_team, side.turn
        self._announce()

    def enter(self, learner: Learner, team: int) -> None:
        """Call it before `learner` acts for `team`."""
        if learner not in self.teams.setdefault(team, []):
            self.teams[team].append(learner)
        if self.learning_team is None:
            self.learning_team = team
            self._announce()

    def rate(self, learner: Learner, team: int, episodes: Episodes) -> None:
        """A game is won, drawn or lost by the sign of its last reward. One that was cut short does not count."""
        endings = episodes.endings
        assert endings.terminated is not None
        reward = endings.reward if endings.group_reward is None else endings.reward + endings.group_reward
        points = (np.sign(reward[endings.terminated & episodes.group_over]) + 1) / 2
        if not len(points):
            return
        self._check_rewards(team == self.learning_team, points)
        opponents = [
            self.sides[rival].opponent(other).snapshot
            for other, rivals in self.teams.items()
            for rival in rivals
            if other != team == self.learning_team
        ]
        if opponents and learner.learning:
            own = self.sides[learner].latest
            expected = expected_score(own.rating, sum(rival.rating for rival in opponents) / len(opponents))
            change = (float(points.mean()) - expected) * min(len(points), _MOST_GAMES_AT_ONCE)
            own.rating += change
            for rival in opponents:
                rival.rating -= change / len(opponents)

    def advance(self) -> bool:
        """Snapshots, swaps and team changes, where they are due. Returns whether to reset the environments."""
        if not any(learner.learning for learner in self.sides):
            for side in self.sides.values():
                side.play_latest()
            return False
        for learner, side in self.sides.items():
            if self.learning_team not in self.teams:
                self._waited += side.opponent_steps
                side.opponent_steps = 0
            if len(self.teams) == 1 and learner.steps > self._joined_at[learner] + side.settings.swap_steps:
                self._warn("self_play has no effect, as every agent is on one team. Give opponents another team id.")
            side.advance(learner.steps)
        return self._turn_is_over() and self._change_team()

    def _turn_is_over(self) -> bool:
        if self.learning_team not in self.teams:  # The team of a resumed run may no longer exist.
            return self._waited > max(side.settings.team_change for side in self.sides.values())
        playing = {learner: self.sides[learner] for learner in self.teams[self.learning_team] if _goes_on(learner)}
        return not playing or any(
            learner.steps - side.turn_began >= side.settings.team_change for learner, side in playing.items()
        )

    def _change_team(self) -> bool:
        order = sorted(team for team, learners in self.teams.items() if any(map(_goes_on, learners)))
        if not order or order == [self.learning_team]:
            return False
        assert self.learning_team is not None
        self.learning_team = next((team for team in order if team > self.learning_team), order[0])
        self._turn += 1
        for learner, side in self.sides.items():
            side.turn_began = learner.steps
            side.swap()
        self._announce()
        return any(side.settings.reset_on_team_change for side in self.sides.values())

    def _announce(self) -> None:
        for learner, side in self.sides.items():
            side.learning_team, side.turn = self.learning_team, self._turn
            learner.assign_roles()

    def _check_rewards(self, learning: bool, points: np.ndarray) -> None:
        self._results[int(learning)] += points.sum(), len(points)
        total, games = self._results.T
        if games.min() >= _GAMES_TO_JUDGE_REWARDS:
            if abs((total / games).sum() - 1) > 0.25:
                self._warn(
                    "The teams' results do not mirror each other, so Elo will drift. A game counts as won if its "
                    "last reward is positive, as lost if that is negative, and as drawn if it is 0. "
                    "End each game with such a reward."
                )
            self._results[:] = 0

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)


def _goes_on(learner: Learner) -> bool:
    return learner.learning and not learner.finished
