"""Critics of a state and an action."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from gearstick.compiler.context import Batch
from gearstick.maths import Action, atoms
from gearstick.maths.sums import with_standard_shares
from gearstick.networks.body import Body, Encoder
from gearstick.networks.choices import ChoiceScorer
from gearstick.networks.layers import ACTIVATIONS, dense, standardise
from gearstick.networks.policy import Policy


def critic_inputs(policy: Policy, batch: Batch, action: Action, *, all_values: bool = False) -> tuple[Tensor, Tensor]:
    """The one-hot choices (..., N) and the values (..., C) of an `action` that is taken within the batch's bounds.

    Parts that are not in force are 0, unless `all_values`. Values lie within ±1, or on a log scale if unbounded.
    """
    structure, raw = policy.structure, action.continuous_action
    bounds = structure.bounds(batch.get("low"), batch.get("high"), action.discrete_action)
    chosen = structure.choices_in_force(action.discrete_action)
    values = policy.continuous.family.to_unit(raw, None)
    if (open_ended := bounds.open_ended) is not None:
        values = torch.where(open_ended, raw, values)
    values = with_standard_shares(values, raw, structure.summed, policy.continuous.family, bounds)
    return chosen, values if all_values else values * structure.dimensions_in_force(chosen, bounds)


def taken(batch: Batch) -> Action:
    """The action that the batch's agents took."""
    return Action(batch["discrete"], batch["continuous"])


class StateEncoder(nn.Module):
    """The part of a critic that does not see the action. A state begins with what describes the choices, if any."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        specs, settings = policy.inputs.specs, policy.settings
        self.encoder = Body(specs, settings) if settings.memory else Encoder(specs, settings)
        self.size, self.memory_size = self.encoder.size, policy.body.memory_size
        self._described = policy.described
        self.size += self._described.size if self._described else 0

    def forward(self, features: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        state, memory = self.encoder(features, memory) if self.memory_size else (self.encoder(features)[0], memory)
        return torch.cat([self._described(features), state], -1) if self._described else state, memory


class Future(NamedTuple):
    """The `value` (M, S) of a state. A categorical critic also says how the return is `spread` (M, S, ATOMS)."""

    value: Tensor
    spread: Tensor | None = None


class Fit(NamedTuple):
    """How a critic's estimates meet their targets. Each is (M, S)."""

    loss: Tensor
    squared_error: Tensor


class QNetwork(nn.Module):
    """Dense layers over a state and an action, with one output for each choice and reward signal.

    Q(s, a) is a common term plus the outputs of the action's choices. Where there are several branches, the
    choices are inputs too, so that the value of one may depend on the others.

    If `categorical`, the common term is the mean of a distribution over atoms. The choices' terms stay plain numbers,
    so that many choices do not multiply the atoms.
    """

    def __init__(
        self, state_size: int, policy: Policy, signals: int, *, layer_norm: bool, categorical: bool = False
    ) -> None:
        super().__init__()
        settings, layout = policy.settings, policy.spec.layout
        self.layer_norm, self.signals = layer_norm, signals
        self.reads_choices = sum(branch.size > 1 for branch in layout.branches) > 1
        action_size = len(layout.dimensions) + (layout.choice_count if self.reads_choices else 0)
        widths = settings.widths
        self.from_state = dense(state_size, widths[0])
        # The action has its own weights: their scale suits its width, and many actions can share the state's product.
        self.from_action = nn.Parameter(dense(action_size, widths[0]).weight.T.detach().contiguous())
        self.layers = nn.ModuleList(dense(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.activation = ACTIVATIONS[settings.activation]()
        self.categorical, self._common_size = categorical, atoms.ATOMS if categorical else 1
        # Atoms span whole returns, beside which one choice mostly makes a small difference.
        self.choice_unit = atoms.GAP / 4 if categorical else 1.0
        self.output = dense(widths[-1], (self._common_size + layout.choice_count) * signals, gain=0.03)
        # Replay shows each step many times, so a choice's own weights would soon learn its noise by heart.
        described = policy.described
        self.scorer = ChoiceScorer(described, signals, gain=0.03, dense_gain=0.05) if described else None

    def forward(self, state: Tensor, chosen: Tensor, values: Tensor) -> Tensor:
        """state: (M, size). chosen: (..., M, N) one-hot. values: (..., M, C). Returns (..., M, S)."""
        common, of_choices = self._terms(state, chosen, values)
        return self._mean(common) + of_choices

    def of_each_choice(self, state: Tensor, values: Tensor) -> Tensor:
        """(N, M, S) in one pass, for a single branch whose choices all go with the same `values` (M, C)."""
        common, of_each = self._outputs(state, values)
        return self._mean(common) + of_each.movedim(-1, 0)

    def fit(self, state: Tensor, chosen: Tensor, values: Tensor, target: Future, discount: Tensor) -> Fit:
        """The target's spread is that of the next state, which its `discount` (M, S) narrows."""
        common, of_choices = self._terms(state, chosen, values)
        if target.spread is None:
            error = self._mean(common) + of_choices - target.value
            return Fit(error * error, error * error)
        # The atoms learn what the choices' terms leave of the target, and those learn what the atoms leave.
        wanted = atoms.moved(target.spread, target.value - of_choices.detach(), discount)
        loss = -(wanted * common.log_softmax(-1)).sum(-1)
        error = self._mean(common).detach() + of_choices - target.value
        if chosen.shape[-1]:
            # Cross-entropy, too, counts an error for less where the return is uncertain.
            loss = loss + error * error / (2 * atoms.variance(common.detach().softmax(-1)))
        return Fit(loss, error * error)

    def spread(self, state: Tensor, chosen: Tensor, values: Tensor) -> Tensor | None:
        """The atoms' probabilities (..., M, S, ATOMS). A compiled step takes them from the pass of `forward`."""
        return self._terms(state, chosen, values)[0].softmax(-1) if self.categorical else None

    @torch.no_grad()
    def normalise_weights(self) -> None:
        """Layer norm hides a layer's scale, but growing weights would make each step count for less."""
        first = self.from_state
        _rescale([first.weight, self.from_action], first.bias)
        for layer in self.layers:
            _rescale([cast(Tensor, layer.weight)], cast(Tensor, layer.bias))

    def _terms(self, state: Tensor, chosen: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for the common term, and the sum (..., M, S) of the chosen choices' terms."""
        common, of_each = self._outputs(state, torch.cat([values, chosen], -1) if self.reads_choices else values)
        return common, (of_each * chosen[..., None, :]).sum(-1)

    def _mean(self, common: Tensor) -> Tensor:
        return atoms.mean_return(common.softmax(-1)) if self.categorical else common[..., 0]

    def _outputs(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """For the common term (..., M, S, 1 or ATOMS), and for each choice (..., M, S, N)."""
        x = self._activate((self.from_state(state) + action @ self.from_action).flatten(0, -2))
        for layer in self.layers:
            x = self._activate(layer(x))
        outputs = self.output(x).reshape(*action.shape[:-1], self.signals, -1)
        common, of_each = outputs[..., : self._common_size], outputs[..., self._common_size :]
        if self.scorer is not None:
            of_each = self.scorer.joined(self.scorer(state[..., : self.scorer.described.size]), of_each)
        return common, self.choice_unit * of_each

    def _activate(self, x: Tensor) -> Tensor:
        return self.activation(standardise(x) if self.layer_norm else x)


def _rescale(weights: Sequence[Tensor], bias: Tensor) -> None:
    """By one factor, to the size at which `dense` starts them."""
    factor = (sum((weight * weight).sum() for weight in weights) / (len(weights) * len(bias))) ** -0.5
    for tensor in (*weights, bias):
        tensor.mul_(factor)


class Critics(nn.Module):
    """Several `QNetwork`s, which start from different weights."""

    def __init__(
        self, count: int, state_size: int, policy: Policy, signals: int, *, layer_norm: bool, categorical: bool = False
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(
            QNetwork(state_size, policy, signals, layer_norm=layer_norm, categorical=categorical) for _ in range(count)
        )
        self.reads_choices = self.networks[0].reads_choices

    def forward(self, state: Tensor, chosen: Tensor, values: Tensor) -> list[Tensor]:
        return [network(state, chosen, values) for network in self.networks]

    def of_each_choice(self, state: Tensor, values: Tensor) -> list[Tensor]:
        return [network.of_each_choice(state, values) for network in self]

    def spread(self, state: Tensor, chosen: Tensor, values: Tensor) -> Tensor | None:
        each = [spread for network in self if (spread := network.spread(state, chosen, values)) is not None]
        return reduce(torch.add, each) / len(each) if each else None

    def __iter__(self) -> Iterator[QNetwork]:
        return cast(Iterator[QNetwork], iter(self.networks))
