"""The linear equation of one policy iteration, as tensors that no longer mention the game."""

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.problem.noise import Noise
from hji_cli.problem.objective import Bounds
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.step import System
from hji_cli.solvers.pinn.terminal import terminal_curvature
from hji_cli.solvers.settings import Settings

TRIAL_POINTS = 256  # on which Hutchinson's noise is measured, shared among the blocks
UNBOUNDED = 1e30


class Pool:
    """A policy iteration's points, with all that depends on neither weights nor policies."""

    def __init__(
        self,
        solution: NetworkSolution,
        settings: Settings,
        points: CollocationPoints,
        target: Tensor,
        viscosity: Tensor | None,
        probes: int,
        generator: torch.Generator,
    ):
        """`probes` is the number of noise directions in a step: none if `target` is a return."""
        equation, recipe = solution.equation, settings.recipe.pinn
        self.recipe, self.robust = recipe, settings.schedule.loss == "robust"
        self.target, self.by_returns = target, not probes
        self.pinned = torch.zeros_like(points.t, dtype=torch.bool)
        self.pinned[:: recipe.pinned_every] = not solution.ansatz.hard
        self.points = points._replace(t=points.t.masked_fill(self.pinned, equation.T))
        self.bounds = equation.bounds(self.points.t, points.x)
        self.correction, self.corrected_rows = torch.zeros_like(points.t), 0
        if self.by_returns:
            self.directions, self.curvature = points.x[:, None][:, :0], self.correction
            return
        noise = Noise.of(equation, points.t, points.x, viscosity)
        directions = noise.directions(probes, generator, solution.ansatz.colours)
        # A step's shapes are fixed, but the added viscosity's columns may vanish in mid-run.
        self.directions = functional.pad(directions, (0, 0, 0, probes - directions.shape[1]))
        self.curvature = terminal_curvature(equation, points.x, self.directions)
        lower, upper = self.bounds
        if equation.is_tube and upper is not None:
            # No path earns less than the least bound. Unchecked, v can sink at the bound's tip.
            floor = upper.min() - 0.01 * solution.ansatz.spec.scales.g_spread
            self.bounds = Bounds(
                floor.expand_as(upper) if lower is None else lower.maximum(floor), upper
            )
        if probes < min(noise.columns, recipe.correction_probes):
            # Few directions give a noisy second-order term, and training on noise flattens v.
            # If it matters, their error under the present weights is frozen and taken out.
            def residuals(rows: slice) -> tuple[Tensor, Tensor]:
                some = points.rows(rows)
                noisy = self.directions[rows], self.curvature[rows]
                few = solution.linearise(some, *some.terms(equation), *noisy)
                many = solution.linear_residual(
                    some, recipe.correction_probes, generator, viscosity
                )
                return solution.apply(*few), many

            few, many = residuals(slice(max(8, TRIAL_POINTS // len(solution.network.kinds))))
            if (many - few).abs().mean() > recipe.correction_share * many.abs().mean():
                few, many = residuals(slice(None))
                self.correction = many - few
                self.corrected_rows = 4 + probes + min(noise.columns, recipe.correction_probes)

    def system(
        self,
        solution: NetworkSolution,
        rows: slice,
        points: CollocationPoints,
        relaxation: float = 0.0,
    ) -> tuple[System, Tensor]:
        """The equation at those rows under the policies in `points`, and each row's weight.

        The residual is R + (target − v)/τ, where `relaxation` is 1/τ.
        """
        ansatz, T, rate = solution.ansatz, solution.equation.T, solution.ansatz.spec.scales.rate
        f, c = points.terms(solution.equation)
        jet, coefficients = solution.linearise(
            points, f, c, self.directions[rows], self.curvature[rows]
        )
        alpha, beta, gamma = coefficients.unbind(1)
        gamma = gamma + self.correction[rows]
        weight = 1 / (rate + (f * points.p).abs().sum(1)) if self.robust else torch.ones_like(c)
        # v = base + u·N, and a gap in v counts as a residual once it is divided by a time.
        base, u = ansatz.value(points.t, points.g, 0.0), beta
        bounds = Bounds(*(bound if bound is None else bound[rows] for bound in self.bounds))
        target = self.target[rows]
        if self.by_returns:
            # The return already respects a tube's bounds, and on them R says nothing.
            free = bounds.clip(points.v) == points.v
            alpha, beta, gamma = (term * free * weight * rate for term in (alpha, beta, gamma))
            weight, gaps = torch.full_like(c, 1 / rate), Bounds(None, None)
            if self.recipe.caution and solution.equation.is_tube:
                lead = solution.equation.objective.lead
                near = torch.exp(-(target / (0.2 * ansatz.spec.scales.g_spread)).square())
                weight = weight * (1 + self.recipe.caution * near * (lead(points.v - target) > 0))
        else:
            gaps = bounds
        alpha, gamma = alpha - relaxation * u, gamma + relaxation * (target - base)
        if not ansatz.hard:
            pinned, time = self.pinned[rows], T / self.recipe.pinned_every
            alpha, beta = alpha.where(~pinned, -u / time), beta * ~pinned
            gamma = gamma.where(~pinned, (points.g - base) / time)
        time = self.recipe.gap_time * T
        limits = [
            torch.full_like(u, free) if bound is None else (bound - base) / time * weight
            for bound, free in zip(gaps, (-UNBOUNDED, UNBOUNDED), strict=True)
        ]
        kappa = u / time
        if self.by_returns and bounds.upper is not None:
            # Where the return is the bound itself, v may pass it for free, and is clipped to it.
            kappa = 0 * u
            limits[0] = limits[0].where(target < bounds.upper, 0)
            if bounds.lower is not None:
                limits[1] = limits[1].where(target > bounds.lower, 0)
        weighted = [term * weight for term in (alpha, beta, gamma, kappa)]
        return System(jet, torch.stack([*weighted, *limits], 1)), weight
