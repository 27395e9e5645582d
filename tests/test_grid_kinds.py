"""Discounts, no end, exits and noise that the actions set, on the grid."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from grid_games import Ferry

from hji_cli import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid import GridSolution, solve_grid
from hji_cli.solvers.settings import GridSettings

KINDS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "kinds.py"))


def solve(game, nodes):
    return solve_grid(Equation(game), GridSettings(nodes=nodes))


def error(solution, time=0.0):
    equation = solution.equation
    t = torch.full((300,), time, dtype=equation.dtype)
    x = equation.sample_in_play(t, torch.Generator().manual_seed(1))
    exact = equation.exact.game.exact_value(t.double(), x.double())
    return float((solution.value(t, x) - exact).norm() / exact.norm())


@pytest.mark.parametrize(
    ("name", "arguments", "nodes", "within"),
    [
        ("BlackScholes", (), 40, 3e-4),
        ("Merton1", (), 16, 1e-3),
        ("UncertainVolatility", (), 20, 1e-3),
        ("DiscountedLQ", (1,), 20, 1e-3),
        ("Regulator", (), 20, 1e-2),
        ("Braking", (), 16, 1e-2),
        ("Interval", (), 40, 3e-3),
        ("Boat", (), 24, 1e-2),
        ("BallControlledNoise", (1,), 56, 3e-3),
    ],
)
def test_each_kind_has_its_known_value(name, arguments, nodes, within):
    solution = solve(KINDS[name](*arguments), nodes)
    stored = GridSolution.from_state(Equation(KINDS[name](*arguments)), solution.state())
    assert max(error(stored), error(stored, 0.3)) < within


def test_a_curved_exit_with_noise_is_second_order():
    game = KINDS["BallLQ"](2)
    coarse, fine = (error(solve(game, nodes)) for nodes in (14, 42))
    assert math.log(coarse / fine, 3) > 1.6


def test_the_control_follows_the_splines_curvature():
    solution = solve(KINDS["Merton1"](), 16)
    x = torch.linspace(0.5, 2, 9, dtype=torch.float64)[:, None]
    t = torch.full_like(x[:, 0], 0.4)
    exact = solution.equation.game.exact_control(t, x)
    torch.testing.assert_close(solution.decide(t, x).a, exact, rtol=1e-2, atol=0)


def test_states_that_reach_the_exit_are_answered_beside_those_that_cannot():
    solution = solve(Ferry(current=1.0), 24)
    x = torch.linspace(-0.2, 0.8, 11)[:, None]
    exact = solution.equation.game.exact(0, x)
    torch.testing.assert_close(solution.value(0 * x[:, 0], x), exact, atol=2e-2, rtol=0)
    assert solution.value(torch.zeros(1), torch.tensor([[-0.9]])) > 2 * exact.max()


def test_a_cost_that_outgrows_its_discount_has_no_finite_value():
    class Runaway(KINDS["DiscountedLQ"]):
        def drift(self, t, x, a, b):
            return x

    with pytest.raises(InputError, match="no finite value"):
        solve(Runaway(1), 12)
