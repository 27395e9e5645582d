"""A trained run, for use from Python."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import open_run
from hji_cli.storage.points import ROUNDING, some_of


def load(
    path: str | Path,
    game: str | Path | None = None,
    *,
    extrapolate: bool = False,
    device: torch.device | str = "cpu",
) -> "LoadedSolution":
    """The solution in a run directory or a checkpoint. For your own game, name its file."""
    # What is made in inference mode could not be differentiated later, and ∇g needs that.
    with torch.inference_mode(False):
        return LoadedSolution(open_run(path, game, device).solution, extrapolate)


class LoadedSolution:
    """The value and both players' policies.

    x is one state (d,) or a batch (…, d). t is a number, or has one entry for each state; several
    times may share one state. Lists and NumPy arrays give NumPy arrays, and tensors give tensors
    without a graph, in x's dtype and on its device.
    """

    def __init__(self, solution: Solution, extrapolate: bool = False):
        self._solution, self.extrapolate = solution, extrapolate
        self.game = solution.equation.game

    def value(self, t: Any, x: Any) -> Any:
        """v, (…)."""
        query = self._covered(t, x)
        return query.answer(self._solution.value(query.t, query.x))

    def gradient(self, t: Any, x: Any) -> Any:
        """∇v, (…, d)."""
        query = self._covered(t, x)
        return query.answer(self._solution.value_and_gradient(query.t, query.x)[1])

    def control(self, t: Any, x: Any) -> Any:
        """The optimal a, (…, m)."""
        query = self._covered(t, x)
        return query.answer(self._solution.actions(query.t, query.x)[0])

    def disturbance(self, t: Any, x: Any) -> Any:
        """The worst b, (…, k)."""
        query = self._covered(t, x)
        return query.answer(self._solution.actions(query.t, query.x)[1])

    def covers(self, t: Any, x: Any) -> Any:
        """Whether training reached each point, (…)."""
        query = _Query(self._solution, t, x)
        return query.answer(self._solution.covers(query.t, query.x))

    def _covered(self, t: Any, x: Any) -> "_Query":
        query = _Query(self._solution, t, x)
        if self.extrapolate or not self._solution.covers(query.t, query.x).all():
            self._check(query)
        return query

    def _check(self, query: "_Query") -> None:
        t, x, T = query.t, query.x, self._solution.equation.T
        if not (valid := (t >= 0) & (t <= T)).all():
            raise InputError(f"t must be in [0, {T:g}], not {t[~valid][0]:g}{query.where(~valid)}")
        if not (valid := x.isfinite().all(1)).all():
            raise InputError(f"x is not finite{query.where(~valid)}")
        if not self.extrapolate:
            outside = ~self._solution.covers(t, x)
            time = t[outside][0].item()
            raise InputError(
                f"training did not cover x{query.where(outside)}. At t = {time:g} it covered "
                f"{self._solution.covered_region(time)}. Load with extrapolate=True to go on"
            )


class _Query:
    """A caller's (t, x) as the solvers take them, t (n,) and x (n, d), and the way back."""

    def __init__(self, solution: Solution, t: Any, x: Any):
        equation = solution.equation
        self.tensor = x if isinstance(x, Tensor) else t if isinstance(t, Tensor) else None
        times, states = _numbers("t", t), _numbers("x", x)
        if states.shape[-1:] != (equation.d,) and (states.ndim or equation.d > 1):
            shapes = f"({equation.d},) or (n, {equation.d}), not {tuple(states.shape)}"
            raise InputError(f"x must have shape {shapes}; the arguments are (t, x)")
        self.shape = states.shape[:-1] or times.shape
        if times.numel() != 1 and times.shape not in (self.shape, (*self.shape, 1)):
            shapes = f"{tuple(self.shape)}, not {tuple(times.shape)}"
            raise InputError(f"t must be a number or have one entry for each state: shape {shapes}")
        self.dtype = states.dtype if states.is_floating_point() else torch.get_default_dtype()
        n = self.shape.numel()
        self.x = states.to(equation.device, equation.dtype).reshape(-1, equation.d).expand(n, -1)
        times = times.to(equation.device, equation.dtype).reshape(-1).expand(n)
        # A clock that adds up its steps may pass T by a rounding error.
        self.t = times.where(times > equation.T * (1 + ROUNDING), times.clamp(max=equation.T))

    def answer(self, result: Tensor) -> Any:
        result = result.reshape(self.shape + result.shape[1:])
        dtype = self.dtype if result.is_floating_point() else result.dtype
        if self.tensor is not None:
            return result.to(self.tensor.device, dtype)
        return result.to("cpu", dtype).numpy()[()]

    def where(self, mask: Tensor) -> str:
        rows = mask.nonzero()[:, 0].tolist()
        return f" in rows {some_of(rows, len(rows))}" if self.shape else ""


def _numbers(name: str, given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given.detach()
    try:
        kept = np.float32 if getattr(given, "dtype", None) == np.float32 else np.float64
        return torch.from_numpy(np.array(given, dtype=kept))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in a regular array: {error}") from None
