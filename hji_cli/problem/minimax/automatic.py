"""The minimax as `Equation` uses it: planned once on probes, and checked at every call."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.minimax.affine import find_affine
from hji_cli.problem.minimax.hamiltonian import (
    ActionPoints,
    ControlHamiltonian,
    is_traced,
    row_sums,
)
from hji_cli.problem.minimax.plan import MinimaxPlan, find_plan, separated
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.minimax.window import Window, find_windows
from hji_cli.problem.model import Model
from hji_cli.problem.placement import placed
from hji_cli.problem.sets import ActionSet, Reals
from hji_cli.recipe.minimax import MinimaxRecipe

Terms = tuple[Tensor, Tensor, Tensor, Tensor]  # a, b, and the f and c that they give
_checks: ContextVar[list[Tensor] | None] = ContextVar("checks", default=None)


@contextmanager
def traced_checks() -> Iterator[list[Tensor]]:
    """A recorded minimax cannot branch. Here it lists whether each row passed its check, (n,).

    The list stays empty for a model that needs no check.
    """
    checks: list[Tensor] = []
    token = _checks.set(checks)
    try:
        yield checks
    finally:
        _checks.reset(token)


class Minimax:
    """`exact` is the same game as `model`, on the CPU in float64, where plans are made.

    p is ∇v, followed by D²v if the actions set the noise. Call it without grad mode.
    """

    @torch.inference_mode(False)  # it differentiates through the tensors that are made here
    @torch.no_grad()
    def __init__(
        self,
        model: Model,
        exact: Model,
        recipe: MinimaxRecipe,
        factors: list[ActionSet] | None = None,
    ):
        self.exact = ControlHamiltonian(exact, recipe, factors)
        affine = find_affine(self.exact)
        if factors is None and affine is None:
            self.exact = ControlHamiltonian(exact, recipe, find_windows(self.exact))
            self.exact = ControlHamiltonian(exact, recipe, separated(self.exact))
            free = [i for i, s in enumerate(self.exact.factors) if isinstance(s, Reals)]
            for i, size in [(i, Prober(self.exact).natural_size(i)) for i in free]:
                self.exact.factors[i].half_width = size
        factors, self._affine = placed((self.exact.factors, affine), model.device, model.dtype)
        self.hamiltonian = ControlHamiltonian(model, recipe, factors)
        self._windows = {i: s for i, s in enumerate(factors) if isinstance(s, Window)}
        self._size_limits = placed(self._find_size_limits(), model.device, model.dtype)

    @property
    def is_numerical(self) -> bool:
        return self._affine is None and self.plan.is_numerical

    @cached_property
    def exact_plan(self) -> MinimaxPlan:
        return self._planned(self.exact)

    @cached_property
    def plan(self) -> MinimaxPlan:
        model = self.hamiltonian.model
        return placed(self.exact_plan, model.device, model.dtype)

    def actions(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """The optimal a and b."""
        if self._affine is not None:
            return self._affine.actions(self.hamiltonian, t, x, p)
        return self.solve(t, x, p)[:2]

    def solve(self, t: Tensor, x: Tensor, p: Tensor) -> Terms:
        """The optimal a and b, with f and c there."""
        if self._affine is not None:
            a, b = self.actions(t, x, p)
            return a, b, *self.hamiltonian.terms(t, x, a, b)
        points, traced = self.hamiltonian.at(t, x, p), is_traced(x)
        if not traced:
            rows = self._rows_at_once
            if not len(t):
                return points.terms()
            if len(t) > rows:
                parts = map(self.solve, t.split(rows), x.split(rows), p.split(rows), strict=True)
                a, b, f, c = map(torch.cat, zip(*parts, strict=True))
                return a, b, f, c
        optimum = self.plan.solve(points)
        chosen = points.moved(optimum.moves)
        terms, checks = chosen.terms(), _checks.get()
        if traced and checks is None:
            return terms
        # The plan predicted L. Where L disagrees, the probes missed something about these points.
        flow, c = p * terms[2], terms[3]
        rounding = 64 * torch.finfo(p.dtype).eps * (row_sums(flow.abs()) + c.abs())
        error = (row_sums(flow) + c - optimum.value).abs()
        predicted = error <= rounding.add(optimum.scale, alpha=1e-4)
        right = predicted if optimum.solvable is None else predicted & optimum.solvable
        for i, limit in self._size_limits.items():
            right = right & _within(chosen.z[i], limit)
        for i, window in self._windows.items():
            right = right & ~window.is_on_edge(chosen.z[i])
        if traced and checks is not None:
            checks.append(right)
        if traced or right.all():
            return terms
        return self._corrected(chosen, predicted, optimum.solvable)

    def way(self) -> str:
        """Which way was taken, for each player."""
        ways: dict[str, dict[str, None]] = {}
        for group, way in sorted(zip(self.plan.groups, self.plan.ways(), strict=True)):
            players = {"control" if self.exact.is_control(i) else "disturbance" for i in group}
            ways.setdefault(" with ".join(sorted(players)), {})[way] = None
        told = "; ".join(f"{who}: {' and '.join(each)}" for who, each in ways.items())
        return told or "no player, so the equation is linear"

    @cached_property
    def order_of_play(self) -> str:
        """Whether the order matters, in words."""
        is_control = self.exact.is_control
        if all(is_control(group[0]) == is_control(group[-1]) for group in self.plan.groups):
            return "the order of play does not matter"
        swapped = copy.copy(self.exact)
        swapped.control_first = not swapped.control_first
        with torch.no_grad():
            ours = self.exact_plan.solve(Prober(self.exact).points()[:48])
            try:
                theirs = self._planned(swapped).solve(Prober(swapped).points()[:48])
                gap = float(((ours.value - theirs.value).abs() / ours.scale).nan_to_num(0).max())
            except InputError:  # unbounded in the other order
                gap = torch.inf
        if gap < 5e-3:
            return "the order of play does not matter"
        if self.exact.control_first:
            return (
                "the order of play matters: the control commits first, which is cautious "
                '(order="disturbance_first" lets it see the disturbance)'
            )
        return "the order of play matters: the control sees the disturbance, which is optimistic"

    @cached_property
    def _rows_at_once(self) -> int:
        """Few enough to bound the memory of candidates and of Hessians."""
        size = self.exact.size(self.exact.all_factors)
        numbers = self.exact.p_size + size
        numbers += sum(search.width() for search in self.plan.searches) // 8  # it chunks as well
        if any(q.shape == "full" and q.curvature is None for q in self.plan.quadratics):
            numbers *= size
        return max(16, (2**19 if self.hamiltonian.model.device.type == "cpu" else 2**26) // numbers)

    @cached_property
    def _wider(self) -> Minimax:
        exact, ratio = self.exact, self.exact.recipe.widening
        factors = [s.widened(ratio) if isinstance(s, Window) else s for s in exact.factors]
        wider = Minimax(exact.model, exact.model, exact.recipe, factors)
        wider.exact_plan = self._planned(wider.exact, tune=False)
        return wider

    @torch.inference_mode(False)
    @torch.no_grad()
    def _planned(self, hamiltonian: ControlHamiltonian, tune: bool = True) -> MinimaxPlan:
        prober = Prober(hamiltonian)
        return find_plan(prober, prober.finite_points(), hamiltonian.all_factors, tune)

    def _corrected(self, chosen: ActionPoints, predicted: Tensor, solvable: Tensor | None) -> Terms:
        """Solve afresh the rows that failed. Nothing is remembered, so runs stay repeatable."""
        solvable = torch.ones_like(predicted) if solvable is None else solvable
        wrong = ~(predicted & solvable)
        if self._size_limits:
            chosen, regularised = self._regularised(chosen, solvable)
            wrong &= ~regularised
        if wrong.any():
            chosen = self._replanned(chosen, wrong.nonzero()[:, 0])
        a, b = self.hamiltonian.actions(chosen.z)
        on_edge = torch.zeros_like(wrong)
        for i, window in self._windows.items():
            on_edge |= window.is_on_edge(chosen.z[i]) & chosen.p.isfinite().all(1)
        if on_edge.any():
            rows = on_edge.nonzero()[:, 0]
            wider = self._wider.actions(*_on_cpu(chosen[rows]))
            a, b = a.index_copy(0, rows, wider[0].to(a)), b.index_copy(0, rows, wider[1].to(b))
        return a, b, *self.hamiltonian.terms(chosen.t, chosen.x, a, b)

    def _replanned(self, points: ActionPoints, rows: Tensor) -> ActionPoints:
        """With a plan made for these rows alone."""
        exact = self.exact.at(*_on_cpu(points[rows]))
        finite = exact.value().isfinite()
        rows, exact = rows[finite.to(rows.device)], exact[finite]
        if not len(rows):
            return points
        probes = exact[torch.arange(max(2 * len(rows), 128)) % len(rows)]
        plan = find_plan(Prober(self.exact), probes, self.exact.all_factors, tune=False)
        pieces = [plan.solve(exact[i : i + 1024]).moves for i in range(0, len(rows), 1024)]
        moves = {i: torch.cat([piece[i] for piece in pieces]) for i in self.exact.all_factors}
        return points.moved_at(rows, moves)

    def _find_size_limits(self) -> dict[int, Tensor]:
        """The sizes (m,) beyond which each unbounded factor that sets the noise is in doubt.

        Under D²v of the wrong sign it has no optimum, and under next to none a huge one.
        """
        exact = self.exact
        free = [i for i in exact.noise_setters if isinstance(exact.factors[i], Reals)]
        moves = self.exact_plan.solve(Prober(exact).points()[:128]).moves if free else {}
        usual = {i: moves[i].abs().nanquantile(0.95, dim=0) for i in free}
        return {i: (3 * size).clamp_min(exact.recipe.boldest) for i, size in usual.items()}

    def _regularised(self, chosen: ActionPoints, solvable: Tensor) -> tuple[ActionPoints, Tensor]:
        """With risk-averse actions where the optimum is missing or too large; and those rows."""
        too_large = [~_within(chosen.z[i], limit) for i, limit in self._size_limits.items()]
        rows = torch.stack([~solvable, *too_large]).any(0).nonzero()[:, 0]
        if not len(rows):
            return chosen, ~solvable
        moves, keeps = self.plan.solve(self._risk_averse(chosen[rows])).moves, solvable[rows]
        for i, limit in self._size_limits.items():
            most = self.exact.recipe.boldest * limit
            moves[i] = moves[i].nan_to_num(0).clamp(-most, most)
            keeps = keeps & _within(chosen.z[i][rows], limit.maximum(3 * moves[i].abs()))
        rows, moves = rows[~keeps], {i: z[~keeps] for i, z in moves.items()}
        return chosen.moved_at(rows, moves), torch.zeros_like(solvable).index_fill(0, rows, True)

    def _risk_averse(self, points: ActionPoints) -> ActionPoints:
        """The points with a D²v under which more noise costs the player who sets it.

        Curvature of the wrong sign, or next to none, is mirrored and raised to a logarithm's.
        """
        model, sign = self.hamiltonian.model, self.exact.noise_sign
        length = model.domain.half_width + points.x.abs()
        gradient, hessian = points.p.nan_to_num(0, 0, 0).split([model.d, model.d**2], 1)
        units = length[:, :, None] * length[:, None]
        curvatures, axes = torch.linalg.eigh(sign * hessian.view(units.shape) * units)
        usual = (gradient * length).norm(dim=1, keepdim=True) + 1e-12
        is_averse = curvatures > usual / self.exact.recipe.boldest
        curvatures = curvatures.where(is_averse, curvatures.abs().maximum(usual))
        hessian = sign * (axes * curvatures[:, None]) @ axes.mT / units
        return self.hamiltonian.at(points.t, points.x, torch.cat([gradient, hessian.flatten(1)], 1))


def _within(z: Tensor, limit: Tensor) -> Tensor:
    return (z.abs() <= limit).all(1)


def _on_cpu(points: ActionPoints) -> list[Tensor]:
    return [part.to("cpu", torch.float64) for part in (points.t, points.x, points.p)]
