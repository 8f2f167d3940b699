"""Adam on flat parameters: a dozen operations for each network, instead of a dozen for each tensor."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

_flat: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()


def flat_parameters(network: nn.Module) -> Tensor:
    """One tensor of which all the network's parameters are views. Ask once it is on its device."""
    if network not in _flat:
        parameters = list(network.parameters())
        flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
        for parameter, piece in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.data = piece.view_as(parameter)
        _flat[network] = flat
    return _flat[network]


class Adam(nn.Module):
    """Adam (Kingma and Ba 2015) with no Python state, so that a whole update can be compiled and saved.

    `max_grad_norm` bounds each network's gradient by itself: a critic's large errors cannot stall the policy.
    """

    decay: Tensor

    def __init__(
        self,
        networks: Sequence[nn.Module],
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.betas, self.max_grad_norm = betas, max_grad_norm
        self._weights = [flat_parameters(network) for network in networks]
        self._groups = [[p for p in network.parameters() if p.numel()] for network in networks]
        for i, weights in enumerate(self._weights):
            self.register_buffer(f"mean{i}", torch.zeros_like(weights))
            self.register_buffer(f"square{i}", torch.zeros_like(weights))
        # Each beta to the power of the steps taken.
        self.register_buffer("decay", self._weights[0].new_ones(2))
        self._betas = self._weights[0].new_tensor(betas)

    def minimise(self, loss: Tensor, learning_rate: Tensor | float) -> None:
        """Take one step down `loss`. Only this optimiser's networks change."""
        parameters = [parameter for group in self._groups for parameter in group]
        gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
        with torch.no_grad():
            mean_correction, square_correction = (1 - self.decay.mul_(self._betas)).unbind()
            # The corrections are folded into scalars, which saves two passes over the weights.
            step_size = learning_rate * square_correction.sqrt() / mean_correction
            epsilon = 1e-8 * square_correction.sqrt()
            for i, (weights, group) in enumerate(zip(self._weights, self._groups, strict=True)):
                gradient = torch.cat([next(gradients).reshape(-1) for _ in group])
                if self.max_grad_norm is not None:
                    norm = (gradient * gradient).sum().sqrt()
                    gradient = gradient * (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
                mean = self.get_buffer(f"mean{i}").lerp_(gradient, 1 - self.betas[0])
                square = self.get_buffer(f"square{i}").lerp_(gradient * gradient, 1 - self.betas[1])
                weights.sub_(step_size * mean / (square.sqrt() + epsilon))
