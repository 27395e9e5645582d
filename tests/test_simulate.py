import math

import pytest
import torch
from trust_games import Avoid, Formula, Homing, Line, Reach, Tug

from hji_cli import InputError
from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.analysis.play import play
from hji_cli.analysis.score import score
from hji_cli.analysis.simulate import simulate
from hji_cli.paths import even_times


def seeded():
    return torch.Generator().manual_seed(0)


def test_score_gives_the_three_measures():
    result = score(torch.tensor([3.0, 5.0]), torch.tensor([3.0, 4.0]))
    assert result.relative == pytest.approx(1 / 5)
    assert result.largest == 1
    assert result.over_spread == pytest.approx(math.sqrt(2))
    assert score(torch.zeros(3), torch.zeros(3)).relative == 0


def test_payoff_gathered_forwards_is_the_backward_recursion():
    cost, lower, upper = torch.randn(3, 9, 500, generator=seeded())
    lower, expected = lower - 1.5, torch.zeros(500)
    for step in reversed(range(9)):
        expected = (cost[step] + expected).minimum(upper[step]).maximum(lower[step])
    payoff = RunningPayoff(expected)
    for step in range(9):
        payoff.bound(lower[step], upper[step])
        payoff.add(cost[step])
    torch.testing.assert_close(payoff.settle(torch.zeros(500))[0], expected)


def test_leaving_after_a_tube_is_decided_does_not_count():
    payoff = RunningPayoff(torch.zeros(2))
    payoff.bound(None, torch.tensor([1.0, 3.0]))
    payoff.watch(torch.tensor([False, False]))
    value, left = payoff.settle(torch.tensor([2.0, 2.0]))
    assert value.tolist() == [1, 2] and left.tolist() == [False, True]


@pytest.mark.parametrize(("disturbance", "cost"), [("worst", 1.5), ("random", 1), ("none", 1)])
def test_each_disturbance_has_its_cost(disturbance, cost):
    solution = Formula(Homing(wind=0.5), lambda left, x: (x.abs() - left / 2).relu())
    paths = simulate(solution, 0.0, torch.full((64, 1), 2.0), disturbance, 50, seeded())
    assert paths.x.shape == paths.a.shape == paths.b.shape == (51, 64, 1)
    assert paths.cost.mean() == pytest.approx(cost, abs=0.02)
    assert paths.t[-1].eq(1).all() and not paths.left.any()


def test_starts_keep_their_own_times_and_leaving_is_counted():
    solution = Formula(Reach(), lambda left, x: (x.abs() - left).relu() - 0.5)
    paths = simulate(solution, torch.tensor([0.5, 0.0, 1.0]), torch.tensor([[2.0], [3.0], [1.0]]))
    torch.testing.assert_close(paths.cost, torch.tensor([1.0, 1.5, 0.5]), atol=1e-4, rtol=0)
    assert paths.left.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("game", "failed"), [(Reach(), [False, True]), (Avoid(2.0), [True, False])]
)
def test_each_path_of_a_tube_says_whether_it_failed(game, failed):
    solution = Formula(game, lambda left, x: x.abs())
    assert simulate(solution, 0.0, torch.tensor([[1.2], [1.8]])).failed.tolist() == failed
    assert simulate(Formula(Homing(), lambda left, x: x), 0.0, torch.ones(1, 1)).failed is None


def test_an_unknown_disturbance_is_refused():
    with pytest.raises(InputError, match="worst, random or none"):
        simulate(Formula(Homing(), lambda left, x: x), 0.0, torch.zeros(1, 1), "worse")


def test_play_earns_the_value_with_far_less_noise_than_plain_simulation():
    solution = Formula(Tug(), Tug().exact)
    t, x = torch.zeros(500), torch.ones(500, 1)
    payoff = play(solution, even_times(t, 1.0, 100), x, seeded())[0]
    assert payoff.mean() == pytest.approx(solution.value(t, x)[0].item(), abs=2e-3)
    assert payoff.std() < simulate(solution, t, x, steps=100, generator=seeded()).cost.std() / 10


def test_copies_meet_the_same_noise():
    t, x = torch.zeros(6), torch.ones(6, 1)
    payoff = play(Formula(Tug(), Tug().exact), even_times(t, 1.0, 10), x, seeded(), copies=2)[0]
    assert payoff[:3].equal(payoff[3:]) and len(payoff.unique()) == 3


def test_a_path_that_blows_up_spoils_no_other():
    class Explosive(Line):
        def drift(self, t, x, a, b):
            return x**3 + 0 * a

        def terminal_cost(self, x):
            return x[:, 0]

    solution = Formula(Explosive(), lambda left, x: x)
    times = even_times(torch.zeros(2), 1.0, 100)
    payoff = play(solution, times, torch.tensor([[0.5], [2.0]]), seeded())[0]
    assert payoff[0] == pytest.approx(math.sqrt(0.5), rel=1e-3) and payoff[1].isnan()
