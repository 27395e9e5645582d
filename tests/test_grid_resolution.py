"""Games on which two coarse meshes agree and are both wrong, and the limits on a grid's cost."""

import math
from dataclasses import replace

import pytest
import torch
from grid_games import Glide, Outward, Riccati, Steer, Torus, Wealth

from hji_cli import Box, InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.grid import GridSolution, GridSolver, ladder, solve_grid
from hji_cli.solvers.settings import GridSettings, Settings


def solve(game, **settings):
    return solve_grid(Equation(game), GridSettings(**{"tolerance": 3e-3} | settings))


def miss(solution, time=0.0, points=60):
    """The root mean square error over the value's spread."""
    x = solution.equation.sample(points, torch.Generator().manual_seed(1))
    t = torch.full_like(x[:, 0], time)
    exact = solution.equation.exact.game.exact(t.double(), x.double())
    return float((solution.value(t, x) - exact).square().mean().sqrt() / exact.std())


def well(centre, depth, width):
    def g(x):
        distance = (x - x.new_tensor(centre)) / width
        return x.square().sum(1) / 2 - depth * (-distance.square().sum(1)).exp()

    return g


@pytest.mark.parametrize(
    "game",
    [
        Steer(well([-2.4], 11, 0.12), noise=0.12, control=Box([-6.0], [6.0])),
        Steer(well([-2.3, 1.6], 12, 0.15), d=2, noise=0.15),
    ],
    ids=["bounded", "unbounded in two states"],
)
def test_a_reward_that_no_path_meets_is_found(game):
    solution = solve(game, tolerance=3e-3 if game.domain.dim == 1 else 3e-2)
    assert miss(solution, points=16) < 1e-2
    assert not solution.field.mesh.frame.mirrors


def test_a_target_between_the_coarse_nodes_is_resolved():
    solution = solve(Steer(lambda x: 0.8 * ((x[:, 0] + 0.41).abs() > 0.007).to(x)))
    assert max(miss(solution), miss(solution, 0.8)) < 1e-2
    assert not solution.convergence.unresolved


def test_a_feature_that_the_mesh_cannot_resolve_is_named():
    def ring(x):
        return 1 - 0.2 * (-(((x.norm(dim=1) - 0.6) / 0.004) ** 2)).exp()

    (doubt,) = solve(Steer(ring, d=2), nodes=12).convergence.unresolved
    assert "terminal_cost" in doubt and "too narrow" in doubt


def test_a_large_constant_is_carried_in_float64_also_through_a_checkpoint():
    game = Steer(lambda x: 3e6 + well([0.4], 0.5, 0.3)(x))
    solution = GridSolution.from_state(Equation(game), solve(game).state())
    assert miss(solution) < 1e-3
    assert not solution.field.mesh.frame.mirrors


def test_a_short_pulse_is_met_and_its_edges_stay_sharp():
    solution = solve(Riccati(pulse=(0.62, 0.621), height=900.0))
    assert max(miss(solution, time) for time in (0, 0.6, 0.6199, 0.6205, 0.6211, 0.63)) < 3e-3


def test_snapshots_go_where_the_value_changes():
    solution = solve(Riccati(horizon=20.0, end=8.0))
    assert max(miss(solution, time) for time in (0, 17, 19.3, 19.8, 19.97)) < 3e-3


def test_the_estimate_includes_the_error_between_snapshots():
    solution = solve(Riccati(horizon=10.0, end=8.0), nodes=18, snapshots=8)
    errors = solution.convergence.errors
    assert miss(solution, 9.5) > 0.3 and miss(solution) < 3e-3
    assert max(errors.values()) > 0.1 > 10 * errors[0]


def test_strong_noise_takes_few_steps():
    game = Outward(rate=0.1)
    game.domain = Box([0.7], [0.8])
    solution = solve(game, nodes=24)
    assert miss(solution) < 1e-2
    assert solution.steps < 500  # explicit ones would be over 6,000


def test_the_margin_never_crosses_a_limit_of_the_states():
    solution = solve(Wealth())
    assert max(miss(solution), miss(solution, 1.3)) < 1e-3
    assert 0 < solution.field.mesh.states().min() < 0.01


@pytest.mark.parametrize("d", [4, 5])
def test_four_and_five_states_with_a_parameter_that_gets_no_margin(d):
    solution = solve(Glide(d), effort=1e-3)
    assert miss(solution) < 1e-2
    assert solution.field.mesh.nodes[-1].abs().max() == pytest.approx(1, abs=1e-3)


def test_a_first_mesh_that_cannot_finish_in_time_is_refused():
    recipe = Settings().recipe
    hasty = replace(recipe, grid=replace(recipe.grid, grace=0.01))
    solver = GridSolver(Equation(Riccati(decay=50.0)), Settings("grid", recipe=hasty))
    with pytest.raises(InputError, match="max_seconds"):
        list(solver.run(Budget(0.0)))


def test_a_deadline_within_a_later_mesh_keeps_the_one_before():
    solver = GridSolver(Equation(Torus(0.3, 0.5)), Settings("grid", grid=GridSettings(1e-12)))
    budget, meshes = Budget(1e6), []
    for _ in solver.run(budget):
        if solver.solution and solver.solution.field.mesh.shape not in meshes:
            meshes.append(solver.solution.field.mesh.shape)
            budget.deadline = 0.0 if len(meshes) == 2 else 1e6
    assert solver.finished and len(meshes) == 2 and miss(solver.solution) < 1e-4


def test_memory_that_runs_out_keeps_the_last_mesh_or_is_one_line(monkeypatch):
    def scheme(equation, mesh, *rest):
        if mesh.size > most:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return real(equation, mesh, *rest)

    real, most = ladder.Scheme, 1500
    monkeypatch.setattr(ladder, "Scheme", scheme)
    assert solve(Torus(0.3, 0.5), tolerance=1e-12).field.mesh.shape == [36, 36]
    most = 0
    with pytest.raises(InputError, match="memory ran out"):
        solve(Torus(0.3, 0.5))


def test_a_stored_solver_extends_to_a_finer_mesh():
    equation, settings = Equation(Torus(0.3, 0.5)), Settings("grid", grid=GridSettings(nodes=12))
    first = GridSolver(equation, settings)
    assert [report.row for report in first.run() if report.row] == [
        {"iteration": 1, "step": first.steps}
    ]
    solver = GridSolver.from_state(equation, settings, first.state(), first.solution.state())
    assert not list(solver.run())
    solver.extend(8)
    assert math.isclose(list(solver.run())[-1].fraction, 1)
    assert miss(solver.solution) < miss(first.solution) / 8
