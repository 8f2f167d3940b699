"""The critic of a trained agent, without the rest of its algorithm. It says what a state is worth."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gearstick.compiler.context import Batch
from gearstick.maths import Action
from gearstick.networks import Policy
from gearstick.settings import BehaviorSettings


class Estimator(nn.Module):
    """A subclass names its networks as its algorithm does, so that they find their tensors in a checkpoint.

    A batch's "memory" is the policy's, followed by that of `trunk` if there is one. S counts the reward signals.
    """

    sees_group = False  # Then it can value only an agent that trained alone.

    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        super().__init__()
        self.hyperparameters: Any = settings.hyperparameters
        self._extrinsic = settings.reward_signals.extrinsic

    @property
    def trunk(self) -> nn.Module | None:
        """The layers that have a memory of their own, if the policy has one. They must see every step."""
        return None

    def forward(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        """(B, S): the discounted return of each signal, if the agent goes on with `action`."""
        raise NotImplementedError

    def reward_to_come(self, policy: Policy, batch: Batch, action: Action) -> float | None:
        """For one state, in the environment's units. None if its rewards were not learned from."""
        if not (self._extrinsic and self._extrinsic.strength):
            return None
        return float(self(policy, batch, action)[0, 0]) / self._extrinsic.strength

    def restore(self, tensors: Mapping[str, Tensor]) -> bool:
        """Load its own among a checkpoint's `tensors`. False if they are not there."""
        own = self.state_dict()
        if any(name not in tensors or tensors[name].shape != x.shape for name, x in own.items()):
            return False
        self.load_state_dict({name: tensors[name] for name in own})
        return True
