import functools
import io
import math
from dataclasses import replace

import pytest
import torch
from grid_games import Cheap, Corridor, Outward, Torus, Tug

from hji_cli import GridAxis, InputError
from hji_cli.errors import DivergedError
from hji_cli.games.air3d import Air3D
from hji_cli.games.lq import LQ
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.recipe.grid import GridRecipe
from hji_cli.report.convergence import plot_grid_convergence
from hji_cli.solvers.grid import GridSolution, check_grid, solve_grid
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.grid.frame import choose_frame
from hji_cli.solvers.grid.mesh import Mesh
from hji_cli.solvers.grid.scheme import Scheme
from hji_cli.solvers.grid.spacing import Margin, Spacing
from hji_cli.solvers.grid.spline import Spline
from hji_cli.solvers.grid.symmetry import find_mirrors
from hji_cli.solvers.settings import GridSettings


def solve(game, dtype=torch.float64, **settings):
    return solve_grid(Equation(game, dtype=dtype), GridSettings(**settings))


def points(solution, later=False):
    equation, generator = solution.equation, torch.Generator().manual_seed(1)
    x = equation.domain.sample(1000, generator)
    return later * equation.T * torch.rand(1000, generator=generator, dtype=x.dtype), x


def error(solution, later=False):
    game, (t, x) = solution.equation.game, points(solution, later)
    exact = game.exact_value(t, x) if isinstance(game, LQ) else game.exact(t, x)
    return float((solution.value(t, x) - exact).norm() / exact.norm())


@functools.cache
def outward():
    return solve(Outward(), nodes=48)


@pytest.mark.parametrize(
    "noises", [(0.3, 0.5), (0.3, 0.0), (0.0, 0.0)], ids=["full", "degenerate", "none"]
)
def test_smooth_values_converge_at_fourth_order_or_better(noises):
    coarse, fine = (solve(Torus(*noises), nodes=nodes) for nodes in (14, 28))
    for later in (False, True):
        assert math.log2(error(coarse, later) / error(fine, later)) > 3.9
    assert error(fine) < 2e-5
    assert error(fine) < fine.estimated_error < 15 * error(fine)


def test_without_noise_it_converges_to_the_viscosity_solution():
    coarse, fine = (solve(Tug(), nodes=nodes) for nodes in (20, 60))
    assert math.log(error(coarse) / error(fine), 3) > 0.9
    assert error(fine) < 2e-2
    assert 0.5 < fine.estimated_error / error(fine) < 2


def test_a_reach_avoid_tube_matches_a_search_over_paths():
    solution = solve(Corridor(), nodes=64)
    assert max(error(solution), error(solution, later=True)) < 1.5e-2


def test_three_states_with_rectangular_noise_match_the_riccati_equation():
    assert error(solve(LQ(d=3, T=0.3), torch.float32, nodes=20)) < 1e-3


def test_speeds_that_soar_within_a_step_shorten_it():
    assert error(solve(Cheap(), nodes=16)) < 1e-2


def test_the_margin_follows_paths_that_leave_the_domain():
    assert error(outward()) < 1e-4
    assert outward().field.mesh.nodes[0][-1] > math.exp(1.5)


def test_the_covered_region_grows_with_the_paths():
    x = torch.tensor([[-1.0], [1.0], [4.0], [40.0]], dtype=torch.float64)
    assert outward().covers(x.new_zeros(4), x).tolist() == [True, True, False, False]
    assert outward().covers(x.new_ones(4), x).tolist() == [True, True, True, False]
    assert outward().covered_region(0).startswith("x0 in [-1.0")


def test_units_do_not_matter():
    scaled = solve(Outward(length=1e3, time=1e-2, cost=1e4), torch.float32, nodes=48)
    assert error(scaled) == pytest.approx(error(outward()), rel=0.2)


def test_refining_stops_at_the_tolerance_and_reports_progress():
    shown = []
    equation = Equation(Torus(0.3, 0.5))
    solution = solve_grid(equation, GridSettings(tolerance=1e-3), shown.append)
    assert error(solution) < solution.estimated_error < 1e-3
    assert solution.field.mesh.shape[0] < 40
    assert shown == sorted(shown) and shown[0] >= 0 and shown[-1] == 1


@pytest.mark.parametrize(("effort", "seconds"), [(1e-3, None), (1.0, 0.0)])
def test_refining_stops_when_the_work_or_the_time_is_spent(effort, seconds):
    settings = GridSettings(tolerance=1e-12, effort=effort)
    solution = solve_grid(Equation(Torus(0.3, 0.5)), settings, seconds=seconds)
    assert solution.field.mesh.shape[0] < 40
    assert error(solution) < 1e-4


def test_a_solution_survives_a_checkpoint():
    file = io.BytesIO()
    torch.save(outward().state(), file)
    file.seek(0)
    copy = GridSolution.from_state(outward().equation, torch.load(file, weights_only=True))
    t, x = points(copy, later=True)
    assert torch.equal(copy.value(t, x), outward().value(t, x))
    assert torch.equal(copy.covers(t, 4 * x), outward().covers(t, 4 * x))
    assert copy.estimated_error == outward().estimated_error


def test_the_spline_and_its_gradient_are_exact_for_cubics():
    nodes = [torch.linspace(-1, 1, n, dtype=torch.float64).sinh() for n in (5, 9, 12)]

    def cubic(a, b, c):
        return (a**3 - a) * (b**2 + 1) * (c**3 + c**2) + b**3

    x = (2 * torch.rand(50, 3, dtype=torch.float64) - 1).requires_grad_()
    spline = Spline(nodes, cubic(*torch.meshgrid(nodes, indexing="ij")))
    jet = spline(x.detach(), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 0, 1)])
    value, gradient, (a, b, c) = jet[0], jet[1:4].T, x.detach().T
    torch.testing.assert_close(jet[4], 6 * a * (b**2 + 1) * (3 * c**2 + 2 * c))
    torch.testing.assert_close(value, cubic(*x.T))
    torch.testing.assert_close(gradient, torch.autograd.grad(cubic(*x.T).sum(), x)[0])


def test_a_rotated_and_stretched_frame_gives_the_same_value_and_gradient():
    class Framed(LQ):
        def grid_axes(self):
            return [GridAxis([1, 1], width=0.5, crowding=2), GridAxis([1, -2], density=1.2)]

    solution = solve(Framed(d=2, T=0.2), nodes=40)
    assert solution.field.mesh.frame.mirrors == [[0, 1]]
    assert error(solution) < 1e-4
    t, x = points(solution, later=True)
    gradient = solution.value_and_gradient(t, x)[1]
    exact = solution.equation.game.exact_value(t, x.requires_grad_())
    torch.testing.assert_close(gradient, torch.autograd.grad(exact.sum(), x)[0], atol=5e-3, rtol=0)
    assert solution.covers(t, x.detach()).all()


@pytest.mark.parametrize(
    ("game", "mirrors"),
    [
        (Obstacle2D(), []),
        (Air3D(), [[1, 2]]),
        (PubSub(), [[2], [0, 1]]),
        (PubSub(theta=0.5), [[0, 1, 2]]),
        (PubSub(sigma=[[0.1, 0, 0], [0, 0.1, 0], [0, 0, 0.101]]), [[0, 1, 2]]),
        (Outward(), [[0]]),
        (Outward(bump=0.01), []),  # small, narrow and outside the domain
    ],
)
def test_only_true_symmetries_are_found(game, mirrors):
    equation = Equation(game)
    frame, axes = choose_frame(equation)
    assert find_mirrors(equation, frame, axes, torch.full_like(frame.centre, 4)) == mirrors


@pytest.mark.parametrize("game", [Air3D(sigma=0.5), PubSub()], ids=["air3d", "pubsub"])
def test_a_mirrored_grid_holds_the_same_rates_as_the_whole(game):
    equation = Equation(game, dtype=torch.float64)
    frame, axes = choose_frame(equation)
    ones = frame.matrix.new_ones(2, 3)
    mirrors = find_mirrors(equation, frame, axes, 2 * ones[0])
    spacing = Spacing(equation, GridRecipe())
    half = spacing.mesh(replace(frame, mirrors=mirrors), Margin(ones, ones), 16)
    halved = [mirror[0] for mirror in mirrors]
    nodes = [torch.cat([-y.flip(0), y]) if i in halved else y for i, y in enumerate(half.nodes)]
    fields = []
    for mesh in (half, Mesh(frame, nodes)):
        scheme = Scheme(equation, mesh, [False] * 3, GridRecipe())
        v = scheme.terminal + 0.1 * scheme.rate(0.0, scheme.terminal)
        fields.append(
            Field(mesh, torch.arange(4).double(), scheme.rate(0.0, v).expand(4, -1, -1, -1))
        )
    x = equation.domain.sample(200, torch.Generator().manual_seed(0))
    turned = x + 4 * math.pi * x.new_tensor([i in game.periodic for i in range(3)])
    torch.testing.assert_close(
        fields[0](0 * x[:, 0], turned), fields[1](0 * x[:, 0], x), atol=2e-3, rtol=0
    )


def test_algorithm_1_converges_geometrically_to_the_nonlinear_solution(tmp_path):
    solution = solve(Obstacle2D(), nodes=16, iterations=9)
    errors = [row["error"] for row in solution.history]
    assert [row["iteration"] for row in solution.history] == list(range(1, 10))
    assert errors[0] > 0.1
    assert all(error < 2 * 0.5**n for n, error in enumerate(errors))
    assert errors[-1] < 1e-4
    plot_grid_convergence(tmp_path / "plot.png", solution.history)
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_the_first_iterate_is_the_cost_of_the_policies_that_are_greedy_for_g():
    game = LQ(d=1, A=[[0]], B=[[1]], C=[[0]], Q=[[0]], R=[[1]], S=[[1]], G=[[1]], sigma=0.0)
    solution = solve(game, nodes=32, iterations=1)
    t, x = points(solution)
    # Under a = −x, the cost from x is x²(1 + e⁻²)/2, where the value is x²/2.
    expected = x[:, 0] ** 2 * (1 + math.exp(-2)) / 2
    torch.testing.assert_close(solution.value(t, x), expected, atol=1e-3, rtol=0)
    assert solution.estimated_error == pytest.approx(math.exp(-2), rel=0.05)


def test_too_many_states_or_nodes_are_refused_at_once():
    with pytest.raises(InputError, match="up to 5 states and this one has 7"):
        check_grid(Equation(PubSub(N=3)), GridSettings())
    with pytest.raises(InputError, match=r"GB.*grid\.nodes"):
        check_grid(Equation(Air3D()), GridSettings(nodes=4096, snapshots=1024))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([GridAxis([1, 0])], "must give 2 GridAxis"),
        ([GridAxis([1, 1]), GridAxis([2, 2])], "independent"),
        ([GridAxis([0, 0]), GridAxis([0, 1])], "independent"),
        ([GridAxis([1, 0], width=0), GridAxis([0, 1])], "positive"),
        ([GridAxis([1, 1]), GridAxis([0, 1])], "is an angle"),
    ],
)
def test_bad_axes_are_refused(axes, message):
    class Framed(Torus):
        def grid_axes(self):
            return axes

    with pytest.raises(InputError, match=message):
        check_grid(Equation(Framed()), GridSettings())


def test_a_game_that_is_undefined_in_the_margin_is_told_where():
    class Root(Outward):
        def terminal_cost(self, x):
            return (x[:, 0] + 1).sqrt()

    with pytest.raises(DivergedError, match=r"near x = \(-1\.\d+\).*margin"):
        solve(Root())


def test_a_game_too_stiff_to_march_is_refused():
    with pytest.raises(InputError, match="time steps"):
        solve(Outward(rate=-1e7))
