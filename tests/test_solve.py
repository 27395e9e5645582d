"""`solve` and `load` from Python, with a game that has no file of its own."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import hji_cli
from hji_cli import Box, Game, InputError, ScheduleSettings, load, solve
from hji_cli.cli import evaluate
from hji_cli.run.config import preset
from hji_cli.run.console import Console
from hji_cli.solvers.settings import Settings
from hji_cli.wording import COMMAND, reword

SCHEDULE = {"iterations": 3, "steps": 10, "batch": 64}
TINY = {
    "device": "cpu",
    "compile": "never",
    "network": {"width": 8, "depth": 2},
    "sampler": {"points": 256},
    "schedule": SCHEDULE,
    "estimate": False,
    "plots": False,
}
STATES = [[-0.5], [0.25]]


class Drift(Game):
    """v(t, x) = x − push·(1 − t)."""

    def __init__(self, push: float = 1.0):
        super().__init__(domain=Box([-1.0], [1.0]), horizon=1.0, control=Box([-1.0], [1.0]))
        self.push, self.weights = push, torch.ones(1)

    def drift(self, t, x, a, b):
        return self.push * a

    def terminal_cost(self, x):
        return x @ self.weights


def tiny(game=None, **keywords):
    return solve(game or Drift(), **TINY | keywords)


def same_values(one, other):
    return (one.value(0, STATES) == other.value(0, STATES)).all()


def test_solve_answers_with_a_verdict_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result = solve(Drift(0.5), method="grid", grid={"nodes": 24}, max_seconds=30, progress=False)
    assert result.value(0, STATES) == pytest.approx([-1.0, -0.25], abs=1e-3)
    assert result.verdict == "good" and result.estimated_error < 1e-2
    assert isinstance(result, hji_cli.Result) and result.metrics.step.iloc[-1] > 0
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


def test_solve_imports_no_hydra_and_takes_a_game_with_no_file():
    script = """
import sys, hji_cli
class Cell(hji_cli.Game):
    def __init__(self):
        super().__init__(domain=hji_cli.Box([-1], [1]), horizon=1, control=hji_cli.Box([-1], [1]))
    def drift(self, t, x, a, b): return a
    def terminal_cost(self, x): return x[:, 0]
hji_cli.solve(Cell(), method="grid", grid={"nodes": 12}, schedule="quick", estimate=False)
assert not {"hydra", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "Cell, d = 1" in done.stdout, done.stderr


def test_solve_gives_the_same_in_any_thread_or_mode_and_leaves_global_state_alone():
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        random = torch.get_rng_state().tolist()
        return handlers, random, torch.get_num_threads(), threading.active_count()

    before, first = state(), tiny()
    tiny(threads=2, schedule=SCHEDULE | {"iterations": 1, "steps": 1})
    assert state() == before
    with ThreadPoolExecutor() as pool:
        assert same_values(pool.submit(tiny).result(), first)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert same_values(tiny(), first)
    torch.set_default_dtype(torch.float64)
    try:
        assert same_values(tiny(), first) and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"schedule": {"loss": "robsut"}}, "schedule.loss must be one of robust, mse"),
        ({"schedule": "quik"}, "the nearest is quick"),
        ({"network": {"widht": 3}}, "the nearest is network.width"),
        ({"recipe": {"analysis": {"estimate_second": 1}}}, "recipe.analysis.estimate_seconds"),
        ({"grid": "fine"}, "give a dict"),
        ({"max_seconds": -1}, "^max_seconds must be from 0.1"),
        ({"extend": 2}, "resume"),
        ({"device": "gpu"}, "device must be"),
        ({"game": Drift}, "an instance"),
    ],
)
def test_a_bad_keyword_is_refused_in_pythons_words(keywords, words):
    with pytest.raises(InputError, match=words):
        tiny(**keywords)


def test_settings_are_validated_however_they_are_built():
    with pytest.raises(InputError, match="loss must be one of robust, mse, not 'robsut'"):
        ScheduleSettings(loss="robsut")
    with pytest.raises(InputError, match="seed must be from 0"):
        Settings(seed=-1)
    assert same_values(tiny(schedule=ScheduleSettings(**SCHEDULE)), tiny())


def test_presets_are_the_command_lines():
    others = {"method": "direct", "sampler": {"points": 50}}
    published = preset("schedule", "published", others)
    assert (published["iterations"], published["steps"], published["batch"]) == (2000, 500, 50)
    assert tiny(network="sine").content["config"]["network"]["kind"] == "sine"


@pytest.mark.parametrize(
    ("written", "python", "command"),
    [
        ("`max_seconds`", "`max_seconds`", "train.max_seconds"),
        ("`schedule=precise`", '`schedule="precise"`', "schedule=precise"),
        ("`network.width`", '`network={"width": …}`', "network.width"),
        ("`recipe.a.b=2`", '`recipe={"a": {"b": 2}}`', "recipe.a.b=2"),
        ("`estimate=False`", "`estimate=False`", "eval.estimate=false"),
        ("`blocks`, `x = a.b`", "`blocks`, `x = a.b`", "`blocks`, `x = a.b`"),
    ],
)
def test_messages_speak_the_callers_language(written, python, command):
    assert reword(written) == python
    token = COMMAND.set("hji-train")
    assert reword(written) == command
    COMMAND.reset(token)


def test_a_saved_result_loads_only_with_the_model_that_was_solved(tmp_path, capsys):
    result = tiny(Drift(push=0.5))
    result.save(file := tmp_path / "drift.pt")
    assert same_values(load(file, Drift(push=0.5)), result)
    assert same_values(load(file, __file__), result)  # built with the push that was recorded
    reweighted = Drift(push=0.5)
    reweighted.weights = torch.full((1,), 1.01)
    for game, words in ((Drift(), "drift"), (reweighted, "terminal_cost"), (None, "add game=")):
        with pytest.raises(InputError, match=words):
            load(file, game)
    (tmp_path / "in.csv").write_text("t,x0\n0,0.5\n")
    keys = [f"checkpoint={file}", f"game={__file__}", f"points={tmp_path / 'in.csv'}"]
    assert evaluate.main([*keys, f"out={tmp_path / 'out.csv'}"]) == 0


def test_ctrl_c_saves_and_the_same_call_ends_as_if_never_stopped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("hji_cli.run.scoring.Scorer.errors", press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            tiny(run_dir=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] == 10
    for game, keywords in ((Drift(2.0), {}), (Drift(), {"seed": 1})):
        with pytest.raises(InputError, match="another run"):
            tiny(game, run_dir=tmp_path, **keywords)
    with pytest.raises(InputError, match="model has changed"):
        solve(Drift(2.0), resume=tmp_path)
    assert same_values(tiny(run_dir=tmp_path), tiny())
    assert solve(Drift(), resume=tmp_path, extend=2).summary["steps"] == 90


def test_ctrl_c_without_a_directory_hands_over_the_solution_so_far(monkeypatch):
    monkeypatch.setattr("hji_cli.run.scoring.Scorer.errors", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt) as stop, pytest.warns(match="unfinished"):
        tiny()
    result = stop.value.result
    assert (result.summary["status"], result.summary["steps"]) == ("interrupted", 10)
    assert abs(result.value(0, [0.5])) < 10


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)
    return {}


def test_a_warm_start_takes_a_result():
    first = tiny()
    still = SCHEDULE | {"learning_rate": 1e-12}
    second = tiny(warm_start=first, seed=4, schedule=still)
    assert second.value(0, STATES) == pytest.approx(first.value(0, STATES), abs=1e-5)


@pytest.mark.parametrize(
    "greedy",
    [
        lambda *_: torch.empty(2**60, dtype=torch.uint8),
        lambda *_: bytearray(2**60),
        lambda *_: (_ for _ in ()).throw(torch.OutOfMemoryError("CUDA out of memory.\nTried…")),
    ],
)
def test_running_out_of_memory_is_one_line(greedy, monkeypatch):
    monkeypatch.setattr("hji_cli.solvers.pinn.training.Training.run", greedy)
    with pytest.raises(InputError, match=r"^[^\n]*memory ran out[^\n]*$"):
        tiny()


def test_greek_survives_a_windows_pipe(tmp_path, monkeypatch):
    with open(tmp_path / "out", "w", encoding="cp1252") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        Console(log=tmp_path / "log").say("θ ± 1")
    assert Path(tmp_path / "out").read_text("cp1252") == "\\u03b8 ± 1\n"
    assert "θ ± 1" in (tmp_path / "log").read_text("utf-8")


def test_a_run_with_a_deadline_never_waits_for_the_compiler(monkeypatch):
    waits, brief = [], {"analysis": {"estimate_seconds": 0.25}}

    def accelerate(step, example, use, build, wait):
        waits.append(wait)
        return step

    monkeypatch.setattr("hji_cli.solvers.pinn.training.accelerate", accelerate)
    tiny(max_seconds=100, target_error=1e-9, max_rounds=1, recipe=brief)
    tiny()
    assert waits == [False, True]


def test_a_game_that_skips_its_base_constructor_is_refused_in_a_line():
    class Bare(Drift):
        def __init__(self):
            pass

    with pytest.raises(InputError, match="Bare needs an __init__ that calls super"):
        solve(Bare())
