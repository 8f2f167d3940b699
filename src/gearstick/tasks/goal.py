"""Goal (Masson et al. 2016): dribble a ball and shoot it past a keeper.

Points are complex numbers. Each tick depends on the last, so a step costs as many NumPy calls as its longest
copy needs: rare events are skipped when no copy has one, and finished copies leave the batch.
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
TOUCHING = (RADIUS[FIRST] + RADIUS[SECOND])[:, None]

GOAL_LINE, TOUCHLINE, POST, NET_DEPTH = 20.0, 15.0, 7.01, 2.44
KICK_RANGE, CATCH_RANGE = 1.6, 2.0
BALL_DRAG = 0.06  # A free ball rolls velocity / BALL_DRAG further.
HORIZON = 100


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
        terminated = out_of_time | _is_dead(ball, np.abs(ball - self.position[KEEPER]))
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
            position, velocity = self.position.take(rows, 1), self.velocity.take(rows, 1)
            heading, live_aim, live_dribbling = self.heading.take(rows, 1), aim[rows], dribbling[rows]
            for wobble, jitter in noise:
                _act(position, velocity, heading, live_aim, wobble[:, : len(rows)], jitter[:, : len(rows)])
                position += velocity
                velocity *= DECAY
                gaps = _collide(position, velocity)
                finished = _is_dead(position[BALL], gaps[2])
                in_reach = gaps[1] <= KICK_RANGE
                if np.count_nonzero(in_reach):
                    finished |= in_reach & live_dribbling & (np.abs(velocity[BALL]) <= 0.1)
                if np.count_nonzero(finished):
                    break
            self.position[:, rows] = position
            self.velocity[:, rows] = velocity
            self.heading[:, rows] = heading
            rows = rows[~finished]

    def observe(self) -> np.ndarray:
        position, velocity = self.position, self.velocity
        columns = np.zeros((3, 5, len(self.rows)))
        columns[:, :4] = np.stack([position.real, position.imag, velocity.real, velocity.imag], axis=1)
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


def _noise(rng: np.random.Generator, num_envs: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each tick, the relative errors in angle and in velocity: (2, N) each, for player and keeper."""
    while True:
        draws = 0.1 * rng.uniform(-1, 1, (3, 32, 2, num_envs))
        yield from zip(draws[0], draws[1] + 1j * draws[2], strict=True)


def _act(
    position: np.ndarray,
    velocity: np.ndarray,
    heading: np.ndarray,
    aim: np.ndarray,
    wobble: np.ndarray,
    jitter: np.ndarray,
) -> None:
    """The player kicks, turns or runs, and then the keeper runs. Changes `velocity` and `heading`."""
    ball, ball_velocity, keeper = position[BALL], velocity[BALL], position[KEEPER]
    speed = np.abs(velocity[:BALL])
    to_ball = ball - position[PLAYER]
    distance = np.abs(to_ball)
    bearing = (np.arctan2(to_ball.imag, to_ball.real) - heading[PLAYER] + np.pi) % (2 * np.pi) - np.pi
    off_course = np.abs(bearing)
    kicking, turning = distance <= KICK_RANGE, off_course >= np.pi / 8
    if np.count_nonzero(kicking):
        wanted = BALL_DRAG * (aim - position[PLAYER]) - ball_velocity
        power = np.minimum(np.abs(wanted), 2.7 * (1 - off_course / (4 * np.pi) - distance / 6.4))
        # The ball is half as noisy as the players.
        angle = np.arctan2(wanted.imag, wanted.real) * (1 + 0.5 * wobble[PLAYER])
        kick = power * np.exp(1j * angle) + 0.5 * np.abs(ball_velocity) * jitter[PLAYER]
        np.copyto(ball_velocity, _capped(ball_velocity + _capped(kick)), where=kicking)
    if np.count_nonzero(turning):
        heading[PLAYER] += (turning & ~kicking) * bearing / (1 + 5 * speed[PLAYER])

    resting_place = ball + ball_velocity / BALL_DRAG
    course = resting_place - keeper
    diving = resting_place.real > GOAL_LINE
    if any_shot := np.count_nonzero(diving):
        shot = np.where(diving, ball_velocity, 1)
        crossing = ball.imag + (GOAL_LINE - ball.real) * shot.imag / shot.real
        diving &= (shot.imag != 0) & (np.abs(crossing) <= POST + 2)
        to_ball = ball - keeper
        course = np.where(diving, to_ball - shot * (to_ball / shot).real, course)  # Square to the ball's line.
    heading[KEEPER] = np.arctan2(course.imag, course.real)

    # Neither is ever fast enough for its speed cap to matter.
    stride = np.exp(1j * (heading + heading * wobble))
    stride[PLAYER] *= 0.06
    stride[KEEPER] *= np.where(diving, 0.12, 0.048) if any_shot else 0.048
    stride += speed * jitter
    stride[PLAYER][kicking | turning] = 0
    velocity[:BALL] += stride


def _capped(velocity: np.ndarray) -> np.ndarray:
    """The ball's velocity with each component limited."""
    return np.minimum(np.maximum(velocity.view(np.float64), -2.7), 2.7).view(np.complex128)


def _collide(position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """Part and bounce the bodies that overlap. Returns the (3, N) distances within `PAIRS` afterwards."""
    gaps = np.abs(position.take(FIRST, 0) - position.take(SECOND, 0))
    if not np.count_nonzero(gaps < TOUCHING):
        return gaps
    for (first, second), touching in zip(PAIRS, TOUCHING, strict=True):
        apart = position[second] - position[first]
        gap = np.abs(apart)
        overlapping = gap < touching
        if np.count_nonzero(overlapping):
            shift = overlapping * (touching - gap) / (2 * gap) * apart
            position[first] -= shift
            position[second] += shift
            bounce = np.where(overlapping, -1, 1)
            velocity[first] *= bounce
            velocity[second] *= bounce
    return np.abs(position.take(FIRST, 0) - position.take(SECOND, 0))


def _is_dead(ball: np.ndarray, keeper_gap: np.ndarray) -> np.ndarray:
    """Whether the ball is caught or has left the pitch, into the goal or not."""
    half = GOAL_LINE / 2
    return (keeper_gap < CATCH_RANGE) | (np.abs(ball.real - half) >= half) | (np.abs(ball.imag) > TOUCHLINE)
