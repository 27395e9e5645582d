"""The safety report, on tubes whose failures are known."""

import json
import math

import pytest
import torch
from trust_games import Avoid, Formula, Homing, Line, Reach, Wall

from hji_cli import InputError
from hji_cli.analysis.attacks import Attacker
from hji_cli.analysis.certificate import (
    binomial_cdf,
    least_margin,
    risk_within_reach,
    starts_needed,
)
from hji_cli.analysis.estimate import assess
from hji_cli.analysis.safety import Safety, certify
from hji_cli.recipe.analysis import AnalysisRecipe

BRIEF = AnalysisRecipe(estimate_seconds=0.5, safety_seconds=0.3, safety_steps=16)


def seeded():
    return torch.Generator().manual_seed(0)


class Ledge(Line):
    """A wind of 1.5 blows towards x < −1. Without noise, v = x + 1 − τ/2."""

    def drift(self, t, x, a, b):
        return a - 1.5

    def obstacle(self, t, x):
        return x[:, 0] + 1


def ledge(optimism=0.0, sigma=0.0):
    return Formula(Ledge(sigma=sigma), lambda left, x: x + 1 - (0.5 - optimism) * left)


def test_the_binomial_tail_is_exact():
    exact = sum(math.comb(50, j) * 0.1**j * 0.9 ** (50 - j) for j in range(4))
    found = binomial_cdf(torch.tensor([3, 0]), torch.tensor([50, 13_809]), 0.1)
    assert found[0] == pytest.approx(exact, rel=1e-12)
    none = binomial_cdf(torch.tensor([0, 0]), torch.tensor([13_808, 13_809]), 1e-3)
    assert none[0] > 1e-6 > none[1]
    assert risk_within_reach(starts_needed(2e-3, 1e-6), 1e-6) == 2e-3


def test_the_margin_is_wrong_no_more_often_than_its_confidence_allows():
    # Every margin here has just too many failures above it, so any certificate is a false one.
    generator, margins = seeded(), torch.linspace(0, 1, 200)
    false = 0
    for _ in range(400):
        leads, draws = torch.rand(2, 2000, generator=generator)
        false += least_margin(margins, leads, draws < 0.0201, 0.02, 0.1) < math.inf
    assert 0 < false <= 0.1 * 400


def test_the_bound_covers_a_tube_with_a_known_answer_and_keeps_nearly_all_it_could():
    # ṽ = x + 0.8, and the starts below x = −0.5 fail: those whose lead is under 0.3.
    solution, risk = ledge(optimism=0.3), 0.05
    margins = torch.tensor([certify(solution, risk, 0.9, s, BRIEF).margin for s in range(30)])
    true_risk = (0.3 - margins).relu() / (2.8 - margins)
    assert (true_risk > risk).double().mean() <= 0.1 and true_risk.median() > risk / 2


def test_the_figures_are_the_known_ones_and_a_seed_repeats_them():
    safety = certify(ledge(optimism=0.3), recipe=BRIEF)
    assert (safety.risk, safety["confidence"]) == (1e-3, 0.999999)
    assert safety.wins == pytest.approx(2.5 / 4, abs=0.02)
    assert safety.called_share == pytest.approx(2.8 / 4, abs=0.01)
    assert safety.false_rate == pytest.approx(0.3 / 2.8, abs=0.02)
    assert 0.2975 < safety.margin < 0.31
    assert safety.certified_share == pytest.approx(2.5 / 4, abs=0.01)
    assert safety == certify(ledge(optimism=0.3), recipe=BRIEF)
    assert Safety.from_summary(json.loads(json.dumps(safety.summary(), allow_nan=False))) == safety
    text = " ".join(safety.lines())
    assert "where v > 0." in text and "uniform starts" in text and "renewed every" in text


def test_a_tubes_verdict_rests_on_its_failures():
    wrong, right = (assess(ledge(optimism), recipe=BRIEF) for optimism in (0.3, 0.0))
    assert wrong.verdict == "bad" and "calls winning fail" in wrong.advice
    assert right.verdict == "good" and right.summary()["safety"]["margin"] == 0


def test_a_safe_controller_makes_a_rough_value_less_grave():
    cautious = assess(ledge(optimism=-0.08), recipe=BRIEF)
    assert cautious.verdict == "rough" and 0.03 < cautious.estimated_error < 0.1


def test_with_noise_failures_between_the_steps_count():
    # By the reflection principle, for a drift of −0.5 and σ = 0.5 from 0.75 above the ledge.
    normal = torch.distributions.Normal(0.0, 1.0).cdf
    exact = normal(torch.tensor(-0.5)) + math.exp(3) * normal(torch.tensor(-2.5))
    x = torch.full((20_000, 1), -0.25)
    failed = Attacker(ledge(sigma=0.5), x[:8], seeded()).failures(x, 4)
    assert failed.double().mean() == pytest.approx(exact.item(), abs=0.012)


def test_noise_costs_a_margin_or_leaves_nothing_to_certify():
    mild, wild = (assess(ledge(sigma=sigma), recipe=BRIEF) for sigma in (0.2, 3.0))
    assert 0.3 < mild.safety.margin < 0.8 and mild.safety.noisy
    assert wild.safety.margin == math.inf and wild.safety.certified_share == 0
    assert wild.verdict != "good" and wild.summary()["safety"]["margin"] is None
    assert "nothing can be certified" in wild.safety.lines()[0]


def test_a_value_that_calls_nothing_winning_certifies_nothing():
    safety = certify(Formula(Ledge(), lambda left, x: x - 9), recipe=BRIEF)
    assert safety.certified_share == safety.starts == 0 and math.isnan(safety.false_rate)
    assert safety.wins > 0.6 and json.dumps(safety.summary(), allow_nan=False)


def test_a_controller_is_attacked_by_more_than_its_own_disturbance():
    # The value is flat, so its own wind never blows. A real one wins from |x| < 0.5 + 1.5.
    solution, x = Formula(Avoid(1.5), lambda left, x: 1 + 0 * x), torch.full((200, 1), 1.2)
    attacker = Attacker(solution, x, seeded())
    shares = {}
    for attack in list(attacker.attacks):
        attacker.attacks = [attack]
        shares[attack] = attacker.failures(x, 32).double().mean()
    assert shares["policy"] == 0 and shares["pursuit"] == 1 and 0.05 < shares["feint"] < 0.5
    assert certify(solution, recipe=BRIEF).certified_share == 0


def test_reaching_counts_only_before_the_obstacle():
    x = torch.tensor([[-1.2], [-1.8], [1.4], [0.0]])
    heedless = Formula(Wall(), lambda left, x: x.abs())
    assert Attacker(heedless, x, seeded()).failures(x, 20).tolist() == [False, True, True, False]


def test_too_little_work_raises_the_risk_and_says_so():
    short = AnalysisRecipe().sized(seconds=0.02)
    safety = certify(ledge(), recipe=short)
    assert 1e-3 == safety.risk_asked < safety.risk < 0.1 and safety.certified_share > 0.6
    assert "too little" in " ".join(safety.lines())
    assert certify(ledge(), 1e-3, recipe=short).starts >= 13_809


@pytest.mark.parametrize(("reach", "settled"), [(1.0, False), (0.5, True)])
def test_it_is_measured_whether_the_tube_has_stopped_growing(reach, settled):
    solution = Formula(Reach(), lambda left, x: x.abs() - left.clamp_max(reach) - 0.5)
    safety = certify(solution, 0.05, recipe=BRIEF)
    assert safety.settled == settled and ("still growing" in safety.lines()[-1]) != settled
    assert safety.growth == pytest.approx(0 if settled else 0.125, abs=0.02)


def test_a_tube_that_moves_is_never_settled():
    class Tide(Ledge):
        def obstacle(self, t, x):
            return x[:, 0] + 1 - 0.1 * t

    safety = certify(Formula(Tide(), lambda left, x: x), 0.05, recipe=BRIEF)
    assert not safety.settled and "changes with time" in safety.lines()[-1]


@pytest.mark.parametrize(
    ("game", "keys", "words"),
    [
        (Homing(), {}, "target or an obstacle"),
        (Reach(), {"risk": 0.0}, "`risk` must be"),
        (Reach(), {"risk": math.nan}, "`risk` must be"),
        (Reach(), {"confidence": 1.0}, "`confidence` must be"),
    ],
)
def test_what_cannot_be_certified_is_refused(game, keys, words):
    with pytest.raises(InputError, match=words):
        certify(Formula(game, lambda left, x: x), **keys)
