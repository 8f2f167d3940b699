"""Encoders as users would write them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.utils._pytree import tree_leaves


def joined(obs):
    return torch.cat([x.reshape(x.shape[0], -1).float() for x in tree_leaves(obs)], 1)


class Anything(nn.Module):
    """For any space."""

    def __init__(self, space, width=6, activation=nn.GELU):
        super().__init__()
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), activation(), nn.Dropout(0.5))

    def forward(self, obs):
        return self.layers(joined(obs))


class Everything(nn.Module):
    """For `Cards`. Its eye is pretrained and frozen, and its projection is random and in no buffer."""

    def __init__(self, space):
        super().__init__()
        self.eye = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        nn.init.constant_(self.eye[0].weight, 0.125)
        self.eye.requires_grad_(False)
        self.cards = nn.Embedding(space["hand"].nvec.max(), 4, padding_idx=0)
        self.attend = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(3))
        self.projection = torch.randn(2, 2)
        self.mix = nn.Sequential(nn.Linear(14, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Dropout(0.5), nn.LayerNorm(6))

    def forward(self, obs):
        seen = self.eye(obs["table"].permute(0, 3, 1, 2) / 255)
        hand = self.attend(self.cards(obs["hand"]), self.mask, is_causal=True).mean(1)
        return self.mix(torch.cat([seen, hand, obs["purse"] @ self.projection], 1))


class Cards(gym.Env):
    """Pays for naming the parity of the first card, and for a bet near the first number of the purse."""

    observation_space = spaces.Dict(
        hand=spaces.MultiDiscrete([4] * 3), purse=spaces.Box(-1, 1, (2,)), table=spaces.Box(0, 255, (5, 6, 3), np.uint8)
    )
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._deal(), {}

    def step(self, action):
        reward = float(action[0] == self.obs["hand"][0] % 2) - abs(float(action[1][0] - self.obs["purse"][0]))
        self.age += 1
        return self._deal(), reward, self.age == 4, False, {}

    def _deal(self):
        rng = self.np_random
        purse, table = rng.uniform(-1, 1, 2).astype(np.float32), rng.integers(256, size=(5, 6, 3), dtype=np.uint8)
        self.obs = {"hand": rng.integers(4, size=3), "purse": purse, "table": table}
        return self.obs
