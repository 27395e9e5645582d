"""hji-train's command line: what it accepts, and what it refuses in one line."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hji_cli.cli.train import main
from hji_cli.games.catalog import BUILT_IN
from hji_cli.run.config import RunConfig
from hji_cli.schema import keys_of

ROOT = Path(__file__).parent.parent


@pytest.fixture
def config(capsys):
    def composed(*overrides):
        assert main([*overrides, "--cfg", "job"]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return composed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sead=1", "unknown key sead; the nearest is seed"),
        ("+schedule.step=5", "nearest is schedule.steps"),
        ("++max_seconds=5", "nearest is train.max_seconds"),
        ("+hydra.run.dri=a", "nearest is hydra.run.dir"),
        ("problem=pubsub +problem.sigam=1", "problem.sigma"),
        ("problem=pubsup", "nearest is pubsub"),
        ("method=newton", "method must be one of pi, direct, grid"),
        ("seed=1.5", "seed must be a whole number"),
        ("seed=true", "seed must be a whole number"),
        ("seed=0,1", "sweep with -m"),
        ("schedule.steps=0", "schedule.steps must be from 1"),
        ("schedule.learning_rate=nan", "schedule.learning_rate must be from"),
        ("network.width=1e9", "network.width must be from 1"),
        ("train=3", "train must be a group of keys"),
        ("problem=pubsub problem.N=0", "problem.N"),
        ("problem=pubsub problem.N=1e9", "problem.N"),
        ("problem.T=-1", "problem.T"),
        ("problem.sigma=[[1,2,3]]", "problem.sigma"),
        ("problem.goal=[1,", "cannot read problem.goal=[1,"),
        ("seed=${nowhere}", "nowhere"),
        ("problem=custom", "problem.file"),
        ("problem.file=game.py", "problem=custom"),
        ("problem=custom problem.file=missing.py", "missing.py"),
        ("device=gpu", "device must be"),
        ("device=cuda:99", "device=cuda:99"),
        ("eval.points=missing.csv", "missing.csv"),
        ("train.warm_start=missing", "missing"),
        ("train.extend=1", "resume="),
        ("resume=missing", "not a run directory"),
        ("hydra.run.dir=", "hydra.run.dir is empty"),
        ("problem=lq problem.d=6 method=grid", "states"),
        ("pubsub", "not key=value"),
        ("--fast", "--fast"),
        ("hydra/launcher=joblib", "add -m"),
        ("-m seed=0,1 hydra.run.dir=a", "hydra.sweep.dir"),
        ("-m seed=0,1 problem.detla=1", "problem.delta"),
        ("+hydra.sweeper.params={seed:'0,1'}", "sweep with -m"),
        ("-m hydra.sweeper.params.sead=0,1", "the nearest is seed"),
        ("-m seed=interval(0,1)", "hydra/sweeper=optuna"),
        ("recipe.analysis.estimate_seconds=long", "estimate_seconds must be a number"),
        ("-m seed=range(100000)", "10,000"),
        ("-m seed=0,1 hydra.sweep.subdir=same", "one directory"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_run(line, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert words in message
    assert not list(tmp_path.glob("*/*"))


def test_help_version_and_a_misspelt_key_need_no_torch():
    script = """
import sys
from hji_cli.cli.train import main
try:
    main(["--help"])
except SystemExit:
    main(["--version"])
assert "hydra" not in sys.modules
assert main(["sead=1"]) == 2 and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "hji-train resume=" in done.stdout
    assert re.search(r"^hji \d+\.\d+", done.stdout, re.MULTILINE)


def test_exponent_notation_is_a_whole_number(config):
    steps = config("schedule.steps=1e4")["schedule"]["steps"]
    assert steps == 10_000 and isinstance(steps, int)


@pytest.mark.parametrize("name", ["a b=c (1) [é],~x", 'it\'s \\ "so"', "123", "${seed}"])
def test_paths_are_taken_as_typed(name, config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert config(f"eval.points=~/{name}")["eval"]["points"] == str(tmp_path / name)
    assert config(f"eval.points={name}")["eval"]["points"] == str(Path(name).absolute())


def test_the_published_set_up_follows_the_problem_and_yields_to_overrides(config):
    obstacle = config("experiment=published")
    assert (obstacle["sampler"]["points"], obstacle["schedule"]["batch"]) == (4000, 4000)
    assert (obstacle["schedule"]["iterations"], obstacle["schedule"]["steps"]) == (1000, 1000)
    assert (obstacle["network"]["kind"], obstacle["network"]["width"]) == ("sine", 64)

    pubsub = ["experiment=published", "problem=pubsub", "problem.N=2"]
    pi, direct = config(*pubsub), config(*pubsub, "method=direct")
    assert (pi["problem"]["publisher_weight"], pi["sampler"]["box_scale"]) == (2, 3)
    assert pi["sampler"]["points"] == pi["schedule"]["batch"] == 25_000
    assert (pi["schedule"]["iterations"], pi["schedule"]["steps"]) == (500, 5000)
    assert (direct["schedule"]["iterations"], direct["schedule"]["steps"]) == (5000, 500)

    mine = config(*pubsub, "problem.publisher_weight=1", "sampler.points=99", "network=mlp")
    assert (mine["problem"]["publisher_weight"], mine["schedule"]["batch"]) == (1, 99)
    assert mine["network"]["kind"] == "mlp"


def test_a_users_yaml_wins_over_a_built_in_of_its_name(config, tmp_path):
    (tmp_path / "schedule").mkdir()
    (tmp_path / "schedule/quick.yaml").write_text("steps: 7")
    assert config("schedule=quick", "--config-dir", str(tmp_path))["schedule"]["steps"] == 7


@pytest.mark.parametrize("name", BUILT_IN)
def test_problem_files_hold_the_constructors_defaults(name):
    listed = yaml.safe_load((ROOT / f"conf/problem/{name}.yaml").read_text())
    defaults = {k: p.default for k, p in inspect.signature(BUILT_IN[name]).parameters.items()}
    assert listed == yaml.safe_load(yaml.safe_dump({"name": name, **defaults}))


def test_the_docs_list_every_key():
    page = (ROOT / "docs/config.md").read_text()
    keys = [key for key, _ in keys_of(RunConfig) if not key.startswith("recipe.")]
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("schedule=quick --info defaults", "schedule/quick"),
        ("--cfg hydra", "output_subdir"),
        ("-sc install=bash", "hji-train"),
        ("-sc query=bash", "train.max_seconds= train.max_rounds="),
    ],
)
def test_hydra_answers_its_own_flags(line, words, monkeypatch, capsys, caplog):
    monkeypatch.setenv("COMP_LINE", "hji-train train.max_")
    with pytest.raises(SystemExit, match="0"), caplog.at_level("INFO"):
        main(line.split())
    shown = capsys.readouterr().out + caplog.text
    assert all(word in shown for word in words.split())


def test_the_command_lines_defaults_are_pythons(config):
    assert config() | {"problem": {}} == RunConfig().plain()
