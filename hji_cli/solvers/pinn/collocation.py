"""The linear equation of one policy iteration, as tensors that no longer mention the game."""

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.problem.noise import Noise
from hji_cli.solvers.pinn.neural import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.step import System
from hji_cli.solvers.pinn.terminal import terminal_curvature

TERMINAL_EVERY = 8  # under the soft condition, one point in this many is moved to t = T
TRIAL_POINTS = 256  # shared among the blocks
NOISE_SHARE = 0.75  # of the residual; more noise than this from few directions is corrected
UNBOUNDED = 1e30
# A tube's gap to its bound counts over this share of the horizon. The gap caps the residual, so
# a longer time would let v drop below the solution almost for free.
GAP_TIME = 0.007


class Pool:
    """A policy iteration's points, with all that depends on neither weights nor policies."""

    def __init__(
        self,
        solution: NetworkSolution,
        points: CollocationPoints,
        viscosity: Tensor | None,
        probes: tuple[int, int],
        robust: bool,
        generator: torch.Generator,
    ):
        """`probes` is the number of noise directions in a step, and in the correction to them."""
        equation = solution.equation
        self.soft, self.robust = not solution.ansatz.hard, robust
        self.at_end = torch.zeros_like(points.t, dtype=torch.bool)
        self.at_end[::TERMINAL_EVERY] = self.soft
        self.points = points._replace(t=points.t.masked_fill(self.at_end, equation.T))
        noise = Noise.of(equation, points.t, points.x, viscosity)
        directions = noise.directions(probes[0], generator, solution.ansatz.colours)
        # A step's shapes are fixed, but the added viscosity's columns may vanish in mid-run.
        self.directions = functional.pad(directions, (0, 0, 0, probes[0] - directions.shape[1]))
        self.curvature = terminal_curvature(equation, points.x, self.directions)
        lower, upper = equation.bounds(self.points.t, points.x)
        if upper is not None:
            # No path earns less than the least bound. Unchecked, v can sink at the bound's tip.
            floor = upper.min() - 0.01 * solution.ansatz.form.scales.g_spread
            lower = floor.expand_as(upper) if lower is None else lower.maximum(floor)
        self.bounds = lower, upper
        self.correction, self.corrected_rows = torch.zeros_like(points.t), 0
        if probes[0] < min(noise.columns, probes[1]):
            # Few directions give a noisy second-order term, and training on noise flattens v.
            # If it matters, their error under the present weights is frozen and taken out.
            def residuals(rows: slice) -> tuple[Tensor, Tensor]:
                some = points.rows(rows)
                few = solution.linearise(some, self.directions[rows], self.curvature[rows])
                many = solution.linear_residual(some, probes[1], generator, viscosity)
                return solution.apply(*few), many

            few, many = residuals(slice(max(8, TRIAL_POINTS // len(solution.network.kinds))))
            if (many - few).abs().mean() > NOISE_SHARE * many.abs().mean():
                few, many = residuals(slice(None))
                self.correction = many - few
                self.corrected_rows = 4 + probes[0] + min(noise.columns, probes[1])

    def system(
        self,
        solution: NetworkSolution,
        rows: slice,
        points: CollocationPoints,
        relaxation: float = 0.0,
    ) -> tuple[System, Tensor]:
        """The equation at those rows under the policies in `points`, and each row's weight.

        `relaxation` is 1/τ of an implicit step in pseudo-time: the residual less (v − vₙ)/τ.
        """
        ansatz, T = solution.ansatz, solution.equation.T
        jet, coefficients = solution.linearise(points, self.directions[rows], self.curvature[rows])
        alpha, beta, gamma = coefficients.unbind(1)
        gamma = gamma + self.correction[rows]
        weight = torch.ones_like(alpha)
        if self.robust:
            weight = 1 / (ansatz.form.scales.rate + (points.f * points.p).abs().sum(1))
        # v = base + u·N, and a gap in v counts as a residual once it is divided by a time.
        base, u = ansatz.value(points.t, points.g, 0.0), beta
        alpha, gamma = alpha - relaxation * u, gamma + relaxation * (points.v - base)
        if self.soft:
            end, time = self.at_end[rows], T / TERMINAL_EVERY
            alpha, beta = alpha.where(~end, -u / time), beta * ~end
            gamma = gamma.where(~end, (points.g - base) / time)
        time = GAP_TIME * T
        gaps = [
            torch.full_like(u, free) if bound is None else (bound[rows] - base) / time * weight
            for bound, free in zip(self.bounds, (-UNBOUNDED, UNBOUNDED), strict=True)
        ]
        weighted = [term * weight for term in (alpha, beta, gamma, u / time)]
        return System(jet, torch.stack([*weighted, *gaps], 1)), weight
