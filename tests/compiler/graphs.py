"""Random functions of tensors, the same for a seed.

They compute with small whole numbers, so a sum is exact in any order, ties are common, and no comparison
depends on rounding. Only the last operator before an output, and the gradients, round.
"""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F

from tests.compiler.steps import assert_native, fenced, step

# Around the widths of vectors and the heights of tiles. Rows of 128 floats are padded, and long sums are cut.
LENGTHS = (1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 47, 64, 65, 128, 131, 1031, 2100)
LARGEST = 20_000  # elements
DTYPES = (torch.float64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
ROUNDING = (torch.tanh, torch.sigmoid, F.silu, F.elu, F.softplus, torch.exp, lambda x: x / 3)


class Graph:
    """Its leaves are inputs and state by turns. If `wild`, they hold infinities and NaN, and there is no gradient."""

    def __init__(self, seed, *, wild=False, size=8, side="end"):
        self._seed, self._wild, self._size, self._side = seed, wild, size, side
        self._rng, self._forms, self.state = np.random.default_rng(seed), {}, {}
        self(None)  # finds the leaves

    def inputs(self):
        return {name: self._draw(*form) for name, form in self._forms.items() if name not in self.state}

    def __call__(self, batch):
        self._batch, self._random, self._leaves, self._pool = batch, random.Random(self._seed), {}, []
        self._used = set()
        for _ in range(self._size):
            x = self._pick(self._pool[-3:]) if self._pool and self._chance(0.85) else self._leaf(self._shape())
            self._used.add(id(x))
            self._pool.append(self._pick(_OPERATORS)(self, x).float())
        ends = [x for x in self._pool if self._chance(0.1) or id(x) not in self._used] or self._pool[-1:]
        ends = [self._finished(x) for x in ends]
        outputs = {f"y{i}": y for i, y in enumerate(ends)} | self._gradients(ends)
        with torch.no_grad():
            return {name: y.clone() for name, y in outputs.items()} | self._update_state()

    def _finished(self, x):
        if self._chance(0.1):
            return x.masked_fill(self._mask(x), -math.inf).detach().log_softmax(self._axis(x))
        if self._chance(0.1):
            return x.softmax(self._axis(x))
        return self._pick(ROUNDING)(x) if self._chance(0.3) else x

    def _gradients(self, ends):
        ends = [y for y in ends if y.requires_grad]
        leaves = {f"d{name}": x for name, x in self._leaves.items() if x.requires_grad}
        if not ends or self._chance(0.3):
            return {}
        weights = [self._leaf(y.shape).detach() for y in ends]
        found = torch.autograd.grad(ends, list(leaves.values()), weights, materialize_grads=True)
        return dict(zip(leaves, found, strict=True))

    def _update_state(self):
        """A clone is no copy to the compiler, so what is computed from one reads the old state late."""
        state = {name: x for name, x in self._leaves.items() if name in self.state and x.is_floating_point()}
        before, others = {name: x.clone() for name, x in state.items()}, [y.clone() for y in self._pool]
        for name, x in state.items():
            old = before[name]
            alike = [y for y in (*others, *before.values()) if y.numel() == x.numel()]
            new = self._pick([*alike, old.flip(0), old.transpose(0, -1), old[:1].expand_as(x)]).reshape(x.shape)
            part = slice(self._pick((0, 0, len(x) // 2)), None)
            x[part] = (old - new)[part]
        return {f"change of {name}": x - before[name] for name, x in state.items() if self._chance(0.3)}

    # Choices. They depend on shapes alone, so every call makes the same.

    def _pick(self, options):
        return self._random.choice(options)

    def _chance(self, probability):
        return self._random.random() < probability

    def _axis(self, x):
        return self._random.randrange(x.dim())

    def _length(self, beside=1):
        return self._pick([n for n in LENGTHS if n == 1 or n * beside <= LARGEST])

    def _shape(self):
        shape = []
        for _ in range(self._pick((1, 2, 2, 2, 3, 3, 4))):
            shape.append(self._length(math.prod(shape)))
        self._random.shuffle(shape)
        return shape

    def _draw(self, shape, indexed, finite):
        if indexed:
            return self._rng.integers(indexed, size=shape)
        array = self._rng.integers(-4, 5, shape).astype(np.float32)
        if self._wild and not finite:
            array.flat[self._rng.integers(array.size, size=3)] = self._rng.choice([np.inf, -np.inf, np.nan, 0], 3)
        return array

    def _leaf(self, shape, *, indexed=0, finite=False):
        """With `indexed`, it holds indices into an axis of that length."""
        name, is_state = f"x{len(self._leaves)}", self._chance(0.5)
        if self._batch is None:
            self._forms[name] = (tuple(shape), indexed, finite)
            x = torch.from_numpy(fenced(self._draw(*self._forms[name]), self._side))
            if is_state:
                self.state[name] = x
        else:
            x = self.state[name] if is_state else self._batch[name]
        self._leaves[name] = x.requires_grad_(not indexed and not self._wild)
        return x.nan_to_num(0, 0, 0) if finite and self._wild else x

    def _partner(self, x):
        """Something that broadcasts to the shape of `x`."""
        if self._chance(0.4) and (alike := [y for y in self._pool if y.shape == x.shape]):
            return self._pick(alike)
        shape = [1 if self._chance(0.25) else n for n in x.shape[self._pick((0, 0, self._axis(x))) :]]
        return self._laid_out(shape)

    def _laid_out(self, shape):
        """A leaf whose axes may lie in another order."""
        order = self._random.sample(range(len(shape)), len(shape)) if self._chance(0.3) else range(len(shape))
        return self._leaf([shape[axis] for axis in order]).permute(*np.argsort(order).tolist())

    def _mask(self, x):
        return self._partner(x) > 0

    # Operators. Each keeps its numbers small, and at least one axis.

    def unary(self, x):
        functions = (torch.neg, torch.abs, F.relu, torch.sign, lambda x: x.clamp(-2, 3), lambda x: (x / 2).floor())
        return self._pick(functions)(x)

    def binary(self, x):
        functions = (torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum, torch.eq, torch.le, torch.gt)
        return _small(self._pick(functions)(x, self._partner(x)).float())

    def where(self, x):
        return torch.where(self._mask(x), x, self._partner(x))

    def typed(self, x):
        dtype = self._pick(DTYPES)
        a, b = (y.nan_to_num(0, 0, 0).abs().to(dtype) for y in (x, self._partner(x)))
        results = (lambda: a + b, lambda: a * b, lambda: torch.maximum(a, b), lambda: torch.where(a > b, a, b))
        result = self._pick(results)()
        result = torch.cat([result, a], self._axis(x)).transpose(0, -1) if self._chance(0.5) else result
        return _small((result.sum(self._axis(x), keepdim=True) if self._chance(0.3) else result).float())

    def permute(self, x):
        return x.permute(self._random.sample(range(x.dim()), x.dim()))

    def reshape(self, x):
        shape, left = [], x.numel()
        for _ in range(self._pick((0, 1, 1, 2, 3))):
            shape.append(self._pick([n for n in (*LENGTHS, *x.shape) if left % n == 0]))
            left //= shape[-1]
        return x.reshape(*shape, left)

    def slice(self, x):
        axis = self._axis(x)
        start = self._random.randrange(x.shape[axis])
        chosen = slice(start, self._random.randint(start + 1, x.shape[axis]), self._pick((1, 1, 1, 2)))
        return x[(slice(None),) * axis + (chosen,)]

    def repeat(self, x):
        if x.dim() < 4 and self._chance(0.6):
            x = x.unsqueeze(axis := self._axis(x))
            return x.expand(_resized(x, axis, self._length(x.numel())))
        return x.repeat([self._pick((1, 2)) for _ in x.shape]) if x.numel() < 2000 else x.flip(self._axis(x))

    def concat(self, x):
        axis = self._axis(x)
        parts = [x, self._laid_out(_resized(x, axis, self._length(x.numel() // x.shape[axis])))]
        return torch.cat(self._random.sample(parts, 2) + [x] * self._chance(0.2), axis)

    def write(self, x):
        x, axis = x * 1, self._axis(x)
        part = x.narrow(axis, x.shape[axis] // 2, max(x.shape[axis] // 3, 1))
        part.sub_(self._partner(part))
        return _small(x)

    def reduce(self, x):
        axes = self._random.sample(range(x.dim()), self._random.randint(1, x.dim()))
        keep = len(axes) == x.dim() or self._chance(0.5)
        x = x * self._partner(x) if self._chance(0.3) else x
        return _small(self._pick((torch.sum, torch.sum, torch.amax, torch.amin))(x, axes, keep))

    def along(self, x):
        axis = self._axis(x)
        results = (
            lambda: x.argmax(axis, keepdim=True),
            lambda: x.argmin(axis, keepdim=True),
            lambda: x.max(axis, keepdim=True).values,
            lambda: (x > 3).any(axis, keepdim=True),
            lambda: x.detach().clamp(-1, 1).prod(axis, keepdim=True),
            lambda: x.cumsum(axis) if x.shape[axis] < 20 else x,
        )
        return _small(self._pick(results)().float())

    def linear(self, x):
        width = self._length(max(x.numel() // x.shape[-1], x.shape[-1] // 8))
        bias = self._leaf([width]) if self._chance(0.5) else None
        return _small(F.linear(x, self._laid_out([width, x.shape[-1]]), bias))

    def matmul(self, x):
        x = x if x.dim() > 1 else x[:, None]
        if x.shape[-2] * x.numel() // x.shape[-1] <= LARGEST and self._chance(0.3):
            return _small(x @ x.mT)
        width = self._length(x.numel() // min(x.shape[-2:]))
        return _small(x @ self._laid_out([*x.shape[:-2], x.shape[-1], width]))

    def _images(self, x, channels, axes):
        """`x`, if it has such a form."""
        if x.dim() == axes + 2 and x.shape[1] == channels and x.numel() < 3000:
            return x
        sides = [self._random.randint(1, 12) for _ in range(axes)]
        return self._laid_out([self._pick((1, 2, 3, 9)), channels, *sides])

    def convolution(self, x):
        axes, groups = self._pick((1, 2, 2, 2)), self._pick((1, 1, 1, 2, 3))
        fits = groups == 1 and x.dim() > 2 and x.shape[1] < 40
        x = self._images(x, x.shape[1] if fits else groups * self._pick((1, 2, 3, 8, 17)), axes)
        stride, padding, dilation = ([self._pick(n) for _ in range(axes)] for n in ((1, 2, 3), (0, 1, 2), (1, 1, 2)))
        reaches = [(n + 2 * pad - 1) // gap + 1 for n, pad, gap in zip(x.shape[2:], padding, dilation, strict=True)]
        kernel = [self._random.randint(1, min(reach, 4)) for reach in reaches]
        filters = groups * self._pick((1, 2, 5, 8, 16, 19))
        weight = self._leaf([filters, x.shape[1] // groups, *kernel], finite=True)  # Padding times NaN is undefined.
        bias = self._leaf([filters]) if self._chance(0.5) else None
        result = (F.conv1d, F.conv2d)[axes - 1](x, weight, bias, stride, padding, dilation, groups)
        return _small(result if groups == 1 else result.detach())  # Groups have no compiled gradient.

    def pool(self, x):
        x = self._images(x, x.shape[1] if x.dim() == 4 else self._pick((1, 3, 8)), 2)
        kernel = [self._random.randint(1, min(n, 3)) for n in x.shape[2:]]
        return F.max_pool2d(x, kernel, self._pick((1, 2, 3)), [self._random.randint(0, n // 2) for n in kernel])

    def _index(self, x, axis, *, along_all):
        length = self._length(x.numel() // x.shape[axis])
        return self._leaf(_resized(x, axis, length) if along_all else [length], indexed=x.shape[axis])

    def gather(self, x):
        axis = self._axis(x)
        if self._chance(0.5):
            return x.gather(axis, self._index(x, axis, along_all=True))
        index = self._index(x, axis, along_all=False)
        return x.index_select(axis, index) if self._chance(0.5) else x[(slice(None),) * axis + (index - 1,)]

    def scatter(self, x):
        axis, along_all = self._axis(x), self._chance(0.6)
        index = self._index(x, axis, along_all=along_all)
        if not along_all:
            return _small(x.index_add(axis, index, self._laid_out(_resized(x, axis, len(index)))))
        return _small(self._pick((x.scatter, x.scatter_add))(axis, index, self._laid_out(index.shape)))


_OPERATORS = [function for name, function in vars(Graph).items() if name[0] != "_" and name != "inputs"]
_OPERATORS += [Graph.binary, Graph.reduce, Graph.linear, Graph.permute]


def _resized(x, axis, length):
    return [length if i == axis else n for i, n in enumerate(x.shape)]


def _small(x):
    """Within ±4, with the slope 1. Unlike a clamp, it still shows a wrong term of a large sum. Infinities stay."""
    return x - 9 * (x.detach().clamp(-1e6, 1e6) / 9).round()


def results(graph, *, compile=True):
    """The step, and the outputs and the state after each of two calls."""
    compiled, found = step(graph, compile=compile), {}
    for call in range(2):
        arrays = compiled(graph.inputs()) | {name: x.detach().numpy().copy() for name, x in graph.state.items()}
        found |= {f"{name} of call {call}": array for name, array in arrays.items()}
    if compile:
        assert_native(compiled)
    return compiled, found


def assert_like_pytorch(seed, **options):
    compiled, actual = results(Graph(seed, **options))
    _, expected = results(Graph(seed, **options), compile=False)
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        # A gradient is a sum of rounded terms, which may cancel.
        slack = 2e-5 * max(np.abs(array).max(), 10) if name.startswith("d") else 1e-6
        np.testing.assert_allclose(actual[name], array, rtol=2e-5, atol=slack, err_msg=name, strict=True)
    return compiled
