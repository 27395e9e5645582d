import numpy as np
import pytest
import torch
from made_games import SQUARE, hamiltonian, made, points, squares
from torch.utils._python_dispatch import TorchDispatchMode

from hji_cli import Game, Reals
from hji_cli.problem.equation import Equation

SWAP = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
GAIN = torch.tensor(np.array([[2.0, 0.0], [0.0, 1.0]]))  # float64


class Careless(Game):
    """Tensors of mixed dtypes in every place where a user may keep or make one."""

    shared = torch.ones(2)

    def __init__(self):
        super().__init__(domain=SQUARE, horizon=1, control=SQUARE)
        self.parts = {"matrices": [SWAP, (GAIN,)]}
        self.layer = torch.nn.Linear(2, 2, bias=False)
        torch.nn.init.eye_(self.layer.weight)

    def drift(self, t, x, a, b):
        f = torch.zeros(len(x), 2)
        f[:, torch.tensor([0, 1])] = a @ GAIN + self.layer(x) @ self.parts["matrices"][0]
        return f

    def diffusion(self, t, x):
        return 0.1 * torch.eye(2) @ self.parts["matrices"][1][0]

    def running_cost(self, t, x, a, b):
        return (x > 0).float() @ self.shared

    def terminal_cost(self, x):
        return squares(x @ SWAP - torch.tensor([1.0, 0.0]))


class OneDevice(TorchDispatchMode):
    """Refuses, as CUDA does, any operation but a copy that mixes devices."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        flat = [item for arg in args for item in (arg if isinstance(arg, list) else [arg])]
        assert len({a.device for a in flat if isinstance(a, torch.Tensor) and a.ndim}) <= 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_careless_game_works_in_either_dtype(dtype):
    game = Careless()
    equation = Equation(game, dtype=dtype)
    t, x, p = points(equation, 9)
    for _ in range(2):  # the first call finds out whether the method needs help
        H = (x > 0).sum(1) + (p * x.flip(1)).sum(1) - 2 * p[:, 0].abs() - p[:, 1].abs()
        torch.testing.assert_close(hamiltonian(equation, t, x, p), H)
        gradient = 2 * (x - x.new_tensor([0, 1]))
        torch.testing.assert_close(equation.terminal_and_gradient(x)[1], gradient)
        assert equation.sigma(t, x).dtype == dtype
    assert game.layer.weight.dtype == torch.float32 and game.domain.lower.dtype == torch.float64


@pytest.mark.parametrize(
    "game",
    [
        Careless(),
        made(Reals(2), running_cost=lambda t, x, a, b: squares(a) + (a * x).sum(1) ** 2),
        made(running_cost=lambda t, x, a, b: a.sum(1) ** 2),
        made(running_cost=lambda t, x, a, b: a.prod(1)),
    ],
)
def test_nothing_is_left_on_the_cpu_for_another_device(game):
    equation = Equation(game, "meta")
    t, x = torch.empty(5, device="meta"), torch.empty(5, 2, device="meta")
    with OneDevice():
        results = [*equation.greedy(t, x, x), equation.sigma(t, x), *equation.random_actions(5)]
        results += equation.terminal_and_gradient(x)
    assert {result.device.type for result in results} == {"meta"}


@pytest.mark.parametrize(
    "length",
    [
        lambda x: x.norm(dim=1),
        lambda x: torch.linalg.norm(x, dim=1),
        lambda x: torch.linalg.vector_norm(x, dim=1),
        lambda x: torch.sqrt(squares(x)),
        lambda x: squares(x) ** 0.5,
        lambda x: squares(x).pow(0.5),
        lambda x: torch.hypot(x[:, 0], x[:, 1]),
    ],
)
def test_a_kink_has_finite_derivatives_and_changes_nothing_else(length):
    equation = Equation(made(terminal_cost=lambda x: (1 + x[:, 0]) * length(x)))
    x = torch.tensor([[0.0, 0.0], [0.0, 2.0]])
    with torch.no_grad():
        g, gradient = equation.terminal_and_gradient(x)
    torch.testing.assert_close(g, torch.tensor([0.0, 2.0]))
    torch.testing.assert_close(gradient, torch.tensor([[0.0, 0.0], [2.0, 1.0]]))
    hessian = torch.autograd.functional.hessian(lambda x: equation.terminal(x).sum(), x)
    assert hessian.isfinite().all()
    torch.testing.assert_close(hessian[1, :, 1], torch.tensor([[0.5, 1.0], [1.0, 0.0]]))


@pytest.mark.parametrize(
    "methods, lower, upper, terminal, minimises",
    [
        (["target"], None, 3, 4, True),
        (["obstacle"], None, -5, -5, False),
        (["target", "obstacle"], 5, 3, 5, True),
    ],
)
def test_tubes_have_the_bounds_and_signs_of_reachability(
    methods, lower, upper, terminal, minimises
):
    sets = {"target": lambda t, x: x[:, 0] + t, "obstacle": lambda t, x: x[:, 1]}
    equation = Equation(made(**{method: sets[method] for method in methods}))
    t, x, p = torch.zeros(1), torch.tensor([[3.0, -5.0]]), torch.ones(1, 2)
    assert equation.bounds(t, x) == (lower, upper) and equation.terminal(x) == terminal
    assert equation.control_minimises == minimises
    assert hamiltonian(equation, t, x, p) == (-2 if minimises else 2)


def test_with_one_player_b_has_no_columns():
    equation = Equation(made())
    assert equation.policy(*points(equation, 3))[1].shape == (3, 0)
    assert equation.random_actions(3)[1].shape == (3, 0)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_random_unbounded_actions_have_the_size_of_the_optimal_ones(unit):
    scale = torch.tensor([unit, 1.0])
    game = made(
        Reals(2),
        drift=lambda t, x, a, b: a / scale,
        running_cost=lambda t, x, a, b: squares(a / scale),
    )
    size = Equation(game).random_actions(500, torch.Generator())[0].std(0) / scale
    assert (size > 0.01).all() and (size < 10).all()
