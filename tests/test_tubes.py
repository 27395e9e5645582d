"""Tubes without noise, and the choice of blocks, against answers in closed form."""

import pytest
import torch
from made_games import made, squares

from hji_cli import Box, Finite, Game, Reals
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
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
