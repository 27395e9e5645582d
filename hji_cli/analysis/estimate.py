"""How wrong a solution is, found without a reference."""

from dataclasses import replace

import torch
from torch import Tensor

from hji_cli.analysis.deviation import Playoff
from hji_cli.analysis.integral import MOST_COLUMNS, PROBES, Integral
from hji_cli.analysis.safety import CONFIDENCE, certify
from hji_cli.analysis.score import Score
from hji_cli.analysis.survey import TYPICAL, Method, Survey, choose_method, visited
from hji_cli.analysis.verdict import Assessment, Evidence
from hji_cli.analysis.work import Work
from hji_cli.problem.noise import Noise
from hji_cli.recipe.analysis import DEFAULT_RECIPE, AnalysisRecipe
from hji_cli.solvers.grid import GridSolution
from hji_cli.solvers.pinn.neural import NetworkSolution
from hji_cli.solvers.solution import Solution

AT_ZERO, CHECK, LATER, RESIDUAL = 0.55, 0.15, 0.25, 0.05  # their shares of it
LATER_TIMES = 0.25, 0.5, 0.75  # of the horizon
FEWEST_STARTS, MOST_STARTS = 24, 4096
SUSPECTS = 8  # starts that are measured afresh for the largest error
QUANTILES = {"median": 0.5, "90%": 0.9, "99%": 0.99, "maximum": 1.0}


def estimate_error(
    solution: Solution, seed: int = 0, recipe: AnalysisRecipe = DEFAULT_RECIPE
) -> float:
    """The relative L2 error over the domain at t = 0: `assess`'s figure, without the rest."""
    if isinstance(solution, GridSolution):
        return solution.estimated_error
    return _Assessor(solution, seed, recipe.estimate_seconds).at_zero()[0].relative


def assess(
    solution: Solution,
    seed: int = 0,
    recipe: AnalysisRecipe = DEFAULT_RECIPE,
    risk: float | None = None,
    confidence: float = CONFIDENCE,
) -> Assessment:
    """Every figure, and a verdict. `risk` and `confidence` are `certify`'s, for a tube."""
    safety = None
    if solution.equation.is_tube:
        safety = certify(solution, risk, confidence, seed, recipe)
    return replace(_errors(solution, seed, recipe.estimate_seconds), safety=safety)


def _errors(solution: Solution, seed: int, seconds: float) -> Assessment:
    if isinstance(solution, GridSolution):
        return _assess_grid(solution, seed)
    assessor = _Assessor(solution, seed, seconds)
    zero, evidence = assessor.at_zero()
    later, suspects = assessor.follow_up(zero)
    sizes = suspects.errors.mean(0).view(-1, SUSPECTS).mean(0).abs()
    worst = suspects.x[sizes.argmax()].tolist()
    largest = sizes.max().maximum(zero.mean_square.sqrt()).item()
    residual, outside = assessor.residual_sizes()
    return Assessment(
        evidence,
        replace(Score.of(zero.mean_square, zero.value, largest), relative=zero.relative),
        later={round(part.t[0].item(), 12): part.relative for part in later},
        worst=dict(zip(solution.equation.game.state_names, worst, strict=True)),
        residual=residual,
        outside=outside,
        left=zero.left.double().mean().item(),
        lost=zero.samples.isnan().double().mean().item(),
    )


class _Assessor:
    def __init__(self, solution: Solution, seed: int, seconds: float):
        self.solution, self.equation, self.seconds = solution, solution.equation, seconds
        # Training draws from other streams, so every point here is fresh.
        self.generator = torch.Generator(self.equation.device).manual_seed(seed + 2**20 + 1)
        count = min(2048, max(TYPICAL, 2**16 // self.equation.d))
        self.t, self.x = visited(solution, count, self.generator)
        self.method = choose_method(solution, self.t, self.x, self.generator)
        self.noisy = bool(self.equation.sigma(self.t, self.x).any())

    def at_zero(self) -> tuple[Survey, Evidence]:
        by_play = isinstance(self.method, Playoff)
        paths, steps, n = self._sizes(self.method, AT_ZERO + CHECK * by_play)
        survey = Survey.take(self.method, *self._starts(n, 0.0), paths, steps, self.generator)
        if by_play:
            return survey, "play"
        contradiction = self._contradiction(survey)
        return (contradiction, "play over residual") if contradiction else (survey, "residual")

    def _contradiction(self, integral: Survey) -> Survey | None:
        """Play's figures, if clearly larger: paths step over a kink thinner than their noise."""
        playoff = Playoff(self.solution, 1, self.t[:TYPICAL], self.x[:TYPICAL], self.generator)
        paths, steps, n = self._sizes(playoff, CHECK)
        for count in (n, 2 * n):  # play is noisy, so a finding has to repeat
            starts = self._starts(count, 0.0)
            fine = Survey.take(playoff, *starts, paths, steps, self.generator)
            if fine.squares.mean() - 2 * fine.uncertainty <= 2 * integral.mean_square:
                return None
        # A gap that is only the time step's own error grows with that step.
        coarse = Survey.take(playoff, *starts, paths, max(1, steps // 3), self.generator)
        if coarse.mean_square > 2 * fine.mean_square:
            return None
        self.method = playoff
        return fine

    def follow_up(self, zero: Survey) -> tuple[list[Survey], Survey]:
        """The later times; and the worst starts again, as noise had a part in picking them."""
        paths, steps, n = self._sizes(self.method, LATER)
        each = max(FEWEST_STARTS // 2, n // len(LATER_TIMES) - SUSPECTS)
        worst = zero.squares.topk(SUSPECTS).indices.repeat(min(4, each // SUSPECTS))
        starts = [self._starts(each, share * self.equation.T) for share in LATER_TIMES]
        t, x = map(torch.cat, zip(*starts, (zero.t[worst], zero.x[worst]), strict=True))
        survey = Survey.take(self.method, t, x, paths, steps * 3 // 4 + 1, self.generator)
        later = [survey.rows(slice(i * each, (i + 1) * each)) for i in range(len(starts))]
        return later, survey.rows(slice(len(starts) * each, None))

    def residual_sizes(self) -> tuple[dict[str, float], float]:
        """Quantiles of |R|, and its mean outside the trained region over its mean inside.

        In a tube, the gap to a bound counts as a residual once it is divided by the horizon.
        """
        solution, t, x = self.solution, self.t[:TYPICAL], self.x[:TYPICAL]
        if not isinstance(solution, NetworkSolution):
            return {}, 1.0
        probed = Work.of(lambda: solution.residual(t, x, PROBES, self.generator), len(t))
        columns = Noise.of(self.equation, t, x).columns
        probes = columns if columns <= MOST_COLUMNS else MOST_COLUMNS // 4
        n = max(16, int(RESIDUAL * self.seconds / (probed.per_row * max(1, probes / PROBES))))
        t, x = self.t[:n], self.x[:n]
        residual, value = solution.residual(t, x, probes, self.generator), solution.value(t, x)
        lower, upper = self.equation.bounds(t, x)
        if upper is not None:
            residual = residual.minimum((upper - value) / self.equation.T)
        if lower is not None:
            residual = residual.maximum((lower - value) / self.equation.T)
        size, inside = residual.abs(), solution.covers(t, x)
        quantiles = size.nanquantile(size.new_tensor(list(QUANTILES.values())))
        ratio = size[~inside].nanmean() / size[inside].nanmean()
        return dict(zip(QUANTILES, quantiles.tolist(), strict=True)), ratio.item()

    def _sizes(self, method: Method, share: float) -> tuple[int, int, int]:
        """Paths from each start, steps and starts. Errors are patchy, so starts come first."""
        paths, steps = (4, 48) if isinstance(method, Integral) else (1 + self.noisy, 128)
        steps, rows = method.work.fit(share * self.seconds, steps, paths * FEWEST_STARTS)
        return paths, steps, min(MOST_STARTS, rows // paths)

    def _starts(self, n: int, time: float) -> tuple[Tensor, Tensor]:
        x = self.equation.domain.sample(n, self.generator)
        return x.new_full((n,), time), x


def _assess_grid(solution: GridSolution, seed: int) -> Assessment:
    generator = torch.Generator(solution.equation.device).manual_seed(seed)
    x = solution.equation.domain.sample(MOST_STARTS, generator)
    value = solution.value(x.new_zeros(len(x)), x).double()
    mean_square = solution.estimated_error**2 * value.square().mean()
    error = Score.of(mean_square, value)
    return Assessment("resolutions", replace(error, relative=solution.estimated_error))
