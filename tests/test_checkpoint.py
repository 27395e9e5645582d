"""Checkpoints: exact round trips, and refusal of any file that is not whole and ours."""

import json
import os
import re
import resource
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hji_cli import load
from hji_cli.cli import evaluate
from hji_cli.cli.train import main
from hji_cli.errors import InputError
from hji_cli.storage.checkpoint import open_run, read_checkpoint, write_checkpoint

DATA = Path(__file__).parent / "data"
FIXTURE, ANSWERS = DATA / "format1.pt", json.loads((DATA / "format1_answers.json").read_text())
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)

numbers = st.floats(allow_nan=False)
tensors = st.builds(
    torch.tensor,
    st.lists(numbers, max_size=4),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | numbers | st.text() | tensors
plain_data = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint") / "renamed.pt"


@pytest.fixture(scope="module")
def whole(trained):
    return (trained() / "checkpoints/last.pt").read_bytes()


def same(one, other):
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        return one.dtype == other.dtype and torch.equal(one, other)
    if isinstance(one, dict):
        return same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other, strict=True))
    return one == other


@seeded
@given(data=plain_data)
def test_plain_data_comes_back_exactly(file, data):
    write_checkpoint(file, {"data": data})
    assert same(read_checkpoint(file)["data"], data)


@settings(seeded, max_examples=6)
@given(
    network=st.sampled_from(["mlp", "sine", "factored", "mixed"]),
    terminal=st.sampled_from(["hard", "soft"]),
    pairs=st.integers(1, 3),
)
def test_a_moved_checkpoint_gives_the_error_that_training_saw(
    trained, file, network, terminal, pairs
):
    points = file.with_name(f"points{pairs}.csv")
    states = range(2 * pairs + 1)
    points.write_text(
        f"t,{','.join(f'x{i}' for i in states)},reference\n" + "0.1," * len(states) + "0.1,9"
    )
    choices = [f"network={network}", f"network.terminal={terminal}", f"problem.N={pairs}"]
    run = trained("problem=pubsub", *choices, f"eval.points={points}")
    stored = open_run(shutil.copy(run / "checkpoints/last.pt", file))
    value = stored.solution.value(torch.full((1,), 0.1), torch.full((1, len(states)), 0.1))
    assert abs(value.item() - 9) / 9 == pytest.approx(
        stored.content["metrics"][-1]["error"], rel=1e-6
    )


@seeded
@given(data=st.data())
def test_any_flipped_bit_is_refused_by_name(file, whole, data):
    damaged = bytearray(whole)
    damaged[data.draw(st.integers(-len(whole), len(whole) - 1))] ^= 1 << data.draw(
        st.integers(0, 7)
    )
    file.write_bytes(damaged)
    with pytest.raises(InputError, match=r"renamed\.pt"):
        open_run(file)


@pytest.mark.parametrize("kept", [0, 10, 1000, -100, -1])
def test_a_truncated_checkpoint_is_refused_by_name(file, whole, kept):
    file.write_bytes(whole[:kept])
    with pytest.raises(InputError, match=r"renamed\.pt is (damaged|not an hji)"):
        open_run(file)


def test_foreign_and_newer_checkpoints_are_told_apart(file, trained):
    torch.save({"weights": torch.ones(3)}, file)
    with pytest.raises(InputError, match="not an hji checkpoint"):
        open_run(file)
    write_checkpoint(file, read_checkpoint(trained() / "checkpoints/last.pt") | {"version": 3})
    with pytest.raises(InputError, match="format 3, newer"):
        open_run(file)


def test_loading_runs_no_code(file, tmp_path):
    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_checkpoint(file, {"config": MakesADirectory()})
    with pytest.raises(InputError):
        open_run(file)
    assert not (tmp_path / "ran").exists()


def test_resuming_resolves_no_interpolation(trained, tmp_path, monkeypatch, capsys):
    run = shutil.copytree(trained(), tmp_path / "run")
    content = read_checkpoint(run / "checkpoints/last.pt")
    content["config"]["problem"]["delta"] = "${oc.decode:${oc.env:DELTA}}"
    write_checkpoint(run / "checkpoints/last.pt", content)
    monkeypatch.setenv("DELTA", "0.1")
    assert main([f"resume={run}"]) == 2
    assert "${oc.env:DELTA}" in capsys.readouterr().err


def test_a_full_disk_leaves_the_last_checkpoint_whole(trained, whole, tmp_path, capsys):
    run = shutil.copytree(trained(), tmp_path / "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        status = main([f"resume={run}", "train.extend=1"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "last.pt" in capsys.readouterr().err
    assert [file.read_bytes() for file in (run / "checkpoints").iterdir()] == [whole]
    assert main([f"resume={run}", "train.extend=1"]) == 0


def test_a_checkpoint_of_format_1_still_loads_and_trains_on(tmp_path):
    stored = open_run(FIXTURE)
    points = read_checkpoint(FIXTURE)["points"]
    gap = stored.solution.value(points["t"], points["x"]) - points["reference"]
    assert gap.norm() / points["reference"].norm() == pytest.approx(stored.summary["error"], 1e-4)
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(FIXTURE, tmp_path / "checkpoints/last.pt")
    assert main([f"resume={tmp_path}", "train.extend=1"]) == 0
    assert open_run(tmp_path).summary["steps"] == 2 * stored.summary["steps"]


@pytest.fixture(params=ANSWERS)
def released(request, tmp_path, monkeypatch):
    """A copy of a run of format 1, in the working directory, and its game's file if it has one."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / request.param, request.param)
    game = Path(shutil.copy(DATA / "slide.py", "."))
    return Path(request.param), game if "user" in request.param else None


@pytest.mark.filterwarnings("ignore:.*finish")
def test_a_run_of_format_1_gives_the_answers_that_it_gave(released):
    expected, result = ANSWERS[released[0].name], load(*released)
    for name in ("value", "control"):
        found = getattr(result, name)(expected["t"], expected["x"])
        np.testing.assert_allclose(found, expected[name], rtol=1e-4, atol=1e-4)
    assert result.summary.items() >= json.loads((released[0] / "summary.json").read_text()).items()


def test_a_run_of_format_1_knows_its_own_command_and_trains_further(released, monkeypatch):
    run, game = released
    assessed = SimpleNamespace(estimated_error=0.0, summary=dict, lines=list)
    monkeypatch.setattr("hji_cli.run.driver.assess", lambda *_: assessed)
    command = yaml.safe_load((run / ".hydra/overrides.yaml").read_text())
    assert main(command) == 0
    assert main([*command, "seed=1"]) == 2
    finished = json.loads((run / "summary.json").read_text())
    assert finished["status"] == "finished" and finished["steps"] in (16, 30)
    assert main([f"resume={run}", "train.extend=1", *[f"game={game}"] * bool(game)]) == 0
    content = read_checkpoint(run / "checkpoints/last.pt")
    assert content["summary"]["solution_step"] == content["metrics"][-1]["step"] > finished["steps"]


def test_a_run_of_format_1_takes_an_instance_only_of_its_own_model(monkeypatch):
    monkeypatch.syspath_prepend(DATA)
    from slide import Slide

    assert load(DATA / "format1_user", Slide(push=2)).summary["steps"] == 30
    for run, game in (("format1_user", Slide(push=1)), ("format1_grid", Slide())):
        with pytest.raises(InputError, match="this game differs"):
            load(DATA / run, game)


def test_using_an_unfinished_run_says_so(tmp_path, capsys):
    run, points = DATA / "format1_interrupted", tmp_path / "in.csv"
    with pytest.warns(match="unfinished .interrupted at step 14"):
        load(run)
    points.write_text("t,x0,x1,x2,x3,x4\n0,0,0,0,0,0\n")
    assert evaluate.main([f"checkpoint={run}", f"points={points}", f"out={tmp_path}/out.csv"]) == 0
    assert "hji-eval: This run is unfinished" in capsys.readouterr().err


def test_old_and_new_checkpoints_have_the_entries_that_the_docs_list(trained):
    page = (DATA.parents[1] / "docs/formats.md").read_text().partition("## A checkpoint")[2]
    headings = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    for file in (FIXTURE, trained() / "checkpoints/last.pt"):
        assert read_checkpoint(file).keys() == set(re.findall(r"\w+", headings))


def test_a_checkpoint_of_format_2_opens_with_its_values_and_its_recipe():
    tube = load(DATA / "format2.pt")
    states = [[10.0, 2.0, 3.0], [-3.0, 6.0, 1.0]]
    assert tube.value(0, states) == pytest.approx([4.572283, 1.708204], rel=1e-4)
