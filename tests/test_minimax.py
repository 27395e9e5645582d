import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_games import (
    HEADING,
    LINE,
    SQUARE,
    circle,
    hamiltonian,
    made,
    members,
    payoffs,
    points,
    seeded,
    squares,
    without_closed_form,
)
from torch.fx.experimental.proxy_tensor import make_fx

from hji_cli import Ball, Box, Finite, InputError, Polytope, Product, Reals
from hji_cli.games.catalog import BUILT_IN
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import defines
from hji_cli.problem.minimax.automatic import traced_checks
from hji_cli.recipe.minimax import MinimaxRecipe

CLOSED, SPLIT, SEARCH, EVERY = "in closed form", "by splitting", "numerical search", "every action"
TRIANGLE = Polytope([[1.0, 0.0], [-0.5, 1.0], [-0.5, -0.3]])
R = torch.tensor([[1.0, 0.8], [0.8, 1.0]])
SECOND = {"order": "disturbance_first"}


def with_cost(cost, *sets, **more):
    return made(*sets, running_cost=lambda t, x, a, b: cost(x, a, b), **more)


def on_lines(cost, control=LINE, disturbance=LINE, **more):
    return with_cost(
        lambda x, a, b: cost(x, a[:, 0], b[:, 0]),
        control,
        disturbance,
        drift=lambda t, x, a, b: torch.cat([a, b], 1),
        **more,
    )


def form(a):
    return (a @ R * a).sum(1)


GAMES = {
    "affine on a box and a ball": (CLOSED, made(Box([0, -1], [2, 3]), Ball(2, 0.3))),
    "affine on a polytope and a list": (
        CLOSED,
        made(TRIANGLE, Finite([[0, 1], [0.3, 0], [-1, 0]])),
    ),
    "affine on an ellipse": (CLOSED, made(Ball(2, [1.0, 0.2], centre=[0.5, 0.0]))),
    "affine in an avoid tube": (CLOSED, made(SQUARE, Ball(2, 0.5), obstacle=lambda t, x: x[:, 0])),
    "diagonal on a box": (CLOSED, with_cost(lambda x, a, b: a[:, 0] ** 2 + 0.3 * a[:, 1])),
    "isotropic on a ball": (CLOSED, with_cost(lambda x, a, b: 0.2 * squares(a - 1), Ball(2))),
    "curvature of either sign": (CLOSED, with_cost(lambda x, a, b: (x * a**2).sum(1))),
    "full in the plane": (CLOSED, with_cost(lambda x, a, b: 2 * form(a), Reals(2), Ball(2))),
    "full and varying": (CLOSED, with_cost(lambda x, a, b: form(a) + squares(x * a), Reals(2))),
    "coupled in the plane": (
        CLOSED,
        on_lines(lambda x, a, b: a**2 + x[:, 0] * a * b - b**2, Reals(1), Reals(1)),
    ),
    "convex only against the reply": (
        CLOSED,
        on_lines(lambda x, a, b: 2 * a * b - b**2, Reals(1), Reals(1)),
    ),
    "full on a box": (CLOSED, with_cost(lambda x, a, b: form(a))),
    "singular on a box": (CLOSED, with_cost(lambda x, a, b: a.sum(1) ** 2)),
    "full on a ball": (SPLIT, with_cost(lambda x, a, b: form(a) * (1 + x[:, 0] ** 2), Ball(2))),
    "quadratic on a polytope": (SPLIT, with_cost(lambda x, a, b: squares(a), TRIANGLE)),
    "bilinear": (CLOSED, on_lines(lambda x, a, b: (1 + x[:, 0]) * a * b)),
    "a line and a box": (CLOSED, on_lines(lambda x, a, b: a**2 + a * b, Reals(1))),
    "bilinear on discs": (SPLIT, with_cost(lambda x, a, b: (a @ R * b).sum(1), Ball(2), Ball(2))),
    "a list with a cost": (EVERY, with_cost(lambda x, a, b: squares(a), Finite([-1, 0, 0.3, 1]))),
    "a gear": (
        EVERY,
        made(Finite([0, 1, 2]), drift=lambda t, x, a, b: (a == 1) * x - (a == 2) * 1.0),
    ),
    "heading": (SEARCH, made(HEADING, Ball(2, 0.2), drift=lambda t, x, a, b: circle(a[:, 0]) + b)),
    "heading on the line": (SEARCH, made(Reals(1), drift=lambda t, x, a, b: circle(a[:, 0]))),
    "speed and heading": (
        SEARCH,
        with_cost(
            lambda x, a, b: 0.3 * a[:, 0] ** 2,
            Box([0, -math.pi], [1, math.pi]),
            drift=lambda t, x, a, b: a[:, :1] * circle(a[:, 1]),
        ),
    ),
    "gear and heading": (
        SEARCH,
        with_cost(
            lambda x, a, b: 0.3 * a[:, 0] ** 2,
            Product(Finite([0.5, 1.0]), HEADING),
            drift=lambda t, x, a, b: a[:, :1] * circle(a[:, 1]),
        ),
    ),
    "many wells": (SEARCH, on_lines(lambda x, a, b: 0.3 * torch.sin(15 * a + x[:, 0]))),
    "fuel": (SEARCH, with_cost(lambda x, a, b: 0.3 * a.abs().sum(1))),
    "fuel on a ball": (SEARCH, with_cost(lambda x, a, b: 0.3 * squares(a).sqrt(), Ball(2))),
    "quartic": (SEARCH, with_cost(lambda x, a, b: squares(a) ** 2, Reals(2))),
    "indefinite": (SEARCH, with_cost(lambda x, a, b: a[:, 0] * a[:, 1])),
    "saturating": (SEARCH, made(drift=lambda t, x, a, b: (a + x).clamp(-1.5, 1.5) + 0.1 * a)),
    "guessing": (SEARCH, on_lines(lambda x, a, b: (a - b) ** 2)),
    "guessing, told first": (SEARCH, on_lines(lambda x, a, b: (a - b) ** 2, options=SECOND)),
    "a heading that slips": (
        SEARCH,
        made(HEADING, Box([-0.5], [0.5]), drift=lambda t, x, a, b: circle((a + b)[:, 0])),
    ),
}


def assert_minimax(game, equation, t, x, p, tolerance=2e-3):
    """No lattice action is a better reply, and no first move does better against its replies."""
    exact = Equation(game, dtype=torch.float64) if equation.dtype != torch.float64 else equation
    a, b = (action.double() for action in equation.policy(t, x, p))
    assert game.control.contains(a, 1e-3).all() and game.disturbance.contains(b, 1e-3).all()
    sign, first = (1 if equation.control_minimises else -1), game.order == "control_first"
    n = 400 if equation.k else 10_000
    controls, disturbances = members(game.control, n), members(game.disturbance, n)
    for i, point in enumerate(zip(t.double(), x.double(), p.double(), strict=True)):
        L = sign * payoffs(
            exact, *point, torch.cat([a[i, None], controls]), torch.cat([b[i, None], disturbances])
        )
        L = L if first else -L.T
        allowed = tolerance * (L - L[0, 0]).abs().median().clamp_min(point[2].norm())
        assert L[0].max() <= L[0, 0] + allowed
        # The lattice's replies fall short of the true ones by up to a cell.
        cell = L[:, 1:].diff(dim=1).abs().median() if L.shape[1] > 50 else 0
        assert L[0, 0] <= L.amax(1).min() + allowed + cell / 2


@pytest.mark.parametrize("name", GAMES)
def test_the_automatic_minimax_matches_brute_force(name):
    way, game = GAMES[name]
    equation = Equation(game)
    assert way in equation.automatic.way()
    assert equation.numerical == (way in (SEARCH, EVERY))
    assert_minimax(game, equation, *points(equation, 16))


@pytest.mark.parametrize(
    "name, parameters",
    [
        ("obstacle2d", {}),
        ("pubsub", {"theta": 0.3}),
        ("lq", {"d": 2}),
        ("air3d", {}),
        ("cole_hopf", {"d": 2}),
    ],
)
def test_each_built_in_closed_form_matches_brute_force(name, parameters):
    game = BUILT_IN[name](**parameters)
    equation = Equation(game, dtype=torch.float64)
    assert_minimax(game, equation, *points(equation, 8), tolerance=1e-9)


@pytest.mark.parametrize(
    "name, parameters",
    [(name, {}) for name in BUILT_IN if defines(BUILT_IN[name](), "minimax")]
    + [("pubsub", {"N": 100}), ("lq", {"d": 10})],
)
def test_built_in_games_need_no_closed_form_of_their_own(name, parameters):
    own = Equation(BUILT_IN[name](**parameters))
    found = Equation(without_closed_form(BUILT_IN[name])(**parameters))
    assert not found.numerical
    calls, drift = [], found.game.drift
    found.game.drift = lambda *arguments: calls.append(1) or drift(*arguments)
    at = points(own, 500, reach=3)
    for ours, theirs in zip(found.greedy(*at), own.greedy(*at), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert (
        len(calls) <= 2
    )  # at most one for the slopes and one at the optimum, however many actions


@seeded
@given(
    control=st.sampled_from([SQUARE, Ball(2), TRIANGLE, Product(LINE, Finite([-1, 0.5]))]),
    weights=st.lists(st.integers(-8, 8), min_size=6, max_size=6),
)
def test_any_quadratic_cost_gets_its_minimum(control, weights):
    W = torch.tensor(weights, dtype=torch.float64).view(3, 2) / 4
    game = with_cost(lambda x, a, b: (a @ W[:2] * a).sum(1) + (a * x) @ W[2], control)
    equation = Equation(game, dtype=torch.float64)
    assert_minimax(game, equation, *points(equation, 6))


@pytest.mark.parametrize("length, cost, second", [(1e3, 1e4, 1e2), (1e-6, 1e-8, 1e-3)])
@pytest.mark.parametrize(
    "name", ["isotropic on a ball", "full in the plane", "full on a box", "quartic", "heading"]
)
def test_units_change_neither_the_way_nor_the_hamiltonian(name, length, cost, second):
    game = GAMES[name][1]
    equation = Equation(game)
    unit = length / second**2  # of the control

    def scaled(method, factor):
        return lambda t, x, a, b: factor * method(t / second, x / length, a / unit, b)

    sets = {Box: lambda s: Box(s.lower * unit, s.upper * unit), Ball: lambda s: Ball(2, unit)}
    other = Equation(
        made(
            sets.get(type(game.control), lambda s: s)(game.control),
            game.disturbance,
            options={"domain": Box([-length] * 2, [length] * 2), "horizon": second},
            drift=scaled(game.drift, length / second),
            running_cost=scaled(game.running_cost, cost / second),
            terminal_cost=lambda x: cost * squares(x / length),
        )
    )
    assert other.minimax_report == equation.minimax_report
    t, x, p = points(equation, 200)
    H = hamiltonian(other, t * second, x * length, p * cost / length) * second / cost
    torch.testing.assert_close(H, hamiltonian(equation, t, x, p), atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "region",
    [lambda x: x[:, 0] > 5, lambda x: (x[:, 0] - 0.5).abs() < 1e-5],
    ids=["far outside", "a thin strip"],
)
@pytest.mark.parametrize(
    "term",
    [lambda a, b: 3 * a**4, lambda a, b: 2 * a * b, lambda a, b: -2 * a**2],
    ids=["quartic", "coupled", "concave"],
)
def test_a_closed_form_gives_way_where_the_probes_missed_something(region, term):
    game = on_lines(lambda x, a, b: a**2 + region(x) * term(a, b))
    equation = Equation(game)
    assert not equation.numerical
    t, x, p = points(equation, 12)
    x[:4, 0], x[4:8, 0] = 0.5, 6.0
    assert_minimax(game, equation, t, x, p)


def test_the_order_of_play_is_cautious_by_default_and_reported():
    cautious, told = Equation(GAMES["guessing"][1]), Equation(GAMES["guessing, told first"][1])
    at = torch.zeros(1), torch.zeros(1, 2), torch.zeros(1, 2)
    assert hamiltonian(cautious, *at).item() == pytest.approx(1, abs=1e-3)
    assert hamiltonian(told, *at).item() == pytest.approx(0, abs=1e-3)
    assert "matters: the control commits first" in cautious.minimax_report
    assert "optimistic" in told.minimax_report
    assert (
        "order of play matters"
        in Equation(GAMES["convex only against the reply"][1]).minimax_report
    )
    for name in ("bilinear", "heading"):
        assert "does not matter" in Equation(GAMES[name][1]).minimax_report


@pytest.mark.parametrize(
    "player, game",
    [
        ("control", made(Reals(2))),
        ("control", with_cost(lambda x, a, b: a[:, 0] ** 2, Reals(2))),
        ("control", with_cost(lambda x, a, b: 0.1 * a.abs().sum(1), Reals(2))),
        ("control", with_cost(lambda x, a, b: x[:, 0] * squares(a), Reals(2))),
        ("disturbance", with_cost(lambda x, a, b: squares(b), SQUARE, Reals(2))),
        ("control", on_lines(lambda x, a, b: a * b - b**2 - a**2, Reals(1), Reals(1))),
    ],
)
def test_an_unbounded_minimax_is_refused(player, game):
    with pytest.raises(InputError, match=f"unbounded: the {player} gains without limit at t="):
        Equation(game)


@pytest.mark.parametrize("name", ["full and varying", "bilinear", "heading on the line"])
def test_the_policy_can_be_traced_for_any_batch(name):
    equation = Equation(GAMES[name][1])
    at = points(equation, 7)
    expected = equation.policy(*at)
    trace = make_fx(
        lambda t, x, p: equation.policy(t, x, p),
        tracing_mode="symbolic",
        _allow_non_fake_inputs=True,
    )
    torch.testing.assert_close(
        trace(*points(equation, 3, seed=1))(*at), expected, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("name", ["full and varying", "heading"])
def test_batches_of_any_size_agree_and_leave_the_global_generator_alone(name):
    state = torch.get_rng_state()
    equation = Equation(GAMES[name][1])
    t, x, p = points(equation, 70_000)
    H = hamiltonian(equation, t, x, p)
    again = Equation(GAMES[name][1])
    with torch.inference_mode():
        last = hamiltonian(again, t[-1:].clone(), x[-1:].clone(), p[-1:].clone())
    torch.testing.assert_close(last, H[-1:])
    assert equation.policy(t[:0], x[:0], p[:0])[0].shape == (0, equation.m)
    assert torch.equal(state, torch.get_rng_state())


def test_a_row_that_is_not_finite_spoils_no_other():
    equation = Equation(GAMES["isotropic on a ball"][1])
    t, x, p = points(equation, 4)
    expected = hamiltonian(equation, t, x, p)
    p[0] = torch.nan
    torch.testing.assert_close(hamiltonian(equation, t, x, p)[1:], expected[1:])


def quartic_optimum(p):
    return -p.sign() * (p.abs() / 4) ** (1 / 3)


GENEROUS = {
    "±30": Box([-30] * 2, [30] * 2),
    "±100": Box([-100] * 2, [100] * 2),
    "±1e6": Box([-1e6] * 2, [1e6] * 2),
    "one axis": Box([-3, -1e4], [3, 1e4]),
    "off centre": Box([-5, -1e6], [1e6, 20]),
    "a ball": Ball(2, 1e5, centre=[3e4, 0]),
    "a product": Product(Box([-1e3], [1e5]), Ball(1, 1e3)),
}


@pytest.mark.parametrize("name", GENEROUS)
@pytest.mark.parametrize(
    "cost, optimum",
    [
        (lambda a: a**4, quartic_optimum),
        (lambda a: a**2, lambda p: -p / 2),
        (lambda a: a.cosh() - 1, lambda p: -p.asinh()),
    ],
    ids=["quartic", "quadratic", "cosh"],
)
def test_the_optimum_is_found_however_generous_the_bounds(name, cost, optimum):
    game = with_cost(lambda x, a, b: cost(a).sum(1), GENEROUS[name])
    check_game(game)
    equation = Equation(game)
    t, x, p = points(equation, 200)
    p = p.clamp(-5, 5)
    least = (cost(optimum(p)) + p * optimum(p)).sum(1)
    torch.testing.assert_close(hamiltonian(equation, t, x, p), least, atol=2e-4, rtol=1e-3)


def test_generous_bounds_still_hold_for_optima_far_from_the_probes():
    game = on_lines(
        lambda x, a, b: (a - 500) ** 4 - b**4 + (a - 500) * b, Box([0], [1e6]), Box([-1e3], [1e3])
    )
    p = torch.tensor([[1.0, 0.5], [-4e9, 0], [0, 1e15]], dtype=torch.float64)
    a, b = Equation(game, dtype=torch.float64).policy(p[:, 0] * 0, 0 * p, p)
    u = a[0, 0] - 500
    assert abs(4 * u**3 + b[0, 0] + 1) < 0.05 and abs(u - 4 * b[0, 0] ** 3 + 0.5) < 0.05
    assert a[1].item() == pytest.approx(1500, rel=1e-2) and b[2] == 1e3


def test_six_generous_actions_find_their_optimum():
    game = made(
        Box([-1e3] * 6, [1e3] * 6),
        options={"domain": Box([-1] * 6, [1] * 6)},
        running_cost=lambda t, x, a, b: (a**4).sum(1),
    )
    equation = Equation(game)
    t, x, p = points(equation, 50)
    least = 0.75 * (p * quartic_optimum(p)).sum(1)
    torch.testing.assert_close(hamiltonian(equation, t, x, p), least, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "well",
    [
        lambda a: (-squares((a - torch.tensor([0.37, -0.61])) / 1e-3)).exp(),
        lambda a: ((a - torch.tensor([0.37, -0.61])).abs().amax(1) < 1e-3).double(),
    ],
)
def test_a_well_a_thousandth_of_the_set_wide_is_found(well):
    equation = Equation(with_cost(lambda x, a, b: squares(a) - 100 * well(a)))
    a, _ = equation.policy(*points(equation, 20))
    assert (a - torch.tensor([0.37, -0.61])).abs().max() < 2e-3


def test_a_narrow_well_that_moves_is_reported():
    game = on_lines(lambda x, a, b: a**4 - 9 * ((a - x[:, 0]).abs() < 1e-4))
    assert "misses narrow wells" in Equation(game).minimax_report


def zone(x):
    return (x - 0.3).norm(dim=1, keepdim=True) < 1e-4


@pytest.mark.parametrize(
    "drift",
    [
        lambda t, x, a, b: a * (1 - 3 * zone(x)),
        lambda t, x, a, b: a.where(~zone(x), 4 * a**2),
        lambda t, x, a, b: a - 3 * zone(x) * (a > 0),
        lambda t, x, a, b: a - 3 * zone(x) * (2 * a).to(torch.int32),
        lambda t, x, a, b: a + 4 * zone(x) * a**2 if zone(x).any() else a,
    ],
)
def test_a_model_that_is_plain_but_for_a_speck_is_right_there_too(drift):
    game = made(drift=drift)
    t, x, p = points(Equation(game), 4)
    assert_minimax(game, Equation(game), t, torch.full_like(x, 0.3), p.abs())


def test_a_recorded_minimax_hands_over_its_check_and_a_cautious_one_passes_it():
    game = with_cost(lambda x, a, b: (1 + 19 * zone(x)[:, 0]) * squares(a))
    at = torch.zeros(2), torch.tensor([[0.3, 0.3], [0.0, 0.0]]), torch.ones(2, 2)

    def replayed(equation):
        def checked(t, x, p):
            with traced_checks() as checks:
                return equation.policy(t, x, p)[0], checks[0]

        return make_fx(checked)(*at)(*at)

    assert replayed(Equation(game))[1].tolist() == [False, True]
    a, passed = replayed(Equation(game, recipe=MinimaxRecipe(cautious=True)))
    assert passed.all() and a[:, 0].tolist() == pytest.approx([-1 / 40, -1 / 2], rel=1e-4)


def test_independent_axes_of_a_box_are_searched_one_by_one():
    game = made(
        Box([-1] * 8, [1] * 8),
        options={"domain": Box([-1] * 8, [1] * 8)},
        running_cost=lambda t, x, a, b: 0.3 * (15 * a + x).sin().sum(1),
    )
    equation, a = Equation(game), torch.linspace(-1, 1, 4001)[:, None, None]
    t, x, p = points(equation, 10)
    least = (0.3 * (15 * a + x).sin() + p * a).amin(0).sum(1)
    torch.testing.assert_close(hamiltonian(equation, t, x, p), least, atol=2e-3, rtol=0)
