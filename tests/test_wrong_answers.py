"""Values that look right along their own paths, and must not be called good."""

import math
import re

import pytest
import torch
from trust_games import Deluded, Regulator, Smooth, Written

from hji_cli.analysis.estimate import assess
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Convergence

BRIEF = AnalysisRecipe(estimate_seconds=0.6)


def meshed(solution, later=None, but=()):
    """As if two meshes had agreed on it."""
    solution.convergence = Convergence({0.0: 1e-5} | (later or {}), but)
    return solution


def well(centre, width, depth):
    centre = torch.tensor(centre)
    return lambda x: -depth * torch.exp(-(x - centre).square().sum(1) / width**2)


@pytest.mark.parametrize("kind", [Written, Smooth])
def test_the_right_value_is_good(kind):
    game = Regulator(d=2)
    result = assess(kind(game, game.stationary), recipe=AnalysisRecipe(estimate_seconds=1.0))
    assert result.verdict == "good" and result.plans > 10_000


@pytest.mark.parametrize(
    ("centre", "width", "sigma", "limit"),
    [
        ([2.5], 0.1, 0.1, 5.0),
        ([-2.0], 0.1, 0.3, 1000.0),  # too noisy to hit without feedback
        ([2.0, -1.5], 0.15, 0.1, None),
        ([1.8, 0.5, -1.2, 0.0], 0.25, 0.05, 4.0),
    ],
)
def test_a_reward_that_the_policy_never_visits_is_found(centre, width, sigma, limit):
    game = Regulator(len(centre), sigma, extra=well(centre, width, 30), limit=limit)
    result = assess(meshed(Written(game, game.stationary)))
    assert (result.verdict, result.evidence) == ("bad", "plans")
    place = re.search(r"better plan .* x0=([-.\d]*\d)", result.advice)[1]
    assert float(place) == pytest.approx(centre[0], abs=width)


def test_a_reward_that_is_not_worth_the_way_changes_nothing():
    game = Regulator(extra=well([3.0], 0.1, 5), limit=5.0)
    assert assess(meshed(Written(game, game.stationary))).verdict == "good"


@pytest.mark.parametrize("kind", [Written, Smooth])
def test_a_pulse_between_the_time_steps_is_seen(kind):
    game = Regulator(weight=lambda t: 1 + 500 * ((t >= 0.613) & (t < 0.614)))
    result = assess(kind(game, game.stationary), recipe=BRIEF)
    assert result.verdict == "bad" and "running_cost jumps at t=0.61" in result.advice
    before, *_, after = (error.rms for t, error in result.errors.items() if 0.6 < t < 0.63)
    assert before == pytest.approx(0.5 / math.sqrt(5), rel=0.4) and after < before / 20


def test_an_error_just_before_a_far_horizon_is_seen():
    game = Regulator(horizon=40.0, final=20.0)

    def slow_layer(left, x):  # P falls from 20 to 1, but much later than it should
        return (1 + 19 * torch.exp(-4 * left)) * x[:, 0] ** 2 + game.sigma**2 * (left + 3)

    result = assess(Smooth(game, slow_layer), recipe=BRIEF)
    assert result.verdict != "good" and result.later[39.95] > 0.3
    assert "the horizon so long" in result.advice


def test_a_grid_is_judged_at_every_time_and_by_what_it_could_not_resolve():
    game = Regulator()
    late = assess(meshed(Written(game, game.stationary), later={0.99: 0.05}), recipe=BRIEF)
    assert late.verdict == "rough" and "t = 0.99" in late.advice and "grid.nodes" in late.advice
    coarse = assess(meshed(Written(game, game.stationary), but=("g is too fine",)), recipe=BRIEF)
    assert coarse.verdict == "rough" and "g is too fine" in coarse.advice


@pytest.mark.parametrize(("offset", "good"), [(1e2, True), (1e6, False), (-3e7, False)])
def test_a_large_constant_is_named_once_float32_loses_the_rest(offset, good):
    game = Regulator(extra=lambda x: offset)
    result = assess(meshed(Written(game, lambda *at: game.stationary(*at) + offset)), recipe=BRIEF)
    assert (result.verdict == "good") == good
    assert ("float32" in result.advice and "constant" in result.advice) != good


def test_a_constant_hides_no_error():
    game = Regulator(extra=lambda x: 500.0)
    wrong = Smooth(game, lambda left, x: game.stationary(left, x) + 500 + 0.1 * left * x[:, 0])
    result = assess(wrong, recipe=BRIEF)
    assert result.estimated_error < 3e-4 and result.verdict == "rough"
    assert "spread" in result.advice and "float32" not in result.advice


def test_a_target_too_narrow_for_any_path_is_named():
    game = Regulator(sigma=0.3, extra=lambda x: -1.0 * ((x[:, 0] - 0.4).abs() < 1e-4))
    result = assess(Smooth(game, game.stationary), recipe=BRIEF)
    assert result.verdict != "good" and "terminal_cost jumps at x0=0.4" in result.advice.replace(
        "0.3999", "0.4"
    )


def test_noise_that_switches_off_is_named():
    class Switched(Regulator):
        def diffusion(self, t, x):
            return self.sigma * (x.abs() < 1.2)[:, :, None]

    game = Switched()
    result = assess(Deluded(game, game.stationary), recipe=BRIEF)
    assert result.verdict == "rough" and "diffusion jumps" in result.advice


def test_a_stiff_game_is_followed_and_named():
    game = Regulator(decay=100.0, final=0.0)
    gain = math.hypot(100, 1) - 100

    def value(scale):
        return lambda left, x: (
            scale * gain * ((1 - torch.exp(-200 * left)) * x[:, 0] ** 2 + game.sigma**2 * left)
        )

    brief = AnalysisRecipe(estimate_seconds=0.1)
    right, wrong = (assess(Smooth(game, value(scale)), recipe=brief) for scale in (1.0, 1.2))
    assert right.lost == 0 and right.estimated_error < 1e-3
    assert wrong.estimated_error == pytest.approx(0.2, rel=0.3) and "stiff" in wrong.advice
