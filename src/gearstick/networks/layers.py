"""Small building blocks."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS = {"swish": nn.SiLU, "tanh": nn.Tanh, "relu": nn.ReLU}


def dense(inputs: int, outputs: int, *, gain: float = 1.0, std: float | None = None) -> nn.Linear:
    """A linear layer with zero bias, and normal weights of this `std`, or else of gain / sqrt(inputs)."""
    # Built at a size that torch can initialise without a warning, as either side may be zero wide.
    layer = nn.Linear(1, 1)
    layer.in_features, layer.out_features = inputs, outputs
    std = gain / math.sqrt(max(inputs, 1)) if std is None else std
    layer.weight = nn.Parameter(torch.randn(outputs, inputs) * std)
    layer.bias = nn.Parameter(torch.zeros(outputs))
    return layer


def mlp(sizes: list[int], activation: str = "swish", *, std: float | None = None) -> nn.Sequential:
    """Dense layers from sizes[0] to sizes[-1], each followed by the activation."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [dense(inputs, outputs, std=std), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers)


def standardise(x: Tensor) -> Tensor:
    """Layer normalisation with no parameters."""
    return nn.functional.layer_norm(x, x.shape[-1:], eps=1e-5)


class GoalConditioned(nn.Module):
    """A dense layer whose weights a hypernetwork generates from the goal (Ha et al. 2017)."""

    def __init__(self, inputs: int, outputs: int, goal_size: int, activation: str) -> None:
        super().__init__()
        self.goal = mlp([goal_size, outputs, outputs], activation)
        self.weights = dense(outputs, inputs * outputs)
        bound = 1 / math.sqrt(outputs * inputs)
        nn.init.uniform_(self.weights.weight, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.activation = ACTIVATIONS[activation]()

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        """x: (B, inputs). goal: (B, goal_size)."""
        weights = self.weights(standardise(self.goal(goal))).unflatten(-1, (x.shape[-1], -1))
        return self.activation((x[:, None] @ weights).squeeze(1) + self.bias)


class LSTM(nn.Module):
    """One layer, from elementary operations so that it compiles. Memory is the hidden state, then the cell."""

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__()
        width = memory_size // 2
        # The gates are in torch's order: input, forget, candidate, output.
        self.from_input = nn.Linear(inputs, 4 * width)
        self.from_hidden = nn.Linear(width, 4 * width, bias=False)
        with torch.no_grad():
            for gate in (*self.from_input.weight.chunk(4), *self.from_hidden.weight.chunk(4)):
                nn.init.xavier_uniform_(gate)
            self.from_input.bias.zero_()
            self.from_input.bias[width : 2 * width] = 2.0  # so that the cell starts by remembering

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """x: one step (B, inputs) or a window (T, B, inputs). memory: (B, M), going in and coming out."""
        hidden, cell = memory.chunk(2, -1)
        is_window = x.ndim == 3
        projected = self.from_input(x)
        outputs = []
        for step in projected.unbind(0) if is_window else [projected]:
            input_gate, forget_gate, candidate, output_gate = (step + self.from_hidden(hidden)).chunk(4, -1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs) if is_window else hidden, torch.cat([hidden, cell], -1)
