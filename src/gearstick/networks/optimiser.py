"""Adam on flat parameters: a dozen operations for each network, instead of a dozen for each tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gearstick.networks.flat import FlatParameters, Span


class Adam(nn.Module):
    """Adam (Kingma and Ba 2015) with its state in tensors, so that a whole update can be compiled and saved.

    `max_grad_norm` bounds each network's gradient by itself: a critic's large errors cannot stall the policy.
    A layer that several of `networks` share takes one step, with the first of them. A frozen layer takes none;
    a compiled step keeps to what was frozen at its first call.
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
        self._networks = [flat for flat in map(FlatParameters, networks) if flat.size]
        like = self._networks[0].parameters[0]
        for i, network in enumerate(self._networks):
            self.register_buffer(f"mean{i}", like.new_zeros(network.size))
            self.register_buffer(f"square{i}", like.new_zeros(network.size))
        # Each beta to the power of the steps taken.
        self.register_buffer("decay", like.new_ones(2))
        self._betas = like.new_tensor(betas)
        self._spans: dict[tuple[bool, ...], list[list[Span]]] = {}

    def minimise(self, loss: Tensor, learning_rate: Tensor | float | list[Tensor]) -> None:
        """Take one step down `loss`. Only this optimiser's networks change. A list gives each its own rate."""
        networks = self._trainable_spans()
        parameters = [parameter for spans in networks for span in spans for parameter in span.parameters]
        if not parameters:
            return
        grad_of = dict(zip(parameters, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True))
        with torch.no_grad():
            # The paper's section 2 folds the bias corrections into scalars, which saves two passes over the weights.
            mean_correction, square_correction = (1 - self.decay.mul_(self._betas)).unbind()
            rates = learning_rate if isinstance(learning_rate, list) else [learning_rate] * len(networks)
            epsilon = 1e-8 * square_correction.sqrt()
            for i, (spans, rate) in enumerate(zip(networks, rates, strict=True)):
                step_size = rate * square_correction.sqrt() / mean_correction
                grads = [torch.cat([grad_of[p].reshape(-1) for p in span.parameters]) for span in spans]
                for span, grad in zip(spans, self._clipped(grads), strict=True):
                    mean = self.get_buffer(f"mean{i}")[span.place].lerp_(grad, 1 - self.betas[0])
                    square = self.get_buffer(f"square{i}")[span.place].lerp_(grad * grad, 1 - self.betas[1])
                    span.weights.sub_(step_size * mean / (square.sqrt() + epsilon))

    def _clipped(self, grads: list[Tensor]) -> list[Tensor]:
        if self.max_grad_norm is None or not grads:
            return grads
        first, *others = [(grad * grad).sum() for grad in grads]
        norm = sum(others, first).sqrt()
        scale = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        return [grad * scale for grad in grads]

    def _trainable_spans(self) -> list[list[Span]]:
        """For each network, the parameters that are not frozen and that no earlier network has."""
        flags = tuple(parameter.requires_grad for network in self._networks for parameter in network.parameters)
        if flags not in self._spans:
            self._spans[flags], earlier = [], set()
            for network in self._networks:
                self._spans[flags].append(network.spans_of(lambda p: p.requires_grad and p not in earlier))
                earlier.update(network.parameters)
        return self._spans[flags]
