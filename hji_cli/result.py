"""A trained run, for use from Python."""

import math
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.analysis.feedback import Feedback, single_state_feedback
from hji_cli.errors import InputError
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import write_checkpoint
from hji_cli.storage.guard import Kind, guard
from hji_cli.storage.points import ROUNDING, some_of

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """The value and both players' policies.

    x is one state (d,) or a batch (…, d). t is a number, or has one entry for each state; several
    times may share one state. Lists and NumPy arrays give NumPy arrays, and tensors give tensors
    without a graph, in x's dtype and on its device.
    """

    def __init__(
        self,
        solution: Solution,
        *,
        content: dict[str, Any],
        directory: Path | None = None,
        extrapolate: bool = False,
    ):
        self.solution, self.content = solution, content
        self.directory, self.extrapolate = directory, extrapolate
        self.game = solution.equation.game

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return self.content["summary"]

    @property
    def verdict(self) -> str | None:
        """good, rough or bad; None if the run made no estimate."""
        return self.summary.get("verdict")

    @property
    def estimated_error(self) -> float | None:
        """Relative L2 over the domain, found without a reference."""
        return self.summary.get("estimated_error")

    @property
    def metrics(self) -> "pd.DataFrame":
        """A row for each policy iteration."""
        import pandas as pd

        return pd.DataFrame(self.content["metrics"])

    def save(self, path: str | Path) -> Path:
        """Write the checkpoint that `load` and hji-eval read."""
        write_checkpoint(guard(path, Kind.CHECKPOINT), self.content)
        return Path(path)

    def value(self, t: Any, x: Any) -> Any:
        """v, (…)."""
        query = self._covered(self._valid(t, x))
        return query.answer(self.solution.value(query.t, query.x))

    def gradient(self, t: Any, x: Any) -> Any:
        """∇v, (…, d)."""
        query = self._covered(self._valid(t, x))
        return query.answer(self.solution.value_and_gradient(query.t, query.x)[1])

    def control(self, t: Any, x: Any) -> Any:
        """The optimal a, (…, m)."""
        return self._action(0, self._valid(t, x))

    def disturbance(self, t: Any, x: Any) -> Any:
        """The worst b, (…, k)."""
        return self._action(1, self._valid(t, x))

    def covers(self, t: Any, x: Any) -> Any:
        """Whether training reached each point, (…)."""
        query = _Query(self.solution, t, x)
        valid = torch.from_numpy(query.timely & query.finite)
        return query.answer(valid & self.solution.covers(query.t, query.x).cpu())

    @cached_property
    def _feedback(self) -> Feedback:
        return single_state_feedback(self.solution)

    def _action(self, player: int, query: "_Query") -> Any:
        if query.n == 1:
            *actions, covered = self._feedback(query.t, query.x)
            if self.extrapolate or covered:
                return query.answer(actions[player])
        query = self._covered(query)
        return query.answer(self.solution.actions(query.t, query.x)[player])

    def _valid(self, t: Any, x: Any) -> "_Query":
        query = _Query(self.solution, t, x)
        if not query.timely.all():
            wrong = f"{query.times[~query.timely][0]:g}{query.where(~query.timely)}"
            raise InputError(f"t must be in [0, {self.game.horizon:g}], not {wrong}")
        if not query.finite.all():
            raise InputError(f"x is not finite{query.where(~query.finite)}")
        return query

    def _covered(self, query: "_Query") -> "_Query":
        if not self.extrapolate and not (inside := self.solution.covers(query.t, query.x)).all():
            outside = ~inside.cpu().numpy()
            t = float(query.times[outside][0])
            raise InputError(
                f"training did not cover x{query.where(outside)}. At t = {t:g} it covered "
                f"{self.solution.covered_region(t)}. Load with extrapolate=True to go on there"
            )
        return query


class _Query:
    """A caller's (t, x) as the solvers take them, t (n,) and x (n, d), and the way back.

    It works in NumPy, whose operations on a single state cost a fraction of torch's.
    """

    def __init__(self, solution: Solution, t: Any, x: Any):
        d, T, device = solution.equation.d, solution.equation.T, solution.equation.device
        self.tensor = x if isinstance(x, Tensor) else t if isinstance(t, Tensor) else None
        times, states = _numbers("t", t), _numbers("x", x)
        if states.shape[-1:] != (d,) and (states.ndim or d > 1):
            shapes = f"({d},) or (n, {d}), not {states.shape}"
            raise InputError(f"x must have shape {shapes}; the arguments are (t, x)")
        self.shape = states.shape[:-1] or times.shape
        if times.size != 1 and times.shape not in (self.shape, (*self.shape, 1)):
            shapes = f"{self.shape}, not {times.shape}"
            raise InputError(f"t must be a number or have one entry for each state: shape {shapes}")
        self.dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else None
        self.n, self.precision = math.prod(self.shape), states.dtype
        self.times, rows = np.empty(self.n), np.empty((self.n, d), np.float32)
        self.times[:], rows[:] = times.reshape(-1), states.reshape(-1, d)
        # A clock that adds up its steps may pass T by a rounding error.
        self.timely = (self.times >= 0) & (self.times <= T * (1 + ROUNDING))
        self.finite: Any = np.isfinite(rows).all(1)
        self.t = torch.from_numpy(np.fmin(self.times, T, dtype=np.float32)).to(device)
        self.x = torch.from_numpy(rows).to(device)

    def answer(self, result: Tensor) -> Any:
        array = result.cpu().numpy().reshape(self.shape + result.shape[1:])
        is_number = result.is_floating_point()
        array = array.astype(self.precision if is_number else bool)
        if self.tensor is None:
            return array[()]
        dtype = (self.dtype or result.dtype) if is_number else None
        return torch.from_numpy(array).to(self.tensor.device, dtype)

    def where(self, mask: np.ndarray) -> str:
        rows = mask.nonzero()[0].tolist()
        return f" in row{'s' * (len(rows) > 1)} {some_of(rows, len(rows))}" if self.shape else ""


def _numbers(name: str, given: Any) -> np.ndarray:
    if isinstance(given, Tensor):
        return given.detach().to("cpu", torch.float32).numpy()
    try:
        return np.asarray(given, np.float32 if getattr(given, "dtype", "") == "f4" else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in a regular array: {error}") from None
