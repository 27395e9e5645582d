import math
from pathlib import Path

import pytest
import torch
from made_games import hamiltonian, points

from hji_cli import InputError
from hji_cli.games.catalog import GameSpec, all_parameters, build_game
from hji_cli.problem.equation import Equation

NONCONVEX = str(Path(__file__).parents[1] / "examples" / "nonconvex_cole_hopf.py")
SCALAR = {"d": 1, "A": [[0]], "B": [[1]], "C": [[1]], "Q": [[0]], "R": [[1]], "G": [[1]]}


@pytest.mark.parametrize(
    "spec",
    [
        GameSpec("lq"),
        GameSpec("lq", {"d": 10, "seed": 3, "T": 2}),
        GameSpec("lq", SCALAR | {"S": [[0.7]], "sigma": 0.3}),
        GameSpec("cole_hopf", {"d": 1}),
        GameSpec("cole_hopf", {"d": 30, "T": 3}),
        GameSpec("custom", {}, NONCONVEX),
    ],
    ids=str,
)
def test_an_exact_value_solves_its_equation(spec):
    game = build_game(spec)
    equation = Equation(game, dtype=torch.float64)
    t, x = (part.requires_grad_() for part in points(equation, 8)[:2])
    rate, p = torch.autograd.grad(game.exact_value(t, x).sum(), (t, x), create_graph=True)
    sigma = equation.sigma(t, x)
    columns = sigma.T if sigma.ndim else sigma * torch.eye(equation.d).double()
    trace = sum(torch.autograd.grad((p @ s).sum(), x, retain_graph=True)[0] @ s for s in columns)
    residual = rate + hamiltonian(equation, t, x, p) + trace / 2
    assert residual.abs().max() < 1e-5 * rate.abs().max()
    torch.testing.assert_close(game.exact_value(0 * t + game.horizon, x), equation.terminal(x))


@pytest.mark.parametrize("d, value", [(2, 0.399817), (10, 2.157022), (100, 4.590162)])
def test_cole_hopf_has_its_known_values_at_the_origin(d, value):
    game = build_game(GameSpec("cole_hopf", {"d": d}))
    assert game.exact_value(torch.zeros(1), torch.zeros(1, d)) == pytest.approx(value, abs=1e-6)


def test_the_default_lq_game_is_coupled_nonconvex_and_rectangular():
    game = build_game(GameSpec("lq", {"d": 6}))
    assert game.R.triu(1).any() and game.S.triu(1).any() and game.sigma.shape == (6, 5)
    bend = game.control_gain @ game.B.T + game.disturbance_gain @ game.C.T
    lowest, *_, highest = torch.linalg.eigvalsh(bend)
    assert lowest < -1e-3 and highest > 1e-3


def test_air3d_is_an_avoid_tube_with_a_periodic_heading():
    equation = Equation(build_game(GameSpec("air3d")))
    t, x = torch.zeros(1), torch.tensor([[6.0, 8.0, -1.0]])
    assert equation.is_tube and not equation.control_minimises
    assert equation.bounds(t, x) == (None, 5) and equation.terminal(x) == 5
    assert equation.wrap(x)[0].tolist() == pytest.approx([6, 8, 2 * math.pi - 1])


def test_parameters_left_out_take_their_defaults():
    assert all_parameters(GameSpec("cole_hopf", {"d": 1e1})) == {"d": 10, "T": 1.0}


@pytest.mark.parametrize(
    "name, parameters, message",
    [
        ("pubsub", {"N": 0}, "problem.N must be at least 1"),
        ("pubsub", {"N": 10**9}, "problem.N must be at most 5000"),
        ("pubsub", {"N": 1.5}, "problem.N must be a whole number"),
        ("pubsub", {"N": True}, "problem.N must be a finite number"),
        ("pubsub", {"n": 2}, "problem.n is not .*did you mean problem.N"),
        ("pubsub", {"T": 0}, "problem.T must be positive"),
        ("pubsub", {"alpha": "two"}, "problem.alpha must be a finite number"),
        ("pubsub", {"theta": [0.1, 0.2]}, "problem.theta must be a number or a list of 1"),
        ("pubsub", {"sigma": [[1, 0], [0, 1]]}, "problem.sigma .*3 rows, but is a 2×2"),
        ("obstacle2d", {"sigma": [0.1, 0.1]}, "problem.sigma .*but is a list of 2"),
        ("obstacle2d", {"sigma": [[1, 0], [1]]}, "problem.sigma must be"),
        ("obstacle2d", {"sigma": -0.1}, "problem.sigma must be at least 0"),
        ("obstacle2d", {"sigma": None}, "problem.sigma must be"),
        ("obstacle2d", {"goal": [0, "x"]}, "problem.goal must be a list of 2"),
        ("obstacle2d", {"delta": -1}, "problem.delta must be at least 0"),
        ("obstacle2d", {"lambda2": math.nan}, "problem.lambda2 must be a finite number"),
        ("obstacle2d", {"epsilon": 0}, "problem.epsilon must be positive"),
        ("cole_hopf", {"d": 10**6}, "problem.d must be at most"),
        ("air3d", {"T": -1}, "problem.T must be positive"),
        ("lq", {"A": [[1]]}, "problem.A must be a 4×4 matrix"),
        ("lq", {"R": [[1, 2], [2, 1]]}, "problem.R must be positive definite"),
        ("lq", SCALAR | {"S": [[0.4]]}, "blows up: raise problem.S"),
        ("pubsup", {}, "did you mean pubsub"),
        ("custom", {}, "needs problem.file"),
    ],
)
def test_an_impossible_parameter_is_named(name, parameters, message):
    with pytest.raises(InputError, match=message):
        build_game(GameSpec(name, parameters))
