"""Records the ATen operators of one real call, backward pass included, as expressions in ONNX operators."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gearstick.compiler.memory import Memory
from gearstick.compiler.operators import RULES
from gearstick.compiler.values import UntranslatableError, Value, constant, fit, leaf, zeros

Function: TypeAlias = Callable[[dict[str, Tensor]], Mapping[str, Tensor]]

_DRAWS = {"rand": "uniform_", "rand_like": "uniform_", "randn": "normal_", "randn_like": "normal_"}
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_SHAPE_ONLY = {"zero", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "is_same_size"}
_RESHAPES_IN_PLACE = {"squeeze_", "unsqueeze_", "t_", "transpose_", "detach_", "as_strided_"}


class Draw(NamedTuple):
    """Random numbers: `method` of `Tensor` refills the array of `value`."""

    value: Value
    method: str
    generator: torch.Generator | None


@dataclass
class Trace:
    """One call. `results` is what it returned; the rest holds only if there is no `failure`."""

    results: Mapping[str, Tensor] = field(default_factory=dict)
    failure: str | None = None
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    draws: list[Draw] = field(default_factory=list)
    updates: list[tuple[np.ndarray, Value]] = field(default_factory=list)  # state, and what it becomes
    overwritten: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # state, and what it was

    def undo(self) -> None:
        """Put the function's state back as it was before the call."""
        for state, before in reversed(self.overwritten):
            state[...] = before


@contextmanager
def one_thread() -> Iterator[None]:
    """For a single call on small tensors. PyTorch's pool would spin, and wait for a core that the game is using."""
    if threading.active_count() > 1:
        # A thread keeps the count that holds when it first uses PyTorch, so another could be left with ours.
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def trace(function: Function, inputs: Mapping[str, np.ndarray], *, frozen: bool = False) -> Trace:
    """Call `function` once. The tensors it closes over become live inputs, or constants if `frozen`."""
    recorder = _Recorder(Memory(constant if frozen else lambda array: leaf("Input", array)))
    record = recorder.record
    tensors = {name: torch.from_numpy(np.array(array, order="C")) for name, array in inputs.items()}
    for name, tensor in tensors.items():
        record.inputs[name] = leaf("Input", tensor.numpy().copy())
        recorder.define(tensor, record.inputs[name])
    with one_thread(), _Guard(recorder), recorder:
        record.results = function(tensors)
    if record.failure is None:
        with recorder.translating("its results"):
            record.outputs = {name: recorder.read(tensor) for name, tensor in record.results.items()}
            record.updates = [
                (storage.elements[start:stop].reshape(value.shape), value)
                for storage in recorder.memory.state
                for start, stop, value in storage.pieces
            ]
    return record


class _Recorder(TorchDispatchMode):
    """Runs each operator and translates it. After a failure it only runs them, so the call still counts."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory, self.record = memory, Trace()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes seconds

    @contextmanager
    def translating(self, what: object) -> Iterator[None]:
        try:
            with torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
                yield
        except UntranslatableError as error:
            self.record.failure = str(error)
        except Exception as error:  # a form that the table does not foresee; PyTorch can still run it
            self.record.failure = f"{what} cannot be translated ({error!r})"

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self.record.failure is None:
            with self.translating(func):
                if func is torch.ops.aten.lift_fresh.default and args[0].untyped_storage().resizable():
                    self.define(args[0], constant(_array(args[0])))  # torch.tensor; from_numpy shares state
                operands = self.read(args)
                options = {key: self.read(option) for key, option in kwargs.items() if key != "out"}
                target = kwargs.get("out", args[0] if args else None) if func._schema.is_mutable else None
                if isinstance(target, Tensor) and target.numel() and self.memory.of(target).outside:
                    self.record.overwritten.append((_array(target), _array(target).copy()))
        result = func(*args, **kwargs)
        if self.record.failure is None:
            with self.translating(func):
                self._translate(func, operands, options, result, target)
        return result

    def read(self, argument: Any) -> Any:
        """`argument` with a value in place of each tensor."""
        if isinstance(argument, list | tuple):
            return [self.read(item) for item in argument]
        if not isinstance(argument, Tensor):
            return argument
        if not argument.numel() or argument._is_zerotensor():
            return zeros(argument.shape, _dtype(argument))
        return self.memory.of(argument).read(argument)

    def define(self, tensor: Tensor, value: Value, in_place: bool = False) -> None:
        """Note that `tensor` holds `value`: by a write to it, as a view of known memory, or in new memory."""
        if not tensor.numel() or tensor._is_zerotensor():
            return
        value = fit(value, tensor.shape, _dtype(tensor))
        if in_place:
            self.memory.of(tensor).write(tensor, value)
        elif tensor in self.memory:
            self.memory.of(tensor).remember(tensor, value)
        else:
            self.memory.create(tensor, value)

    def _translate(self, func: Any, operands: list, options: dict, result: Any, target: Any) -> None:
        """Give each tensor of `result` its value. `target` is the tensor that an in-place operator wrote to."""
        full_name = func.overloadpacket.__name__
        name = full_name.removesuffix("_")
        results = list(result) if isinstance(result, list | tuple) else [result]
        is_constant = name in _SHAPE_ONLY or all(x.is_constant for x in _values([operands, *options.values()]))
        if full_name in _RESHAPES_IN_PLACE or (func.is_view and name not in RULES):
            return  # the memory knows what a view holds
        if torch.Tag.inplace_view in func.tags or (target is not None and target is not result):
            raise UntranslatableError(f"{func} has no translation")
        if all(isinstance(tensor, Tensor) and not tensor.numel() for tensor in results):
            return
        if name in _DRAWS and result.is_contiguous():
            values = [leaf("Input", _array(result).copy())]
            self.record.draws.append(Draw(values[0], _DRAWS[name], options.get("generator")))
        elif name in _UNINITIALISED:
            values = [constant(0)]
        elif is_constant and torch.Tag.nondeterministic_seeded not in func.tags:
            values = [constant(_array(x)) if isinstance(x, Tensor) else x for x in results]
        elif name in RULES:
            translated = RULES[name](*operands, **options)
            values = [translated] if isinstance(translated, Value) else translated
        elif name == "_local_scalar_dense":
            raise UntranslatableError("it turns a tensor into a Python number")
        else:
            raise UntranslatableError(f"{func} has no translation")
        for tensor, value in zip(results, values, strict=True):
            if isinstance(tensor, Tensor):
                self.define(tensor, value, in_place=tensor is target)


class _Guard(TorchFunctionMode):
    """Catches the ways of carrying data out of a function that pass no ATen operator."""

    _ESCAPES = frozenset({"tolist", "numpy", "__array__", "backward"})

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if (name := getattr(func, "__name__", "")) in self._ESCAPES:
            self._recorder.record.failure = self._recorder.record.failure or f"it calls {name}()"
        return (_one_hot if func is torch.nn.functional.one_hot else func)(*args, **(kwargs or {}))


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own checks the indices as Python numbers, which cannot be compiled. `scatter` checks them too."""
    if num_classes < 0:
        return torch.nn.functional.one_hot(tensor)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor[..., None], 1)


def _values(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from _values(item)


def _array(tensor: Tensor) -> np.ndarray:
    return np.zeros(tensor.shape, _dtype(tensor)) if tensor._is_zerotensor() else tensor.numpy(force=True)


def _dtype(tensor: Tensor) -> np.dtype:
    return np.dtype(str(tensor.dtype).removeprefix("torch."))
