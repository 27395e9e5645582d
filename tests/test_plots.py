import numpy as np
import pytest
import torch
from PIL import Image

from hji_cli import Ball, Box, Game, Slice
from hji_cli.analysis.simulate import simulate
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.problem.equation import Equation
from hji_cli.report.convergence import fit_bound, plot_convergence
from hji_cli.report.paths import Scene
from hji_cli.report.planes import Plane
from hji_cli.report.plots import write_plots
from hji_cli.report.style import panels
from hji_cli.solvers.solution import Solution


class Drift(Game):
    def __init__(self, d, **options):
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=1, control=Ball(d), **options)

    def drift(self, t, x, a, b):
        return a

    def terminal_cost(self, x):
        return x.square().sum(1) - 0.3

    def minimax(self, t, x, p):
        return -p.tanh() / 2, p[:, :0]


class Scaled(Solution):
    """The terminal cost times a factor: a solution with no training."""

    covered_region = state = from_state = None

    def __init__(self, game, factor=1.0):
        self.equation, self.factor = Equation(game), factor

    def value(self, t, x):
        return self.value_and_gradient(t, x)[0]

    def value_and_gradient(self, t, x):
        return tuple(self.factor * part for part in self.equation.terminal_and_gradient(x))

    def covers(self, t, x):
        return torch.ones_like(t, dtype=torch.bool)


@pytest.mark.parametrize(
    ("game", "factor", "names"),
    [
        (Drift(1, state_names=[r"$\oops$ 5%"]), 1.0, "value paths error"),
        (Drift(2), 0.0, "value paths error"),
        (Drift(2), torch.nan, "value paths error"),
        (Drift(300, slices=[Slice(0, [0.0] + [1.0] * 299)]), 1.0, "value slice paths error"),
    ],
    ids=["one state with an awkward name", "constant", "diverged", "300 states"],
)
def test_any_solution_can_be_plotted(tmp_path, game, factor, names):
    written = write_plots(tmp_path, Scaled(game, factor), [], Scaled(game, 0.0))
    assert [path.stem for path in written] == names.split()
    for path in written:
        with Image.open(path) as image:
            assert np.array(image).std() > 5


def test_the_fitted_bound_holds_and_recovers_a_known_one():
    n = np.arange(1, 60)
    residual = 1e-2 / n
    error = 3 * (residual + 0.8**n)
    assert fit_bound(n, residual, error) == pytest.approx((3, 0.8), rel=0.05)
    error *= np.random.default_rng(0).uniform(0.3, 1, len(n))
    C, rho = fit_bound(n, residual, error)
    assert (error / (C * (residual + rho**n))).max() == pytest.approx(1)


def test_convergence_plots_what_was_logged(tmp_path):
    rows = [{"iteration": n, "loss": 1 / n, "residual": 2 / n, "error": None} for n in (1, 2, 3)]
    widths = []
    for extra in ({}, {"true_error": 0.1}):
        with Image.open(plot_convergence(tmp_path / "c.png", [r | extra for r in rows])) as image:
            widths.append(image.width)
    assert widths[1] == pytest.approx(2 * widths[0], abs=2)


def test_an_oblique_plane_maps_there_and_back():
    plane = Plane(Equation(Drift(3)), Slice(0, [0.0, 1.0, 2.0], origin=[0.0, 0.1, 0.0]))
    s = np.array([[0.3, -0.2], [-1.0, 0.5]])
    assert plane.project(plane.states(s)) == pytest.approx(s, abs=1e-6)


def test_the_scene_finds_the_goal_and_the_obstacle_in_the_games_costs():
    solution = Scaled(Obstacle2D())
    paths = simulate(solution, 0.0, torch.zeros(1, 2), "none", 4, torch.Generator().manual_seed(0))
    with panels(None) as (_, (axes,)):
        Scene(solution.equation, Slice(0, 1), paths).draw(axes, 0.5)
    assert axes.lines[0].get_xydata()[0] == pytest.approx([0.9, 0.9], abs=0.02)
    heat = axes.collections[0]
    hottest = heat.get_coordinates().reshape(-1, 2)[heat.get_array().argmax()]
    assert np.array(hottest) == pytest.approx([0, 0.5], abs=0.02)
