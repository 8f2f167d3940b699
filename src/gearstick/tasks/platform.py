"""Platform (Masson et al. 2016): run, hop and leap over two enemies and two gaps.

A step lasts up to 144 ticks. The enemies never deflect the player, so whole paths are worked out as
(num_envs, ticks) arrays, and each is then cut at the first tick that ends its step.
"""

import numpy as np
from gymnasium import spaces

from gearstick.tasks import canvas
from gearstick.tasks.task import Outcome, Task, interval

RUN, HOP, LEAP = range(3)
MAX_PARAMETER = np.array([30.0, 720.0, 430.0])
LIFT = np.array([0.0, 35.0, 25.0])

LEFT, RIGHT = np.array([0.0, 475.0, 985.0]), np.array([250.0, 750.0, 1035.0])
FLOOR, FINISH = 40.0, 1035.0
WIDTH, HEIGHT = 20.0, 30.0  # Of the player and the enemies.
PATROL_FROM, PATROL_TO = LEFT[:2], RIGHT[:2] - WIDTH
ENEMY_SPEED = 30.0
# For each platform: its width, the next one's, the gap between them, its left edge, and a constant.
TERRAIN = np.array([[250, 275, 225, 0, 0], [275, 50, 235, 475, 0], [50, 0, 0, 985, 0]])
TERRAIN = TERRAIN / [275, 275, 235, 1035, 1]  # As the original scales them.

TICK, GRAVITY, DRAG, NOISE = 0.05, 0.49, 0.99, 0.025
RUN_TICKS, MAX_TICKS = 20, 144
TICKS = np.arange(MAX_TICKS)
DRAG_SO_FAR = DRAG**TICKS
FALL_SO_FAR = TICK * GRAVITY * TICKS.cumsum()


class Platform(Task):
    """Between steps the player is always at floor height, unless the episode has ended."""

    truncate_after = 200
    render_fps = 2  # A frame shows a whole run or jump.

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs)
        self.action_space = spaces.OneOf([interval(0, high) for high in MAX_PARAMETER])
        self.observation_space = spaces.Box(0, 1, (9,), np.float64)
        self.x, self.y, self.speed = np.zeros((3, num_envs))
        self.enemy_x, self.enemy_velocity = np.zeros((2, 2, num_envs))
        # The latest step's path, for drawing.
        self.path_x, self.path_y = np.zeros((2, num_envs, MAX_TICKS))
        self.ticks = np.zeros(num_envs, np.int64)

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.x[rows] = self.speed[rows] = self.ticks[rows] = 0
        self.y[rows] = FLOOR
        self.enemy_x[:, rows] = PATROL_TO[:, None]
        self.enemy_velocity[:, rows] = -ENEMY_SPEED

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        parameter = parameter.clip(0, MAX_PARAMETER[choice])
        normals = rng.standard_normal((len(choice), 2 + 2 * MAX_TICKS))
        jump_noise, friction = np.abs(normals[:, :2]), NOISE * np.abs(normals[:, 2 : 2 + MAX_TICKS])
        enemy_noise = NOISE * normals[:, 2 + MAX_TICKS :]

        edge = RIGHT[_platform_at(self.x)]
        grounded = self.x <= edge  # A run can stop just past the edge.
        running = grounded & (choice == RUN)
        speed, y = _fly(self.speed, grounded, LIFT[choice], parameter, jump_noise, friction)
        if running.any():
            speed[running, :RUN_TICKS], y[running, :RUN_TICKS] = _run(
                self.speed[running], (edge - self.x)[running], parameter[running], friction[running]
            )
        x = np.minimum(self.x[:, None] + TICK * speed.cumsum(1), FINISH)

        stops = (y < FLOOR) | (x >= FINISH)
        stops[running, RUN_TICKS - 1] = True
        ticks = stops.argmax(1) + 1
        # One enemy moves at a time: the second takes over on the tick after the player passes its edge.
        handover = np.where(self.x > LEFT[1], 0, np.minimum((x <= LEFT[1]).sum(1) + 1, ticks))
        enemy_x, enemy_velocity = np.empty((2, 2, *x.shape))
        for enemy, (start, stop) in enumerate([(np.zeros_like(ticks), handover), (handover, ticks)]):
            enemy_x[enemy] = self.enemy_x[enemy, :, None]
            enemy_velocity[enemy] = self.enemy_velocity[enemy, :, None]
            _patrol(enemy, enemy_x[enemy], enemy_velocity[enemy], start, stop, enemy_noise)
        caught = (y < FLOOR + HEIGHT) & (np.abs(x - enemy_x) < WIDTH).any(0)
        last = (stops | caught).argmax(1)

        x_before = self.x
        self.path_x, self.path_y, self.ticks = x, y, last + 1
        self.enemy_x, self.enemy_velocity = enemy_x[:, self.rows, last], enemy_velocity[:, self.rows, last]
        self.x, self.y, self.speed = _land(x[self.rows, last], y[self.rows, last], DRAG * speed[self.rows, last])
        success = self.x >= FINISH
        terminated = success | caught[self.rows, last] | (self.y < FLOOR)
        return Outcome((self.x - x_before) / FINISH, terminated, success)

    def observe(self) -> np.ndarray:
        enemy = (self.x > LEFT[1]).astype(np.intp), self.rows
        obs = np.empty((len(self.rows), 9))
        obs[:, 0] = (self.x + WIDTH) / (FINISH + WIDTH)
        obs[:, 1] = self.speed / 100
        obs[:, 2] = self.enemy_x[enemy] / FINISH
        obs[:, 3] = (self.enemy_velocity[enemy] + ENEMY_SPEED) / (2 * ENEMY_SPEED)
        obs[:, 4:] = TERRAIN[LEFT.searchsorted(self.x, "right") - 1]
        return obs

    def draw(self, row: int) -> np.ndarray:
        picture = canvas.Canvas(-20, FINISH + 40 + 220j, width=800)
        for left, right in zip(LEFT, RIGHT, strict=True):
            picture.box(left - 10j, right - left + (FLOOR + 10) * 1j, canvas.GROUND, rounding=4)
        picture.line([FINISH - 2 + FLOOR * 1j, FINISH - 2 + 110j], canvas.GROUND)
        picture.box(FINISH + 92j, 26 + 18j, canvas.TARGET)
        size = complex(WIDTH, HEIGHT)
        for point in (self.path_x[row] + 1j * self.path_y[row])[: self.ticks[row] : 5]:
            picture.disc(point + size / 2, 2.5, canvas.TRAIL)
        enemies = zip(self.enemy_x[:, row], np.sign(self.enemy_velocity[:, row]), strict=True)
        figures = [(complex(x, FLOOR), facing, canvas.RIVAL) for x, facing in enemies]
        for corner, facing, colour in [*figures, (complex(self.x[row], self.y[row]), 1, canvas.AGENT)]:
            picture.box(corner, size, colour, rounding=5)
            picture.disc(corner + WIDTH / 2 + 4 * facing + 21j, 3, "white")
        return picture.frame()


def _platform_at(x: np.ndarray) -> np.ndarray:
    """The last platform that the player's front has reached."""
    return (LEFT - WIDTH).searchsorted(x, "right") - 1


def _fly(
    speed: np.ndarray,
    grounded: np.ndarray,
    lift: np.ndarray,
    distance: np.ndarray,
    jump_noise: np.ndarray,
    friction: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Speed during, and height after, each tick of a jump, or of a fall where not grounded. Both (N, T)."""
    wanted = np.minimum(distance / (2 * lift / 9.8 + 1) - speed, 200 - lift)
    speed = speed + grounded * (wanted - jump_noise[:, 0]).clip(-30, 30)
    speed = np.minimum(speed, 70 + friction[:, 0])  # The cap applies after the first tick's friction.
    # Solves v[t] = DRAG * v[t - 1] - friction[t]. Nothing pushes in the air, so a speed of zero stays zero.
    speeds = DRAG_SO_FAR * np.maximum(speed[:, None] - (friction / DRAG_SO_FAR).cumsum(1), 0)
    climb = np.where(grounded, lift - jump_noise[:, 1], -GRAVITY)
    return speeds, climb[:, None] * (TICK * (TICKS + 1)) + (FLOOR - FALL_SO_FAR)


def _run(speed: np.ndarray, ahead: np.ndarray, push: np.ndarray, friction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_fly`, for a run. `ahead` is the distance to the platform's end."""
    speeds = np.empty((RUN_TICKS, len(speed)))
    grounded = np.empty(speeds.shape, bool)
    for tick in range(RUN_TICKS):
        grounded[tick] = ahead >= 0
        speeds[tick] = np.minimum(np.maximum(speed + push * grounded[tick] - friction[:, tick], 0), 70)
        ahead = ahead - TICK * speeds[tick]
        speed = DRAG * speeds[tick]
    return speeds.T, np.where(grounded.T, FLOOR, FLOOR - TICK * GRAVITY)


def _patrol(
    enemy: int, x: np.ndarray, velocity: np.ndarray, start: np.ndarray, stop: np.ndarray, noise: np.ndarray
) -> None:
    """Move an enemy during ticks start ≤ t < stop, one straight leg at a time.

    x, velocity: (N, T), holding the present values, and overwritten with those after each tick.
    """
    low, high = PATROL_FROM[enemy], PATROL_TO[enemy]
    rows = np.flatnonzero(start < stop)
    start = start[rows]
    while len(rows):
        before = rows, np.maximum(start - 1, 0), None
        origin, heading = x[before], np.sign(velocity[before])
        heading = np.where((low < origin) & (origin < high), heading, -heading)
        begun = start[:, None] <= TICKS
        moving = begun & (stop[rows, None] > TICKS)
        # A random walk under a ceiling is the free walk less its greatest excess so far.
        speed = np.abs(velocity[before]) + heading * (noise[rows] * moving).cumsum(1)
        speed = np.minimum(speed - np.maximum.accumulate(np.maximum(speed - ENEMY_SPEED, 0), 1), ENEMY_SPEED)
        leg = (origin + heading * (TICK * speed * moving).cumsum(1)).clip(low, high)
        x[rows] = np.where(begun, leg, x[rows])
        velocity[rows] = np.where(begun, heading * speed, velocity[rows])

        at_end = moving & (leg == np.where(heading > 0, high, low))
        start = at_end.argmax(1) + 1
        turning = at_end.any(1) & (start < stop[rows])
        rows, start = rows[turning], start[turning]


def _land(x: np.ndarray, y: np.ndarray, speed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Push a player who has sunk into a platform out by the shorter way: up, or off its side."""
    platform = _platform_at(x)
    left, right = LEFT[platform] - WIDTH, RIGHT[platform]
    inside = (y < FLOOR) & (left < x) & (x < right)
    side = np.where(x - left < right - x, left, right)
    hits_wall = inside & (np.abs(x - side) < FLOOR - y)
    return np.where(hits_wall, side, x), np.where(inside & ~hits_wall, FLOOR, y), np.where(inside, 0, speed)
