"""A game's own helpers and attributes may share their names with the optional methods."""

import pytest
import torch
from made_games import SQUARE, squares

from hji_cli import Box, Game, InputError
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation


def calling(use, **members):
    """A game whose terminal cost is the sum of the squares of use(self, x)."""
    members = {
        "drift": lambda self, t, x, a, b: a,
        "terminal_cost": lambda self, x: squares(self.use(x).reshape(len(x), -1)),
    } | members
    return type("Calling", (Game,), members | {"use": use})(
        domain=SQUARE, horizon=1, control=SQUARE
    )


def from_projection(self, x):
    return x - self.project(x)


HELPERS = {
    "project: another signature": calling(
        lambda self, x: self.project(x, 0), project=lambda self, x, axis: x[:, axis]
    ),
    "project: another shape": calling(from_projection, project=lambda self, x: x[:, :1]),
    "project: onto a target": calling(from_projection, project=lambda self, x: x.clamp(-0.2, 0.2)),
    "project: a saturation": calling(from_projection, project=lambda self, x: x.clamp(-1.5, 1.5)),
    "project: a linear map": calling(from_projection, project=torch.nn.Linear(2, 2)),
    "features: another signature": calling(
        lambda self, x: self.features(x, 2), features=lambda self, x, power: x**power
    ),
    "features: a pair": calling(
        lambda self, x: self.features(x)[0], features=lambda self, x: x.unbind(1)
    ),
    "features: of other inputs": calling(
        lambda self, x: self.features(x[:, :1]), features=torch.nn.Linear(1, 3)
    ),
    "exit_set: another signature": calling(
        lambda self, x: self.exit_set(x), exit_set=lambda self, x: x[:, 0]
    ),
    "exit_cost: with no exit": calling(
        lambda self, x: self.exit_cost(x[:, 0], x), exit_cost=lambda self, t, x: x[:, 0]
    ),
}


@pytest.mark.parametrize("name", HELPERS)
def test_a_helper_leaves_the_problem_as_it_is(name):
    game = HELPERS[name]
    assert check_game(game)[-1].startswith(f"{name.partition(':')[0]} is taken for a helper")
    equation, x = Equation(game), torch.tensor([[0.9, -3.0]])
    assert equation.features(x) is None and not equation.objective.has_exit
    assert torch.equal(equation.project(x), x)


def test_a_projection_and_features_that_the_game_calls_too_still_count():
    class Turning(Game):
        def project(self, x):
            return x / x.norm(dim=1, keepdim=True).clamp_min(1e-6)

        def features(self, x):
            return x[:, :1] * x[:, 1:]

        def drift(self, t, x, a, b):
            return a * self.project(x).flip(1) * torch.tensor([-1.0, 1.0])

        def terminal_cost(self, x):
            return self.features(x)[:, 0]

    game = Turning(domain=SQUARE, horizon=1, control=Box([-1], [1]))
    assert len(check_game(game)) == 1
    equation = Equation(game)
    assert equation.has_features and equation.has_projection


def test_an_exit_set_that_may_be_a_helper_is_refused_but_changes_no_stored_run():
    members = {"exit_set": lambda self, t, x: x[:, 0]}
    game = calling(lambda self, x: self.exit_set(x[:, 0], x), **members)
    with pytest.raises(InputError, match=r"exit_set .* may be only a helper"):
        check_game(game)
    assert not Equation(game).objective.has_exit
    game = calling(type(game).use, exit_cost=lambda self, t, x: 0 * t, **members)
    assert len(check_game(game)) == 1 and Equation(game).objective.has_exit


def test_a_method_that_fits_nothing_and_that_nothing_calls_is_refused():
    game = calling(lambda self, x: x, project=lambda self, x: x[:, :1])
    with pytest.raises(InputError, match="project must return shape"):
        check_game(game)
    assert not Equation(game).has_projection


@pytest.mark.parametrize("name", ["sigma", "discount", "_discount", "features", "exit_cost"])
def test_an_attribute_that_the_game_reads_is_its_own(name):
    game = calling(eval(f"lambda self, x: self.{name} * x"))
    setattr(game, name, 0.5)
    assert len(check_game(game)) == 1 and Equation(game).discount == 0
