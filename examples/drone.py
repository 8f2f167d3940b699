"""Choose a flight mode and a thrust. Run with `python examples/drone.py [STEPS]`."""

import math
import sys

import gymnasium
import numpy as np
from gymnasium import spaces

TILT = (-0.3, 0.0, 0.3)  # Radians, for the three modes: lean left, stay level, lean right.
MAX_THRUST, GRAVITY, DRAG, SECONDS_PER_STEP = 20.0, 9.8, 0.5, 0.1


class Drone(gymnasium.Env):
    """Fly a 1 kg drone to a waypoint at (0, 0), and hover there in a crosswind for the rest of 20 seconds."""

    def __init__(self):
        self.action_space = spaces.Dict(mode=spaces.Discrete(3), thrust=spaces.Box(0, MAX_THRUST, (1,)))
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.uniform(-5, 5, 2).tolist()
        self.vx = self.vy = 0.0
        self.wind = self.np_random.uniform(-2, 2)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        tilt, thrust = TILT[action["mode"]], float(action["thrust"][0])
        assert 0 <= thrust <= MAX_THRUST
        self.vx += SECONDS_PER_STEP * (thrust * math.sin(tilt) - DRAG * (self.vx - self.wind))
        self.vy += SECONDS_PER_STEP * (thrust * math.cos(tilt) - DRAG * self.vy - GRAVITY)
        self.x += SECONDS_PER_STEP * self.vx
        self.y += SECONDS_PER_STEP * self.vy
        self.steps += 1

        distance = math.hypot(self.x, self.y)
        lost = distance > 12
        return self._observe(), 1 / (1 + distance), lost, self.steps == 200, {"is_success": distance < 0.5}

    def _observe(self):
        return np.array([self.x, self.y, self.vx, self.vy, self.wind], np.float32)


if __name__ == "__main__":
    import gearstick as gs

    agent = gs.train(Drone, steps=int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    result = agent.evaluate(episodes=100)
    print(f"Return {result.mean_return:.0f}; {result.success_rate:.0%} of flights end on the waypoint")
    agent.export("drone.onnx")
