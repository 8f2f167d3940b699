"""Small environments in many users' styles, on which the default settings are tuned.

Each has a `scripted_action()` that is optimal or nearly so and uses only what the agent can observe.
`python -m benchmarks.user_envs` prints the random and scripted returns.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.user_envs.balance import Plate, Segway
from benchmarks.user_envs.business import Battery, Inventory, Offers, Scheduler, ScriptedTrader
from benchmarks.user_envs.choices import Auction, Dispatch, Packing, Shop
from benchmarks.user_envs.control import Dosing, Gearbox, Lens, ScriptedDrone
from benchmarks.user_envs.games import Catch, Golf, Maze

USER_ENVS: dict[str, type[gymnasium.Env]] = {
    "trader": ScriptedTrader,
    "inventory": Inventory,
    "gearbox": Gearbox,
    "lens": Lens,
    "golf": Golf,
    "offers": Offers,
    "scheduler": Scheduler,
    "battery": Battery,
    "maze": Maze,
    "dosing": Dosing,
    "drone": ScriptedDrone,
    "catch": Catch,
    "auction": Auction,
    "dispatch": Dispatch,
    "packing": Packing,
    "shop": Shop,
    "plate": Plate,
    "segway": Segway,
}

Policy = Callable[[Any, Any, dict], Any]  # (env, obs, info) -> action


class Baselines(NamedTuple):
    random: float
    scripted: float

    def progress(self, mean_return: float) -> float:
        """The share of the way from random (0) to scripted (1)."""
        return (mean_return - self.random) / (self.scripted - self.random)


@cache
def baselines(name: str, episodes: int = 200) -> Baselines:
    return Baselines(mean_return(name, random_action, episodes), mean_return(name, scripted_action, episodes))


def mean_return(name: str, policy: Policy, episodes: int = 200) -> float:
    """Every policy meets the same episodes, which takes most of the noise out of a comparison."""
    env = USER_ENVS[name]()
    env.action_space.seed(episodes)  # No episode has this seed.
    total = 0.0
    for seed in range(episodes):
        obs, info = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, info = env.step(policy(env, obs, info))
            total += float(reward)
    return total / episodes


def scripted_action(env: Any, obs: Any, info: dict) -> Any:
    return env.scripted_action()


def random_action(env: Any, obs: Any, info: dict) -> Any:
    """Uniform over the legal actions."""
    space = env.action_space
    if hasattr(env, "sampling_mask"):
        return space.sample(env.sampling_mask())
    action = space.sample(obs.get("action_mask") if isinstance(obs, dict) else info.get("action_mask"))
    if (bounds := info.get("action_bounds")) is None:
        return action
    if isinstance(space, spaces.Box):
        return _within(space, *bounds)
    return action | {key: _within(space[key], *limits) for key, limits in bounds.items()}


def _within(box: spaces.Box, low: Any, high: Any) -> np.ndarray:
    return box.np_random.uniform(low, high, box.shape).astype(box.dtype)
