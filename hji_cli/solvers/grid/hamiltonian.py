"""The model at fixed nodes, evaluated once where it does not depend on t."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hji_cli.problem.equation import Equation
from hji_cli.problem.sets import ActionSet, Box, Finite

EXACT = 1e-10  # relative: what float64 leaves of an identity


class _Reads(TorchFunctionMode):
    """Notes whether any operation uses a tensor's numbers, and not just its shape or type."""

    def __init__(self, watched: Tensor):
        super().__init__()
        self.watched, self.read = watched, False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        blind = name.endswith("_like") or name.startswith("new_")
        blind |= name in ("__get__", "__len__", "size", "dim", "is_floating_point") and (
            not isinstance(result, Tensor)
        )
        self.read |= self.holds([*args[blind:], *(kwargs or {}).values()])
        return result

    def holds(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self.holds, value))
        return value is self.watched


def ignores_time[Result](function: Callable[[Tensor], Result], x: Tensor) -> tuple[bool, Result]:
    """Whether `function(t)` never reads t (n,), and its result at t = 0."""
    t = torch.zeros_like(x[:, 0])
    with _Reads(t) as reads:
        result = function(t)
    return not (reads.read or reads.holds(result)), result


def by_time[Result](function: Callable[[Tensor], Result], x: Tensor) -> Callable[[float], Result]:
    """`function(t)` for the states x at one time, computed no more often than needed."""
    timeless, result = ignores_time(function, x)
    if timeless:
        return lambda _: result
    return lru_cache(2)(lambda t: function(x.new_full((len(x),), t)))


@dataclass
class Term:
    """What one factor of an action set adds to f and c, through its unit coordinates z."""

    factor: ActionSet
    sign: int  # 1 if it minimises
    gains: list[dict[int, Tensor]]  # for each of z: the nonzero slopes of f's axes, and of c at d
    curvature: Tensor | None  # of c, (z, n)


@dataclass
class Table:
    """f affine in the actions and c a sum of their squares, with coefficients for n nodes."""

    base: Tensor  # (d + 1, n): f in y, and c, at z = 0
    terms: list[Term]

    def greedy(self, p: Tensor) -> tuple[Tensor, Tensor]:
        """As `Equation.greedy`, but with p and f in y, (d, n)."""
        total, d = self.base.clone(), len(p)
        for term in self.terms:
            slope = p.new_zeros(len(term.gains), p.shape[1])
            for row, gains in zip(slope, term.gains, strict=True):
                for i, gain in gains.items():
                    if i < d:
                        row.addcmul_(gain, p[i], value=term.sign)
                    else:
                        row.add_(gain, alpha=term.sign)
            curvature = None if term.curvature is None else term.sign * term.curvature.T
            z = term.factor.minimise(slope.T, curvature).T
            for row, gains in zip(z, term.gains, strict=True):
                for i, gain in gains.items():
                    total[i].addcmul_(gain, row)
            if term.curvature is not None:
                total[d].add_((term.curvature * z * z).sum(0), alpha=0.5)
        return total[:d], total[d]


def tabulate(equation: Equation, matrix: Tensor, x: Tensor) -> Table | None:
    """The table at the states x (n, d), if the model has that form at all of them and ignores t.

    It is a least-squares fit to more random actions than it has coefficients.
    """
    if equation.numerical or equation.controls_noise:
        return None
    model, d, x = equation.exact, equation.d, x.to("cpu", torch.float64)
    sets, generator = (model.game.control, model.game.disturbance), torch.Generator().manual_seed(0)
    factors = [factor for each in sets for factor in each.factors]
    size = sum(factor.unit_dim for factor in factors)
    if size > 8:
        return None
    trials = 2 * size + 3 if equation.objective.has_running_cost else size + 3
    units = [factor.sample_unit(trials, generator) for factor in factors]
    embedded = [factor.embed(z) for factor, z in zip(factors, units, strict=True)]
    actions = torch.cat([x.new_zeros(trials, 0), *embedded], 1)
    # On a line, the best of a list under an affine L is one of its ends.
    for k, factor in enumerate(factors):
        if isinstance(factor, Finite) and factor.dim == 1:
            factors[k] = Box([float(factor.points.min())], [float(factor.points.max())])
            units[k] = factors[k].unit(embedded[k])

    def outputs(t: Tensor) -> Tensor:
        found = x.new_empty(trials, d + 1, len(x))
        for row, action in zip(found, actions, strict=True):
            a, b = action.expand(len(x), -1).split([equation.m, equation.k], 1)
            torch.mm(matrix.cpu(), model.drift(t, x, a, b).T, out=row[:d])
            row[d] = model.running_cost(t, x, a, b)
        return found

    timeless, values = ignores_time(outputs, x)
    if not timeless:
        return None
    if equation.objective.has_exit:  # the model need not be defined where play has stopped
        values = values.nan_to_num(0, 0, 0)
    z, rounding = torch.cat([x.new_ones(trials, 1), *units], 1), EXACT * values.abs().amax(0)
    linear = _fit(z, values, rounding)
    squares = x.new_zeros(size, len(x))
    if linear is None:
        drift = _fit(z, values[:, :d], rounding[:d])
        cost = _fit(torch.cat([z, z[:, 1:] ** 2 / 2], 1), values[:, d:], rounding[d:])
        is_listed = any(isinstance(f, Finite) for each in sets for f in each.factors)
        if drift is None or cost is None or is_listed:
            return None
        linear, squares = torch.cat([drift, cost[: 1 + size]], 1), cost[1 + size :, 0]
    table = _table(equation, factors, linear, squares)
    return table if table and _agrees(equation, table, matrix, x, generator) else None


def _fit(design: Tensor, values: Tensor, rounding: Tensor) -> Tensor | None:
    """The coefficients (columns, outputs, n), if they give every value but for rounding."""
    coefficients = torch.tensordot(design.pinverse(1e-9), values, 1)
    if not ((torch.tensordot(design, coefficients, 1) - values).abs().amax(0) <= rounding).all():
        return None
    return coefficients.masked_fill_(coefficients.abs() <= rounding, 0)


def _table(
    equation: Equation, factors: list[ActionSet], linear: Tensor, squares: Tensor
) -> Table | None:
    def placed(numbers: Tensor) -> Tensor:
        return numbers.to(equation.device, equation.dtype, copy=True)

    control, disturbance = equation.game.control.factors, equation.game.disturbance.factors
    first = 1 if equation.control_minimises else -1
    terms, sizes = [], [factor.unit_dim for factor in factors]
    parts = factors, control + disturbance, linear[1:].split(sizes), squares.split(sizes)
    for k, (factor, own, slopes, curvature) in enumerate(zip(*parts, strict=True)):
        sign = first if k < len(control) else -first
        if not factor.solves(sign * curvature.T).all():
            return None
        gains = [{i: placed(gain) for i, gain in enumerate(row) if gain.any()} for row in slopes]
        factor = own if type(own) is type(factor) else factor  # on the device, if that matters
        terms.append(Term(factor, sign, gains, placed(curvature) if curvature.any() else None))
    return Table(placed(linear[0]), terms)


def _agrees(
    equation: Equation, table: Table, matrix: Tensor, x: Tensor, generator: torch.Generator
) -> bool:
    """Whether the table gives the equation's own H, at gradients of many sizes."""
    rows = slice(None, None, len(x) // 1024 | 1)
    sizes = 10 ** x.new_empty(len(x)).uniform_(-3, 3, generator=generator)
    p = (x.new_empty(x.shape[::-1]).normal_(generator=generator) * sizes).to(table.base)
    f, c = (part[..., rows] for part in table.greedy(p))
    p, x, matrix = p[:, rows], x[rows].to(p), matrix.to(p)
    their_f, their_c = equation.greedy(torch.zeros_like(c), x, p.T @ matrix)
    error = (p * (f - matrix @ their_f.T)).sum(0) + c - their_c
    size = (p.abs() * f.abs().mean(1, keepdim=True)).sum(0) + (p * f).abs().sum(0) + c.abs()
    return not (error.abs() > 1e-4 * size).any()
