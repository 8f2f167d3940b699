"""The work of each race in `speed`, in the words of each trainer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

BURST = 32  # gearstick's SAC collects this many steps, and then makes as many updates
REPLAY = 1_000_000


class Race(NamedTuple):
    algorithm: str
    make_env: Callable[[], gymnasium.Env]
    copies: int
    period: int  # steps from one update to the next
    warm_up: int  # updates before the clock starts
    settings: dict[str, dict]  # by trainer


class Dot(gymnasium.Env):
    """Steer a dot to the middle of an 84 × 84 image with four channels. A step costs next to nothing."""

    observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = spaces.Discrete(4)
    MOVES = ((-4, 0), (4, 0), (0, -4), (0, 4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # Noise, so that no trainer gains from an image of zeros.
        self.background = self.np_random.integers(0, 128, (84, 84, 4), np.uint8)
        self.row, self.column = self.np_random.integers(0, 77, 2).tolist()
        self.age = 0
        return self._observe(), {}

    def step(self, action):
        down, right = self.MOVES[action]
        self.row, self.column = min(max(self.row + down, 0), 76), min(max(self.column + right, 0), 76)
        self.age += 1
        distance = abs(self.row - 38) + abs(self.column - 38)
        return self._observe(), -distance / 76, False, self.age == 200, {}

    def _observe(self):
        image = self.background.copy()
        image[self.row : self.row + 8, self.column : self.column + 8] = 255
        return image


def unit_pendulum():
    """RLtools takes only actions between -1 and 1."""
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def our_ppo(*, buffer, batch, epochs, shared_critic=False, **network):
    sizes = {"buffer_size": buffer, "batch_size": batch, "num_epoch": epochs}
    hyperparameters = sizes | {"learning_rate": 3e-4, "shared_critic": shared_critic}
    return {"hyperparameters": hyperparameters, "network_settings": network}


def our_sac(*, batch, width):
    """Both critics and the actor learn once for each step."""
    return {
        "hyperparameters": {
            "batch_size": batch,
            "buffer_size": REPLAY,
            "buffer_init_steps": 256,
            "steps_per_update": 1,
            "n_step": 1,
            "policy_delay": 1,
            "critic_layer_norm": False,
            "critic_weight_norm": False,
            "categorical_critic": False,
            "pessimism": 1,
            "pink_warmup": False,
            "init_entcoef": 0.2,
        },
        "network_settings": {"hidden_units": width, "num_layers": 2, "activation": "relu"},
    }


_BASELINES_PPO = {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "policy_kwargs": {"net_arch": [64, 64]}}
_BASELINES_SAC = {
    "batch_size": 256,
    "buffer_size": REPLAY,
    "learning_starts": 256,
    "train_freq": BURST,
    "gradient_steps": BURST,
    "policy_kwargs": {"net_arch": [256, 256]},
}
# RLtools counts the output layer, so this is 2 × 64.
_RLTOOLS_NETWORKS = {
    "ACTOR_NUM_LAYERS": 3,
    "ACTOR_HIDDEN_DIM": 64,
    "ACTOR_ACTIVATION_FUNCTION": "RELU",
    "CRITIC_NUM_LAYERS": 3,
    "CRITIC_HIDDEN_DIM": 64,
    "CRITIC_ACTIVATION_FUNCTION": "RELU",
}

RACES = {
    "ppo": Race(
        "ppo",
        partial(gymnasium.make, "CartPole-v1"),
        copies=8,
        period=2048,
        warm_up=3,
        settings={
            "gearstick": our_ppo(buffer=2048, batch=64, epochs=10, hidden_units=64, num_layers=2, activation="tanh"),
            "stable_baselines3": _BASELINES_PPO,
            "sbx": _BASELINES_PPO,
        },
    ),
    "ppo-pendulum": Race(
        "ppo",
        unit_pendulum,
        copies=8,
        period=2048,
        warm_up=3,
        settings={
            "gearstick": our_ppo(buffer=2048, batch=64, epochs=10, hidden_units=64, num_layers=2, activation="relu"),
            "rltools": {
                "ON_POLICY_RUNNER_STEPS_PER_ENV": 256,
                "BATCH_SIZE": 64,
                "N_EPOCHS": 10,
                "OPTIMIZER_ALPHA": 3e-4,
                **_RLTOOLS_NETWORKS,
            },
        },
    ),
    "ppo-images": Race(
        "ppo",
        Dot,
        copies=8,
        period=512,
        warm_up=2,
        settings={
            "gearstick": our_ppo(
                buffer=512,
                batch=256,
                epochs=4,
                shared_critic=True,
                vis_encode_type="nature_cnn",
                hidden_units=512,
                num_layers=1,
                activation="relu",
            ),
            "stable_baselines3": {"n_steps": 64, "batch_size": 256, "n_epochs": 4},
        },
    ),
    "sac": Race(
        "sac",
        partial(gymnasium.make, "Pendulum-v1"),
        copies=1,
        period=BURST,
        warm_up=12,
        settings={
            "gearstick": our_sac(batch=256, width=256),
            "stable_baselines3": _BASELINES_SAC,
            "sbx": _BASELINES_SAC,
        },
    ),
    "sac-small": Race(
        "sac",
        unit_pendulum,
        copies=1,
        period=BURST,
        warm_up=32,
        settings={
            "gearstick": our_sac(batch=100, width=64),
            # It has no bursts: it makes the same number of updates, one after each step.
            "rltools": {
                "ACTOR_BATCH_SIZE": 100,
                "CRITIC_BATCH_SIZE": 100,
                "REPLAY_BUFFER_CAP": REPLAY,
                "N_WARMUP_STEPS": 256,
                "ACTOR_TRAINING_INTERVAL": 1,
                "CRITIC_TRAINING_INTERVAL": 1,
                "CRITIC_TARGET_UPDATE_INTERVAL": 1,
                **_RLTOOLS_NETWORKS,
            },
        },
    ),
}
