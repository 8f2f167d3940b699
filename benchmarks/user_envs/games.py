"""Games: skills with their own parameters, a sparse goal, and pixels."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Golf(gymnasium.Env):
    """Drive (power), chip (metres, and spin against the wind) or putt (metres) until within 2 m of the hole."""

    def __init__(self):
        chip = spaces.Box(np.float32([20, -1]), np.float32([100, 1]))
        self.action_space = spaces.OneOf([spaces.Box(0, 1, (1,)), chip, spaces.Box(0, 20, (1,))])
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.wind = self.np_random.uniform(10, 320), self.np_random.uniform(-1, 1)
        self.strokes = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        club, values = action[0], action[1].tolist()
        if club == 0:
            length, sideways = 100 + 120 * values[0], 15.0
        elif club == 1:
            length, sideways = values[0], 4 + 15 * abs(values[1] + self.wind)
        else:
            length, sideways = values[0], 0.0
        self.distance = math.hypot(self.distance - length * self.np_random.normal(1, 0.03), sideways)
        self.strokes += 1
        holed = self.distance < 2
        reward = 5.0 if holed else -1 - min(self.distance, 300) / 100
        return self._observe(), reward, holed, self.strokes == 10, {"is_success": holed}

    def scripted_action(self):
        if self.distance > 110:
            return 0, np.float32([min((self.distance - 100) / 120, 1)])
        if self.distance > 21:
            return 1, np.float32([min(self.distance, 100), -self.wind])
        return 2, np.float32([min(self.distance, 20)])

    def _observe(self):
        return np.array([self.distance, math.log1p(self.distance), self.wind], np.float32)


class Maze(gymnasium.Env):
    """Walk from a random cell to G. Only arriving pays, and the mask is part of the observation."""

    WIDTH, LIMIT = 9, 40
    CELLS = (
        "#########"
        "#...#...#"
        "#.#.#.#.#"
        "#.#...#.#"
        "#.###.#.#"
        "#...#...#"
        "###.###.#"
        "#.....#G#"
        "#########"
    )  # fmt: skip
    MOVES = (-WIDTH, 1, WIDTH, -1)

    def __init__(self):
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Dict(cell=spaces.Discrete(len(self.CELLS)), action_mask=spaces.MultiBinary(4))
        self.moves_to_goal = {self.CELLS.index("G"): 0}
        frontier = list(self.moves_to_goal)
        for cell in frontier:
            for neighbour in (cell + move for move in self.MOVES):
                if self.CELLS[neighbour] != "#" and neighbour not in self.moves_to_goal:
                    self.moves_to_goal[neighbour] = self.moves_to_goal[cell] + 1
                    frontier.append(neighbour)
        self.starts = frontier[1:]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = self.starts[self.np_random.integers(len(self.starts))], 0
        return self._observe(), {}

    def step(self, action):
        self.cell += self.MOVES[action]
        assert self.CELLS[self.cell] != "#"
        self.steps += 1
        arrived = self.CELLS[self.cell] == "G"
        reward = arrived * (1 - 0.5 * self.steps / self.LIMIT)
        return self._observe(), reward, arrived, self.steps == self.LIMIT, {"is_success": arrived}

    def scripted_action(self):
        return int(np.argmin([self.moves_to_goal.get(self.cell + move, np.inf) for move in self.MOVES]))

    def _observe(self):
        mask = np.array([self.CELLS[self.cell + move] != "#" for move in self.MOVES], np.int8)
        return {"cell": self.cell, "action_mask": mask}


class Catch(gymnasium.Env):
    """From a 32 × 32 colour image, choose a direction and a speed that bring a paddle under a falling ball."""

    def __init__(self):
        self.action_space = spaces.Dict(direction=spaces.Discrete(2), speed=spaces.Box(0, 5, (1,)))
        self.observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = self.np_random.integers(3, 29, 2).tolist()
        self.depth = 0
        return self._observe(), {}

    def step(self, action):
        direction, speed = action["direction"], float(action["speed"][0])
        assert direction in (0, 1) and 0 <= speed <= 5
        self.paddle = min(max(self.paddle + round(speed if direction else -speed), 3), 28)
        self.depth += 4
        landed = self.depth == 28
        caught = landed and abs(self.ball - self.paddle) <= 3
        return self._observe(), 2.0 * caught - landed, landed, False, {"is_success": caught}

    def scripted_action(self):
        gap = self.ball - self.paddle
        return {"direction": int(gap > 0), "speed": np.float32([min(abs(gap), 5)])}

    def _observe(self):
        image = np.zeros((32, 32, 3), np.uint8)
        image[self.depth : self.depth + 3, self.ball - 1 : self.ball + 2, 0] = 255
        image[30:, self.paddle - 3 : self.paddle + 4, 1] = 255
        return image
