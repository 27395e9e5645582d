"""The estimate, the verdict, refining and best responses, against known answers."""

import json

import pytest
import torch
from trust_games import Avoid, Formula, Homing, Outward, Reach, Tug, TwoWells, Wall, train

from hji_cli import InputError
from hji_cli.analysis.estimate import assess, estimate_error
from hji_cli.analysis.exploit import exploit
from hji_cli.analysis.integral import ResidualIntegral
from hji_cli.analysis.play import is_coupled
from hji_cli.analysis.refine import refine
from hji_cli.analysis.response import Response
from hji_cli.analysis.samples import Error, ErrorSamples, visited
from hji_cli.analysis.score import score
from hji_cli.analysis.time_scales import TimeScales
from hji_cli.analysis.verdict import Assessment
from hji_cli.games.lq import LQ
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.problem.equation import Equation
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.grid import solve_grid
from hji_cli.solvers.settings import GridSettings

QUICK = 0.5  # nominal seconds of work
BRIEF, LONGER = (AnalysisRecipe().sized(seconds=2 * s) for s in (QUICK, 2 * QUICK))
SHORT = AnalysisRecipe(
    refine_seconds=QUICK,
    exploit_seconds=QUICK / 2,
    response_iterations=4,
    response_steps=40,
    response_batch=64,
)


def seeded():
    return torch.Generator().manual_seed(0)


def starts(solution, n, time=0.0):
    return torch.full((n,), time), solution.equation.domain.sample(n, seeded())


def true_error(solution, exact, time=0.0):
    t, x = starts(solution, 2000, time)
    return score(solution.value(t, x), exact(t, x))


def integral_of(solution):
    scales = TimeScales.of(solution, seeded(), BRIEF)
    typical = visited(solution, 64, scales, seeded())
    return ResidualIntegral(solution, typical, scales, seeded(), BRIEF)


def on_line(function):
    return lambda t, x: function(1 - t, x[:, 0])


def homing(speed, offset=0.0):
    return lambda left, x: (x.abs() - speed * left).relu() - offset


@pytest.fixture(scope="module")
def good():
    return train(LQ(d=2), 1000)


def test_a_good_run_gets_a_good_verdict_and_figures_near_the_truth(good):
    result, exact = assess(good), good.equation.game.exact_value
    truth = true_error(good, exact)
    assert (result.verdict, result.evidence) == ("good", "residual")
    assert result.estimated_error == pytest.approx(truth.relative, rel=0.35)
    assert result.errors[0].over_spread == pytest.approx(truth.over_spread, rel=0.35)
    mesh = torch.cartesian_prod(*[torch.linspace(-1, 1, 101)] * 2)  # a sample misses the corners
    largest = score(good.value(0 * mesh[:, 0], mesh), exact(0 * mesh[:, 0], mesh)).largest
    assert largest / 4 < result.largest < 1.5 * largest
    assert list(result.later) == [0.25, 0.5, 0.75, 0.94, 0.99]
    for time, error in result.later.items():
        assert 1 / 2 < error / true_error(good, exact, time).relative < 2
    t, x = torch.zeros(1), torch.tensor([list(result.worst.values())])
    assert (good.value(t, x) - exact(t, x)).abs() > largest / 4
    assert 0 < result.residual["median"] < result.residual["99%"] <= result.residual["maximum"]
    assert json.loads(json.dumps(result.summary(), allow_nan=False))["verdict"] == "good"
    assert estimate_error(good) == result.estimated_error


def test_the_monte_carlo_noise_is_taken_out():
    n = 20_000
    samples = 1 + 3 * torch.randn(4, n, generator=seeded(), dtype=torch.float64)
    found = ErrorSamples(torch.zeros(n, 1), torch.ones(n), samples, samples > 99)
    assert samples.mean(0).square().mean() > 3
    assert found.mean_square == pytest.approx(1, abs=0.1)


def test_a_soft_terminal_condition_counts():
    solution = train(Tug(), 150, terminal="soft")
    solution.layers[-1][0, -1] += 0.1  # a constant, which the residual cannot see
    truth = true_error(solution, on_line(Tug().exact)).relative
    assert truth > 0.05
    assert estimate_error(solution, recipe=BRIEF) == pytest.approx(truth, rel=0.2)


def test_a_crease_of_the_terminal_cost_counts():
    class Drifting(Homing):
        def drift(self, t, x, a, b):
            return 0 * a

    solution = train(Drifting(sigma=1.0), 300)
    t, x = torch.zeros(4000), torch.zeros(4000, 1)
    refined = solution.value(t, x) + integral_of(solution)(t, x, 48)[0]
    assert refined.mean() == pytest.approx((2 / torch.pi) ** 0.5, abs=2.5e-3)  # E|W(1)|


def test_probes_and_sparse_exact_residuals_agree_with_the_full_integral():
    solution = train(LQ(d=8), 50)
    t, x = (part.repeat_interleave(400, 0) for part in starts(solution, 1))

    def sample(probes, stride):
        integral = integral_of(solution)
        integral.probes, integral.stride = probes, stride
        integral.generator.manual_seed(0)
        return integral(t, x, 12)[0]

    full, *cheaper = sample(None, 1), sample(4, 1), sample(None, 5)
    for samples in cheaper:
        assert (samples - full).mean().abs() < 4 * (samples - full).std() / 20
        assert samples.mean() == pytest.approx(full.mean().item(), rel=0.2)


def test_uniform_points_on_the_obstacle_games_own_domain_are_bad():
    result = assess(train(Obstacle2D(), 800, "uniform"), recipe=BRIEF)
    assert result.verdict == "bad" and "sampler=rollout" in result.advice


def test_fifty_steps_are_bad():
    assert assess(train(Obstacle2D(), 50), recipe=BRIEF).verdict == "bad"


def test_an_outward_drift_trained_on_a_fixed_box_is_bad():
    result = assess(train(Outward(), 300, "uniform"), recipe=BRIEF)
    assert result.verdict == "bad" and result.left > 0.5 and "sampler=rollout" in result.advice


@pytest.mark.parametrize(
    ("game", "speed", "offset"),
    [(Homing(), 1, 0), (Homing(0.5), 0.5, 0), (Reach(0.25), 0.75, 0.5), (Avoid(1.5), 0.5, 0.5)],
)
def test_a_wrong_almost_everywhere_solution_is_bad_and_the_viscosity_one_good(game, speed, offset):
    wrong = Formula(game, lambda left, x: x.abs() - speed * left - offset)  # R = 0 but at x = 0
    result = assess(wrong, recipe=BRIEF)
    truth = true_error(wrong, on_line(homing(speed, offset))).relative
    assert (result.verdict, result.evidence) == ("bad", "play")
    assert result.estimated_error == pytest.approx(truth, rel=0.25)
    assert abs(result.worst["x0"]) < 0.2
    assert assess(Formula(game, homing(speed, offset)), recipe=BRIEF).verdict == "good"


def test_a_policy_that_earns_its_value_but_is_not_the_best_is_bad():
    def nearer_well(left, x):
        return torch.where(x < 0, 4 * homing(1)(left, x + 0.5) + 1, 4 * homing(1)(left, x - 0.5))

    result = assess(Formula(TwoWells(), nearer_well), recipe=BRIEF)
    assert result.verdict == "bad" and -0.8 < result.worst["x0"] < 0


def test_a_value_that_ignores_the_wall_is_bad():
    result = assess(Formula(Wall(), homing(1, 0.5)), recipe=BRIEF)
    assert result.verdict == "bad" and 0.7 < result.worst["x0"] < 1.8


@pytest.mark.parametrize("sigma", [0.0, 1e-4])
def test_a_network_with_a_wrong_kink_is_bad_though_its_residual_is_zero(sigma):
    solution = train(Homing(sigma=sigma), 1)
    wrong = Formula(Homing(sigma=sigma), lambda left, x: x.abs() - left)
    solution.value, solution.value_and_gradient = wrong.value, wrong.value_and_gradient
    solution.forward = wrong.value
    solution.residual = lambda t, *_: torch.zeros_like(t)
    result = assess(solution, recipe=LONGER)
    assert result.verdict == "bad" and result.evidence.startswith("play")


def test_a_tube_with_noise_is_estimated():
    solution = train(Reach(0.25, sigma=0.3), 200)
    grid = solve_grid(solution.equation, GridSettings(nodes=48), None)
    truth = true_error(solution, grid.value).relative
    assert 1 / 2 < estimate_error(solution, recipe=BRIEF) / truth < 2


def test_a_grid_reports_its_own_estimate_and_is_not_refined():
    grid = solve_grid(Equation(Tug()), GridSettings(nodes=24), None)
    result = assess(grid)
    assert result.estimated_error == estimate_error(grid)
    assert result.errors[0].rms == pytest.approx(grid.convergence.errors[0], rel=1e-3, abs=1e-7)
    assert result.verdict == "good" and json.dumps(result.summary(), allow_nan=False)
    with pytest.raises(InputError, match=r"grid\.nodes"):
        refine(grid, *starts(grid, 1))


@pytest.mark.parametrize(
    ("errors", "others", "verdict", "words"),
    [
        ({0: Error(2e-2, 1, 1)}, {}, "rough", "longer"),
        ({0: Error(float("nan"), 1, 1)}, {}, "bad", "longer"),
        ({0: Error(3e-3, 1, 2e-3)}, {}, "bad", "more than the value's spread"),
        ({0: Error(1e-8, 1, 1e-7)}, {}, "rough", "10% of the value's spread"),
        ({0: Error(5e-4, 4.7, 0.013)}, {"final_spread": 0.087}, "good", "more digits"),
        ({0: Error(1e-3, 1, 1)}, {"unresolved": ("g jumps",)}, "rough", "g jumps"),
        ({0: Error(1e-3, 1, 1), 0.5: Error(0.1, 1, 1)}, {}, "rough", "later time"),
        ({0: Error(1e-3, 1, 1)}, {"lost": 0.2}, "bad", "blow up"),
        ({0: Error(5e-3, 1, 1)}, {"left": 0.9, "outside": 10}, "bad", "sampler=rollout"),
        ({0: Error(5e-3, 1, 1)}, {"left": 0.9, "outside": 1.2}, "good", "more digits"),
    ],
)
def test_the_verdict_names_its_cause(errors, others, verdict, words):
    result = Assessment("residual", errors, starts=100, **others)
    assert result.verdict == verdict and words in result.lines()[-1]


def test_refining_cuts_the_error_and_knows_its_own():
    solution = train(LQ(d=2), 550)
    t, x = starts(solution, 16)
    t[8:] = 0.5
    exact = solution.equation.game.exact_value(t, x)
    refined, stderr = refine(solution, t, x, recipe=AnalysisRecipe(refine_seconds=3 * QUICK))
    assert (refined - exact).norm() < (solution.value(t, x) - exact).norm() / 4
    # The median, as the standard error leaves out the second-order term of a badly solved point.
    assert 0.3 < ((refined - exact).abs() / stderr).median() < 2


def test_refining_without_noise_plays():
    solution = train(Tug(sigma=0.0), 100)
    t, x = starts(solution, 16)
    exact = on_line(Tug(sigma=0.0).exact)(t, x)
    refined, _ = refine(solution, t, x, recipe=SHORT)
    assert (refined - exact).norm() < (solution.value(t, x) - exact).norm() / 4


def test_best_responses_gain_what_the_theory_says():
    # ṽ = 0 freezes both at zero. Alone, a reaches x²/2 and b reaches 2x², against x².
    idle = Formula(Tug(sigma=0.0), lambda left, x: 0 * x)
    result = exploit(idle, recipe=SHORT)
    for player, gain in {"control": 1 / 6, "disturbance": 1 / 3}.items():
        found = result.gains[player]
        assert abs(found.mean - gain) < found.upper - found.lower < gain / 2
    assert "The control gains" in result.lines()[1] and json.dumps(result.summary())


def test_a_good_run_cannot_be_exploited(good):
    fractions = []
    result = exploit(good, progress=fractions.append, recipe=SHORT)
    assert list(result.gains) == ["control", "disturbance"]
    # A useless response would lose much, and so "gain" nothing either.
    for gain in result.gains.values():
        assert -1e-3 * result.size < gain.lower and gain.upper < 1e-3 * result.size
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_a_tube_with_one_player_can_be_exploited():
    fleeing = Formula(Reach(), lambda left, x: -x.abs())
    result = exploit(fleeing, recipe=SHORT)
    assert list(result.gains) == ["control"]
    assert result.gains["control"].mean == pytest.approx(0.75, abs=0.08)


def test_a_response_answers_the_frozen_action():
    class Pennies(Homing):
        def drift(self, t, x, a, b):
            return a * b

    solution = Formula(Pennies(wind=1.0), lambda left, x: x)
    t, x = starts(solution, 2)
    solution.actions = lambda t, x: (torch.tensor([[0.5], [-0.5]]),) * 2
    assert Response(solution, "disturbance").policy(t, x, x * 0 + 1)[1].tolist() == [[1], [-1]]
    assert Response(solution, "control").policy(t, x, x * 0 + 1)[0].tolist() == [[-1], [1]]
    assert is_coupled(solution.equation, t, x, seeded())
    assert not is_coupled(Equation(Tug()), t, x, seeded())
