"""Discounts, no end, exits, noise that the actions set, and no player: the model's side."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from made_games import LINE, SQUARE, made, squares

from hji_cli import Ball, Box, InputError, Product, Reals
from hji_cli.games.check import check_game
from hji_cli.games.escape import Escape
from hji_cli.games.merton import Merton
from hji_cli.problem.equation import Equation

KINDS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "kinds.py"))
EXACT = {kind.__name__: kind() for kind in KINDS["TARGETS"]} | {
    "escape": Escape(d=5, speed=2, sigma=0.7),
    "log utility": Merton(assets=3, risk_aversion=1, mu=[0.02, 0.05, -0.01]),
}
ENDLESS = {"horizon": math.inf}


def differences(value, t, x, h):
    """v, ∂ₜv, ∇v and D²v."""
    n, d = x.shape
    steps = h * torch.eye(d, dtype=x.dtype)
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    shifts = torch.stack([i * steps[:, None] + j * steps for i, j in signs]) / 2
    around = (x[:, None, None, None] + shifts).flatten(0, 3)
    v = value(t.repeat_interleave(4 * d * d), around).view(n, 4, d, d)
    p = (v[:, 0] - v[:, 3]).diagonal(dim1=1, dim2=2) / (2 * h)
    rate = (value(t + 1e-3, x) - value(t - 1e-3, x)) / 2e-3
    return value(t, x), rate, p, (v[:, 0] - v[:, 1] - v[:, 2] + v[:, 3]) / h**2


@pytest.mark.parametrize("name", EXACT)
def test_each_exact_value_solves_its_equation(name):
    game, generator = EXACT[name], torch.Generator().manual_seed(0)
    assert len(check_game(game)) == 1
    equation = Equation(game, dtype=torch.float64)
    t = 0.1 + 0.7 * torch.rand(12, generator=generator).double()
    x = equation.sample_in_play(t, generator)
    is_table = name == "UncertainVolatility"
    v, rate, p, hessian = differences(game.exact_value, t, x, 0.5 if is_table else 1e-4)
    a, b, f, c = equation.improve(t, x, p, hessian)
    sigma = equation.sigma(t, x, a, b)
    covariance = sigma @ sigma.mT if sigma.ndim else sigma**2 * torch.eye(equation.d)
    residual = rate - equation.discount * v + c + (p * f).sum(1)
    residual += (covariance * hessian).sum((1, 2)) / 2
    residual = equation.bounds(t, x).clip(v + residual) - v
    assert residual.abs().max() < (2e-2 if is_table else 2e-4)
    if getattr(game, "exact_control", None):
        torch.testing.assert_close(a, game.exact_control(t, x), atol=1e-4, rtol=1e-4)
    if equation.objective.has_exit:  # it meets the exit cost
        outside = equation.sample(2000, generator)
        outside = outside[equation.objective.exit_level(0 * outside[:, 0], outside) < 0]
        at = 0 * outside[:, 0], outside
        torch.testing.assert_close(game.exact_value(*at), equation.objective.exit_cost(*at))
    elif not equation.endless:
        torch.testing.assert_close(
            game.exact_value(1 + 0 * t, x), equation.terminal(x), atol=1e-3, rtol=0
        )


def test_published_values():
    def value(game, *x):
        return game.exact_value(torch.zeros(1), torch.tensor([x])).item()

    assert value(EXACT["UncertainVolatility"], 100.0) == pytest.approx(11.20, abs=5e-3)
    assert value(EXACT["BlackScholes"], 1.0) == pytest.approx(0.104506, abs=1e-6)
    assert value(Escape(d=1), 0.3) == pytest.approx(value(EXACT["Interval"], 0.3), abs=1e-12)
    point = type("Point", (KINDS["DoubleIntegrator"],), {"RADIUS": 1e-6})()
    assert value(point, 0.5, 0.5) == pytest.approx(0.5 + 2 * 0.625**0.5, abs=2e-3)


def test_the_kinds_in_use_are_listed_by_name():
    equation = Equation(EXACT["BallControlledNoise"])
    assert equation.kinds == ["discount", "horizon=math.inf", "exit_set", "diffusion(t, x, a, b)"]
    plain = Equation(made(diffusion=lambda t, x, a=None, b=None: 0.1 + 0 * a.shape[1]))
    assert plain.kinds == [] and plain.sigma(torch.zeros(1), torch.zeros(1, 2)) == 0.1


@pytest.mark.parametrize(
    "name", ["Merton1", "Merton10", "ControlledNoiseLQ", "BallControlledNoise"]
)
@pytest.mark.parametrize("curvature", [-100, -1, 0, 1e-9])
def test_a_hessian_of_the_wrong_sign_leaves_the_actions_moderate(name, curvature):
    game, equation = EXACT[name], Equation(EXACT[name])
    x = equation.sample(50, torch.Generator().manual_seed(0))
    t, p = 0 * x[:, 0], -x
    p[0] = 0
    a, _ = equation.policy(t, x, p, curvature * torch.ones_like(x).diag_embed())
    assert a.abs().max() < 100 * game.exact_control(t, x).abs().max()


@pytest.mark.parametrize("sign", [1, -1])
def test_bounded_players_who_both_set_the_noise_follow_the_hessian(sign):
    game = made(
        Box([0.1], [0.3]),
        Box([0.2], [0.5]),
        drift=lambda t, x, a, b: 0 * x,
        diffusion=lambda t, x, a, b: torch.cat([a, b], 1).diag_embed(),
    )
    x = torch.zeros(1, 2)
    a, b = Equation(game).policy(x[:, 0], x, x, sign * torch.eye(2)[None])
    assert [a.item(), b.item()] == pytest.approx([0.1, 0.5] if sign > 0 else [0.3, 0.2])


def test_consumption_and_shares_are_chosen_together():
    game = made(
        Product(Box([1e-3], [100]), Reals(1)),
        options=ENDLESS | {"domain": Box([0.5], [5]), "discount": 0.1},
        drift=lambda t, x, a, b: x * (0.03 + 0.06 * a[:, 1:] - a[:, :1]),
        diffusion=lambda t, x, a, b: (0.2 * a[:, 1:] * x)[:, :, None],
        running_cost=lambda t, x, a, b: -(a[:, 0] * x[:, 0]).log(),
        terminal_cost=None,
    )
    assert len(check_game(game)) == 1
    equation, x = Equation(game), torch.linspace(0.5, 5, 9)[:, None]
    a, _ = equation.policy(0 * x[:, 0], x, -10 / x, (10 / x**2)[:, :, None])
    torch.testing.assert_close(a, torch.tensor([0.1, 1.5]).expand(9, 2), atol=0, rtol=5e-3)
    assert equation.support.lower == 0 and equation.T == 50


@pytest.mark.parametrize(
    "name, longest",
    [
        ("Interval", 0.6),
        ("BallLQ", 0.05),
        ("DoubleIntegrator", 3.3),
        ("Boat", 2.9),
        ("Regulator", 3),
    ],
)
def test_an_endless_games_time_outlasts_its_paths(name, longest):
    assert longest < Equation(EXACT[name]).T < 10 * longest


@pytest.mark.parametrize("second", [1e-3, 1e4])
def test_an_endless_games_time_follows_its_units(second):
    def regulator(second):
        return made(
            Reals(2),
            options=ENDLESS,
            drift=lambda t, x, a, b: a,
            running_cost=lambda t, x, a, b: squares(x) + squares(a * second),
            terminal_cost=None,
        )

    assert 0.5 < Equation(regulator(second)).T / second / Equation(regulator(1)).T < 2


@pytest.mark.parametrize("d", [2, 10, 100])
def test_states_in_play_fill_a_ball_that_is_little_of_its_domain(d):
    x = Equation(Escape(d=d)).sample_in_play(torch.zeros(2000), torch.Generator().manual_seed(0))
    volumes = x.norm(dim=1) ** d
    assert volumes.max() < 1 and volumes.mean() == pytest.approx(0.5, abs=0.03)


def test_an_exit_pins_the_value_and_only_a_small_one_is_irregular():
    equation = Equation(EXACT["Wall"])
    x = torch.tensor([[0.0] * 4, [1.0] * 4])
    assert equation.bounds(x[:, 0], x).clip(torch.tensor([0.3, 0.3])).tolist() == pytest.approx(
        [0.3, 1]
    )
    assert equation.irregularities == Equation(Escape()).irregularities == ()
    small = made(exit_set=lambda t, x: (x - 0.3).norm(dim=1) - 0.01)
    disc = Equation(small).irregularities[0]
    assert (disc.method, disc.kind, disc.states) == ("exit_set", "narrow", (0, 1))
    assert math.dist(disc.x, (0.3, 0.3)) < 0.01 and 0.005 < disc.width < 0.015


def endless(**methods):
    defaults = {"running_cost": lambda t, x, a, b: squares(x), "terminal_cost": None}
    return made(options=ENDLESS | methods.pop("options", {}), **defaults | methods)


def having(game, **attributes):
    vars(game).update(attributes)
    return game


FAULTS = {
    "no finite value, as its noise": KINDS["NoisyRegulator"](),
    "no finite value, as its cost": endless(running_cost=lambda t, x, a, b: 1 + squares(a)),
    "terminal_cost is never paid": endless(terminal_cost=squares),
    "drift depends on t": endless(drift=lambda t, x, a, b: a * (t < 30)[:, None]),
    "has no cost": endless(running_cost=None),
    "exit_cost is never paid": made(exit_cost=lambda t, x: t),
    "tube, which has no costs and no exit": made(target=lambda t, x: t, exit_set=lambda t, x: t),
    "play never starts": made(exit_set=lambda t, x: x.norm(dim=1) - 2),
    "nowhere negative": made(exit_set=lambda t, x: x.norm(dim=1)),
    "exit_set .*not torch.bool": made(exit_set=lambda t, x: x[:, 0] > 0),
    "exit_set must be a method": having(made(), exit_set=Ball(2)),
    "obstacle must be a method": having(made(), obstacle=Ball(2)),
    "features must be a method": having(made(), features=torch.eye(2)),
    "self.discount has no effect": having(made(), discount=0.1),
    "self.discount has no effect:": made(discount=lambda: 0.1),
    "self.discount_rate has no effect": having(made(), discount_rate=0.1),
    "self.discout has no effect": having(made(), discout=0.1),
    "self.sigma has no effect": having(made(), sigma=0.1),
    "did you mean exit_set": made(exit_sets=lambda t, x: t),
    "did you mean exit_cost": made(exit_set=lambda t, x: x[:, 0], boundary_cost=lambda x: x[:, 0]),
    "did you mean features": made(feature=lambda x: x),
    "did you mean diffusion": made(difusion=lambda t, x, a, b: 0.1),
    "diffusion is never given its argument a": made(diffusion=lambda t, x, a=None: 0.1),
    "diffusion is never given its argument a:": made(diffusion=lambda t, x, *, a=0, b=0: 0.1),
    "terminal_cost is never given its argument t": made(terminal_cost=lambda x, t=None: x[:, 0]),
    "arguments in another order": made(SQUARE, SQUARE, drift=lambda t, x, b, a: a),
    "diffusion cuts the gradient in a": made(diffusion=lambda t, x, a, b: a.detach().diag_embed()),
    "minimax takes D²v": made(
        diffusion=lambda t, x, a, b: a.diag_embed(), minimax=lambda t, x, p: (0 * p, p[:, :0])
    ),
    r"features must return shape \(n, 1\)": made(features=lambda x: x[:, 0]),
    "project moves its own result": made(project=lambda x: x / 2),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_would_be_ignored_or_has_no_answer_is_refused(message):
    with pytest.raises(InputError, match=message):
        check_game(FAULTS[message])


def test_a_keyword_written_as_an_attribute_is_refused():
    with pytest.raises(InputError, match=r"self\.periodic has no effect"):
        type("Turning", (type(made()),), {"periodic": [1]})(domain=SQUARE, horizon=1)


def test_a_game_may_apply_a_discount_of_its_own():
    class Own(type(made())):
        discount = 0.1

        def running_cost(self, t, x, a, b, weight=2.0):
            return weight * (-self.discount * t).exp()

    game = Own(domain=SQUARE, horizon=1, control=SQUARE)
    assert len(check_game(game)) == 1 and Equation(game).discount == 0


def test_a_closed_form_gets_the_hessian():
    def minimax(t, x, p, hessian):
        return torch.where(hessian[:, 0, :1] > 0, 0.5, 1.0), p[:, :0]

    noise = {"diffusion": lambda t, x, a, b: a[:, :, None], "drift": lambda t, x, a, b: -x}
    game = made(Box([0.5], [1]), options={"domain": LINE}, minimax=minimax, **noise)
    assert check_game(game) == ["minimax: the game's own closed form"]
    x = torch.ones(1, 1)
    assert Equation(game).policy(x[0], x, x, -x[None])[0] == 1


def test_features_and_a_projection_reach_the_equation():
    game = made(features=lambda x: x.prod(1, keepdim=True), project=torch.nn.functional.normalize)
    assert len(check_game(game)) == 1
    equation = Equation(game)
    x = equation.sample(5)
    torch.testing.assert_close(squares(x), torch.ones(5))
    assert equation.features(x).shape == (5, 1) and Equation(made()).features(x) is None


@pytest.mark.parametrize("bend", [-5.0, 0.0, 2.0, 20.0])
def test_unbounded_players_who_both_set_the_noise_find_their_saddle(bend):
    game = made(
        Reals(1),
        Reals(1),
        drift=lambda t, x, a, b: torch.cat([a, b], 1),
        diffusion=lambda t, x, a, b: 0.3 * torch.cat([a + b, b + 1], 1)[:, :, None],
        running_cost=lambda t, x, a, b: squares(a) - 4 * squares(b),
    )
    p, k = torch.tensor([[-1.0, -3.0]]), 0.09 * bend
    found = Equation(game).policy(p[:, 0] * 0, 0 * p, p, bend * torch.eye(2)[None])
    curvature, slope = torch.tensor([[2 + k, k], [k, 2 * k - 8]]), p[0] + torch.tensor([0, k])
    torch.testing.assert_close(torch.cat(found, 1)[0], -torch.linalg.solve(curvature, slope))
