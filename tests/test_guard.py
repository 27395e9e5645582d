"""No output destroys a file that is not its own, and every command can be repeated."""

import shutil
import threading
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import hji_cli
from hji_cli import InputError
from hji_cli.cli.evaluate import main
from hji_cli.storage.files import as_text, write_atomically

DOCKING = Path(__file__).parents[1] / "examples" / "docking.py"
POINTS = "points=in.csv"
SIMULATE = "simulate=none start=[0,0] steps=2"


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    """Runs `a` and `b` of the game in model/, among other people's files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hji_cli.report.paths.FRAMES", 2)
    for name in "ab":
        shutil.copytree(trained("problem=custom", f"problem.file={DOCKING}"), name)
    shutil.copy("b/checkpoints/last.pt", "best.pt")
    for name in ["model/wind.csv", "model/helper.py", "fig.png", "theirs/value.png", "data.npz"]:
        write_atomically(Path(name), "precious")
    Figure().savefig("chart.png")
    shutil.copy(DOCKING, "model/g.py")
    Path("in.csv").write_text("t,x0,x1\n0,0,0\n")
    return tmp_path


def run(keys):
    return main(["checkpoint=a", "game=model/g.py:Docking", "device=cpu", *keys.split()])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "keys",
    [
        f"{POINTS} out=model/g.py",
        f"{POINTS} out=model/helper.py",
        f"{POINTS} out=model/wind.csv",
        f"{POINTS} out=best.pt",
        f"{POINTS} out=b/checkpoints/last.pt",
        f"{POINTS} out=b/metrics.csv",
        f"{SIMULATE} out=fig.csv",
        f"{SIMULATE} out=chart.csv",
        f"simulate=none {POINTS} out=in.csv",
        "export=data.npz",
        "plots=theirs",
    ],
)
def test_nothing_is_lost(folder, keys, capsys):
    before = contents(folder)
    assert run(keys) == 2 and "would overwrite" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(
    "keys",
    [
        f"{POINTS} out=model/o.csv",
        f"{SIMULATE} out=model/o.csv",
        "export=v.npz nodes=3",
        "slice=[0,1] times=[0] plots=.",
    ],
)
def test_a_command_can_be_repeated(folder, keys):
    assert run(keys) == 0 and run(keys) == 0


def test_save_replaces_a_saved_result_and_nothing_else(folder):
    result = hji_cli.load("a", "model/g.py")
    result.save("best.pt")
    torch.save({"weights": torch.ones(3)}, "weights.pt")
    for path in ("weights.pt", "model/g.py", "b/checkpoints/last.pt"):
        with pytest.raises(InputError, match="would overwrite"):
            result.save(path)


def test_two_writers_of_one_file_do_not_interleave(tmp_path):
    turn = threading.Barrier(2, timeout=10)

    def blocks(letter):
        for _ in range(3):
            turn.wait()
            yield letter * 100_000

    file = tmp_path / "out.csv"
    writers = [
        threading.Thread(target=write_atomically, args=(file, blocks(c))) for c in (b"a", b"b")
    ]
    for method in ("start", "join"):
        for writer in writers:
            getattr(writer, method)()
    assert file.read_bytes() in (b"a" * 300_000, b"b" * 300_000)
    assert list(tmp_path.iterdir()) == [file]


def test_a_formula_stays_text_and_a_number_a_number():
    for cell in ("=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-cmd|' /C calc'!A0"):
        assert as_text(cell) == f"'{cell}" == as_text(as_text(cell))
    for cell in ("-1.5", "+2", "-1,5", "-1e-3", "-5%", "-", "a=b", "", "007", "-inf"):
        assert as_text(cell) == cell
