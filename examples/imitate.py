"""Record a scripted driver, clone it, and train the clone further. Run with `python examples/imitate.py [STEPS]`.

Left to itself, PPO seldom reaches the top of MountainCar's hill, and so never learns.
"""

import sys

import gearstick as gs

ENV = "MountainCar-v0"


def push_along(obs):
    """Push the way that the car is already moving."""
    return 2 if obs[1] >= 0 else 0


if __name__ == "__main__":
    gs.record(ENV, push_along, "driver.demo", episodes=10, force=True)
    clone = gs.clone("driver.demo", out="runs/driver", force=True)
    print(f"The clone gets {clone.held_out.accuracy:.0%} right, and returns {clone.evaluate().mean_return:.0f}")

    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
    settings = {"init_path": "runs/driver", "behavioral_cloning": {"demo_path": "driver.demo"}}
    print(f"Trained further, it returns {gs.train(ENV, steps=steps, settings=settings).evaluate().mean_return:.0f}")
