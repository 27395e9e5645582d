import numpy as np
import pytest
import torch
from matplotlib.collections import LineCollection
from PIL import Image

from hji_cli import Ball, Box, Game, Slice
from hji_cli.analysis.simulate import simulate
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.problem.equation import Equation
from hji_cli.report.convergence import fit_rate, plot_convergence
from hji_cli.report.paths import Scene
from hji_cli.report.planes import Plane
from hji_cli.report.plots import plot_run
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
    figures = plot_run(tmp_path, Scaled(game, factor), [], Scaled(game, 0.0))
    assert list(figures) == names.split()
    for name in figures:
        with Image.open(tmp_path / f"{name}.png") as image:
            assert np.array(image).std() > 5
    if np.isnan(factor):
        return
    value, error, paths = (figures[name].axes[0] for name in ("value", "error", "paths"))
    d = game.domain.dim
    if d == 1:
        for axes in (value, error):
            x, v = axes.lines[0].get_xydata().T
            assert (x[0], x[-1]) == (-1, 1) and v == pytest.approx(x**2 - 0.3, abs=1e-5)
    else:
        filled, largest = value.collections[0], factor * (2 - 0.3)
        assert (filled.zmin, filled.zmax) == pytest.approx((-0.3 * factor, largest), abs=1e-5)
        assert error.collections[0].zmax == pytest.approx(factor * (d - 0.3), rel=1e-5)
    if d == 2:
        (trails,) = (drawn for drawn in paths.collections if isinstance(drawn, LineCollection))
        assert len(trails.get_segments()) == 16 * 25
    else:  # the control draws each state towards 0
        states = np.array([line.get_ydata() for line in paths.lines if line.get_alpha() is None])
        assert len(states) == 7 and (np.abs(states[:, -1]) < 0.7 * np.abs(states[:, 0])).all()


class Crossing(Game):
    """Reach a disc, round another agent, which rests where x2 and x3 say."""

    def __init__(self):
        plane = Slice(0, 1, origin=[0, 0, 0.5, -0.5])
        super().__init__(
            domain=Box([-1.0] * 4, [1.0] * 4), horizon=1, control=Ball(2), slices=[plane]
        )

    def drift(self, t, x, a, b):
        return torch.cat([a, 0 * a], 1)

    def obstacle(self, t, x):
        return (x[:, :2] - x[:, 2:]).norm(dim=1) - 0.2

    def target(self, t, x):
        return x[:, :2].norm(dim=1) - 0.3


def test_a_tube_is_drawn_on_its_slice_with_its_sets_and_its_certified_level(tmp_path):
    all_axes = plot_run(tmp_path, Scaled(Crossing()), [], margin=0.1)["value"].axes
    outlines = [{drawn.get_label(): drawn for drawn in axes.collections} for axes in all_axes[:2]]
    certified = "certified: value < -0.1"
    circles = {"obstacle": ([0.5, -0.5], 0.2), "target": (0, 0.3), certified: (0, 0.2)}
    for name, (centre, radius) in circles.items():
        vertices = outlines[0][name].get_paths()[0].vertices
        assert np.linalg.norm(vertices - centre, axis=1) == pytest.approx(radius, abs=5e-3)
    assert "target" in outlines[1] and certified not in outlines[1]


@pytest.mark.parametrize("rho", [0.5, 0.8, 0.95])
def test_the_fit_recovers_a_known_rate_through_noise(rho):
    n = np.arange(1, 60)
    residual = 1e-2 / n
    error = 3 * (residual + rho**n)
    assert fit_rate(n, residual, error) == pytest.approx((3, rho), rel=0.05)
    error *= np.exp(np.random.default_rng(0).normal(0, 0.3, len(n)))
    C, fitted = fit_rate(n, residual, error)
    assert pytest.approx(3, rel=0.2) == C and np.log(fitted) == pytest.approx(np.log(rho), rel=0.15)


def test_convergence_plots_what_was_logged(tmp_path):
    rows = [{"iteration": n, "loss": 1 / n, "residual": 2 / n, "error": None} for n in (1, 2, 3)]
    widths = []
    for extra in ({}, {"true_error": 0.1}):
        figure = plot_convergence(tmp_path / "c.png", [row | extra for row in rows])
        assert figure.axes[0].lines[1].get_ydata() == pytest.approx([2, 1, 2 / 3])
        with Image.open(tmp_path / "c.png") as image:
            widths.append(image.width)
    assert widths[1] == pytest.approx(2 * widths[0], abs=2)


def test_an_oblique_plane_maps_there_and_back():
    plane = Plane(Equation(Drift(3)), Slice(0, [0.0, 1.0, 2.0], origin=[0.0, 0.1, 0.0]))
    s = np.array([[0.3, -0.2], [-1.0, 0.5]])
    assert plane.project(plane.states(s)) == pytest.approx(s, abs=1e-6)


def test_the_scene_finds_the_goal_and_the_obstacle_in_the_games_costs():
    solution = Scaled(Obstacle2D())
    paths = simulate(solution, 0.0, torch.zeros(1, 2), "none", 4, torch.Generator().manual_seed(0))
    with panels(None, shown=False) as (_, (axes,)):
        Scene(solution.equation, Slice(0, 1), paths).draw(axes, 0.5)
    assert axes.lines[0].get_xydata()[0] == pytest.approx([0.9, 0.9], abs=0.02)
    heat = axes.collections[0]
    hottest = heat.get_coordinates().reshape(-1, 2)[heat.get_array().argmax()]
    assert np.array(hottest) == pytest.approx([0, 0.5], abs=0.02)
