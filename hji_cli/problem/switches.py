"""Find where a function may be sharp, from the operations that it is made of.

A small zone in many states is missed by any number of random points. But the code that states it
compares, or takes the size of, a smooth expression: a switching function, as in an ODE solver's
event detection. Newton's method finds its zeros from anywhere.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_COMPARISONS = {"lt", "le", "gt", "ge", "less", "greater", "less_equal", "greater_equal"}
_OF_TWO = _COMPARISONS | {"maximum", "minimum", "clamp_min", "clamp_max"}
_OF_INPUT = {"abs", "sign", "relu", "heaviside", "exp", "tanh", "sigmoid", "erf", "pow", "square"}
_OF_OUTPUT = {"sqrt", "hypot", "norm", "linalg_norm", "linalg_vector_norm", "cdist"}
_NEWTON_STEPS = 12


def switching_points(
    function: Callable[[Tensor], Any], z: Tensor, generator: torch.Generator
) -> Tensor:
    """The points z (n, D), each moved to a zero of some of the function's switching functions.

    A row aims at one entry of one of them, at all its entries, or at all comparisons at once.
    """
    best, least = z, torch.full_like(z[:, 0], torch.inf)
    weights, direction = None, torch.zeros_like(z)
    for _ in range(_NEWTON_STEPS):
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            with _SwitchRecorder(len(z)) as recorder:
                function(z)
            if not recorder.switches:
                break
            switches = torch.cat(recorder.switches, 1)
            weights = _target_weights(recorder, generator) if weights is None else weights
            if weights.shape != switches.shape:  # the code branches on its data
                break
            distance = (weights * switches).where(weights > 0, 0).norm(dim=1)
            slope = torch.autograd.grad(distance.sum(), z, materialize_grads=True)[0]
        z, distance, slope = z.detach(), distance.detach(), slope.nan_to_num(0, 0, 0)
        best, least = z.where((distance < least)[:, None], best), torch.fmin(distance, least)
        if not (least > 1e-9).any():
            break
        # Keeping clear of the last direction stops the zigzag in a long valley.
        overlap = (slope * direction).sum(1, keepdim=True).clamp_max(0)
        direction = slope - (0.999 * overlap / _squares(direction)).nan_to_num(0) * direction
        step = (distance[:, None] * direction / _squares(direction)).nan_to_num(0, 0, 0)
        z = z - step / step.abs().amax(1, keepdim=True).div(2).clamp_min(1)
    return best


class _SwitchRecorder(TorchFunctionMode):
    """Collects the switching functions, each (rows, entries), of the code that runs inside it."""

    def __init__(self, rows: int):
        super().__init__()
        self.rows = rows
        self.switches: list[Tensor] = []
        self.is_comparison: list[bool] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name, switch = getattr(function, "__name__", "").strip("_"), None
        if name in _OF_TWO and len(args) == 2:
            switch = 1.0 * args[0] - 1.0 * args[1]
        elif name in _OF_INPUT | _OF_OUTPUT and args:
            switch = args[0] if name in _OF_INPUT else result
        has_rows = isinstance(switch, Tensor) and switch.shape[:1] == (self.rows,)
        if switch is not None and has_rows and switch.requires_grad and switch.numel():
            self.switches.append(switch.reshape(self.rows, -1).clone())
            self.is_comparison.append(name in _COMPARISONS)
        return result


def _target_weights(recorder: _SwitchRecorder, generator: torch.Generator) -> Tensor:
    """For each row, the weight of every entry of every switching function, (rows, entries)."""
    switches, rows = torch.cat(recorder.switches, 1).detach(), torch.arange(recorder.rows)[:, None]
    sizes = torch.tensor([switch.shape[1] for switch in recorder.switches])
    owner = torch.repeat_interleave(sizes)
    chosen = torch.randperm(len(sizes), generator=generator)[rows % len(sizes)]
    whole = owner == chosen
    draws = torch.rand(whole.shape, generator=generator) + whole
    single = draws == draws.amax(1, keepdim=True)
    comparisons = torch.tensor(recorder.is_comparison)[owner]
    targets = whole.where((rows // len(sizes)) % 2 == 0, single)
    if comparisons.any():
        targets[-max(1, len(targets) // 8) :] = comparisons
    return targets / switches.abs().nanmedian(0).values.nan_to_num(1, 1).clamp_min(1e-100)


def _squares(z: Tensor) -> Tensor:
    return z.square().sum(1, keepdim=True)
