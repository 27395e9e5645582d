"""A default run begins with a short trial, and stops there if that is good enough."""

import json

import pytest
import torch

import hji_cli
from hji_cli.games.lq import LQ
from hji_cli.run.console import Console

LENGTH, SHARE = 1.6, 0.25  # nominal seconds, and the trial's part of them
X = torch.linspace(-1, 1, 20).view(10, 2)


def solve(enough, **keywords):
    loose = {"rough_error": 1, "bad_error": 1, "rough_spread": 1, "rough_own_spread": 9}
    recipe = {
        "pinn": {"seconds_by_states": [[99, LENGTH]], "trial_share": SHARE},
        "analysis": {"enough_error": enough, "enough_spread": 9, "estimate_seconds": 0.3}
        | {"trial_seconds": 0.2, "rough_later_spread": 9, **loose},
    }
    quiet = {"plots": False, "progress": False, "device": "cpu", "compile": "never"}
    return hji_cli.solve(LQ(d=2), recipe=recipe, **quiet, **keywords)


@pytest.fixture(scope="module")
def whole():
    return solve(enough=0)


def test_a_run_stops_after_a_trial_that_is_good_enough(whole):
    short = solve(enough=0.5)
    assert short.summary["steps"] < whole.summary["steps"] / 2
    assert whole.estimated_error < short.estimated_error <= 0.5


def test_a_length_that_is_asked_for_has_no_trial(whole):
    asked = solve(enough=0.5, schedule={"effort": 0.99})
    assert asked.summary["steps"] > whole.summary["steps"] / 2


def test_stopped_soon_after_its_trial_a_run_holds_that_and_resumes_exactly(
    whole, tmp_path, monkeypatch
):
    say = Console.say

    def stop():
        raise KeyboardInterrupt

    def stop_after_the_trial(console, line, detail=False):
        console.poll = stop if "going on" in line else console.poll
        say(console, line, detail)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Console, "say", stop_after_the_trial)
        solve(enough=0, run_dir=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["solution_step"] < summary["steps"]
    with pytest.warns(UserWarning, match="interrupted|unfinished|not finished"):
        held = hji_cli.load(tmp_path, LQ(d=2))
    assert torch.equal(held.value(0, X), solve(enough=0.5).value(0, X))
    assert torch.equal(solve(enough=0, run_dir=tmp_path).value(0, X), whole.value(0, X))
