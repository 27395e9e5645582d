"""The linear equation of one policy iteration, as tensors that no longer mention the game."""

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.problem.objective import Bounds
from hji_cli.recipe.returns import Returns
from hji_cli.solvers.pinn.derived import brevity
from hji_cli.solvers.pinn.pins import Stops, pin
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.step import System
from hji_cli.solvers.pinn.terminal import terminal_curvature
from hji_cli.solvers.pinn.viscosity import noise_under
from hji_cli.solvers.settings import Settings

TRIAL_POINTS = 256  # on which Hutchinson's noise is measured, shared among the blocks
CAUTIOUS = 0.2  # of g's spread: how near to zero caution applies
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
        stops: Stops | None = None,
        known: Tensor | None = None,
        fidelity: float = 0.0,
    ):
        """`probes` is the number of noise directions in a step: none if `target` is a return."""
        equation, recipe = solution.equation, settings.recipe.pinn
        self.recipe, self.robust = recipe, settings.schedule.loss == "robust"
        self.target, self.fidelity = target, fidelity
        self.returns = None if probes else returns_for(equation, settings.recipe.returns)
        # Unless they fade, returns see to a tube's bounds.
        self.returns_bound = self.returns is not None and self.returns.fade == 1
        self.kinds, self.viscosity, self.probes = settings.recipe.kinds, viscosity, probes
        earned = target.where(known, torch.nan) if known is not None and known.any() else None
        self.points, self.pins = pin(solution, settings, points, stops, earned, generator)
        points, self.has_pins = self.points, earned is not None or not solution.ansatz.hard
        weight = brevity(equation, points.t)
        if solution.ansatz.spec.scales.layer and not solution.ansatz.hard:
            # Points crowd into a rough g's layer, where residuals are large.
            weight = weight * (1 - points.t / equation.T) ** self.kinds.layer_weight
        self.time_weight = weight.where(self.pins.rate == 0, 1)
        self.bounds = (
            equation.bounds(points.t, points.x) if equation.is_tube else Bounds(None, None)
        )
        # The direct PINN's policies change with every batch, and so may the noise.
        self.renews_noise = equation.controls_noise and settings.method == "direct"
        self.correction, self.corrected_rows = torch.zeros_like(points.t), 0
        lower, upper = self.bounds
        if upper is not None and not self.returns_bound:
            # No path earns less than the least bound. Unchecked, v can sink at the bound's tip.
            least = upper.min().clamp_max(0 if equation.discount else torch.inf)
            floor = least - 0.01 * solution.ansatz.spec.scales.g_spread
            self.bounds = Bounds(
                floor.expand_as(upper) if lower is None else lower.maximum(floor), upper
            )
        if self.returns:
            self.directions, self.curvature = points.x[:, None][:, :0], self.correction
            return
        self.directions, self.curvature, columns = self._noise(solution, points, generator)
        if probes < min(columns, recipe.correction_probes) and not self.renews_noise:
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
                self.corrected_rows = 4 + probes + min(columns, recipe.correction_probes)

    def _noise(
        self, solution: NetworkSolution, points: CollocationPoints, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, int]:
        """The directions (n, probes, d), g's curvature along them, and the noise's columns."""
        equation = solution.equation
        noise = noise_under(equation, points.t, points.x, points, self.viscosity)
        directions = noise.directions(self.probes, generator, solution.ansatz.colours)
        # A step's shapes are fixed, but the added viscosity's columns may vanish in mid-run.
        directions = functional.pad(directions, (0, 0, 0, self.probes - directions.shape[1]))
        return directions, terminal_curvature(equation, points.x, directions), noise.columns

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
        noisy = self.directions[rows], self.curvature[rows]
        if self.renews_noise:
            generator = torch.Generator(c.device).manual_seed(int(rows.start or 0))
            noisy = self._noise(solution, points, generator)[:2]
        jet, coefficients = solution.linearise(points, f, c, *noisy)
        alpha, beta, gamma = coefficients.unbind(1)
        gamma = gamma + self.correction[rows]
        weight = 1 / (rate + (f * points.p).abs().sum(1)) if self.robust else torch.ones_like(c)
        pins = self.pins.rate[rows]
        weight = weight * self.time_weight[rows]
        # v = base + u·N, and a gap in v counts as a residual once it is divided by a time.
        base, u = ansatz.value(points.t, points.g, 0.0), beta
        bounds = Bounds(*(bound if bound is None else bound[rows] for bound in self.bounds))
        target = self.target[rows]
        returns = self.returns if self.returns_bound else None
        if returns:
            free = bounds.clip(points.v) == points.v  # on a bound R says nothing
            alpha, beta, gamma = (term * free * weight * rate for term in (alpha, beta, gamma))
            weight, gaps = torch.full_like(c, 1 / rate), Bounds(None, None)
            weight = weight * self._emphasis(solution, returns, points.v, target)
        else:
            gaps = bounds
        alpha, gamma = alpha - relaxation * u, gamma + relaxation * (target - base)
        if self.has_pins:
            alpha, beta = alpha.where(pins == 0, -u * pins), beta * (pins == 0)
            gamma = gamma.where(pins == 0, (self.pins.value[rows] - base) * pins)
        is_smooth = self.viscosity is None and not self.returns
        time = (self.kinds.smooth_gap_time if is_smooth else self.recipe.gap_time) * T
        limits = [
            torch.full_like(u, free) if bound is None else (bound - base) / time * weight
            for bound, free in zip(gaps, (-UNBOUNDED, UNBOUNDED), strict=True)
        ]
        kappa = u / time
        if returns and returns.overshoot < 1 and bounds.upper is not None:
            # Where the return is the bound itself, v may pass it cheaply, and is clipped to it.
            leak = returns.overshoot * relaxation
            kappa = leak * u
            limits[0] = limits[0].where(target != bounds.upper, leak * (target - base) * weight)
        weighted = [term * weight for term in (alpha, beta, gamma, kappa)]
        return System(jet, torch.stack([*weighted, *limits], 1)), weight

    def _emphasis(
        self, solution: NetworkSolution, returns: Returns, v: Tensor, target: Tensor
    ) -> Tensor:
        """On the gap to a return. It grows near zero, where a tube's sign is decided."""
        objective, spread = solution.equation.objective, solution.ansatz.spec.scales.g_spread
        emphasis, near = torch.ones_like(v), CAUTIOUS * spread
        if objective.reaches and self.bounds.upper is not None:
            # All winning values lie within the target's depth, however small that is.
            deep = returns.deep * spread
            depth = min(max(-self.bounds.upper.min().item(), 0.02 * deep), deep)
            emphasis, near = (target.abs() + deep) / (target.abs() + depth), min(near, depth)
        flatters = (objective.lead(v - target) > 0) * torch.exp(-(target / near).square())
        return emphasis * (1 + returns.caution * self.fidelity * flatters)
