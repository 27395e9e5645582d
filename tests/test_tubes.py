"""Tubes without noise, and the choice of blocks, against answers in closed form."""

from dataclasses import replace

import pytest
import torch
from made_games import LINE, made, squares

from hji_cli import Ball, Block, Box, Finite, Game, Reals
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.recipe.returns import Avoid, ConvexReach, Reach, ReachAvoid, ReturnsRecipe
from hji_cli.solvers.pinn.mixed import MixedNetwork
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.pinn.sampler import Sampler
from hji_cli.solvers.pinn.training import Training, solve
from hji_cli.solvers.settings import NetworkSettings, ScheduleSettings, Settings


def short(method="pi", iterations=16):
    schedule = ScheduleSettings(iterations=iterations, steps=50, batch=192)
    return Settings(method, compile="never", network=NetworkSettings(width=32), schedule=schedule)


def error(solution, exact):
    x = solution.equation.sample(2000, torch.Generator().manual_seed(5))
    return ((solution.value(torch.zeros(2000), x) - exact(x)).norm() / exact(x).norm()).item()


class Braking(Game):
    """A cart must stop before a wall at 1. The third state, its brake, is a parameter."""

    def __init__(self):
        domain = Box([-1.0, -1.0, 1.0], [1.0, 1.0, 2.0])
        super().__init__(domain=domain, horizon=1.0, control=Box([-1.0], [1.0]))

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:2], a * x[:, 2:], 0 * a], 1)

    def obstacle(self, t, x):
        return 1 - x[:, 0]

    def exact(self, x):
        return 1 - x[:, 0] - x[:, 1].relu() ** 2 / (2 * x[:, 2])


class Orbit(Game):
    """Half a turn about the origin. Paths that first move away from the target come back to it."""

    def __init__(self):
        super().__init__(domain=Box([-1.0, -1.0], [1.0, 1.0]), horizon=1.0, control=Finite([0.0]))

    def drift(self, t, x, a, b):
        return torch.pi * torch.stack([-x[:, 1], x[:, 0]], 1) + a

    def target(self, t, x):
        return 0.5 - x[:, 0]

    def exact(self, x):
        return 0.5 - torch.where(x[:, 1] < 0, x.norm(dim=1), x[:, 0].abs())


@pytest.mark.parametrize("method", ["pi", "direct"])
def test_an_avoid_tube_is_solved_for_a_parameters_whole_range(method):
    assert error(solve(Equation(Braking()), short(method)), Braking().exact) < 1e-2


def test_a_path_may_move_away_from_the_target_and_come_back():
    assert error(solve(Equation(Orbit()), short(iterations=30)), Orbit().exact) < 6e-2


def test_only_straight_paths_are_looked_along():
    straight, bent = (Training(Equation(game()), short()).ansatz.spec for game in (Braking, Orbit))
    assert straight.further.look_ahead and not bent.further.look_ahead


def test_the_drift_is_an_input_only_where_the_actions_effect_turns_with_the_state():
    def inputs(drift):
        game = made(LINE, drift=drift, obstacle=lambda t, x: x[:, 0])
        return Training(Equation(game), short()).ansatz.spec.further.derived

    tilted = inputs(lambda t, x, a, b: torch.cat([x[:, 1:], a * (3 * x[:, :1]).cos()], 1))
    assert tilted["rates"][1:] == [3]  # what the action adds to the second state's rate
    assert not inputs(lambda t, x, a, b: torch.cat([x[:, 1:], a + (3 * x[:, :1]).cos()], 1))


def cart(t, x, a, b):
    return torch.cat([x[:, 1:], a], 1)


def disc(t, x):
    return x.norm(dim=1) - 0.3


@pytest.mark.parametrize(
    ("drift", "sets", "kind"),
    [
        (cart, {"target": disc}, ConvexReach),
        (cart, {"target": lambda t, x: x.abs().amax(1) - 0.3}, Reach),
        (cart, {"target": lambda t, x: 0.5 - squares(x)}, Reach),
        (lambda t, x, a, b: cart(t, x, a, b) - x.sin(), {"target": disc}, Reach),
        (cart, {"obstacle": disc}, Avoid),
        (cart, {"target": disc, "obstacle": lambda t, x: 1 - x[:, 0]}, ReachAvoid),
    ],
    ids=["convex", "edges", "concave", "nonlinear", "avoid", "both"],
)
def test_returns_fade_only_where_the_value_is_convex(drift, sets, kind):
    equation = Equation(made(LINE, drift=drift, **sets))
    assert type(returns_for(equation, ReturnsRecipe())) is kind


def test_fine_control_reaches_the_very_tip_of_a_convex_target():
    game = made(Ball(2), target=disc, options={"horizon": 0.8})
    solution = solve(Equation(game), short(iterations=30))
    assert error(solution, lambda x: (x.norm(dim=1) - 0.8).relu() - 0.3) < 5e-2


def test_the_sign_is_right_however_shallow_the_target_is():
    def shallow(t, x):
        return (x[:, 0].abs() - 0.2).maximum(0.02 * (x[:, 1].abs() - 0.2))

    solution = solve(Equation(made(target=shallow, options={"horizon": 0.5})), short(iterations=30))
    x = solution.equation.sample(2000, torch.Generator().manual_seed(5))
    wrong = (solution.value(torch.zeros(2000), x) < 0) != (x.abs().amax(1) < 0.7)
    assert wrong.float().mean() < 0.1


def test_no_two_restarts_share_a_state():
    training = Training(Equation(Braking()), short())
    solution, generator = training.solution, torch.Generator().manual_seed(0)
    sampler = Sampler(training.equation, short(), True, 0.0, generator, solution.greedy, 0.0)
    tape = sampler.pilot(4000)
    fresh = tape.points.x.view_as(tape.end)[1:][tape.cut[:-1]]
    assert len(fresh) > 3 * tape.cut.shape[1] and len(fresh.unique(dim=0)) == len(fresh)


def six_states(drift, **methods):
    return made(
        Reals(6),
        options={"domain": Box([-1] * 6, [1] * 6)},
        drift=drift,
        diffusion=lambda t, x: 0.2,
        running_cost=lambda t, x, a, b: squares(a),
        **methods,
    )


@pytest.mark.parametrize(
    ("game", "blocks"),
    [
        (PubSub(N=3), 3),
        (six_states(lambda t, x, a, b: a + x.sin()), 6),
        (six_states(lambda t, x, a, b: a + x.roll(1, 1).sin()), 1),
        (six_states(lambda t, x, a, b: a + x[:, :1].sin()), 1),
        (six_states(lambda t, x, a, b: a, terminal_cost=lambda x: squares(x).log1p()), 1),
    ],
    ids=["a hub that nobody moves", "apart", "a ring", "a steered hub", "tied by g"],
)
def test_the_network_is_factored_only_where_the_value_is_a_sum(game, blocks):
    assert len(Training(Equation(game), Settings()).network.kinds) == blocks


def test_a_dense_part_learns_what_wrong_blocks_leave_out():
    """v = x₀x₁ is no sum over single states, whatever the declared blocks say."""
    options = {"domain": Box([-1] * 3, [1] * 3), "blocks": [Block([i], "one") for i in range(3)]}
    game = made(
        Reals(3),
        options=options,
        diffusion=lambda t, x: 0.3,
        running_cost=lambda t, x, a, b: squares(a) + x[:, 0] * x[:, 1],
        drift=lambda t, x, a, b: 0 * x,
        terminal_cost=lambda x: 0 * x[:, 0],
    )
    factored, mixed = (
        error(
            solve(Equation(game), replace(short(), network=NetworkSettings(kind))),
            lambda x: x[:, 0] * x[:, 1],
        )
        for kind in ("factored", "mixed")
    )
    assert mixed < 2e-2 and factored > 0.5


def test_a_large_ring_gets_blocks_and_a_dense_part():
    ring = made(
        Reals(12),
        options={"domain": Box([-1] * 12, [1] * 12)},
        drift=lambda t, x, a, b: a + x.roll(1, 1).sin(),
        running_cost=lambda t, x, a, b: squares(a),
    )
    network = Training(Equation(ring), Settings()).network
    assert isinstance(network, MixedNetwork) and network.kinds == (0,) * 12
