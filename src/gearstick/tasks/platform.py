"""Platform (Masson et al. 2016): run, hop and leap over two enemies and two gaps.

A step lasts up to 144 ticks. The enemies never deflect the player, so whole paths are worked out at once, and
each is then read at the first tick that ends its step. In an (N, T) array, column t is the state after t ticks.
"""

import numpy as np
from gymnasium import spaces

from gearstick.tasks import canvas
from gearstick.tasks.task import Outcome, Task, interval

RUN, HOP, LEAP = range(3)
MAX_PARAMETER = np.array([30.0, 720.0, 430.0])
LIFT = np.array([0.0, 35.0, 25.0])
FLIGHT_TIME = 2 * LIFT / 9.8 + 1

LEFT, RIGHT = np.array([0.0, 475.0, 985.0]), np.array([250.0, 750.0, 1035.0])
FLOOR, FINISH = 40.0, 1035.0
WIDTH, HEIGHT = 20.0, 30.0  # Of the player and the enemies.
WALL = LEFT - WIDTH  # Where the player's front meets each platform.
PATROL_FROM, PATROL_TO = LEFT[:2], RIGHT[:2] - WIDTH
TOP_SPEED, ENEMY_SPEED = 70.0, 30.0
# For each platform: its width, the next one's, the gap between them, its left edge, and a constant.
TERRAIN = np.array([[250.0, 275, 225, 0, 0], [275, 50, 235, 475, 0], [50, 0, 0, 985, 0]])
# How the original scales an observation: the player, the active enemy and the terrain.
SHIFT = np.array([WIDTH, 0, 0, ENEMY_SPEED, 0, 0, 0, 0, 0])
SCALE = np.array([FINISH + WIDTH, 100, FINISH, 2 * ENEMY_SPEED, 275, 275, 235, FINISH, 1])

TICK, GRAVITY, DRAG, NOISE = 0.05, 0.49, 0.99, 0.025
RUN_TICKS, MAX_TICKS = 20, 144
TICKS = np.arange(MAX_TICKS + 1)
DURING = (TICKS > 0) & (TICKS[:, None] >= TICKS)  # Row t marks the ticks of a step that lasts t.
FALL_SO_FAR = TICK * GRAVITY * TICKS * (TICKS - 1) / 2
# The slowest climb that is over the enemies' heads after each tick.
CLEARING_CLIMB = np.append(-np.inf, (HEIGHT + FALL_SO_FAR[1:]) / (TICK * TICKS[1:]))
# With the drag so far divided out, the player's speed is a plain sum of pushes and friction.
DRAG_SO_FAR = DRAG ** (TICKS - 1.0)
FRICTION, STRIDE = -NOISE / DRAG_SO_FAR, TICK * DRAG_SO_FAR
PUSHED_SO_FAR = ((TICKS > 0) / DRAG_SO_FAR).cumsum()[: RUN_TICKS + 1]
SPEED_LIMIT = np.append(np.inf, TOP_SPEED / DRAG_SO_FAR[1 : RUN_TICKS + 1])


class Platform(Task):
    """Between steps the player is always at floor height, unless the episode has ended."""

    truncate_after = 200
    render_fps = 2  # A frame shows a whole run or jump.

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs)
        self.action_space = spaces.OneOf([interval(0, high) for high in MAX_PARAMETER])
        self.observation_space = spaces.Box(0, 1, (9,), np.float64)
        self.x, self.y, self.speed = np.zeros((3, num_envs))
        self.enemies = Enemies(num_envs)
        # The latest step, for drawing.
        self.path, self.climb = np.zeros((num_envs, len(TICKS))), np.zeros(num_envs)
        self.ticks = np.zeros(num_envs, np.int64)

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.x[rows] = self.speed[rows] = self.ticks[rows] = 0
        self.y[rows] = FLOOR
        self.enemies.x[rows] = PATROL_TO
        self.enemies.velocity[rows] = -ENEMY_SPEED

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        parameter = np.minimum(np.maximum(parameter, 0.0), MAX_PARAMETER[choice])
        edge = RIGHT[_platform_at(self.x)]
        running = (choice == RUN) | (self.x > edge)  # A run can stop just past the edge, too late to jump.
        speed, climb, ticks = _take_off(self.speed, choice, parameter, running, rng)
        during = DURING.take(ticks, 0)
        player_noise, enemy_noise = _tick_noise(rng, during)

        friction = np.zeros(during.shape)
        friction[during] = np.abs(player_noise)
        friction *= FRICTION
        speeds = _speeds(speed, parameter * running, friction)
        path = speeds * STRIDE
        path[:, 0] = self.x
        path = path.cumsum(1)
        ends = path >= FINISH
        ends[self.rows, ticks] = True
        leaving = (running & (path[:, RUN_TICKS - 1] > edge)).nonzero()[0]
        if len(leaving):
            # The tick after a run leaves its platform has no push, and is a fall.
            fall = (path[leaving] > edge[leaving, None]).argmax(1) + 1
            speeds[leaving, fall] = np.maximum(speeds[leaving, fall - 1] + friction[leaving, fall], 0.0)
            path[leaving, fall] = path[leaving, fall - 1] + STRIDE[fall] * speeds[leaving, fall]
            ends[leaving, fall] = True

        # One enemy moves at a time: the second takes over on the tick after the player passes its edge.
        # The other is always too far away to catch the player.
        handover = path > LEFT[1]
        handover[self.rows, ticks] = True
        enemy_path = self.enemies.patrol(handover.argmax(1), ticks, enemy_noise)
        caught = np.zeros(during.shape, bool)
        caught[during] = np.abs(enemy_path - path[during]) < WIDTH
        caught &= climb[:, None] < CLEARING_CLIMB
        ticks = (ends | caught).argmax(1)
        self.enemies.stop_after(ticks)

        x_before, last = self.x, (self.rows, ticks)
        self.path, self.climb, self.ticks = path, climb, ticks
        self.x = np.minimum(path[last], FINISH)
        self.speed = speeds[last] * DRAG_SO_FAR[ticks] * DRAG
        self.y = _height(climb, ticks)
        self.y[running] = FLOOR
        if len(leaving):
            self.y[leaving[ticks[leaving] == fall]] -= TICK * GRAVITY
        self._land()
        success = self.x >= FINISH
        return Outcome((self.x - x_before) / FINISH, success | caught[last] | (self.y < FLOOR), success)

    def _land(self) -> None:
        """Push a player who has sunk into a platform out by the shorter way: up, or off its side."""
        platform = _platform_at(self.x)
        left, right = WALL[platform], RIGHT[platform]
        down, across = FLOOR - self.y, np.minimum(self.x - left, right - self.x)
        inside = np.minimum(down, across) > 0.0
        self.speed[inside] = 0.0
        hits_wall = inside & (across < down)
        self.y[inside ^ hits_wall] = FLOOR
        if np.count_nonzero(hits_wall):
            self.x[hits_wall] = np.where(self.x - left < right - self.x, left, right)[hits_wall]

    def observe(self) -> np.ndarray:
        enemy = self.rows, (self.x > LEFT[1]).astype(np.intp)
        obs = np.empty((len(self.rows), 9))
        obs[:, 0], obs[:, 1] = self.x, self.speed
        obs[:, 2], obs[:, 3] = self.enemies.x[enemy], self.enemies.velocity[enemy]
        obs[:, 4:] = TERRAIN.take(LEFT[1:].searchsorted(self.x, "right"), 0)
        return (obs + SHIFT) / SCALE

    def draw(self, row: int) -> np.ndarray:
        picture = canvas.Canvas(-20, FINISH + 40 + 220j, width=800)
        for left, right in zip(LEFT, RIGHT, strict=True):
            picture.box(left - 10j, right - left + (FLOOR + 10) * 1j, canvas.GROUND, rounding=4)
        picture.line([FINISH - 2 + FLOOR * 1j, FINISH - 2 + 110j], canvas.GROUND)
        picture.box(FINISH + 92j, 26 + 18j, canvas.TARGET)
        size = complex(WIDTH, HEIGHT)
        path = self.path[row] + 1j * np.maximum(_height(self.climb[row], TICKS), FLOOR)
        for point in path[1 : self.ticks[row] + 1 : 5]:
            picture.disc(point + size / 2, 2.5, canvas.TRAIL)
        enemies = zip(self.enemies.x[row], np.sign(self.enemies.velocity[row]), strict=True)
        figures = [(complex(x, FLOOR), facing, canvas.RIVAL) for x, facing in enemies]
        for corner, facing, colour in [*figures, (complex(self.x[row], self.y[row]), 1, canvas.AGENT)]:
            picture.box(corner, size, colour, rounding=5)
            picture.disc(corner + WIDTH / 2 + 4 * facing + 21j, 3, "white")
        return picture.frame()


class Enemies:
    """x, velocity: (N, 2). In a step each enemy has a span of ticks, and the 2N spans lie end to end in one array."""

    def __init__(self, num_envs: int) -> None:
        self.x, self.velocity = np.zeros((2, num_envs, 2))
        self._middle = np.tile((PATROL_FROM + PATROL_TO) / 2, num_envs)
        self._reach = np.tile((PATROL_TO - PATROL_FROM) / 2, num_envs)
        # Each span's speeds are raised above all those before it, so that a running maximum starts afresh there.
        self._ceiling = 2 * ENEMY_SPEED * np.arange(2 * num_envs)

    def patrol(self, handover: np.ndarray, ticks: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Where the moving enemy is after each of each copy's `ticks`. The first moves for `handover` of them.

        The `noise` is symmetric, so it is added to the speed, whatever the heading. No step has time for two turns.
        """
        lengths = handover.repeat(2)
        lengths[1::2] = ticks - handover
        stop = lengths.cumsum()
        start = stop - lengths
        x, velocity = self.x.ravel(), self.velocity.ravel()
        heading = np.sign(velocity)
        heading[np.abs(x - self._middle) == self._reach] *= -1.0
        end = self._middle + heading * self._reach

        # A random walk under a ceiling is the free walk less its greatest excess so far.
        walk = _sums(NOISE * noise)
        free = walk[1:] + (np.abs(velocity) - ENEMY_SPEED + self._ceiling - walk[start]).repeat(lengths)
        speed = free - np.maximum.accumulate(np.maximum(free, self._ceiling.repeat(lengths))) + ENEMY_SPEED
        distance = _sums(TICK * speed)
        arrival = distance[start] + np.abs(end - x)
        turn = np.maximum(distance.searchsorted(arrival), start + 1)
        # The tick that reaches the end stops there, so the way back is measured from that tick.
        way_there = arrival.repeat(lengths) - distance[1:]
        way_back = distance[1:] - distance.take(turn, mode="clip").repeat(lengths)
        path = end.repeat(lengths) - heading.repeat(lengths) * np.maximum(way_there, way_back)
        self._patrol = start, turn, stop, heading, speed, path
        return path

    def stop_after(self, ticks: np.ndarray) -> None:
        """Move to where the latest `patrol` is after each copy's `ticks`."""
        start, turn, stop, heading, speed, path = self._patrol
        stop = np.minimum(stop, (start[::2] + ticks).repeat(2))
        heading[stop > turn] *= -1.0
        moved, last = stop > start, stop - 1
        np.copyto(self.x.ravel(), path[last], where=moved)
        np.copyto(self.velocity.ravel(), heading * speed[last], where=moved)


def _sums(values: np.ndarray) -> np.ndarray:
    """Entry i is the sum of the first i `values`."""
    sums = np.zeros(len(values) + 1)
    values.cumsum(out=sums[1:])
    return sums


def _platform_at(x: np.ndarray) -> np.ndarray:
    """The last platform that the player's front has reached."""
    return WALL[1:].searchsorted(x, "right")


def _height(climb: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Where a jump that takes off at the speed `climb` is after `ticks`."""
    return FLOOR + TICK * climb * ticks - FALL_SO_FAR[ticks]


def _take_off(
    speed: np.ndarray, choice: np.ndarray, distance: np.ndarray, running: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The speeds forward and upward with which a step begins, and its ticks if nothing cuts it short."""
    lift, noise = LIFT[choice], np.abs(rng.standard_normal((2, len(choice))))
    # The original also caps this at 200 - lift, which it never reaches.
    wanted = distance / FLIGHT_TIME[choice] - speed
    change = np.minimum(np.maximum(wanted - noise[0], -30.0), 30.0)
    climb = lift - noise[1]
    ticks = (climb * (2 / GRAVITY)).astype(np.int64) + 2  # The first that leaves the player below the floor.
    change[running], climb[running], ticks[running] = 0.0, 0.0, RUN_TICKS
    return speed + change, climb, ticks


def _tick_noise(rng: np.random.Generator, during: np.ndarray) -> np.ndarray:
    """The player's and the enemy's standard normals, for each tick that `during` marks."""
    return rng.standard_normal((2, np.count_nonzero(during)))


def _speeds(speed: np.ndarray, push: np.ndarray, friction: np.ndarray) -> np.ndarray:
    """The player's (N, T) speeds, with the drag so far divided out. Only a run has a `push`."""
    friction[:, 0] = np.minimum(speed, TOP_SPEED - friction[:, 1])  # The limit follows the first tick's friction.
    speeds = friction.cumsum(1)
    # As for an enemy, with a floor too. No run is long enough to meet both the floor and the ceiling.
    run = speeds[:, : RUN_TICKS + 1] + push[:, None] * PUSHED_SO_FAR
    run -= np.minimum.accumulate(np.minimum(run, 0.0), 1)
    run -= np.maximum.accumulate(np.maximum(run - SPEED_LIMIT, 0.0), 1)
    speeds[:, : RUN_TICKS + 1] = run
    return np.maximum(speeds, 0.0, out=speeds)  # Nothing pushes in the air, so a speed of zero stays zero.
