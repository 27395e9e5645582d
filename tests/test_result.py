"""What hji-eval does, from Python."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import hji_cli
from hji_cli import InputError
from hji_cli.games.escape import Escape
from hji_cli.recipe.analysis import AnalysisRecipe

ROOT = Path(__file__).parents[1]


@pytest.fixture
def result(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield hji_cli.load(trained())
    pyplot.close("all")


def test_a_result_describes_itself_and_survives_saving(result):
    assert repr(result).startswith("Obstacle2D, d = 2, T = 1, method=pi; finished after 30 steps")
    assert result.metrics["step"].tolist() == [10, 20, 30] and result.safety is None
    assert result.verdict is None
    assessment = result.assess()
    result.save("new/saved.pt")
    saved = hji_cli.load("new/saved.pt")
    assert saved.estimated_error == assessment.estimated_error and "Verdict: bad" in repr(saved)
    assert saved.value(0.3, [0.1, 0.2]) == result.value(0.3, [0.1, 0.2])


def test_a_game_with_no_end_takes_any_time_or_none(result):
    endless = hji_cli.solve(Escape(d=1), method="grid", grid={"nodes": 24}, estimate=False)
    Path("in.csv").write_text("x0\n0.5\n")
    (row,) = endless.evaluate_file("in.csv").first_rows.values()
    assert row[0] == endless.value(0, 0.5) == endless.value(1e9, 0.5)
    assert row[0] == pytest.approx(0.5 + (np.exp(-2) - np.exp(-1)) / 2, abs=0.01)
    assert endless.control(1e9, 0.5) == 1
    assert "20 of 20 paths reached the exit" in repr(endless.simulate([0.5], paths=20))
    assert len(endless.plot()["value"].axes[0].lines) == 1


def test_using_an_unfinished_run_says_so():
    with pytest.warns(UserWarning, match=r"unfinished \(interrupted at step"):
        hji_cli.load(ROOT / "tests/data/format1_interrupted")


def test_a_dataframe_gets_the_answers_that_a_file_gets(result):
    points = pd.DataFrame({"x1": [0.5, -1], "Time": [0, 0.7], "x0": 0.2, "value": ["a", "=1+1"]})
    points.to_csv("in.csv", index=False)
    answered = result.evaluate(points.set_axis([7, 7]), against=result)
    assert result.evaluate_file("in.csv", "out.csv", against=result).scores["against"].largest == 0
    written = pd.read_csv("out.csv")
    assert list(answered) == list(written) and answered.index.tolist() == [7, 7]
    assert answered["value"].tolist() == ["a", "=1+1"] and written["value"][1] == "'=1+1"
    assert answered.iloc[:, 4:].to_numpy() == pytest.approx(written.iloc[:, 4:].to_numpy(), 1e-6)
    assert answered["value_2"].iloc[1] == pytest.approx(result.value(0.7, [0.2, -1]))
    with pytest.raises(InputError, match="did not cover x in rows 0, 1"):
        result.evaluate(points.assign(x0=50))


def test_a_simulation_is_a_table_of_points(result):
    simulation = result.simulate([[0, 0], [0.5, -0.5]], "none", paths=2, steps=4)
    frame = simulation.frame
    assert frame["start"].tolist() == [0] * 10 + [1] * 10 and simulation.failures is None
    assert frame["a0"].tolist() == pytest.approx(result.evaluate(frame)["a0_2"].tolist(), abs=1e-4)
    later = result.simulate(frame.iloc[[2]], steps=5).frame
    assert later["t"].tolist() == pytest.approx(np.linspace(0.5, 1, 6))


def test_a_tubes_simulation_counts_failures():
    tube = hji_cli.load(ROOT / "tests/data/format1_tube")
    simulation = tube.simulate([[0, 0, 3], [-5.9, 9.9, 3]], steps=20)
    assert simulation.failures == 1 and "1 of 2 paths failed" in repr(simulation)
    assert simulation.frame["failed"].tolist() == [1] * 21 + [0] * 21


def test_plots_are_pyplots_until_a_folder_is_named(result):
    figures = result.plot()
    assert list(figures) == ["convergence", "value", "paths", "error"] and not list(
        Path().iterdir()
    )
    assert [figure.number for figure in figures.values()] == pyplot.get_fignums()
    result.plot_slice(["x1", 0], times=[0], folder="here")
    assert Path("here/slice_1_0.png").is_file() and len(pyplot.get_fignums()) == 4


def test_a_run_compares_with_another_of_its_size(result, trained):
    differences = result.compare(hji_cli.load(trained("seed=1")))
    assert list(differences) == [0, 0.25, 0.5, 0.75] and differences[0].relative > 0
    with pytest.raises(InputError, match="3 states"):
        result.compare(hji_cli.load(trained("problem=pubsub")))


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert not [name for name in dir(hji_cli.Result) if name[0] != "_" and f"`{name}" not in page]


def run_code(blocks, monkeypatch, **smaller):
    """Run a document's code, with `solve` made small."""
    solve, names = hji_cli.solve, {"__name__": "document"}
    monkeypatch.setattr(hji_cli, "solve", lambda game, **keys: solve(game, **keys | smaller))
    for block in blocks:
        exec(block, names)
    pyplot.close("all")
    return names


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "examples/docking.ipynb").read_text("utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    names = run_code(code, monkeypatch, schedule={"iterations": 5, "steps": 40}, compile="never")
    assert names["again"].value(0, [1, 0]) == names["result"].value(0, [1, 0])
    assert len(names["table"]) == 3 and [path.name for path in tmp_path.iterdir()] == ["docking.pt"]


def test_the_robot_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/robot.md").read_text("utf-8"), re.S)
    small = {"schedule": {"iterations": 3, "steps": 20}, "network": {"width": 16, "depth": 2}}
    recipe = {"analysis": asdict(AnalysisRecipe().sized(seconds=0.5))}
    names = run_code(code, monkeypatch, compile="never", recipe=recipe, **small)
    assert names["clearance"] > 0 and Path("cart_plots/value.png").is_file()
