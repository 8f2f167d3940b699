"""Keeps our PyTorch code apart from the state that the rest of the process has given PyTorch.

The default dtype and the global generator belong to the whole process, so setting and restoring them would disturb
other threads. They are left alone, and each call that would use them is given its own instead.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

_DRAWS = {
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"),
    *("uniform_", "normal_", "bernoulli_", "exponential_", "random_", "kaiming_uniform_"),
}
_DRAWS_LIKE = {"rand_like": torch.rand, "randn_like": torch.randn}
_FACTORIES = {"tensor", "as_tensor", "scalar_tensor", "empty", "zeros", "ones", "full", "eye", "arange", "linspace"}
_CASTS = {"double", "half", "bfloat16"}


class Isolation:
    """Inside `with Isolation(seed):`, and in this thread only, PyTorch behaves as in a new process.

    Tensors are float32 and on the CPU, gradients are on, autocast is off, and a draw without a generator follows
    `seed`. NumPy has its usual answer to overflow and underflow. Do not run an environment inside it.

    It may be entered again and again, by one thread at a time, and its random numbers then carry on.
    """

    def __init__(self, seed: int = 0) -> None:
        self._defaults = _OwnDefaults(seed)
        self._entered: list[tuple[ExitStack | None, np.errstate]] = []

    def __enter__(self) -> None:
        # This runs on every tick. Asking is much quicker than setting, and there is seldom anything to set aside.
        has_modes = (
            torch.is_inference_mode_enabled()
            or not torch.is_grad_enabled()
            or torch._C._is_any_autocast_enabled()
            or torch._C._len_torch_function_stack()
        )
        errors = np.errstate(all="warn", under="ignore")
        self._entered.append((_set_modes_aside() if has_modes else None, errors))
        errors.__enter__()
        torch._C._push_on_torch_function_stack(self._defaults)

    def __exit__(self, *exception: object) -> None:
        torch._C._pop_torch_function_stack()
        modes, errors = self._entered.pop()
        errors.__exit__(None, None, None)
        if modes:
            modes.close()


def _set_modes_aside() -> ExitStack:
    """Closing the result brings them back."""
    stack = ExitStack()
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    stack.enter_context(torch._C._DisableAutocast())
    for _ in range(torch._C._len_torch_function_stack()):  # A default device is such a mode.
        stack.enter_context(_pop_mode_temporarily())
    return stack


class _OwnDefaults(TorchFunctionMode):
    """Stands in for the global generator and the default dtype."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _DRAWS_LIKE:  # These take no generator in older versions of PyTorch.
            like, func = args[0], _DRAWS_LIKE[name]
            name, args, kwargs = func.__name__, (like.shape,), {"dtype": like.dtype, "device": like.device} | kwargs
        if name in _DRAWS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator(args, kwargs)}
        if name in ("rand", "randn") and kwargs.get("dtype") is None:
            kwargs = kwargs | {"dtype": torch.float32}
        result = func(*args, **kwargs)
        if torch.get_default_dtype() is torch.float32 or not _took_default_dtype(result, name, [args, kwargs]):
            return result
        return func(*args, **kwargs | {"dtype": torch.float32}) if name in _FACTORIES else result.float()

    def _generator(self, args: tuple, kwargs: dict) -> torch.Generator | None:
        devices = [x.device for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        device = torch.device(kwargs.get("device") or (devices[0] if devices else "cpu"))
        if device.type == "meta":  # Nothing is drawn there. Libraries build a model on it before they load its weights.
            return None
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]


def _took_default_dtype(result: Any, name: str, arguments: list) -> bool:
    """Whether `result` has the default dtype although no argument asked for it, as in `integers / 2`."""
    default = torch.get_default_dtype()
    if not isinstance(result, Tensor) or result.dtype is not default or name in _CASTS:
        return False
    given = [x if isinstance(x, torch.dtype) else getattr(x, "dtype", None) for x in tree_leaves(arguments)]
    # By name, so that NumPy's types count too.
    return not any(str(default) in (str(dtype), f"torch.{dtype}") for dtype in given)
