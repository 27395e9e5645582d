import math

import pytest
import torch
from made_games import LINE, made, squares

from hji_cli import Box, Reals
from hji_cli.games.catalog import BUILT_IN
from hji_cli.problem.equation import Equation


def in_states(d, **methods):
    options = {"domain": Box([-1] * d, [1] * d)} | methods.pop("options", {})
    drift = {"drift": lambda t, x, a, b: a - x}
    return Equation(made(LINE, options=options, **drift | methods))


def from_centre(x):
    return x - torch.linspace(0.33, -0.41, x.shape[1])


NARROW = {
    "slab": ("jump", lambda x: (from_centre(x)[:, 0].abs() > 0.01).double()),
    "ball": ("jump", lambda x: squares(x) + (from_centre(x).norm(dim=1) > 0.01)),
    "box": ("jump", lambda x: 5 - (from_centre(x).abs() < 0.01).all(1).double()),
    "tent": ("kink", lambda x: squares(x) - (1 - from_centre(x).norm(dim=1) / 0.02).relu()),
    "well": ("narrow", lambda x: 1e6 + x[:, 0] - (-squares(from_centre(x) / 0.012)).exp()),
}


@pytest.mark.parametrize("d", [1, 2, 6, 30])
@pytest.mark.parametrize("name", NARROW)
def test_a_feature_a_hundredth_of_the_domain_wide_is_found(name, d):
    kind, g = NARROW[name]
    found = in_states(d, terminal_cost=g).irregularities
    assert {(each.method, each.variable) for each in found} == {("terminal_cost", "x")}
    assert 0.002 < found[0].width < 0.02 and found[0].x[0] == pytest.approx(0.33, abs=0.03)
    assert kind in {each.kind for each in found} and "% of the domain's width" in str(found[0])


@pytest.mark.parametrize("d", [1, 5, 200])
@pytest.mark.parametrize(
    "kind, g",
    [
        ("jump", lambda x: (x[:, 0] > 0.2).double()),
        ("jump", lambda x: squares(x) + (x.sum(1) > 0.3)),
        ("kink", lambda x: squares(x) + (x[:, -1] - 0.5).clamp(min=0)),
        ("kink", lambda x: (x - 0.1).norm(dim=1)),
    ],
)
def test_a_jump_is_told_from_a_kink_and_neither_is_narrow(kind, g, d):
    found = in_states(d, terminal_cost=g).irregularities
    assert {(each.kind, each.width) for each in found} == {(kind, math.inf)}


@pytest.mark.parametrize("d", [1, 8, 100])
def test_the_times_of_a_short_pulse_are_found(d):
    def cost(t, x, a, b):
        return (1 + 400 * ((t >= 3) & (t < 3.027))) * squares(x)

    equation = in_states(d, running_cost=cost, options={"horizon": 10})
    assert equation.jump_times == pytest.approx([3, 3.027], abs=1e-5)
    assert all(0.002 < each.width < 0.004 for each in equation.irregularities)


def test_every_step_of_a_table_in_time_is_found():
    prices = torch.arange(25.0) % 3
    equation = in_states(2, drift=lambda t, x, a, b: a + x * prices[(24 * t).long(), None])
    assert equation.jump_times == pytest.approx([hour / 24 for hour in range(1, 24)], abs=1e-5)


def test_a_moving_jump_is_no_jump_in_time_and_each_method_is_named():
    equation = in_states(
        2,
        running_cost=lambda t, x, a, b: (x[:, 1] > t).double(),
        diffusion=lambda t, x: (x.abs() < 1).double()[:, :, None],
    )
    assert equation.jump_times == []
    assert {each.method for each in equation.irregularities} == {"running_cost", "diffusion"}


SMOOTH = {name: BUILT_IN[name]() for name in ("obstacle2d", "pubsub", "lq", "cole_hopf")} | {
    "waves": made(terminal_cost=lambda x: (12 * x).sin().prod(1) + (4 * x[:, 0]).exp()),
    "a bent cost of acting": made(running_cost=lambda t, x, a, b: a.abs().sum(1) * squares(x)),
    "a logarithm": made(
        options={"domain": Box([0.1, 0.1], [5, 5])},
        drift=lambda t, x, a, b: a * x,
        terminal_cost=lambda x: x.log().sum(1),
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_game_has_none(name):
    assert Equation(SMOOTH[name]).irregularities == ()


def test_a_large_constant_is_more_than_float32_resolves():
    assert Equation(made(terminal_cost=lambda x: 1e6 + squares(x))).float32_rounding > 1e-2
    far = made(Reals(2), running_cost=lambda t, x, a, b: squares(a - 500))
    for game in (made(), far, BUILT_IN["escape"](), BUILT_IN["merton"]()):
        assert Equation(game).float32_rounding < 1e-6


def test_the_support_is_where_noise_and_drift_let_the_states_go():
    def drift(t, x, a, b):
        wealth, rate, share, spent, _ = x.unbind(1)
        return torch.stack([a[:, 0] * wealth, 1 - rate, 0.5 - share, spent - 1, 0 * t], 1)

    def diffusion(t, x):
        wealth, rate, share, spent, _ = x.unbind(1)
        sizes = [wealth, rate.sqrt(), (share * (1 - share)).sqrt(), spent, 0 * t]
        return torch.stack(sizes, 1).diag_embed()

    options = {"domain": Box([0.2] * 5, [0.8] * 5)}
    equation = Equation(made(LINE, options=options, drift=drift, diffusion=diffusion))
    assert equation.support.lower.tolist() == [0, 0, 0, -math.inf, -math.inf]
    assert equation.support.upper.tolist() == [math.inf, math.inf, 1, math.inf, math.inf]
    assert equation.parameters.tolist() == [False] * 4 + [True]


def test_a_state_that_moves_only_for_a_moment_is_no_parameter():
    game = made(
        Reals(1),
        drift=lambda t, x, a, b: torch.cat([a, ((t - 0.4).abs() < 1e-4)[:, None] + 0 * a], 1),
        running_cost=lambda t, x, a, b: squares(a),
    )
    assert not Equation(game).parameters.any()


@pytest.mark.parametrize("d", [1, 3])
def test_both_edges_of_a_slab_are_listed(d):
    found = in_states(d, terminal_cost=NARROW["slab"][1]).irregularities
    assert sorted(each.x[0] for each in found) == pytest.approx([0.32, 0.34], abs=1e-6)
