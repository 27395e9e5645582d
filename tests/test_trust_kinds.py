"""Paths and estimates with a discount, no end, exits, noise that the actions set, or no player."""

import math

import pytest
import torch
from trust_games import Formula, Smooth, Written

from hji_cli import Ball, Box, Game, InputError, Reals
from hji_cli.analysis.estimate import assess, estimate_error
from hji_cli.analysis.exploit import exploit
from hji_cli.analysis.play import is_coupled, play
from hji_cli.analysis.refine import refine
from hji_cli.analysis.response import Response
from hji_cli.analysis.score import score
from hji_cli.analysis.simulate import simulate
from hji_cli.paths import rollout
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.finiteness import lasting_cost, refuse_infinite_value

BRIEF = AnalysisRecipe(estimate_seconds=0.3, refine_seconds=0.2)
LINE = Box([-1.0], [1.0])


def seeded():
    return torch.Generator().manual_seed(0)


def test_running_far_away_is_no_gain_whatever_the_value_says_there():
    class Walk(Game):
        def __init__(self):
            super().__init__(domain=LINE, horizon=math.inf, control=LINE)

        def drift(self, t, x, a, b):
            return a

        def running_cost(self, t, x, a, b):
            return torch.ones_like(t)

        def exit_set(self, t, x):
            return x[:, 0].abs() - 0.1

    right_nearby = Formula(Walk(), lambda _, x: (x.abs() - 0.1).relu() - 99 * (x.abs() - 3).relu())
    times, x = torch.linspace(0, 5, 11)[:, None], torch.tensor([[0.5]])
    flight = play(right_nearby, times, x, seeded(), lambda t, x, own: own._replace(a=x.sign()))[0]
    assert flight.item() == pytest.approx(5 + 0.9)  # the time lost, and the way from the edge


class Discounted(Game):
    """f = a, c = 2x² + a² and ρ = 1, for ever."""

    def __init__(self):
        super().__init__(domain=LINE, horizon=math.inf, discount=1.0, control=Reals(1))

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return 0.5

    def running_cost(self, t, x, a, b):
        return 2 * x[:, 0] ** 2 + a[:, 0] ** 2

    def exact(self, left, x):
        return x[:, 0] ** 2 + 0.25


class Wanderer(Game):
    """No player: the mean time to leave (−1, 1), and 1 more for leaving on the right."""

    def __init__(self, horizon=math.inf):
        super().__init__(domain=LINE, horizon=horizon)

    def drift(self, t, x, a, b):
        return 0 * x

    def diffusion(self, t, x):
        return 1.0

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return 1 - x[:, 0] ** 2

    def exit_cost(self, t, x):
        return (x[:, 0] >= 1).to(x.dtype)

    def exact(self, left, x):
        return 1 - x[:, 0] ** 2 + (1 + x[:, 0]) / 2


class Swimmer(Game):
    """The least time to x ≥ 1 at speed 1. Below x = −0.5 there may be a current against it."""

    def __init__(self, current=0.0):
        super().__init__(domain=LINE, horizon=math.inf, control=Ball(1))
        self.current = current

    def drift(self, t, x, a, b):
        return a - self.current * (x < -0.5)

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return 1 - x[:, 0]

    def exact(self, left, x):
        return 1 - x[:, 0]


class Investor(Game):
    """The share a of a wealth earns 0.4 at a volatility of 0.8, for a logarithmic utility."""

    def __init__(self, disturbance=None):
        domain = Box([0.5], [2.0])
        super().__init__(domain=domain, horizon=1.0, control=Reals(1), disturbance=disturbance)

    def drift(self, t, x, a, b):
        return 0.4 * a * x

    def diffusion(self, t, x, a, b):
        return ((0.8 + b.sum(1, keepdim=True)) * a * x)[:, :, None]

    def terminal_cost(self, x):
        return -x[:, 0].log()

    def exact(self, left, x):
        return -x[:, 0].log() - left / 8


class Settler(Game):
    """f = a and c = x² + a² for ever, with a noise that does not vanish at 0."""

    def __init__(self, sigma):
        super().__init__(domain=LINE, horizon=math.inf, control=Reals(1))
        self.sigma = sigma

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return self.sigma * (1 + x.tanh()[:, :, None] / 2)

    def running_cost(self, t, x, a, b):
        return x[:, 0] ** 2 + a[:, 0] ** 2

    def exact(self, left, x):
        return x[:, 0] ** 2


GAMES = [Discounted(), Wanderer(), Swimmer(), Investor(), Settler(0.0)]


@pytest.mark.parametrize("game", GAMES, ids=lambda game: type(game).__name__)
def test_an_error_is_estimated_and_refined_away(game):
    solution = Smooth(game, lambda left, x: game.exact(left, x) + 0.002 * (2 + x[:, 0].sin()))
    t, x = torch.zeros(1000), solution.equation.sample(1000, seeded())
    exact = game.exact(t + solution.equation.T, x)
    truth = score(solution.value(t, x), exact).relative
    assert estimate_error(solution, recipe=AnalysisRecipe(estimate_seconds=1.0)) == pytest.approx(
        truth, rel=0.2
    )
    refined = refine(solution, t[:8], x[:8], recipe=BRIEF)[0]
    assert (refined - exact[:8]).abs().max() < 1e-3


@pytest.mark.parametrize("game", GAMES[:4], ids=lambda game: type(game).__name__)
def test_simulated_paths_cost_the_value(game):
    solution, x = Smooth(game, game.exact), torch.full((20_000, 1), 0.6)
    paths = simulate(solution, 0.0, x, steps=50, generator=seeded())
    exact = game.exact(solution.equation.T, x[:1]).item()
    assert paths.cost.mean().item() == pytest.approx(exact, abs=0.02)


def test_a_path_stays_where_it_exits_and_its_time_is_interpolated():
    paths = simulate(Smooth(Swimmer(), Swimmer().exact), 2.0, torch.tensor([[0.3], [1.5]]), steps=9)
    torch.testing.assert_close(paths.exit_time, torch.tensor([2.7, 2.0]))
    assert paths.t[-1, 0] == pytest.approx(2 + 1.25 * 0.7)
    torch.testing.assert_close(paths.cost, torch.tensor([0.7, 0.0]))
    torch.testing.assert_close(paths.x[-1, :, 0], torch.tensor([1.0, 1.5]), atol=2e-3, rtol=0)


def test_every_noisy_path_is_followed_to_its_exit():
    solution, generator = Smooth(Wanderer(), Wanderer().exact), seeded()
    for _ in range(12):
        paths = simulate(solution, 0.0, torch.tensor([[0.8]]), steps=40, generator=generator)
        assert paths.exit_time.isfinite().all()


def test_refining_leaves_the_value_in_the_exit_set_alone():
    solution = Smooth(Wanderer(), lambda left, x: Wanderer().exact(left, x) + 0.3)
    t, x = torch.zeros(1), torch.tensor([[1.5]])
    assert refine(solution, t, x, recipe=BRIEF) == (solution.value(t, x), 0)


def test_a_step_does_not_pass_through_a_small_exit():
    class Narrow(Swimmer):
        def exit_set(self, t, x):
            return (x[:, 0] - 0.9).abs() - 0.1

    solution = Smooth(Narrow(), Swimmer().exact)
    times = torch.tensor([[0.0], [1.4]])
    (step,) = rollout(solution.equation, solution.decide, times, torch.zeros(1, 1), None)
    assert step.carry == 0 and step.cost.item() == pytest.approx(0.8, abs=0.03)


def test_a_wealth_stays_positive_however_long_the_steps():
    solution = Smooth(Investor(), Investor().exact)
    paths = simulate(solution, 0.0, torch.ones(2000, 1), steps=1, generator=seeded())
    assert 0 < paths.x.min() < 0.11 and paths.cost.isfinite().all()


def test_the_part_of_the_domain_that_cannot_reach_the_exit_is_named():
    result = assess(Written(Swimmer(current=2.0), Swimmer().exact), recipe=BRIEF)
    assert result.verdict == "bad" and "never reach the exit from 2" in result.advice
    assert "x0 in [-0.9" in result.advice and ", -0.5" in result.advice
    assert assess(Written(Swimmer(), Swimmer().exact), recipe=BRIEF).verdict == "good"


def test_a_jump_between_the_exit_cost_and_the_terminal_cost_is_named():
    game = Wanderer(horizon=1.0)
    assert "the value jumps at the exit" in assess(Smooth(game, game.exact), recipe=BRIEF).advice


def test_a_noise_that_costs_for_ever_is_refused():
    noisy, calm = (Written(Settler(sigma), Settler(sigma).exact) for sigma in (0.2, 0.0))
    with pytest.raises(InputError, match=r"no finite value: its noise keeps costing about 0\.04"):
        refuse_infinite_value(noisy)
    refuse_infinite_value(calm)
    assert not lasting_cost(calm, seeded())


def test_a_poor_policy_is_not_taken_for_an_infinite_value():
    off_centre = Written(Settler(0.0), lambda left, x: (x[:, 0] - 0.3) ** 2)
    refuse_infinite_value(off_centre)
    assert "grows for ever from 100%" in lasting_cost(off_centre, seeded())


def test_a_response_answers_a_frozen_volatility():
    solution = Smooth(Investor(disturbance=Box([0.0], [0.2])), Investor().exact)
    t, x = torch.zeros(2), torch.tensor([[0.7], [1.5]])
    assert is_coupled(solution.equation, t, x, seeded())
    solution.actions = lambda t, x: (torch.ones_like(x), torch.full_like(x, 0.1))
    _, _, p, hessian = solution.derivatives(t, x)
    a, b = (Response(solution, who).policy(t, x, p, hessian) for who in ("control", "disturbance"))
    torch.testing.assert_close(a[0], torch.full_like(x, 0.4 / 0.9**2), atol=2e-3, rtol=0)
    torch.testing.assert_close(b[1], torch.full_like(x, 0.2))


def test_a_game_without_a_player_cannot_be_exploited():
    with pytest.raises(InputError, match="needs a player"):
        exploit(Smooth(Wanderer(), Wanderer().exact))
