"""What fine-tuning takes from an earlier run beyond the networks that fit: all that keeps its policy as it is."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gearstick.networks import Policy
from gearstick.networks.inputs import Normaliser
from gearstick.settings import BehaviorSettings, Hyperparameters
from gearstick.storage.checkpoints import SavedBehavior
from gearstick.training.learner import Learner

_HEAD, _SCALE_OF_RETURNS = "policy.continuous.", "replay.returns."
# Clipping at ± this and then dividing by it comes nearest to tanh.
_TANH_RANGE = 1.25
# Observation statistics count as if taken from this many rows. A short run then hardly moves the policy's inputs,
# and a long one still follows a task that has changed.
_ROWS_BEHIND_STATISTICS = 500_000


def carried_policy(saved: SavedBehavior, policy: Policy, settings: BehaviorSettings) -> dict[str, Tensor] | None:
    """The tensors with which `policy` acts as the `saved` one does, or None if there are none."""
    if bool(saved.settings.hyperparameters.cannot_clone) != bool(settings.hyperparameters.cannot_clone):
        return None  # Only one of them chooses by a critic.
    own = policy.state_dict(prefix="policy.")
    tensors = dict(saved.tensors)
    old_range, new_range = _action_range(saved.settings), _action_range(settings)
    if old_range and new_range:
        head = {name: x for name, x in own.items() if name.startswith(_HEAD)}
        tensors |= _gaussian_head(saved, head, policy.spec.action_spec.continuous_size, new_range / old_range, settings)
    elif saved.settings.network_settings.continuous_head != settings.network_settings.continuous_head:
        return None
    fits = all(name in tensors and tensors[name].shape == x.shape for name, x in own.items())
    return {name: tensors[name] for name in own} if fits else None


def has_same_head(old: BehaviorSettings, new: type[Hyperparameters]) -> bool:
    """Whether the algorithm of the hyperparameters `new` reads its policy's continuous outputs as `old` does."""
    h = old.hyperparameters
    return (h.default_head, h.learns_std) == (new.default_head, new.learns_std)


def _action_range(settings: BehaviorSettings) -> float | None:
    """The mean that puts an action at its upper bound. None unless the head is a Gaussian."""
    network = settings.network_settings
    if not settings.hyperparameters.learns_std:
        return 1.0
    return {"gaussian": network.action_range, "tanh_gaussian": _TANH_RANGE}.get(network.continuous_head)


def _gaussian_head(
    saved: SavedBehavior, head: Mapping[str, Tensor], size: int, stretch: float, settings: BehaviorSettings
) -> dict[str, Tensor]:
    """The saved means, times `stretch`, in the form of `head`. Another kind of head starts at its initial_std."""
    old_settings = saved.settings
    same_kind = has_same_head(old_settings, type(settings.hyperparameters))
    if (same_kind and stretch == 1) or saved.spec.action_spec.continuous_size != size:
        return {}
    # SAC's layers put out a row of means and then one of log stds, and the others' only the means.
    old_rows, new_rows = (1 + (x.hyperparameters.default_head == "tanh_gaussian") for x in (old_settings, settings))
    tensors = {}
    for name, like in head.items():
        old = saved.tensors.get(name)
        if "log_std" in name:
            tensors[name] = old if same_kind and old is not None else torch.zeros_like(like)
        elif old is not None and size and len(old) % (old_rows * size) == 0:
            means = old.unflatten(0, (-1, old_rows, size))[:, :1] * stretch
            tensors[name] = torch.cat([means, torch.zeros_like(means)][:new_rows], 1).flatten(0, 2)
    return tensors


def carry_over(learner: Learner, saved: SavedBehavior, policy: Mapping[str, Tensor], source: str) -> None:
    """Start `learner` from the `carried_policy`, and from the other networks of `saved` that fit."""
    own = learner.algorithm.state_dict()
    # A clone has trained its policy and nothing else, so its other networks are no better than ours.
    others = saved.tensors if saved.steps else {name: own[name] for name in own.keys() & saved.tensors.keys()}
    learner.initialise({**others, **policy}, source)
    for name, tensor in own.items():
        if name.startswith(_SCALE_OF_RETURNS) and name in saved.tensors and saved.tensors[name].shape == tensor.shape:
            tensor.copy_(saved.tensors[name])  # The critics' outputs are on this scale.
    if "replay.gradient_steps" in own:
        own["replay.gradient_steps"].fill_(1)  # Once it has taken one, an algorithm no longer warms up at random.
    for layer in learner.algorithm.policy.inputs.modules():
        if isinstance(layer, Normaliser) and layer.count:
            layer.count.fill_(_ROWS_BEHIND_STATISTICS)
