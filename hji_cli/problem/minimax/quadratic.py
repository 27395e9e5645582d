"""Closed forms, for a group of factors in which L is affine or quadratic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from hji_cli.problem.minimax.hamiltonian import ActionPoints, Group, Optimum, row_sums
from hji_cli.problem.minimax.probes import ROUNDING, TOLERANCE, Prober
from hji_cli.problem.minimax.saddle import (
    apply,
    free_saddle,
    has_saddle,
    saddle_by_faces,
    saddle_by_splitting,
)
from hji_cli.problem.sets import Ball, Box, Finite, Reals

_MOST_CONSTANT, _MOST_VARYING = 2048, 64  # actions that one matrix may couple


@dataclass
class Quadratic:
    """L changes by slope·Δ + ½ΔᵀHΔ as the group's actions move by Δ from their reference.

    The slope is measured at every point, and so is H unless `curvature` holds it.
    """

    group: Group
    shape: Literal["affine", "diagonal", "full"]
    curvature: Tensor | None = None  # (1, size) or (1, size, size)
    method: Literal["linear", "faces", "splitting"] | None = None  # for a full H

    def solve(self, points: ActionPoints, slope: Tensor) -> Optimum:
        """The optimal actions and L's change, given the slope (n, size) at the reference."""
        hamiltonian, start = points.hamiltonian, points.of(self.group)
        factor, sign = hamiltonian.factors[self.group[0]], hamiltonian.sign(self.group[0])
        H, solvable = self._curvature(points, slope), None
        if H is None:
            z = factor.minimise(slope if sign > 0 else -slope)
        else:
            at_zero = slope - _times(H, start[:1])
            if self.shape == "diagonal":
                z = factor.minimise(at_zero, H) if sign > 0 else factor.minimise(-at_zero, -H)
            elif self.method == "linear":
                z = free_saddle(H, at_zero)
            else:
                solver = saddle_by_faces if self.method == "faces" else saddle_by_splitting
                z = solver(hamiltonian, self.group, H, at_zero)
            if self.curvature is None:
                solvable = self._is_solvable(points, H)
        change = _change(slope, H, z - start)
        scale = row_sums(slope.abs()) + change.abs()
        return Optimum(hamiltonian.split(self.group, z), change, scale, solvable)

    def way(self) -> str:
        if self.method == "splitting":
            return "quadratic, solved by splitting"
        return f"{'affine' if self.shape == 'affine' else 'quadratic'}, in closed form"

    def _curvature(self, points: ActionPoints, slope: Tensor) -> Tensor | None:
        if self.shape == "affine" or self.curvature is not None:
            return self.curvature
        return _measured(points, self.group, slope, full=self.shape == "full")

    def _is_solvable(self, points: ActionPoints, H: Tensor) -> Tensor:
        hamiltonian, first = points.hamiltonian, self.group[0]
        if self.shape == "full":
            return has_saddle(hamiltonian, self.group, H, constrained=self.method != "linear")
        return hamiltonian.factors[first].solves(hamiltonian.sign(first) * H)


def find_quadratic(prober: Prober, probes: ActionPoints, group: Group) -> Quadratic | None:
    """The simplest closed form that predicts L at random actions on every probe, if any does."""
    value, (slope,) = probes.value_and_slopes([group])
    trial = prober.with_test_actions(probes, group)
    change, step = trial.value() - value, trial.of(group) - probes.of(group)
    allowed = TOLERANCE * (row_sums(slope.abs()) + change.abs()) + ROUNDING * value.abs()
    for form in _candidate_forms(probes, group, slope):
        H = form._curvature(probes, slope)
        fits = ((_change(slope, H, step) - change).abs() <= allowed).all()
        if fits and (H is None or form._is_solvable(probes, H).all()):
            return form
    return None


def _candidate_forms(probes: ActionPoints, group: Group, slope: Tensor) -> Iterator[Quadratic]:
    factors, size = [probes.hamiltonian.factors[i] for i in group], probes.hamiltonian.size(group)
    constrained = not all(isinstance(factor, Reals) for factor in factors)
    cautious = probes.hamiltonian.recipe.cautious
    if len(group) == 1 and cautious and isinstance(factors[0], Box | Ball | Reals):
        yield Quadratic(group, "diagonal")
    if len(group) == 1 and constrained:
        yield Quadratic(group, "affine")
    if any(isinstance(factor, Finite) for factor in factors):
        return
    if len(group) == 1:
        yield Quadratic(group, "diagonal", _measured(probes[:1], group, slope[:1], full=False))
        yield Quadratic(group, "diagonal")
    varying = Quadratic(group, "full", None, "splitting" if constrained else "linear")
    if constrained and size <= 3 and all(isinstance(factor, Box | Reals) for factor in factors):
        varying.method = "faces"
    if size <= _MOST_CONSTANT and not (cautious and size <= _MOST_VARYING):
        yield replace(varying, curvature=_measured(probes[:1], group, slope[:1], full=True))
    if size <= _MOST_VARYING:
        yield varying


def _measured(points: ActionPoints, group: Group, slope: Tensor, full: bool) -> Tensor:
    """H (n, size, size), or its diagonal (n, size) if it has nothing else, from slopes."""
    start = points.of(group)
    size = start.shape[1]
    steps = 0.5 * torch.eye(size).to(start)[:, None] if full else 2 * start[None]
    other = points.with_trials(group, start + steps).value_and_slopes([group])[1][0]
    other = other.unflatten(0, (len(steps), -1))
    noise = 8 * torch.finfo(slope.dtype).eps * slope.abs()
    rise = (other - slope).where((other - slope).abs() > noise, 0)
    if not full:
        return rise[0] / steps[0]
    return rise.permute(1, 0, 2) + rise.permute(1, 2, 0)


def _times(H: Tensor, z: Tensor) -> Tensor:
    return H * z if H.ndim == 2 else apply(H, z)


def _change(slope: Tensor, H: Tensor | None, step: Tensor) -> Tensor:
    mean_slope = slope if H is None else slope.add(_times(H, step), alpha=0.5)
    return row_sums(mean_slope * step)
