"""Goal (Masson et al. 2016): dribble a ball and shoot it past a keeper.

Points are complex numbers. Each tick depends on the last, so a step costs as many NumPy calls as its longest
copy needs: what only a kick or a bounce can change is kept until one does, and finished copies leave the batch.
"""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from gearstick.tasks import canvas
from gearstick.tasks.task import Outcome, Task, interval

KICK_TO = 0
PLAYER, KEEPER, BALL = range(3)
RADIUS = np.array([0.9, 0.9, 0.4])
DECAY = np.array([[0.4], [0.4], [0.94]], np.complex128)
PAIRS = ((PLAYER, KEEPER), (PLAYER, BALL), (KEEPER, BALL))
FIRST, SECOND = np.array(PAIRS).T
TOUCHING = (RADIUS[FIRST] + RADIUS[SECOND]).tolist()

GOAL_LINE, TOUCHLINE, POST, NET_DEPTH = 20.0, 15.0, 7.01, 2.44
KICK_RANGE, CATCH_RANGE = 1.6, 2.0
# While each of `PAIRS` is further apart than this, there is no kick, catch or bounce.
NEAR = np.array([[TOUCHING[0]], [KICK_RANGE], [CATCH_RANGE]])
BALL_DRAG = 0.06  # A free ball rolls velocity / BALL_DRAG further.
TURN_FROM = np.pi / 8
HORIZON = 100

Noise = Iterator[tuple[np.ndarray, np.ndarray]]


class Goal(Task):
    """position, velocity: (3, N) for the player, keeper and ball. heading: (2, N) for the first two."""

    render_fps = 2  # A frame shows a whole dribble or shot.

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs)
        kick_to = spaces.Box(np.array([0, -TOUCHLINE], np.float32), np.array([40, TOUCHLINE], np.float32))
        self.action_space = spaces.OneOf([kick_to, interval(-POST, POST), interval(-POST, POST)])
        self.observation_space = spaces.Box(-np.inf, np.inf, (14,), np.float64)
        self.position, self.velocity, self.position_before = np.zeros((3, 3, num_envs), np.complex128)
        self.heading = np.zeros((2, num_envs))

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        player = 1j * rng.uniform(-TOUCHLINE, TOUCHLINE, len(rows))
        facing = np.angle(GOAL_LINE - player)
        ball = player + (KICK_RANGE - 1e-12) * np.exp(1j * facing)
        keeper = 14.5 + 5.5j * ball.imag / (GOAL_LINE - ball.real)
        self.position[:, rows] = self.position_before[:, rows] = player, keeper, ball
        self.velocity[:, rows] = 0
        self.heading[:, rows] = facing, np.angle(ball - keeper)

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        dribbling = choice == KICK_TO
        # The original aims a kick-to at (x, x) and ignores y. Published scores depend on that.
        aim = np.where(dribbling, parameter.clip(0, 40) * (1 + 1j), 20.4 + 1j * parameter.clip(-POST, POST))
        self.position_before = self.position.copy()
        out_of_time = self.steps >= HORIZON
        self._play(np.flatnonzero(~out_of_time), aim, dribbling, rng)

        ball = self.position[BALL]
        terminated = out_of_time | (np.abs(ball - self.position[KEEPER]) < CATCH_RANGE) | _is_out(ball)
        wide = np.maximum(np.abs(ball.imag) - POST, 0)
        success = (ball.real >= GOAL_LINE) & (ball.real <= GOAL_LINE + NET_DEPTH) & (wide == 0)
        # Behind the line, the original measures both sides from the upper post.
        behind = np.where(wide > 0, np.abs(ball.imag - POST), 0)
        miss = np.where(ball.real < GOAL_LINE, np.hypot(GOAL_LINE - ball.real, wide), behind)
        return Outcome(np.where(success, 50, np.where(terminated, -miss, 0)), terminated, success)

    def _play(self, rows: np.ndarray, aim: np.ndarray, dribbling: np.ndarray, rng: np.random.Generator) -> None:
        """Tick until each of `rows` has a dead ball, or is dribbling and has caught up with it."""
        noise = _noise(rng, len(rows))
        while len(rows):
            play = _Play(self.position.take(rows, 1), self.velocity.take(rows, 1), self.heading.take(rows, 1))
            finished = play.until_one_finishes(aim[rows], dribbling[rows], noise)
            self.position[:, rows] = play.position
            self.velocity[:, rows] = play.velocity
            self.heading[:, rows] = play.heading
            rows = rows[~finished]

    def observe(self) -> np.ndarray:
        columns = np.zeros((3, 5, len(self.rows)))
        columns[:, 0], columns[:, 1] = self.position.real, self.position.imag
        columns[:, 2], columns[:, 3] = self.velocity.real, self.velocity.imag
        columns[:BALL, 4] = self.heading
        return columns.reshape(15, -1)[:14].T.copy()  # The ball has no heading.

    def draw(self, row: int) -> np.ndarray:
        picture = canvas.Canvas(-4 - 16j, 28 + 16j, width=400)
        picture.box(-15j, GOAL_LINE + 30j, canvas.TARGET_AREA)
        picture.line([-15j, 20 - 15j, 20 + 15j, 15j, -15j], canvas.TARGET)
        picture.line([20 - 9j, 14.5 - 9j, 14.5 + 9j, 20 + 9j], "white")
        net = GOAL_LINE + np.array([-1j, -1j, 1j, 1j]) * POST + np.array([0, 1, 1, 0]) * NET_DEPTH
        picture.line(net, canvas.GROUND, pixels=4)
        player, keeper, ball = self.position[:, row]
        picture.line([self.position_before[BALL, row], ball], canvas.TRAIL, pixels=3)
        picture.body(player, RADIUS[PLAYER], self.heading[PLAYER, row], canvas.AGENT)
        picture.body(keeper, RADIUS[KEEPER], self.heading[KEEPER, row], canvas.RIVAL)
        picture.disc(ball, RADIUS[BALL] + 0.1, canvas.GROUND)
        picture.disc(ball, RADIUS[BALL] - 0.05, "white")
        return picture.frame()


class _Play:
    """The copies that are still ticking. The arrays are as in `Goal`, and change in place."""

    def __init__(self, position: np.ndarray, velocity: np.ndarray, heading: np.ndarray) -> None:
        self.position, self.velocity, self.heading = position, velocity, heading
        self._force = np.full(heading.shape, 0.06, np.complex128)  # How hard the player and the keeper run.
        self._follow_ball()

    def until_one_finishes(self, aim: np.ndarray, dribbling: np.ndarray, noise: Noise) -> np.ndarray:
        """Tick until a ball is dead, or a dribbler has caught up with it. Returns in which copies."""
        position, velocity = self.position, self.velocity
        ball, count = position[BALL], len(aim)
        decay, near = DECAY.repeat(count, 1), NEAR.repeat(count, 1)  # Broadcasting is slow.
        nobody = np.zeros(count, bool)
        in_reach = np.abs(ball - position[PLAYER]) <= KICK_RANGE
        while True:
            wobble, jitter = next(noise)
            self._act(aim, in_reach, wobble[:, :count], jitter[:, :count])
            position += velocity
            velocity *= decay
            gaps, in_reach = _gaps(position), nobody
            close = gaps <= near
            if np.count_nonzero(close):
                gaps = self._collide(gaps)
                close = gaps <= near
            if np.count_nonzero(close[1:]):  # Someone is at a ball.
                in_reach = close[1]
                caught_up = in_reach & dribbling & (np.abs(velocity[BALL]) <= 0.1)
                finished = caught_up | (gaps[2] < CATCH_RANGE) | _is_out(ball)
            elif self._rolling_out:
                finished = _is_out(ball)
            else:
                continue
            if np.count_nonzero(finished):
                return finished

    def _act(self, aim: np.ndarray, kicking: np.ndarray, wobble: np.ndarray, jitter: np.ndarray) -> None:
        """The player kicks, turns or runs, and then the keeper runs."""
        position, heading = self.position, self.heading
        running = self.velocity[:BALL]
        speed = np.abs(running)
        to_ball = position[BALL] - position[PLAYER]
        bearing = np.arctan2(to_ball.imag, to_ball.real) - heading[PLAYER]
        off_course = np.abs(bearing)
        # Mostly every player is chasing its ball, and is on course.
        busy = None
        kicks = np.count_nonzero(kicking)
        if kicks or off_course[off_course.argmax()] >= TURN_FROM:
            bearing = (bearing + np.pi) % (2 * np.pi) - np.pi
            off_course = np.abs(bearing)
            busy = turning = off_course >= TURN_FROM
            if kicks:
                strength = 1 - off_course / (4 * np.pi) - np.abs(to_ball) / 6.4
                self._kick(aim, kicking, strength, wobble[PLAYER], jitter[PLAYER])
                busy, turning = turning | kicking, turning & ~kicking
            heading[PLAYER] += turning * bearing / (1.0 + 5.0 * speed[PLAYER])

        course = self._resting_place - position[KEEPER]
        if self._shot is not None:
            course -= self._shot * (course * self._shot.conj()).real  # Square to the ball's line.
        np.arctan2(course.imag, course.real, out=heading[KEEPER])

        # Neither is ever fast enough for its speed cap to matter.
        stride = self._force * np.exp(heading * wobble) + speed * jitter
        if busy is not None:
            stride[PLAYER][busy] = 0.0
        running += stride

    def _kick(
        self, aim: np.ndarray, kicking: np.ndarray, strength: np.ndarray, wobble: np.ndarray, jitter: np.ndarray
    ) -> None:
        velocity = self.velocity[BALL]
        wanted = BALL_DRAG * (aim - self.position[PLAYER]) - velocity
        power = np.minimum(np.abs(wanted), 2.7 * strength)
        # The ball is half as noisy as the players.
        direction = np.exp(np.arctan2(wanted.imag, wanted.real) * (0.5 * (1j + wobble)))
        kick = power * direction + 0.5 * np.abs(velocity) * jitter
        np.copyto(velocity, _capped(velocity + _capped(kick)), where=kicking)
        self._follow_ball()

    def _follow_ball(self) -> None:
        """Work out what stays true for as long as every ball rolls freely."""
        ball, velocity = self.position[BALL], self.velocity[BALL]
        self._resting_place = ball + velocity / BALL_DRAG
        self._rolling_out = np.count_nonzero(_is_out(self._resting_place))
        self._shot = None  # The direction of each ball that the keeper dives for, and 0 for the others.
        self._force[KEEPER] = 0.048
        diving = self._resting_place.real > GOAL_LINE
        if np.count_nonzero(diving):
            shot = np.where(diving, velocity, 1.0)
            crossing = ball.imag + (GOAL_LINE - ball.real) * shot.imag / shot.real
            diving &= (shot.imag != 0.0) & (np.abs(crossing) <= POST + 2)
            self._shot = diving * shot / np.abs(shot)
            self._force[KEEPER][diving] = 0.12

    def _collide(self, gaps: np.ndarray) -> np.ndarray:
        """Part and bounce the bodies that overlap. Returns the `gaps` afterwards."""
        position, velocity = self.position, self.velocity
        for pair, ((first, second), touching) in enumerate(zip(PAIRS, TOUCHING, strict=True)):
            gap = gaps[pair]
            overlapping = gap < touching
            if np.count_nonzero(overlapping):
                shift = overlapping * (touching - gap) / (2 * gap) * (position[second] - position[first])
                position[first] -= shift
                position[second] += shift
                np.negative(velocity[first], out=velocity[first], where=overlapping)
                np.negative(velocity[second], out=velocity[second], where=overlapping)
                gaps = _gaps(position)
                if second == BALL:
                    self._follow_ball()
        return gaps


def _noise(rng: np.random.Generator, num_envs: int) -> Noise:
    """For each tick, the error in angle as a factor times i, and the relative error in velocity: (2, N) each."""
    while True:
        draws = 0.1 * rng.uniform(-1, 1, (3, 32, 2, num_envs))
        yield from zip(1j * (1 + draws[0]), draws[1] + 1j * draws[2], strict=True)


def _capped(velocity: np.ndarray) -> np.ndarray:
    """The ball's velocity with each component limited."""
    return np.minimum(np.maximum(velocity.view(np.float64), -2.7), 2.7).view(np.complex128)


def _gaps(position: np.ndarray) -> np.ndarray:
    """The (3, N) distances within `PAIRS`."""
    return np.abs(position.take(FIRST, 0) - position.take(SECOND, 0))


def _is_out(ball: np.ndarray) -> np.ndarray:
    """Whether the ball has left the pitch, into the goal or not."""
    half = GOAL_LINE / 2
    return (np.abs(ball.real - half) >= half) | (np.abs(ball.imag) > TOUCHLINE)
