"""What a caller asks a solution about: points and planes, checked and put in the solvers' terms."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.solution import Solution
from hji_cli.storage.points import ROUNDING, last_time, some_of
from hji_cli.wording import reword


class Query:
    """A caller's (t, x) as t (n,) and x (n, d), and the way back to the caller's shape and type.

    It works in NumPy, whose operations on a single state cost a fraction of torch's.
    """

    def __init__(self, equation: Equation, t: Any, x: Any):
        self.equation, d = equation, equation.d
        self._tensor = x if isinstance(x, Tensor) else t if isinstance(t, Tensor) else None
        self._dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else None
        times, states = _numbers("t", t), _numbers("x", x)
        if states.shape[-1:] != (d,) and (states.ndim or d > 1):
            shapes = f"({d},) or (n, {d}), not {states.shape}"
            raise InputError(f"x must have shape {shapes}; the arguments are (t, x)")
        self.shape = states.shape[:-1] or times.shape
        if times.size != 1 and times.shape not in (self.shape, (*self.shape, 1)):
            shapes = f"{self.shape}, not {times.shape}"
            raise InputError(f"t must be a number or have one entry for each state: shape {shapes}")
        working = np.float64 if equation.dtype == torch.float64 else np.float32
        self.n, self._precision = math.prod(self.shape), states.dtype
        self._given_times, self.states = np.empty(self.n), np.empty((self.n, d), working)
        self._given_times[:], self.states[:] = times.reshape(-1), states.reshape(-1, d)
        # A clock that adds up its steps may pass T by a rounding error.
        latest = equation.game.horizon * (1 + ROUNDING)
        self.timely = (self._given_times >= 0) & (self._given_times <= latest)
        self.finite: Any = np.isfinite(self.states).all(1)
        self.times = np.fmin(self._given_times, last_time(equation), dtype=working)

    @cached_property
    def points(self) -> tuple[Tensor, Tensor]:
        """t and x, like the equation in device and dtype."""
        return self.tensor(self.times), self.tensor(self.states)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.equation.device, self.equation.dtype)

    def valid(self) -> Query:
        if not self.timely.all():
            wrong = f"{self._given_times[~self.timely][0]:g}{self.where(~self.timely)}"
            raise InputError(f"t must be in [0, {self.equation.game.horizon:g}], not {wrong}")
        if not self.finite.all():
            raise InputError(f"x is not finite{self.where(~self.finite)}")
        return self

    def covered_by(self, solution: Solution | OtherRun, whose: str = "training") -> Query:
        outside = ~solution.covers(*self.points).cpu().numpy()
        if outside.any():
            t = float(self.times[outside][0])
            raise InputError(
                f"{whose} did not cover x{self.where(outside)}. At t = {t:g} it covered "
                f"{solution.covered_region(t)}. `extrapolate=True` goes on there anyway"
            )
        return self

    def actions(self, name: str, given: Any) -> np.ndarray:
        """A control for each point, (n, m), from one for all or one for each."""
        m, array = self.equation.m, _numbers(name, given)
        if array.shape not in ((m,), (*self.shape, m), *[(), self.shape] * (m == 1)):
            raise InputError(f"{name} must have shape {(*self.shape, m)}, not {array.shape}")
        rows = np.empty((self.n, m), self.states.dtype)
        rows[:] = array.reshape(-1, m)
        if not np.isfinite(rows).all():
            raise InputError(f"{name} is not finite{self.where(~np.isfinite(rows).all(1))}")
        return rows

    def answer(self, result: Tensor | np.ndarray) -> Any:
        array = result.cpu().numpy() if isinstance(result, Tensor) else result
        array = array.reshape(self.shape + array.shape[1:])
        is_number = array.dtype.kind == "f"
        if self._tensor is None:
            return array.astype(self._precision if is_number else bool)[()]
        dtype = self._dtype if is_number else None
        return torch.from_numpy(array.copy()).to(self._tensor.device, dtype)

    def where(self, mask: Any) -> str:
        rows = mask.nonzero()[0].tolist()
        return f" in row{'s' * (len(rows) > 1)} {some_of(rows, len(rows))}" if self.shape else ""


def _numbers(name: str, given: Any) -> np.ndarray:
    if isinstance(given, Tensor):
        return given.detach().to("cpu", torch.promote_types(given.dtype, torch.float32)).numpy()
    try:
        return np.asarray(given, np.float32 if getattr(given, "dtype", "") == "f4" else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in a regular array: {error}") from None


class OtherRun:
    """A solution to compare with, asked in the first one's dtype and on its device."""

    def __init__(self, solution: Solution):
        self._solution, self._like = solution, solution.equation.domain.lower
        self.covered_region = solution.covered_region

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self._solution.value(t.to(self._like), x.to(self._like)).to(x)

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        return self._solution.covers(t.to(self._like), x.to(self._like)).to(x.device)


def checked_times(equation: Equation, times: Sequence[float] | None) -> list[float] | None:
    for t in () if times is None else times:
        if not 0 <= t <= equation.game.horizon:
            raise InputError(f"times must be in [0, {equation.game.horizon:g}], not {t:g}")
    return None if times is None else [min(t, last_time(equation)) for t in times]


def number(name: str, given: Any) -> float:
    if not (isinstance(given, Real) and 0 <= float(given) < math.inf):
        raise InputError(f"{name} must be a finite number of at least 0, not {given!r}")
    return float(given)


def count(name: str, given: Any, least: int) -> int:
    if not (isinstance(given, Real) and least <= float(given) < math.inf and given % 1 == 0):
        raise InputError(f"{name} must be a whole number of at least {least}, not {given!r}")
    return int(float(given))


def state_pair(equation: Equation, named: Sequence[int | str]) -> list[int]:
    """The indices of a slice's two states."""
    states = [_state(equation, "slice", name) for name in named]
    if len(states) != 2 or states[0] == states[1]:
        raise InputError(f"slice must be two different states, not {list(named)}")
    return states


def held_state(
    equation: Equation,
    origin: Sequence[float],
    states: Sequence[int],
    at: Mapping[Any, float] | None,
    extrapolate: bool,
) -> list[float]:
    """`origin` (d,) with the places that `at` gives to states other than the slice's `states`."""
    origin, domain = list(origin), equation.domain
    for name, place in (at or {}).items():
        index = _state(equation, "at", name)
        if index in states:
            raise InputError(f"at: {name} is one of the slice's two states")
        if isinstance(place, bool) or not (isinstance(place, Real) and abs(place) < 1e30):
            raise InputError(f"at: {name} must be a number, not {place!r}")
        lower, upper = domain.lower[index], domain.upper[index]
        if not (extrapolate or index in equation.game.periodic or lower <= place <= upper):
            outside = f"{name} = {place:g} is outside the domain's [{lower:g}, {upper:g}]"
            raise InputError(f"at: {outside}; `extrapolate=True` goes on there")
        origin[index] = float(place)
    return origin


def _state(equation: Equation, keyword: str, name: int | str) -> int:
    """A state by its name, as x3, or by its index."""
    names = equation.game.state_names
    indices = {f"{prefix}{i}": i for prefix in ("", "x") for i in range(len(names))}
    indices |= {name: i for i, name in enumerate(names)}
    if str(name) not in indices:
        known = ", ".join(names if len(names) <= 12 else [*names[:3], "…", names[-1]])
        raise InputError(f"{keyword}: there is no state {name}; the states are {known}")
    return indices[str(name)]


def warn(message: str) -> None:
    warnings.warn(reword(message), stacklevel=4)
