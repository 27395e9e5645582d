"""How wrong a solution is, found without a reference."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hji_cli.analysis.causes import rounding_cause, training_cause, unseen_by_paths
from hji_cli.analysis.integral import MOST_COLUMNS, noise_columns
from hji_cli.analysis.plans import Gains, PlanSearch
from hji_cli.analysis.play import PlayEstimator, free_players
from hji_cli.analysis.safety import CONFIDENCE, certify
from hji_cli.analysis.samples import (
    Error,
    ErrorSamples,
    Estimator,
    bounded_residual,
    choose_estimator,
    patchy_starts,
    visited,
)
from hji_cli.analysis.time_scales import TYPICAL, TimeScales
from hji_cli.analysis.verdict import Assessment
from hji_cli.recipe.analysis import DEFAULT_RECIPE, AnalysisRecipe
from hji_cli.solvers.finiteness import lasting_cost
from hji_cli.solvers.solution import Convergence, Solution
from hji_cli.work import Work

AT_ZERO, CHECK, PLANS, LATER, RESIDUAL = 0.47, 0.11, 0.12, 0.22, 0.04  # shares of the work
SUSPECTS = 8  # starts that are measured afresh for the largest error
QUANTILES = {"median": 0.5, "90%": 0.9, "99%": 0.99, "maximum": 1.0}


def estimate_error(
    solution: Solution, seed: int = 0, recipe: AnalysisRecipe = DEFAULT_RECIPE
) -> float:
    """The relative L2 error over the domain at t = 0: `assess`'s figure, without the rest."""
    return _Assessor(solution, seed, recipe).at_zero().estimated_error


def assess(
    solution: Solution,
    seed: int = 0,
    recipe: AnalysisRecipe = DEFAULT_RECIPE,
    risk: float | None = None,
    confidence: float = CONFIDENCE,
) -> Assessment:
    """Every figure, and a verdict. `risk` and `confidence` are `certify`'s, for a tube."""
    is_tube = solution.equation.is_tube
    safety = certify(solution, risk, confidence, seed, recipe) if is_tube else None
    assessor = _Assessor(solution, seed, recipe)
    return replace(assessor.completed(assessor.at_zero()), safety=safety)


class _Assessor:
    estimator: Estimator  # this and the next only where the solver has no errors of its own
    zero: ErrorSamples

    def __init__(self, solution: Solution, seed: int, recipe: AnalysisRecipe):
        self.solution, self.equation, self.recipe = solution, solution.equation, recipe
        # Training draws from other streams, so every point here is fresh.
        self.generator = torch.Generator(self.equation.device).manual_seed(seed + 2**20 + 1)
        self.scales = TimeScales.of(solution, self.generator, recipe)
        self.count = min(2048, max(TYPICAL, 2**16 // self.equation.d))
        self.t, self.x = visited(solution, self.count, self.scales, self.generator)
        self.typical = self.t[:TYPICAL], self.x[:TYPICAL]

    def at_zero(self) -> Assessment:
        convergence = self.solution.convergence
        return self._challenged(self._by_meshes(convergence) if convergence else self._by_paths())

    def completed(self, found: Assessment) -> Assessment:
        """With the later times, the worst place, the residual, and what is to blame."""
        equation, cause = self.equation, None
        if not self.solution.convergence:
            times = [] if equation.endless else self.scales.later_times()
            later = {
                time: self._measure(self.estimator, LATER / len(times), time).error
                for time in times
            }
            residual, outside = self._residual_sizes()
            found = replace(
                found if found.worst else self._with_worst(found),
                errors=found.errors | later,
                residual=residual,
                outside=outside,
                unresolved=unseen_by_paths(equation),
            )
            cause = training_cause(equation, self.scales, self.recipe.stiffness)
        steps = math.ceil(self.scales.steps(32) * equation.T / self.scales.span)
        lasting = lasting_cost(
            self.solution, self.generator, min(2 * steps, self.recipe.most_steps // 4)
        )
        found = replace(found, unbounded=lasting)
        causes = rounding_cause(equation, found.errors[0]), found.cause, *found.unresolved, cause
        final = self._error(0.0, equation.T).spread
        return replace(found, cause=next(filter(None, causes), ""), final_spread=final)

    def _by_meshes(self, convergence: Convergence) -> Assessment:
        errors = {time: self._error(rms, time) for time, rms in sorted(convergence.errors.items())}
        return Assessment("resolutions", errors, self.recipe, unresolved=convergence.unresolved)

    def _by_paths(self) -> Assessment:
        at = self.typical, self.scales, self.generator, self.recipe
        self.estimator = choose_estimator(self.solution, *at)
        by_play = isinstance(self.estimator, PlayEstimator)
        spare = CHECK * by_play + LATER * self.equation.endless  # shares with no other use
        self.zero = self._measure(self.estimator, AT_ZERO + spare)
        overruled = not by_play and self._play_overrules()
        return Assessment(
            "play" if by_play else "play over residual" if overruled else "residual",
            {0.0: self.zero.error},
            self.recipe,
            starts=len(self.zero.x),
            left=self.zero.mean(self.zero.left).item(),
            lost=self.zero.mean(self.zero.samples.isnan()).item(),
        )

    def _play_overrules(self) -> bool:
        """Take play's figures if clearly larger: paths step over a kink finer than their noise."""
        at = self.typical, self.scales, self.generator, self.recipe
        by_play = PlayEstimator(self.solution, 1, *at)
        steps, n = self._sizes(by_play, CHECK)
        for count in (n, 2 * n):  # play is noisy, so a finding has to repeat
            starts = self._starts(count)
            fine = ErrorSamples.take(by_play, *starts, by_play.paths, steps)
            if fine.squares.mean() - 2 * fine.uncertainty <= 2 * self.zero.mean_square:
                return False
        # A gap that is only the time step's own error changes with that step.
        other = steps // 3 if steps // 3 >= self.scales.steps(1) else 3 * steps
        pair = fine, ErrorSamples.take(by_play, *starts, by_play.paths, other)
        finer, coarser = pair if other < steps else pair[::-1]
        if coarser.mean_square > 2 * finer.mean_square:
            return False
        self.estimator, self.zero = by_play, finer
        return True

    def _challenged(self, found: Assessment) -> Assessment:
        """An open-loop plan's gain is error too, if it is large and fresh starts confirm it."""
        equation, error = self.equation, found.errors[0]
        players = free_players(equation, *self.typical, self.generator)
        seconds = PLANS * self.recipe.estimate_seconds / max(1, len(players))
        for player in players:
            search = PlanSearch(
                self.solution, player, self.scales, self.generator, self.recipe, seconds
            )
            if not search.affordable:
                continue
            notable = max(2 * error.rms, self.recipe.rough_spread / 3 * error.spread)
            gains = search.gains()
            if _rms(gains.gain) > notable:
                fresh = [search.gains(careful=True) for _ in range(4)]
                gains = Gains(*map(torch.cat, zip(*fresh, strict=True)))
            found = replace(found, plans=found.plans + search.tried)
            if (rms := _rms(gains.gain)) > notable:
                error, best = error._replace(rms=rms, size=_rms(gains.value)), gains.gain.argmax()
                there = equation.describe(self.t.new_tensor(equation.T), gains.end[best])
                found = replace(
                    found,
                    evidence="plans",
                    errors=found.errors | {0.0: error},
                    largest=gains.gain[best].item(),
                    worst=self._named(gains.start[best]),
                    cause=f"The {player} has a better plan than its policy, which leads to "
                    f"{there}. If that is outside the domain, widen the domain to hold it",
                )
        return found

    def _with_worst(self, found: Assessment) -> Assessment:
        """The worst starts are measured again, as noise had a part in picking them."""
        suspects, estimator = (
            self.zero.x[self.zero.squares.topk(min(SUSPECTS, len(self.zero.x))).indices],
            self.estimator,
        )
        steps = self._sizes(estimator, AT_ZERO)[0]
        paths = (
            1
            if estimator.paths == 1
            else estimator.paths * min(16, len(self.zero.x) // SUSPECTS // 3 or 1)
        )
        again = ErrorSamples.take(
            estimator, suspects.new_zeros(len(suspects)), suspects, paths, steps
        )
        sizes = again.squares.relu().sqrt()
        largest = max(sizes.max().item(), found.errors[0].rms)
        return replace(found, largest=largest, worst=self._named(suspects[sizes.argmax()]))

    def _residual_sizes(self) -> tuple[dict[str, float], float]:
        """Quantiles of |R|, and its mean outside the trained region over its mean inside."""
        solution, (t, x), few = self.solution, self.typical, self.recipe.probes
        if not solution.has_residual:
            return {}, 1.0
        probed = Work.of(lambda: solution.residual(t, x, few, self.generator), len(t))
        columns = noise_columns(solution, t, x)
        probes = columns if columns <= MOST_COLUMNS else MOST_COLUMNS // 4
        seconds = RESIDUAL * self.recipe.estimate_seconds
        n = max(16, int(seconds / (probed.per_row * max(1, probes / few))))
        t, x = self.t[:n], self.x[:n]
        size = bounded_residual(solution, t, x, probes, self.generator).abs()
        inside = solution.covers(t, x)
        quantiles = size.nanquantile(size.new_tensor(list(QUANTILES.values())))
        ratio = size[~inside].nanmean() / size[inside].nanmean()
        return dict(zip(QUANTILES, quantiles.tolist(), strict=True)), ratio.item()

    def _measure(self, estimator: Estimator, share: float, time: float = 0.0) -> ErrorSamples:
        steps, n = self._sizes(estimator, share, time)
        t = self.t.new_full((n,), time)
        x, weights = patchy_starts(self.solution, t, self.generator, self.recipe)
        return ErrorSamples.take(estimator, t, x, estimator.paths, steps, weights)

    def _sizes(self, estimator: Estimator, share: float, time: float = 0.0) -> tuple[int, int]:
        """Steps and starts for a share of the work. Errors are patchy, so starts come first."""
        recipe, left = self.recipe, 1 - time / self.equation.T
        rows, steps = estimator.paths * recipe.fewest_starts, 2
        if time:  # no step is longer than those from t = 0
            rows, steps = rows // 2, math.ceil(self._sizes(estimator, AT_ZERO)[0] * left)
        seconds, wanted = share * recipe.estimate_seconds, math.ceil(estimator.steps * left**0.5)
        steps, rows = estimator.work.fit(seconds, wanted, rows, self.scales.steps(steps, time))
        return steps, min(recipe.most_starts, rows // estimator.paths)

    def _starts(self, n: int, time: float = 0.0) -> tuple[Tensor, Tensor]:
        t = self.t.new_full((n,), time)
        return t, self.equation.sample_in_play(t, self.generator)

    def _error(self, rms: float, time: float) -> Error:
        return Error.of(rms, self.solution.value(*self._starts(self.count, time)))

    def _named(self, x: Tensor) -> dict[str, float]:
        return dict(zip(self.equation.game.state_names, x.tolist(), strict=True))


def _rms(values: Tensor) -> float:
    return values.square().mean().sqrt().item()
