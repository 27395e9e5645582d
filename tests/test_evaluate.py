import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hji_cli
from hji_cli.cli import train
from hji_cli.cli.evaluate import main
from hji_cli.storage import points

DOCKING = Path(__file__).parents[1] / "examples" / "docking.py"


@pytest.fixture
def evaluate(trained, tmp_path, monkeypatch, capsys):
    """evaluate(*keys) -> (status, output), in a fresh folder with a run called `run`."""
    shutil.copytree(trained(), tmp_path / "run")
    monkeypatch.chdir(tmp_path)

    def call(*keys):
        capsys.readouterr()
        return main(["checkpoint=run", "device=cpu", *keys]), "".join(capsys.readouterr())

    return call


def columns(path):
    with open(path, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def floats(table, *names):
    return np.array([table[name] for name in names], dtype=float).T


def test_points_gain_values_gradients_and_actions_and_keep_their_text(evaluate, monkeypatch):
    monkeypatch.setattr(points, "CHUNK_CELLS", 10)
    Path("in é=[1].csv").write_text(
        'id;t;x0;x1;value\n007;0;-1;1;mine\n1e5;0,5;0,25;0;"a;b, 5%"\n NA ;1;1;-1;\n'
    )
    status, output = evaluate("points=in é=[1].csv", "out=new/o t.csv")
    table, solution = columns("new/o t.csv"), hji_cli.load("run")
    assert status == 0 and "value_2" in output
    assert table["id"] == ["007", "1e5", " NA "] and table["value"] == ["mine", "a;b, 5%", ""]
    t, x = floats(table, "t")[:, 0], floats(table, "x0", "x1")
    assert floats(table, "value_2")[:, 0] == pytest.approx(solution.value(t, x), rel=1e-5)
    for name, method in [("grad", "gradient"), ("a", "control"), ("b", "disturbance")]:
        expected = getattr(solution, method)(t, x)
        assert floats(table, f"{name}0", f"{name}1") == pytest.approx(expected, abs=1e-4)


def test_a_reference_column_is_scored(evaluate):
    g = 10 * 2 * 0.9**2
    Path("in.csv").write_text(f"t,x0,x1,reference\n1,0,0,{2 * g}\n")
    assert "relative L2 5.00e-01" in evaluate("points=in.csv")[1]


def test_uncovered_rows_are_named_and_leave_the_output_alone(evaluate, monkeypatch):
    monkeypatch.setattr(points, "CHUNK_CELLS", 3)
    Path("in.csv").write_text("t,x0,x1\n0,0,0\n0,50,0\n0,1,1\n1,0,-50\n")
    Path("out.csv").write_text("earlier")
    status, output = evaluate("points=in.csv", "out=out.csv")
    assert status == 2 and "lines 3, 5" in output and "x0 in [" in output
    assert Path("out.csv").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"in.csv", "out.csv", "run"}
    status, output = evaluate("points=in.csv", "out=out.csv", "extrapolate=true")
    assert status == 0 and "lines 3, 5" in output and len(columns("out.csv")["value"]) == 4


@pytest.mark.parametrize(
    "out", ["in.csv", "run/../in.csv", "link.csv", "run/metrics.csv", "run/checkpoints/last.pt"]
)
def test_out_destroys_no_input(evaluate, out):
    Path("in.csv").write_text("t,x0,x1\n0,0,0\n")
    Path("link.csv").symlink_to("in.csv")
    before = Path(out).read_bytes()
    status, output = evaluate("points=in.csv", f"out={out}")
    assert status == 2 and "would overwrite" in output and Path(out).read_bytes() == before


def test_refine_and_against_add_their_columns(evaluate, trained):
    other = trained("seed=1")
    Path("in.csv").write_text("t,x0,x1\n0.9,0.3,-0.5\n1,0,0\n")
    assert evaluate("points=in.csv", "out=out.csv", "refine=true", f"against={other}")[0] == 0
    early, last = floats(columns("out.csv"), "value", "refined", "refined_stderr", "against")
    assert abs(early[1] - early[0]) > early[2] > 0
    assert early[3] == pytest.approx(hji_cli.load(other).value(0.9, [0.3, -0.5]), rel=1e-5)
    assert last == pytest.approx([16.2, 16.2, 0, 16.2], abs=1e-4)


def test_a_fresh_process_answers_from_a_moved_checkpoint_without_heavy_imports(trained, tmp_path):
    shutil.copy(trained() / "checkpoints/last.pt", tmp_path / "moved.pt")
    (tmp_path / "in.csv").write_text("t,x0,x1\n0.2,0.1,0.4\n")
    script = (
        "import sys; from hji_cli.cli.evaluate import main\n"
        "assert main(['checkpoint=moved.pt', 'points=in.csv', 'out=out.csv']) == 0\n"
        "assert not {'matplotlib', 'pandas', 'sympy', 'torch._dynamo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = hji_cli.load(trained()).value(0.2, [0.1, 0.4])
    assert floats(columns(tmp_path / "out.csv"), "value").item() == pytest.approx(expected, 1e-4)


def test_a_lone_checkpoint_gets_a_report_and_plots_of_its_own(evaluate, trained):
    run, other = (trained("problem=cole_hopf", "problem.d=2", f"seed={seed}") for seed in (0, 1))
    shutil.copy(run / "checkpoints/last.pt", "best.pt")
    status, output = evaluate("checkpoint=best.pt", f"against={other}")
    assert status == 0
    assert all(text in output for text in ("True error", "Estimated error", "Difference from"))
    assert {path.name for path in Path().iterdir()} == {"best.pt", "best_plots", "run"}
    plots = {path.stem for path in Path("best_plots").iterdir()}
    assert plots == {"convergence", "value", "paths", "error", "difference"}


def test_a_users_game_compares_with_a_built_in(evaluate, trained):
    own = trained("problem=custom", f"problem.file={DOCKING}")
    other = trained("problem.T=2")
    Path("in.csv").write_text("t,x0,x1\n2,0,0\n")
    for first, second in [(own, other), (other, own)]:
        keys = [f"checkpoint={first}", f"against={second}", "points=in.csv"]
        assert "game=" in evaluate(*keys)[1]
        assert "largest absolute error 1.62e+01" in evaluate(*keys, f"game={DOCKING}")[1]


def test_simulation_writes_paths_that_obey_the_dynamics(evaluate, trained):
    Path("in.csv").write_text("t,x0,x1\n0,-0.5,0\n0.5,0.2,0.2\n")
    keys = ["simulate=none", "points=in.csv", "paths=2", "steps=10", "out=paths.csv"]
    status, output = evaluate(f"checkpoint={trained('problem.sigma=0')}", *keys)
    table = columns("paths.csv")
    assert status == 0 and "of 4 paths left" in output
    assert table["start"][::11] == ["0", "0", "1", "1"] and not floats(table, "b0", "b1").any()
    t, x, a = (floats(table, *names)[-11:] for names in (["t"], ["x0", "x1"], ["a0", "a1"]))
    assert (t[0, 0], t[-1, 0], *x[0]) == (0.5, 1, 0.2, 0.2)
    assert np.diff(x, axis=0) == pytest.approx(a[:-1] * 0.05, abs=1e-5)
    with Image.open("paths.gif") as animation:
        assert animation.n_frames > 10


def test_a_slice_is_plotted_where_asked(evaluate, trained):
    keys = [f"checkpoint={trained('problem=pubsub')}", "slice=[x2,x0]", "times=[0]", "plots=here"]
    pictures = []
    for place in (0, 0.5):
        assert evaluate(*keys, f"at.x1={place}")[0] == 0
        pictures.append(Path("here/slice_2_0.png").read_bytes())
    assert pictures[0] != pictures[1]
    assert "outside the domain" in evaluate(*keys, "at.x1=3")[1]


def test_a_sweep_gives_its_table(evaluate, tiny):
    assert train.main(["-m", *tiny, "seed=0,1", "hydra.sweep.dir=sweep"]) == 0
    Path("sweep/results.csv").unlink()
    assert evaluate("checkpoint=sweep")[0] == 0
    assert len(columns("sweep/results.csv")["status"]) == 2
    assert "name one of its runs" in evaluate("checkpoint=sweep", "refine=true")[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("checkpoint=null", "checkpoint=RUN is missing"),
        ("checkpoint=nowhere", "nowhere"),
        ("+pionts=a.csv", "the nearest is points"),
        ("points=nowhere.csv", "nowhere.csv"),
        ("out=a.csv", "out goes with points="),
        ("nodes=9", "nodes goes with export="),
        ("export=a.json", ".pt2"),
        ("risk=0.01", "a target or an obstacle"),
        ("export=a.npz nodes=1e5", "limit"),
        ("export=a.npz times=[2]", "times must be in [0, 1]"),
        ("simulate=worst", "start="),
        ("simulate=worst start=[0]", "start must be 2"),
        ("simulate=worst start=[0,90]", "did not cover"),
        ("simulate=worst start=[0,0] paths=1e6", "limit"),
        ("simulate=worst start=[0,0] out=run", "directory"),
        ("slice=[x0,speed]", "no state speed"),
        ("slice=[0,x0]", "two different states"),
        ("slice=[0,1] at.x1=0", "one of the slice's two"),
    ],
)
def test_bad_keys_end_in_one_line(evaluate, keys, message):
    status, output = evaluate(*keys.split())
    assert status == 2 and message in output and output.count("\n") == 1
