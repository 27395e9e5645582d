"""Multiruns: their tables, their failures and their launchers."""

import csv
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hji_cli.cli.train import main
from hji_cli.report.tables import report_sweep
from hji_cli.run.machine import gpu_for
from hji_cli.storage.sweep_directory import free_slot, is_sweep

SWEPT = ["problem=cole_hopf", "problem.d=2,0", "seed=0,1"]
GAME = """
import os, signal
from os.path import exists
from hji_cli import Box, Game

class Fragile(Game):
    def __init__(self, fate: str):
        super().__init__(domain=Box([-1.0], [1.0]), horizon=1.0, control=Box([-1.0], [1.0]))
        self.fate = fate

    def drift(self, t, x, a, b):
        if self.fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "requeued" and exists("s é/1/checkpoints") and not exists("once"):
            open("once", "w").close()
            os.kill(os.getpid(), signal.SIGUSR2)
        if self.fate == "exits":
            raise SystemExit(3)
        return a

    def terminal_cost(self, x):
        return x[:, 0] ** 2
"""


def rows(file):
    with open(file, newline="") as opened:
        return list(csv.DictReader(opened))


@pytest.fixture(scope="module")
def sweep(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep") / "a sweep=[é]"
    assert main(["-m", *tiny, *SWEPT, f"hydra.sweep.dir={directory}"]) == 1
    return directory


@pytest.fixture
def fragile(tmp_path):
    (tmp_path / "game.py").write_text(GAME, "utf-8")
    return ["problem=custom", f"problem.file={tmp_path / 'game.py'}"]


def test_every_run_has_a_row_and_only_finished_ones_are_averaged(sweep):
    results = rows(sweep / "results.csv")
    assert [(r["problem.d"], r["seed"], r["status"]) for r in results] == [
        ("2", "0", "finished"),
        ("2", "1", "finished"),
        ("0", "0", "failed"),
        ("0", "1", "failed"),
    ]
    assert "problem.d" in results[2]["message"]
    errors = [json.loads((sweep / f"{n}/summary.json").read_text())["true_error"] for n in (0, 1)]
    mean, std = statistics.mean(errors), statistics.stdev(errors)
    good, bad = rows(sweep / "table.csv")
    assert float(good["true_error_mean"]) == pytest.approx(mean)
    assert float(good["true_error_std"]) == pytest.approx(std)
    assert (bad["runs"], bad["finished"], bad["true_error_mean"]) == ("2", "0", "")
    text = (sweep / "table.txt").read_text()
    assert f"{mean:.2e} ± {std:.2e}" in text and "0 of 2 (2 failed)" in text
    assert f"${mean:.2e}".partition("e")[0] + r" \times 10^" in (sweep / "table.tex").read_text()
    assert (sweep / "plots/error_against_time.png").stat().st_size > 0


def test_the_table_is_rebuilt_from_the_runs_as_they_stand(sweep, tmp_path):
    moved = shutil.copytree(sweep, tmp_path / "moved")
    shutil.rmtree(moved / "1")
    assert is_sweep(moved) and not is_sweep(moved / "0")
    assert "1 of 2 (1 not started)" in report_sweep(moved)


def test_a_repeated_sweep_trains_nothing_twice_and_another_is_refused(sweep, tiny, capsys):
    def snapshot():
        return {f: f.read_bytes() for f in sweep.rglob("*") if f.is_file() and f.suffix != ".png"}

    before = snapshot()
    assert main(["-m", *tiny, *SWEPT, f"hydra.sweep.dir={sweep}"]) == 1
    assert main(["-m", *tiny, "seed=5,6", f"hydra.sweep.dir={sweep}"]) == 2
    assert main([*tiny, f"hydra.run.dir={sweep}"]) == 2
    assert snapshot() == before


def test_users_text_stays_text_and_an_exit_ends_only_its_job(tiny, fragile, tmp_path):
    fates = "problem.fate=exits,'=1+1','50%_a&b'"
    assert main(["-m", *tiny, *fragile, fates, f"hydra.sweep.dir={tmp_path / 's'}"]) == 1
    results = rows(tmp_path / "s/results.csv")
    assert [r["status"] for r in results] == ["failed", "finished", "finished"]
    assert [r["problem.fate"] for r in results] == ["exits", "'=1+1", "50%_a&b"]
    assert r"50\%\_a\&b" in (tmp_path / "s/table.tex").read_text()


@pytest.mark.parametrize(
    ("launcher", "fate", "starts"),
    [("joblib hydra.launcher.n_jobs=2", "lives", (1, 2)), ("submitit_local", "requeued", (2,))],
    ids=["joblib", "submitit"],
)
def test_a_launcher_shares_the_threads_and_outlives_a_killed_job(
    launcher, fate, starts, tiny, fragile, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    program = Path(sys.executable).with_name("hji-train")
    jobs = [*f"hydra/launcher={launcher}".split(), f"problem.fate=killed,{fate}"]
    command = [program, "-m", *tiny, *fragile, *jobs, "hydra.sweep.dir=s é"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 1, done.stderr
    assert [r["status"] for r in rows(tmp_path / "s é/results.csv")] == ["failed", "finished"]
    survivor = tmp_path / "s é/1"
    assert json.loads((survivor / "summary.json").read_text())["threads"] == 1
    assert [row["step"] for row in rows(survivor / "metrics.csv")] == ["10", "20", "30"]
    assert (survivor / "train.log").read_text("utf-8").count("method=pi") in starts


@pytest.mark.parametrize("name", ["results.csv", "table.tex", "multirun.yaml", "sweep.json"])
def test_a_sweep_overwrites_no_strangers_file(name, tiny, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert main(["-m", *tiny, "seed=0,1", f"hydra.sweep.dir={tmp_path}"]) == 2
    assert name in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_an_experiment_file_can_hold_the_sweep_and_change_directory(
    tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("game.py").write_text(GAME, "utf-8")
    Path("in.csv").write_text("t,x0,reference\n0,0.5,1\n")
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/both.yaml").write_text(
        "# @package _global_\nhydra: {job: {chdir: true}, sweeper: {params: {problem.fate: 'a,b'}}}"
    )
    keys = [
        *tiny,
        "experiment=both",
        "problem=custom",
        "problem.file=game.py",
        "eval.points=in.csv",
    ]
    assert main([*keys, "--config-dir=mine"]) == 2
    assert "hydra.sweeper.params is for a sweep" in capsys.readouterr().err
    assert main([*keys, "--config-dir=mine", "-m", "hydra.sweep.dir=s"]) == 0
    assert [(r["problem.fate"], r["status"]) for r in rows("s/results.csv")] == [
        ("a", "finished"),
        ("b", "finished"),
    ]
    alone = ["hydra.mode=RUN", "problem.fate=c", "hydra.run.dir=r"]
    assert main([*keys, "--config-dir=mine", *alone]) == 0
    assert Path.cwd() == tmp_path and "error" in rows("r/metrics.csv")[0]


def test_optuna_minimises_the_estimated_error(tiny, tmp_path):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=0"]
    keys = [
        "problem=cole_hopf",
        "problem.d=1",
        "schedule.learning_rate=tag(log,interval(1e-4,0.1))",
    ]
    brief = ["eval.estimate=true", "recipe.analysis.estimate_seconds=0.05"]
    assert main(["-m", *tiny, *search, *keys, *brief, f"hydra.sweep.dir={tmp_path / 's é'}"]) == 0
    results = rows(tmp_path / "s é/results.csv")
    best = min(results, key=lambda row: float(row["estimated_error"]))
    found = yaml.safe_load((tmp_path / "s é/optimization_results.yaml").read_text())
    assert len(results) == 3 and found["best_value"] == float(best["estimated_error"])
    assert found["best_params"] == {"schedule.learning_rate": float(best["schedule.learning_rate"])}


def test_jobs_that_run_at_once_each_take_their_own_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with free_slot(tmp_path) as first:
        with free_slot(tmp_path) as second, free_slot(tmp_path) as third:
            assert [gpu_for(s, "auto") for s in (first, second, third)] == [
                "cuda:0",
                "cuda:1",
                "cuda:0",
            ]
        with free_slot(tmp_path) as next_job:
            assert gpu_for(next_job, "cuda") == "cuda:1"
            assert [gpu_for(next_job, name) for name in ("cpu", "cuda:0")] == ["cpu", "cuda:0"]
