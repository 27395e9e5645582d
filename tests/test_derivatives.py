"""The hand-carried derivatives against autograd, in float64."""

from dataclasses import replace

import pytest
import torch

from hji_cli import Block, Box, Game
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise
from hji_cli.recipe import Recipe
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.pinn.collocation import Pool
from hji_cli.solvers.pinn.step import GradientStep, residual_and_slopes
from hji_cli.solvers.pinn.training import Training
from hji_cli.solvers.settings import NetworkSettings, ScheduleSettings, Settings

SIGMA = [[0.3, 0.1, 0.0], [-0.2, 0.1, 0.4], [0.0, 0.5, 0.2]]


class Pendulums(Game):
    """An angle, a rectangular σ that varies, and blocks of unlike sizes."""

    def __init__(self):
        super().__init__(
            domain=Box([-1.0, 0.0, -2.0, -1.0], [1.0, 3.0, 2.0, 4.0]),
            horizon=0.7,
            control=Box([-1.0], [1.0]),
            periodic=[1],
            blocks=[Block([0, 1, 2]), Block([3, 0], "pair"), Block([2, 0], "pair")],
        )

    def drift(self, t, x, a, b):
        return x[:, [2, 0, 3, 0]].sin() + a

    def diffusion(self, t, x):
        return torch.stack([x[:, [0, 2, 3, 0]].cos(), t[:, None] * x[:, [3, 3, 0, 2]]], 2) / 3

    def terminal_cost(self, x):
        return torch.cos(2 * torch.pi * x[:, 1] / 3) * x[:, 0] + (x[:, 2] * x[:, 3]) ** 2


class Creased(Obstacle2D):
    def terminal_cost(self, x):
        return x.abs().sum(1)


class Reach(Game):
    def __init__(self):
        super().__init__(domain=Box([-2.0] * 2, [2.0] * 2), horizon=1, control=Box([-1.0], [1.0]))

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a], 1)

    def diffusion(self, t, x):
        return 0.3

    def target(self, t, x):
        return x.square().sum(1) - 0.5 - t


class Featured(Pendulums):
    def features(self, x):
        return torch.stack([x[:, 0] * x[:, 2].exp(), x[:, 3].sin()], 1)


class Coasting(Reach):
    """Without noise, so that the network looks ahead."""

    diffusion, target, obstacle = Game.diffusion, Game.target, Reach.target


class Tilting(Coasting):
    """Its thrust turns with a state, so the network sees the drift."""

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a * (2 * x[:, :1]).cos()], 1)


class Fading(Pendulums):
    """Stiff, discounted, and with a cost that jumps in time."""

    def __init__(self):
        Game.__init__(
            self, domain=Box([-1.0] * 4, [1.0] * 4), horizon=0.7, control=Box([-1], [1]), discount=2
        )

    def drift(self, t, x, a, b):
        return a - 60 * x

    def running_cost(self, t, x, a, b):
        return (t > 0.3) * x[:, 0] ** 2


CASES = {
    "fading base": (Fading, NetworkSettings()),
    "features": (Featured, NetworkSettings()),
    "features in blocks": (Featured, NetworkSettings(kind="factored")),
    "look-ahead": (Coasting, NetworkSettings()),
    "rates": (Tilting, NetworkSettings()),
    "blocks and a dense part": (lambda: PubSub(N=3), NetworkSettings(kind="mixed")),
    "unlike blocks and a dense part": (Pendulums, NetworkSettings(kind="mixed")),
    "hard": (lambda: PubSub(sigma=SIGMA), NetworkSettings()),
    "soft": (Obstacle2D, NetworkSettings(terminal="soft")),
    "sine": (lambda: PubSub(sigma=SIGMA), NetworkSettings(kind="sine", scaled=False)),
    "angle": (Pendulums, NetworkSettings()),
    "alike blocks": (lambda: PubSub(N=2), NetworkSettings(kind="factored")),
    "unlike blocks": (Pendulums, NetworkSettings(kind="factored")),
    "crease": (Creased, NetworkSettings()),
    "tube": (Reach, NetworkSettings()),
}


def untrained(name):
    """A training, its solution with weights far from zero, and some points."""
    make, network = CASES[name]
    equation = Equation(make(), dtype=torch.float64)
    training = Training(equation, Settings(network=replace(network, width=7, depth=3)))
    solution, generator = training.solution, torch.Generator().manual_seed(1)
    for layer in solution.layers:
        layer += 0.3 * torch.randn(layer.shape, generator=generator, dtype=layer.dtype)
    t = equation.T * torch.linspace(0, 0.999, 60, dtype=torch.float64)
    return training, solution, t, equation.domain.sample(60, generator)


def pool_at(solution, t, x, probes, loss):
    points, settings = solution.greedy(t, x), Settings(schedule=ScheduleSettings(loss=loss))
    settings = replace(settings, recipe=Recipe(pinn=PinnRecipe(correction_share=0)))
    return Pool(solution, settings, points, points.v, None, probes, torch.Generator())


def autograd_residual(solution, t, x):
    """∇v, and ∂ₜv + H + ½Tr(σσᵀD²v) with H differentiated through the optimal actions."""
    equation = solution.equation
    t, x = t.clone().requires_grad_(), x.clone().requires_grad_()
    dt, p = torch.autograd.grad(solution.forward(t, x).sum(), (t, x), create_graph=True)
    hessian = torch.stack(
        [torch.autograd.grad(column.sum(), x, create_graph=True)[0] for column in p.T], 1
    )
    t, x = t.detach(), x.detach()
    sigma = equation.sigma(t, x)
    sigma = sigma if sigma.ndim else sigma * torch.eye(equation.d, dtype=x.dtype)
    if isinstance(equation.game, Obstacle2D):
        actions = equation.game.minimax(t, x, p)
    else:
        actions = equation.policy(t, x, p.detach())  # piecewise constant in p
    hamiltonian = equation.running_cost(t, x, *actions) + (p * equation.drift(t, x, *actions)).sum(
        1
    )
    discounted = equation.discount * solution.forward(t, x)
    return p, dt - discounted + hamiltonian + (sigma @ sigma.mT * hessian).sum((1, 2)) / 2


@pytest.mark.parametrize("name", CASES)
def test_gradient_and_residual(name):
    _, solution, t, x = untrained(name)
    p, residual = autograd_residual(solution, t, x)
    torch.testing.assert_close(solution.value_and_gradient(t, x)[1], p, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(solution.residual(t, x), residual, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "name",
    [name for name in CASES if name not in ("soft", "crease", "tube", "look-ahead", "rates")],
)
def test_direct_gradient_is_autograd_through_the_hamiltonian(name):
    training, solution, t, x = untrained(name)
    pool = pool_at(solution, t, x, 9, "mse")
    system, _ = pool.system(solution, slice(None), pool.points)
    step = GradientStep(solution.network, training.optimizer, robust=False)
    loss, gradient = step.loss_and_gradient(solution.layers, *system, torch.zeros(()))

    solution.layers = [layer.clone().requires_grad_() for layer in solution.layers]
    expected = autograd_residual(solution, t, x)[1].square().mean()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, list(torch.autograd.grad(expected, solution.layers)))


@pytest.mark.parametrize("name", ["soft", "crease", "tube"])
def test_robust_gradient_with_penalties_and_bounds(name):
    training, solution, t, x = untrained(name)
    pool = pool_at(solution, t, x, 9, "robust")
    system, _ = pool.system(solution, slice(None), pool.points)
    step, knee = GradientStep(solution.network, training.optimizer, robust=True), torch.tensor(0.1)
    _, gradient = step.loss_and_gradient(solution.layers, *system, knee)

    layers = [layer.clone().requires_grad_() for layer in solution.layers]
    output = solution.network.forward_jet(layers, system.jet)[0]
    loss = torch.hypot(residual_and_slopes(output, system.coefficients)[0], knee).mean()
    torch.testing.assert_close(gradient, list(torch.autograd.grad(loss, layers)))


@pytest.mark.parametrize("name", [n for n in CASES if n != "soft"])
def test_terminal_condition_is_exact(name):
    _, solution, t, x = untrained(name)
    at_end = solution.value(torch.full_like(t, solution.equation.T), x)
    torch.testing.assert_close(at_end, solution.equation.terminal(x))


def test_only_a_crease_makes_the_terminal_condition_a_penalty():
    forms = {name: untrained(name)[1].ansatz.spec.terminal for name in ("crease", "hard", "angle")}
    assert forms == {"crease": "soft", "hard": "hard", "angle": "hard"}


def test_the_hessian_is_that_of_autograd():
    _, solution, t, x = untrained("features")
    expected = torch.autograd.functional.hessian(lambda x: solution.forward(t[:3], x).sum(), x[:3])
    torch.testing.assert_close(solution.hessian(t[:3], x[:3]), expected.sum(2), rtol=0, atol=1e-6)


def test_few_directions_are_unbiased():
    equation = Equation(PubSub(sigma=SIGMA), dtype=torch.float64)
    x, added = torch.zeros(40_000, 3, dtype=torch.float64), torch.tensor([0.1, 0.2, 0.3]).double()
    u = Noise.of(equation, x[:, 0], x, added).directions(2, torch.Generator().manual_seed(0))
    sigma = torch.tensor(SIGMA, dtype=torch.float64)
    expected = sigma @ sigma.T + torch.diag(added**2)
    torch.testing.assert_close((u.mT @ u).mean(0), expected, atol=4e-3, rtol=0)


def test_correction_makes_one_direction_exact_at_the_frozen_weights():
    _, solution, t, x = untrained("hard")
    pool = pool_at(solution, t, x, 1, "mse")
    jet, coefficients = pool.system(solution, slice(None), pool.points)[0]
    assert jet.shape[2] == 3
    torch.testing.assert_close(solution.apply(jet, coefficients), solution.residual(t, x))


def test_three_directions_are_exact_for_blocks_of_three_states():
    equation = Equation(PubSub(N=7), dtype=torch.float64)
    solution = Training(equation, Settings(network=NetworkSettings(kind="factored"))).solution
    t, x = torch.zeros(20, dtype=torch.float64), equation.domain.sample(20)
    for probes in (3, 7):
        torch.testing.assert_close(solution.residual(t, x, probes), solution.residual(t, x))
