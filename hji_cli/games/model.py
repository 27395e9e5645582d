"""A game's methods, made to work on any device, in any dtype and at kinks."""

import copy
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from hji_cli.games.blame import blaming_user
from hji_cli.games.game import Game

_ROOTS = {"sqrt", "hypot", "norm", "linalg_norm", "linalg_vector_norm", "dist"}
_POWERS = {"pow", "__pow__", "float_power"}
_CASTS = {"float", "double", "half"}


class Model:
    """A private copy of a game. Call its methods through `call`."""

    def __init__(self, game: Game, device: torch.device, dtype: torch.dtype):
        # With its index, so that it compares equal to the device of a tensor.
        self.device, self.dtype = torch.empty(0, device=device).device, dtype
        self.game: Game = self._moved(game, {})
        self._plain: set[tuple[str, bool]] = set()

    def call(self, method: str, *arguments: Tensor) -> Any:
        """The method's result. What it raises becomes an InputError with the user's line."""
        differentiated = torch.is_grad_enabled()
        with blaming_user():
            if (method, differentiated) in self._plain:
                return getattr(self.game, method)(*arguments)
            with _Adapter(self, differentiated) as adapter:
                result = getattr(self.game, method)(*arguments)
            result = tree_map_only(Tensor, adapter.placed, result)
        if not adapter.was_needed:  # it costs microseconds an operation
            self._plain.add((method, differentiated))
        return result

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _moved(self, value: Any, done: dict[int, Any]) -> Any:
        """A copy of `value` with its tensors placed. Other objects are shared."""
        if id(value) in done:
            return done[id(value)]
        if isinstance(value, Tensor):
            return self.place(value.detach())
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value).to(self.device, self.dtype).requires_grad_(False)
        if type(value) in (list, tuple):
            return type(value)(self._moved(item, done) for item in value)
        if type(value) is dict:
            return {key: self._moved(item, done) for key, item in value.items()}
        if isinstance(value, Game) or _holds_tensors(value):
            done[id(value)] = twin = copy.copy(value)
            vars(twin).update(self._moved(dict(vars(value)), done))
            return twin
        return value


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, type | ModuleType) or callable(value):
        return False
    return any(isinstance(item, Tensor) for item in getattr(value, "__dict__", {}).values())


class _Adapter(TorchFunctionMode):
    """Places the tensors that a copy cannot reach: constants, and those made inside methods."""

    def __init__(self, model: Model, differentiated: bool):
        super().__init__()
        self.model, self.differentiated, self.was_needed = model, differentiated, False

    def placed(self, tensor: Tensor) -> Tensor:
        result = self.model.place(tensor)
        self.was_needed |= result is not tensor
        return result

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        args, kwargs = tree_map_only(Tensor, self.placed, (args, kwargs or {}))
        if name in _CASTS:
            self.was_needed |= function(args[0]).dtype != self.model.dtype
            return args[0].to(self.model.dtype)
        if self.differentiated and args and _has_kink(name, args):
            self.was_needed = True
            return _flat_at_zero(function, args, kwargs)
        result = function(*args, **kwargs)
        return self.placed(result) if isinstance(result, Tensor) else result


def _has_kink(name: str, args: tuple[Any, ...]) -> bool:
    fractional = name in _POWERS and isinstance(args[-1], float) and not args[-1].is_integer()
    return isinstance(args[0], Tensor) and (name in _ROOTS or fractional)


def _flat_at_zero(function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    """A root or a norm, with every derivative zero rather than NaN where its value is zero."""
    exact = function(*tree_map_only(Tensor, Tensor.detach, args), **kwargs)
    same = args[0] == (args[1] if function.__name__ == "dist" else 0)
    nudged = function(args[0] + 1e-12 * same.to(args[0].dtype), *args[1:], **kwargs)
    return torch.where(exact == 0, exact, nudged)
