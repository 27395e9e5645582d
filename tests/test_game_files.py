from pathlib import Path

import pytest
import torch

from hji_cli import InputError
from hji_cli.games.catalog import GameSpec, build_game, fingerprint
from hji_cli.problem.equation import Equation

DOCKING = (Path(__file__).parents[1] / "examples" / "docking.py").read_text()
DERIVED = """
class Stormy(Docking):
    def __init__(self, mass: float, **others):
        super().__init__(**others)
"""


def written(folder, text=DOCKING, name="game.py"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return str(folder / name)


def built(file, **parameters):
    return build_game(GameSpec("custom", parameters, file))


def line_of(text):
    return 1 + DOCKING[: DOCKING.index(text)].count("\n")


def test_parameters_reach_the_constructor(tmp_path):
    file = written(tmp_path / "é a=b:c")
    assert built(file, wind=0.3).disturbance.radius == 0.3
    with pytest.raises(InputError, match=r"problem.wnid .*did you mean problem.wind"):
        built(file, wnid=0.3)
    with pytest.raises(InputError, match=r"problem.wind must be a finite number"):
        built(file, wind="strong")


def test_a_name_picks_one_of_several_games(tmp_path):
    file = written(tmp_path, DOCKING + DERIVED)
    assert built(file + ":Stormy", mass=1, wind=0.5).disturbance.radius == 0.5
    for chosen, message in [
        ("", "defines Docking, Stormy: pick one"),
        (":Stormi", "did you mean Stormy"),
        (":Stormy", r"add \+problem.mass="),
    ]:
        with pytest.raises(InputError, match=message):
            built(file + chosen)


def test_each_game_gets_its_own_siblings(tmp_path):
    text = DOCKING.replace("import torch", "import torch\nfrom craft import TIME")
    for time in (3, 4):
        written(tmp_path / str(time), f"TIME = {time}", "craft.py")
        file = written(tmp_path / str(time), text.replace("horizon=2.0", "horizon=TIME"))
        assert built(file).horizon == time


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("import torch", "import torhc", "in <module>, `import torhc`: ModuleNotFoundError"),
        ("import torch", "raise SystemExit(3)", "SystemExit: 3"),
        ("def drift(self, t, x, a, b):", "def drift(self, t, x, a, b)", "expected ':'"),
        ("Box([-1.0], [1.0])", "Box([1.0], [-1.0])", "Box is empty"),
        ("a + b]", "a + c]", "in drift, .*NameError"),
    ],
)
def test_an_exception_shows_the_users_line(tmp_path, old, new, message):
    file = written(tmp_path, DOCKING.replace(old, new))
    with pytest.raises(InputError, match=f"game.py, line {line_of(old)}.*{message}"):
        Equation(built(file))


def test_an_exception_long_after_the_check_shows_the_users_line(tmp_path):
    text = DOCKING.replace("return 0.1\n", "assert x.max() < 100; return 0.1\n")
    equation, t = Equation(built(written(tmp_path, text))), torch.zeros(1)
    assert equation.sigma(t, torch.zeros(1, 2)) == 0.1
    with pytest.raises(InputError, match=f"line {line_of('return 0.1')}, in diffusion"):
        equation.sigma(t, torch.full((1, 2), 1e3))


@pytest.mark.parametrize(
    "text, message",
    [
        ("x = 1", "defines no game"),
        ("from hji_cli import Game\nclass A(Game): pass", "A needs an __init__"),
        ("from hji_cli import Game\nclass A(Game):\n def __init__(self): pass", "calls super"),
        ("\0\1", "game.py"),
    ],
)
def test_a_file_without_a_usable_game_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        built(written(tmp_path, text))
    with pytest.raises(InputError, match="does not exist"):
        built(str(tmp_path / "absent.py"))


@pytest.mark.parametrize(
    "old, new, same",
    [
        ("return 0.1\n", "return 0.10  # calm\n\n", True),
        ("class Docking(Game):", 'class Docking(Game):\n    """New words."""', True),
        ("Bring a craft", "Steer a craft", True),
        ('["position", "velocity"]', "[\n'position',\n'velocity',\n]", True),
        ("import torch", "import torch\nif __name__ == '__main__':\n    print(1)", True),
        ("return 0.1\n", "return 0.11\n", False),
        ("wind: float = 0.2", "wind: float = 0.3", False),
        ("a + b]", "a - b]", False),
        ("x[:, 1:]", "x[:, :1]", False),
    ],
)
def test_the_fingerprint_sees_the_model_and_nothing_else(tmp_path, old, new, same):
    assert old in DOCKING
    edited = written(tmp_path, DOCKING.replace(old, new), "renamed.py")
    assert (fingerprint(edited + ":Docking") == fingerprint(written(tmp_path))) == same


def test_the_fingerprint_follows_siblings_and_data_but_runs_nothing(tmp_path):
    file = written(tmp_path, "from parts import wing\nload('wind.csv')\nraise SystemExit")
    seen = set()
    for folder, name, text in [
        (tmp_path / "parts", "wing.py", "from .flap import SIZE"),
        (tmp_path / "parts", "flap.py", "SIZE = 1"),
        (tmp_path / "parts", "flap.py", "SIZE = 2"),
        (tmp_path, "wind.csv", "1"),
        (tmp_path, "wind.csv", "2"),
    ]:
        written(folder, text, name)
        seen.add(fingerprint(file))
    assert len(seen) == 5
    written(tmp_path, "SIZE = 3", "unrelated.py")
    assert fingerprint(file) in seen
