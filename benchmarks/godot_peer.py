"""One run of godot-rl's Stable-Baselines3 route, for `benchmarks.godot`. It runs in the peer's own environment."""

import sys

import numpy as np
import torch
from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor


class Printer(BaseCallback):
    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        print("point", self.num_timesteps, np.mean(returns) if returns else "nan", flush=True)


if __name__ == "__main__":
    game, steps, seed, framerate = sys.argv[1], *map(int, sys.argv[2:])
    torch.manual_seed(seed)  # PPO's own `seed` would call a method that this environment lacks.
    np.random.seed(seed)
    env = VecMonitor(StableBaselinesGodotEnv(game, seed=seed, speedup=1, framerate=framerate or None))
    # The settings of godot-rl's example script.
    PPO("MultiInputPolicy", env, n_steps=32, ent_coef=0.0001, learning_rate=0.0003).learn(steps, Printer())
    env.close()
