"""Gymnasium's wrappers know nothing of masks and bounds. A few of them spoil these without any error."""

import logging

import gymnasium as gym
from gymnasium.wrappers import RescaleAction

from gearstick.envs.translation.codec import Codec
from gearstick.envs.translation.masks import MASK_KEY
from gearstick.envs.translation.spaces import subspaces

logger = logging.getLogger(__name__)


def warn_of_hidden_limits(env: gym.Env, codec: Codec) -> None:
    """`codec` has read the first observations of `env`."""
    while isinstance(env, gym.Wrapper):
        outside, inside = (MASK_KEY in subspaces(each.observation_space) for each in (env, env.env))
        if inside and not outside and codec.spec.layout.branches and not codec.masked:
            logger.warning(
                '%s hides obs["%s"], so illegal actions will be sent. Leave it out, or put the mask in info.',
                type(env).__name__,
                MASK_KEY,
            )
        if isinstance(env, RescaleAction) and codec.bounded:
            logger.warning("RescaleAction does not rescale action_bounds. Leave it out: actions need no scaling.")
        env = env.env
