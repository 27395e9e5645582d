"""Make a user's code work on any device, in any dtype and at kinks, without their help."""

import copy
import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hji_cli.problem.game import Game

_ROOTS = {"sqrt", "hypot", "norm", "linalg_norm", "linalg_vector_norm", "dist"}
_POWERS = {"pow", "__pow__", "float_power"}
_CASTS = {"float", "double", "half"}


def placed[Value](value: Value, device: torch.device, dtype: torch.dtype) -> Value:
    """A copy with its tensors, however nested, on the device and in the dtype."""
    done: dict[int, Any] = {}

    def place(item: Any) -> Any:
        if id(item) in done:
            return done[id(item)]
        if isinstance(item, Tensor):
            return _place(ordinary(item.detach()), device, dtype)
        if isinstance(item, torch.nn.Module):
            return copy.deepcopy(item).to(device, dtype).requires_grad_(False).eval()
        if type(item) in (list, tuple):
            return type(item)(map(place, item))
        if type(item) is dict:
            return {key: place(entry) for key, entry in item.items()}
        if _may_hold_tensors(item):
            done[id(item)] = twin = copy.copy(item)
            vars(twin).update(place(dict(vars(item))))
            return twin
        return item

    return place(value)


class Adapter(TorchFunctionMode):
    """Places the tensors that a copy cannot reach: constants, and those made inside methods.

    With `guard_kinks` it also keeps the derivatives of roots and norms finite at zero.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype, guard_kinks: bool):
        super().__init__()
        self.device, self.dtype = device, dtype
        self.guard_kinks, self.was_needed = guard_kinks, False

    def place(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.place, value))
        if not isinstance(value, Tensor):
            return value
        result = _place(value, self.device, self.dtype)
        self.was_needed |= result is not value
        return result

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":  # x.dtype, x.shape, x.T: whatever uses the result places it
            return function(*args)
        args = self.place(args)
        kwargs = {key: self.place(value) for key, value in (kwargs or {}).items()}
        if name in _CASTS:
            self.was_needed |= function(args[0]).dtype != self.dtype
            return args[0].to(self.dtype)
        if self.guard_kinks and args and _has_kink(name, args):
            self.was_needed = True
            return _flat_at_zero(function, args, kwargs)
        result = function(*args, **kwargs)
        return self.place(result)


def ordinary(tensor: Tensor) -> Tensor:
    """Autograd refuses tensors made under `inference_mode`."""
    return tensor.clone() if tensor.is_inference() else tensor


def _place(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    wanted = dtype if tensor.is_floating_point() else tensor.dtype
    in_place = tensor.dtype == wanted and tensor.device == device
    return tensor if in_place else tensor.to(device, wanted)


def _may_hold_tensors(value: Any) -> bool:
    if isinstance(value, Game):
        return True
    if isinstance(value, ModuleType) or callable(value) or not hasattr(value, "__dict__"):
        return False
    fields = vars(value).values()
    return dataclasses.is_dataclass(value) or any(isinstance(item, Tensor) for item in fields)


def _has_kink(name: str, args: tuple[Any, ...]) -> bool:
    fractional = name in _POWERS and isinstance(args[-1], float) and not args[-1].is_integer()
    return isinstance(args[0], Tensor) and (name in _ROOTS or fractional)


def _flat_at_zero(function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    """A root or a norm, with every derivative zero rather than NaN where its value is zero."""
    exact = function(*(arg.detach() if isinstance(arg, Tensor) else arg for arg in args), **kwargs)
    same = args[0] == (args[1] if function.__name__ == "dist" else 0)
    nudged = function(args[0] + 1e-12 * same.to(args[0].dtype), *args[1:], **kwargs)
    return torch.where(exact == 0, exact, nudged)
