"""Short trainings on each kind of game, and on awkward ones, against exact values."""

import math

import pytest
import torch
from torch.special import ndtr

from hji_cli import Ball, Box, Game, InputError, Reals
from hji_cli.games.cole_hopf import ColeHopf
from hji_cli.games.escape import Escape
from hji_cli.games.merton import Merton
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.training import Training, solve
from hji_cli.solvers.pinn.viscosity import noise_under
from hji_cli.solvers.settings import NetworkSettings, SamplerSettings, ScheduleSettings, Settings


def short(iterations=20, steps=60, sampler="rollout", **settings):
    schedule = ScheduleSettings(iterations=iterations, steps=steps, batch=192)
    network = NetworkSettings(width=24, depth=3)
    return Settings(
        schedule=schedule,
        network=network,
        sampler=SamplerSettings(sampler, 4000),
        compile="never",
        **settings,
    )


def cube(d):
    return Box([-1.0] * d, [1.0] * d)


def error(solution, game):
    t = torch.zeros(400)
    x = solution.equation.sample_in_play(t, torch.Generator().manual_seed(5))
    expected = game.exact_value(t.double(), x.double())
    return ((solution.value(t, x) - expected).norm() / expected.norm()).item()


class Scalar(Game):
    """dX = (a − decay·X) dt + σ dW, with c = x² + a² and g = x²."""

    def __init__(self, decay=0.0, sigma=0.3, horizon=1.0, discount=0.0):
        super().__init__(domain=cube(1), horizon=horizon, control=Reals(1), discount=discount)
        self.decay, self.sigma, self.rho = decay, sigma, discount

    def drift(self, t, x, a, b):
        return a - self.decay * x

    def diffusion(self, t, x):
        return self.sigma

    def running_cost(self, t, x, a, b):
        return x[:, 0] ** 2 + a[:, 0] ** 2

    def exact_value(self, t, x):
        damping = self.decay + self.rho / 2
        P = math.hypot(damping, 1) - damping
        return P * (x[:, 0] ** 2 + (self.sigma**2 / self.rho if self.sigma else 0))


class Stiff(Scalar):
    def terminal_cost(self, x):
        return x[:, 0] ** 2

    def exact_value(self, t, x):
        """By Riccati, where exp(−decay·T) is negligible."""
        root = math.hypot(self.decay, 1)
        P = root - self.decay
        return P * x[:, 0] ** 2 + self.sigma**2 * (
            P * self.horizon + math.log1p((1 - P) / root / 2)
        )


class Pulse(Scalar):
    """For an instant the cost is 500 times as high, which adds x² to v."""

    def running_cost(self, t, x, a, b):
        return 500 * ((t >= 0.5) & (t < 0.502)) * x[:, 0] ** 2 + a[:, 0] ** 2

    def terminal_cost(self, x):
        return 0 * x[:, 0]

    def exact_value(self, t, x):
        return x[:, 0] ** 2 / 1.501 + self.sigma**2 * math.log(1.501)


class Digital(Game):
    """A discounted jump in g, with two players."""

    def __init__(self):
        super().__init__(
            domain=cube(1), horizon=2, control=Ball(1, 0.3), disturbance=Ball(1, 0.1), discount=0.2
        )

    def drift(self, t, x, a, b):
        return a + b

    def diffusion(self, t, x):
        return 0.25

    def terminal_cost(self, x):
        return 5.0 * (x[:, 0] > 0.1)

    def exact_value(self, t, x):
        return 5 * math.exp(-0.4) * ndtr((x[:, 0] - 0.5) / (0.25 * 2**0.5))


class Call(Game):
    """No player, a positive price, and the volatility as a parameter."""

    def __init__(self):
        super().__init__(domain=Box([0.5, 0.1], [1.5, 0.4]), horizon=1, discount=0.05)

    def drift(self, t, x, a, b):
        return x * torch.tensor([0.05, 0.0])

    def diffusion(self, t, x):
        return torch.stack([x.prod(1), 0 * t], 1)[:, :, None]

    def terminal_cost(self, x):
        return (x[:, 0] - 1).relu()

    def exact_value(self, t, x):
        price, volatility = x.T
        upper = (price.log() + 0.05) / volatility + volatility / 2
        return price * ndtr(upper) - math.exp(-0.05) * ndtr(upper - volatility)


class Ruin(Game):
    """The chance of falling below −0.8 before T, by the reflection principle."""

    def __init__(self):
        super().__init__(domain=cube(1), horizon=1)

    def drift(self, t, x, a, b):
        return 0 * x

    def diffusion(self, t, x):
        return 0.7

    def exit_set(self, t, x):
        return x[:, 0] + 0.8

    def exit_cost(self, t, x):
        return torch.ones_like(t)

    def exact_value(self, t, x):
        return 2 * ndtr(-(x[:, 0] + 0.8) / 0.7)


class Walk(Game):
    """The least time to a disc, without noise."""

    def __init__(self):
        super().__init__(domain=cube(2), horizon=math.inf, control=Ball(2, 2.0))

    def drift(self, t, x, a, b):
        return a

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return x.square().sum(1) - 0.09

    def exact_value(self, t, x):
        return (x.norm(dim=1) - 0.3) / 2


class Braking(Game):
    """An endless avoid tube."""

    def __init__(self):
        super().__init__(domain=cube(2), horizon=math.inf, control=cube(1))

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a], 1)

    def obstacle(self, t, x):
        return 0.5 - x[:, 0]

    def exact_value(self, t, x):
        return 0.5 - x[:, 0] - x[:, 1].relu() ** 2 / 2


class FarWell(Game):
    """A narrow well in g beyond the domain, which is worth the way from all of it."""

    def __init__(self, place=(-2.2,)):
        d = len(place)
        super().__init__(domain=cube(d), horizon=1, control=Ball(d, 6.0))
        self.place = torch.tensor(place)

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return 0.1

    def running_cost(self, t, x, a, b):
        return a.square().sum(1) / 2

    def terminal_cost(self, x):
        return x.square().sum(1) / 2 - 12 * torch.exp(-25 * (x - self.place).square().sum(1))

    def exact_value(self, t, x):
        """In one state, by the Cole-Hopf transform."""
        y = torch.linspace(-4, 4, 4001).double()
        paid = (y - x).square() / 2 + self.terminal_cost(y[:, None])
        return -0.01 * ((-paid / 0.01).logsumexp(1) + math.log(0.002 / (0.02 * math.pi) ** 0.5))


GAMES = {
    "noise that the control sets": (Merton(assets=3), 1e-3),
    "discounted, with no end": (Scalar(-0.3, horizon=math.inf, discount=0.8), 2e-2),
    "no end, no discount": (Scalar(sigma=0.0, horizon=math.inf), 3e-2),
    "an endless tube": (Braking(), 3e-2),
    "an exit with noise": (Escape(d=2), 2e-2),
    "an exit before T": (Ruin(), 2e-2),
    "an exit without noise": (Walk(), 3e-2),
    "no player, and a parameter": (Call(), 2e-2),
    "a jump in g": (Digital(), 2e-2),
    "stiff": (Stiff(decay=120.0), 5e-2),
    "a pulse in time": (Pulse(), 2e-2),
    "a far reward": (FarWell(), 2e-2),
}


@pytest.mark.parametrize("name", GAMES)
def test_a_short_run_reaches_the_exact_value(name):
    game, target = GAMES[name]
    assert error(solve(Equation(game), short()), game) < target


def test_the_direct_pinn_follows_noise_that_the_control_sets():
    game = Merton(assets=2)
    solution = solve(Equation(game), short(8, 60, method="direct"))
    t, x = torch.zeros(50), solution.equation.sample(50, torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        solution.actions(t, x)[0], game.exact_control(t, x).float(), rtol=2e-2, atol=0
    )


def test_the_uniform_sampler_meets_the_exit_cost():
    game = Escape(d=2)
    settings = short(sampler="uniform")
    assert error(solve(Equation(game), settings), game) < 2e-2


def test_an_endless_value_is_the_same_and_covered_at_every_time():
    solution, x = solve(Equation(Escape(d=2)), short(1, 5)), torch.full((2, 2), 0.3)
    t = torch.tensor([0.0, 1e4])
    assert solution.covers(t, x).all() and solution.value(t, x).diff().abs() < 1e-7


@pytest.mark.parametrize("game", [Escape(d=2), Digital(), Merton()])
def test_resuming_gives_the_same_weights(game, monkeypatch):
    monkeypatch.setattr("hji_cli.solvers.pinn.training.YIELD_SECONDS", 0)
    equation, settings = Equation(game), short(2, 3, method="direct")
    whole = Training(equation, settings)
    states = [(whole.state(), whole.solution.state()) for _ in whole.run()]
    resumed = Training.from_state(equation, settings, *states[1])
    list(resumed.run())
    assert torch.equal(resumed.optimizer_state, whole.optimizer_state)


def test_added_noise_spares_parameters_and_fades_at_the_support():
    equation = Equation(Call())
    t, x = torch.zeros(2), torch.tensor([[1e-4, 0.2], [1.0, 0.2]])
    actions = Training(equation, short()).solution.greedy(t, x)
    columns = noise_under(equation, t, x, actions, torch.ones(2)).directions(None, None)
    sizes = columns.norm(dim=1)
    assert sizes[0, 0] < 1e-3 and sizes[1, 0] > 1 and sizes[:, 1].max() < 1e-20


@pytest.mark.parametrize("place", [(2.0, -1.5), (1.8, 0.5, -1.2, 0.0)])
def test_a_far_well_is_found_among_more_states(place):
    prizes = find_prizes(Equation(FarWell(place)))
    torch.testing.assert_close(prizes.x, torch.tensor([place]), atol=0.03, rtol=0)


@pytest.mark.parametrize("game", [Obstacle2D(), PubSub(N=5), ColeHopf(d=20)])
def test_a_smooth_game_has_no_layer_and_no_further_inputs(game):
    spec = Training(Equation(game), short()).ansatz.spec
    assert (spec.terminal, spec.scales.layer, spec.further.derived) == ("hard", 0, {})


def test_a_warm_start_must_end_in_the_same_way():
    finite = Training(Equation(Stiff()), short()).solution
    with pytest.raises(InputError, match="ends in the same way"):
        Training(Equation(Ruin()), short(), finite)


def test_a_well_that_costs_more_to_reach_than_it_pays_is_no_prize():
    class Dear(FarWell):
        def running_cost(self, t, x, a, b):
            return 100 * super().running_cost(t, x, a, b)

    assert len(find_prizes(Equation(FarWell())).x) == 1
    assert len(find_prizes(Equation(Dear())).x) == 0
