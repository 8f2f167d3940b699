"""Losses as pure functions. `valid` is 1 on real steps and 0 on padding."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """The mean of `values` where `valid`, which has the same shape; 0 if nothing is."""
    return (values * valid).sum() / valid.sum().clamp(min=1)


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, valid: Tensor, *, clip: Tensor | float) -> Tensor:
    """PPO's surrogate min(r A, clip(r, 1 - ε, 1 + ε) A) (Schulman et al. 2017, eq. 7), negated and averaged.

    log_ratio, valid: (..., R), with one ratio for the whole action or one for each part. advantage: (...).
    """
    # Bound before exp: padding can overflow, and inf * 0 would make the gradient NaN.
    ratio = log_ratio.clamp(max=20.0).exp()
    advantage = advantage[..., None]
    clipped = ratio.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]  # it takes two tensors or two numbers
    return -masked_mean(torch.minimum(ratio * advantage, clipped * advantage), valid)


def approximate_kl(log_ratio: Tensor, valid: Tensor) -> Tensor:
    """KL(old, new) from samples of the old policy, as the mean of ratio - 1 - log ratio (Schulman 2020)."""
    log_ratio = log_ratio.clamp(-20.0, 20.0)
    return masked_mean(log_ratio.exp() - 1 - log_ratio, valid)


def clip_fraction(log_ratio: Tensor, valid: Tensor, *, clip: Tensor | float) -> Tensor:
    """The share of valid ratios that lie further than `clip` from 1."""
    ratio = log_ratio.clamp(max=20.0).exp()
    return masked_mean(((ratio - 1).abs() > clip).float(), valid)


def squared_error(prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """prediction, target: (..., S), one column per reward signal. valid: (...)."""
    error = prediction - target
    return masked_mean((error * error).mean(-1), valid)
