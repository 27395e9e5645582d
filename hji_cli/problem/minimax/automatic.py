"""The minimax as `Equation` uses it: planned once on probes, and checked at every call."""

import copy
from functools import cached_property

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.minimax.payoff import Payoff, Position, is_traced, row_sums
from hji_cli.problem.minimax.plan import Plan, find_plan
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.model import Model
from hji_cli.problem.placement import placed
from hji_cli.problem.sets import Reals

_REACH = 3.0  # paths leave the domain, so probes go this many times as far from its centre


class Minimax:
    """`exact` is the same game as `model`, on the CPU in float64, where plans are made."""

    def __init__(self, model: Model, exact: Model):
        self.payoff, self.exact = Payoff(model), Payoff(exact)
        self._everyone = tuple(range(len(self.exact.factors)))
        with torch.no_grad():
            free = [i for i in self._everyone if isinstance(self.exact.factors[i], Reals)]
            for i, size in [(i, Prober(self.exact).natural_size(i)) for i in free]:
                self.exact.factors[i].half_width = size
                self.payoff.factors[i].half_width = size.to(model.device, model.dtype)

    @cached_property
    def exact_plan(self) -> Plan:
        return self._planned(self.exact)

    @cached_property
    def plan(self) -> Plan:
        return placed(self.exact_plan, self.payoff.model.device, self.payoff.model.dtype)

    def solve(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The optimal a and b, with f and c there. Call it without grad mode."""
        position, traced = self.payoff.at(t, x, p), is_traced()
        if not traced:
            rows = self._rows_at_once
            if not len(t):
                return position.terms()
            if len(t) > rows:
                parts = map(self.solve, t.split(rows), x.split(rows), p.split(rows))
                a, b, f, c = map(torch.cat, zip(*parts, strict=True))
                return a, b, f, c
        outcome = self.plan.solve(position)
        chosen = position.moved(outcome.moves)
        terms = chosen.terms()
        if traced:
            return terms
        # The plan foretold L. Where L disagrees, the probes missed something about these points.
        flow, c = p * terms[2], terms[3]
        rounding = 64 * torch.finfo(p.dtype).eps * (row_sums(flow.abs()) + c.abs())
        error = (row_sums(flow) + c - outcome.value).abs()
        right = error <= rounding.add(outcome.scale, alpha=1e-4)
        if outcome.sound is not None:
            right &= outcome.sound
        return terms if right.all() else self._mended(chosen, ~right).terms()

    def way(self) -> str:
        """Which way was taken, for each player."""
        ways: dict[str, dict[str, None]] = {}
        for group, way in sorted(zip(self.plan.groups, self.plan.ways(), strict=True)):
            players = {"control" if self.exact.is_control(i) else "disturbance" for i in group}
            ways.setdefault(" with ".join(sorted(players)), {})[way] = None
        return "; ".join(f"{who}: {' and '.join(each)}" for who, each in ways.items())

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
        size = self.payoff.size(self._everyone)
        numbers = self.payoff.model.d + size
        numbers += sum(search.width() for search in self.plan.searches) // 8  # it chunks as well
        if any(q.shape == "full" and q.curvature is None for q in self.plan.quadratics):
            numbers *= size
        return max(16, (2**19 if self.payoff.model.device.type == "cpu" else 2**26) // numbers)

    def _planned(self, payoff: Payoff) -> Plan:
        prober = Prober(payoff)
        with torch.no_grad():
            probes = prober.points(_REACH)
            finite = probes.value().isfinite()
            if not finite.any():
                raise InputError("drift or running_cost is NaN or infinite all over the domain")
            return find_plan(prober, probes[finite], self._everyone)

    def _mended(self, position: Position, wrong: Tensor) -> Position:
        """Plan afresh for these rows alone. Nothing is remembered, so runs stay repeatable."""
        rows = wrong.nonzero()[:, 0]
        points = (
            part[rows].to("cpu", torch.float64) for part in (position.t, position.x, position.p)
        )
        exact = self.exact.at(*points)
        finite = exact.value().isfinite()
        rows, exact = rows[finite.to(rows.device)], exact[finite]
        if not len(rows):
            return position
        probes = exact[torch.arange(max(2 * len(rows), 128)) % len(rows)]
        plan = find_plan(Prober(self.exact), probes, self._everyone, tune=False)
        pieces = [plan.solve(exact[i : i + 1024]).moves for i in range(0, len(rows), 1024)]
        moves = {i: torch.cat([piece[i] for piece in pieces]) for i in self._everyone}
        return position.moved(
            {i: z.index_copy(0, rows, moves[i].to(z)) for i, z in enumerate(position.z)}
        )
