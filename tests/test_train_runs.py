"""Single runs of hji-train: their files, their limits, and training on from them."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from signal import SIGTERM, raise_signal
from types import SimpleNamespace

import pytest
import torch

from hji_cli.cli.train import main
from hji_cli.errors import DivergedError, InputError
from hji_cli.recipe import Recipe
from hji_cli.schema import flatten, keys_of
from hji_cli.solvers.budget import Budget
from hji_cli.storage.checkpoint import open_run, read_checkpoint

GAME = """
from hji_cli import Box, Game

class Slide(Game):
    def __init__(self, push: float = 1.0):
        super().__init__(domain=Box([-1.0], [1.0]), horizon=1.0, control=Box([-1.0], [1.0]))
        self.push = push

    def drift(self, t, x, a, b):
        return self.push * a

    def diffusion(self, t, x):
        return 0.1

    def terminal_cost(self, x):
        return x[:, 0] ** 2
"""


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run):
    with open(run / "metrics.csv") as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


def snapshot(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "my run=1 [é]"


@pytest.fixture
def train(tiny, run):
    return lambda *overrides: main([*tiny, *overrides, f"hydra.run.dir={run}"])


@pytest.fixture
def copy(trained, run):
    return shutil.copytree(trained(), run)


def test_a_run_in_a_fresh_process_leaves_a_whole_directory(tiny, tmp_path):
    command = [Path(sys.executable).with_name("hji-train"), *tiny[:-2]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (run,) = (tmp_path / "outputs").iterdir()
    assert done.stdout.splitlines()[-1].endswith(run.name)
    for name in (".hydra/config.yaml", "train.log", "plots/convergence.png", "plots/value.png"):
        assert (run / name).stat().st_size > 0
    result, rows = summary(run), metrics(run)
    assert (result["status"], result["steps"], result["seed"]) == ("finished", 30, 0)
    assert (result["device"], result["threads"]) == ("cpu", 1)
    assert result["versions"]["torch"] == torch.__version__
    assert result["estimated_error"] > 0 and result["seconds"] >= rows[-1]["seconds"]
    assert [(row["iteration"], row["step"]) for row in rows] == [(1, 10), (2, 20), (3, 30)]
    assert {"loss", "residual", "value_change", "policy_change"} <= rows[0].keys()
    assert open_run(run).summary == result


def test_the_logged_errors_are_those_of_the_saved_network(train, run, tmp_path):
    points = tmp_path / "my points.csv"
    points.write_text("t,x0,x1,reference\n0,0.5,0,3\n0.5,0,1,4\n")
    assert train("problem=cole_hopf", "problem.d=2", f"eval.points={points}") == 0
    solution, last = open_run(run).solution, metrics(run)[-1]
    value = solution.value(torch.tensor([0, 0.5]), torch.tensor([[0.5, 0], [0, 1]]))
    assert last["error"] == pytest.approx(
        (value - torch.tensor([3, 4])).norm().item() / 5, rel=1e-4
    )
    x = solution.equation.domain.sample(2000, torch.Generator().manual_seed(1))
    exact = solution.equation.game.exact_value(torch.zeros(2000), x)
    true_error = (solution.value(torch.zeros(2000), x) - exact).norm() / exact.norm()
    assert last["true_error"] == summary(run)["true_error"]
    assert last["true_error"] == pytest.approx(true_error.item(), rel=0.1)

    points.unlink()
    assert main([f"resume={run}", "train.extend=1"]) == 0
    assert metrics(run)[-1]["error"] > 0


def test_check_stops_before_any_run(train, run, capsys):
    assert train("check=true") == 0
    assert "passes every check" in capsys.readouterr().out and not run.exists()


def test_a_grid_is_a_run_like_any_other(train, run):
    assert train("method=grid", "grid.nodes=24", "problem=cole_hopf", "problem.d=1") == 0
    assert summary(run)["true_error"] < 1e-2
    origin = open_run(run).solution.value(torch.ones(1), torch.zeros(1, 1))
    assert origin.item() == pytest.approx(torch.tensor(0.5).log().item(), abs=1e-2)


def test_max_seconds_cuts_a_long_schedule_short(train, run):
    assert train("schedule.iterations=1e6", "train.max_seconds=0.5") == 0
    assert summary(run)["status"] == "finished" and summary(run)["steps"] < 100_000


@pytest.fixture
def estimates(monkeypatch):
    """estimates(0.3, 0.1) makes those the next two estimated errors."""

    def expect(*errors):
        waiting = iter(errors)

        def assess(*_):
            found = {"estimated_error": next(waiting)}
            return SimpleNamespace(**found, summary=found.copy, lines=list)

        monkeypatch.setattr("hji_cli.run.driver.assess", assess)

    return expect


@pytest.mark.parametrize(
    ("errors", "met", "steps"),
    [([0.1], True, 30), ([0.9, 0.1], True, 90), ([0.9, 0.8, 0.7], False, 210)],
)
def test_target_error_trains_on_until_the_estimate_meets_it_or_the_cap(
    errors, met, steps, estimates, train, run, capsys
):
    estimates(*errors)
    assert train("train.target_error=0.5", "train.max_rounds=3") == 0
    assert (summary(run)["target_met"], summary(run)["steps"]) == (met, steps)
    assert ("NOT met" in capsys.readouterr().out) != met


def test_resume_takes_the_first_commands_keys_and_no_other(train, copy, capsys):
    assert train(f"resume={copy}", "problem=obstacle2d") == 0
    for change in ("seed=2", "schedule=quick", "problem=pubsub", "hydra.run.dir=elsewhere"):
        assert main([f"resume={copy}", change]) == 2
        assert change.partition("=")[0] in capsys.readouterr().err


def test_a_diverged_run_says_so_and_keeps_a_finite_checkpoint(train, run, capsys):
    wild = ["schedule.learning_rate=1e6", "network.depth=12", "schedule.loss=mse"]
    assert train(*wild) == 1
    assert "diverged" in capsys.readouterr().err
    stored = open_run(run)
    assert summary(run)["status"] == stored.summary["status"] == "diverged"
    assert stored.solution.value(torch.zeros(1), torch.zeros(1, 2)).isfinite().all()


def test_a_finished_run_is_left_alone_by_its_own_command(train, copy):
    before = snapshot(copy)
    assert train("train.threads=1") == 0
    assert main([f"resume={copy}"]) == 0
    assert snapshot(copy) == before


@pytest.mark.parametrize("change", ["seed=1", "problem.delta=0.2", "problem=pubsub"])
def test_another_config_is_refused_with_the_run_untouched(change, train, copy, capsys):
    before = snapshot(copy)
    assert train(change) == 2
    assert re.search(f"another run .{change.partition('=')[0]}", capsys.readouterr().err)
    assert snapshot(copy) == before


@pytest.mark.parametrize("name", ["metrics.csv", "train.log", "plots/value.png"])
def test_a_directory_with_someone_elses_files_is_refused(name, train, run):
    (run / name).parent.mkdir(parents=True)
    (run / name).write_text("mine")
    assert train() == 2
    assert list(snapshot(run).values()) == [b"mine"]


def test_a_finished_run_trains_further(copy):
    before = metrics(copy)
    assert main([f"resume={copy}", "train.extend=2"]) == 0
    assert metrics(copy)[:3] == before
    assert [row["step"] for row in metrics(copy)] == list(range(10, 100, 10))
    assert (summary(copy)["status"], summary(copy)["steps"]) == ("finished", 90)


def test_a_warm_start_takes_the_weights_to_other_parameters(train, trained, run, capsys):
    start = f"train.warm_start={trained()}"
    assert train(start, "problem=pubsub") == 2
    assert train(start, "network.width=9") == 2
    assert re.search(r"2 states.*\n.*network.width=8", capsys.readouterr().err)
    assert train(start, "problem.delta=0.2", "seed=5", "schedule.learning_rate=1e-12") == 0
    t, x = torch.zeros(3), torch.rand(3, 2)
    new, old = open_run(run).solution, open_run(trained()).solution
    assert new.equation.game.delta == 0.2
    torch.testing.assert_close(new.value(t, x), old.value(t, x))


def test_a_users_game_runs_only_when_named_and_unchanged(train, run, tmp_path, capsys):
    file, ran = tmp_path / "my game.py", tmp_path / "ran"
    source = f"{GAME}\nopen({str(ran)!r}, 'w').close()\n"
    file.write_text(source)
    mine = ["problem=custom", f"problem.file={file}:Slide", "+problem.push=2"]
    assert train(*mine) == 0
    ran.unlink()

    with pytest.raises(InputError, match="game="):
        open_run(run)
    assert main([f"resume={run}", "train.extend=1"]) == 2
    file.write_text(source.replace("** 2", "** 4"))
    assert main([f"resume={run}", f"game={file}"]) == 2
    assert train(*mine) == 2
    assert capsys.readouterr().err.count("has changed") == 2
    assert not ran.exists()

    moved = tmp_path / "moved.py"
    moved.write_text("# A comment changes no model.\n" + source)
    assert open_run(run, moved).solution.equation.game.push == 2
    assert main([f"resume={run}", f"game={moved}", "train.extend=1"]) == 0
    assert read_checkpoint(run / "checkpoints/last.pt")["summary"]["steps"] == 60


def values(run):
    return (
        open_run(run).solution.value(torch.zeros(2), torch.tensor([[0.5, 0], [0, -0.5]])).tolist()
    )


def test_training_further_keeps_the_finished_result_until_a_better_one_exists(
    estimates, train, run, monkeypatch
):
    estimates(0.1)
    assert train("eval.estimate=true") == 0
    first, further = values(run), [f"resume={run}", "train.extend=1"]

    with monkeypatch.context() as patch:  # stopped after one more iteration
        patch.setattr("hji_cli.run.scoring.Scorer.errors", lambda *_: raise_signal(SIGTERM) or {})
        assert main(further) == 128 + SIGTERM
    kept = {"estimated_error": 0.1, "solution_step": 30}
    assert summary(run).items() >= (kept | {"status": "interrupted", "steps": 40}).items()
    assert values(run) == first

    estimates(0.2, 0.1)  # it ends worse
    assert main(further) == 0
    assert summary(run).items() >= (kept | {"status": "finished", "steps": 60}).items()
    assert values(run) == first

    estimates(0.05)
    assert main(further) == 0
    assert (summary(run)["estimated_error"], summary(run)["solution_step"]) == (0.05, 90)
    assert values(run) != first


def test_further_training_that_diverges_leaves_the_finished_result(copy, monkeypatch):
    def diverge(*_):
        raise DivergedError("no")

    first = values(copy)
    monkeypatch.setattr("hji_cli.run.scoring.Scorer.errors", diverge)
    assert main([f"resume={copy}", "train.extend=1"]) == 1
    assert values(copy) == first and summary(copy)["solution_step"] == 30


def test_a_model_that_changes_behind_its_code_is_noticed(train, run, tmp_path, capsys):
    file, gain = tmp_path / "game.py", tmp_path / "gain.dat"
    read = f"float(open({str(tmp_path)!r} + '/gain.dat').read())"
    file.write_text(GAME.replace("self.push = push", f"self.push = {read}"))
    gain.write_text("1.0")
    mine = ["problem=custom", f"problem.file={file}"]
    assert train(*mine) == 0
    gain.write_text("1.1")
    assert train(*mine) == main([f"resume={run}", f"game={file}"]) == 2
    assert capsys.readouterr().err.count("differs in its drift") == 2
    with pytest.raises(InputError, match="differs in its drift"):
        open_run(run, file)


def test_the_whole_recipe_is_recorded_and_can_be_overridden(train, run, capsys):
    assert train("recipe.analysis.estimate_seconds=0.25") == 0
    recorded = read_checkpoint(run / "checkpoints/last.pt")["config"]["recipe"]
    assert flatten(recorded).keys() == dict(keys_of(Recipe)).keys()
    assert recorded["analysis"]["estimate_seconds"] == 0.25
    assert train() == 2 and "recipe.analysis.estimate_seconds" in capsys.readouterr().err


def test_max_seconds_leaves_time_for_the_assessment():
    for seconds, deadline in ((10, 8), (100, 96)):
        budget = Budget()
        budget.revise({"max_seconds": seconds}, now=0.0, usual_assessing=4.0)
        assert budget.deadline == deadline
