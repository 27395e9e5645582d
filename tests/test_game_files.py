import json
from pathlib import Path

import pytest
import torch
from made_games import made, squares

from hji_cli import Ball, Box, InputError
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.games.signature import model_differences, model_signature
from hji_cli.games.source import fingerprint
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


def signature_of(game):
    return json.loads(json.dumps(model_signature(Equation(game))))


def test_data_and_random_weights_are_part_of_the_model(tmp_path):
    reads = "float((Path(__file__).parent / 'data' / ('noise' + '.dat')).read_text())"
    file = written(
        tmp_path,
        "from pathlib import Path\n" + DOCKING.replace("return 0.1\n", f"return {reads}\n"),
    )
    written(tmp_path / "data", "0.1", "noise.dat")
    signature = signature_of(built(file))
    assert model_differences(signature, built(file)) == []
    written(tmp_path / "data", "0.1001", "noise.dat")
    assert model_differences(signature, built(file)) == ["diffusion"]

    first, second = (torch.nn.Linear(2, 2) for _ in range(2))
    signature = signature_of(made(drift=lambda t, x, a, b: a + first(x)))
    assert model_differences(signature, made(drift=lambda t, x, a, b: a + second(x))) == ["drift"]


def pulsed(start=0.3, depth=1.0, offset=1e6, gain=1.0, control=Box([-100] * 2, [100] * 2), **more):  # noqa: B008
    return made(
        control,
        running_cost=lambda t, x, a, b: squares(a) ** 2 + gain * ((t > start) & (t < 0.303)),
        terminal_cost=lambda x: offset + x[:, 0] - depth * ((x - 0.3).norm(dim=1) < 0.003),
        **more,
    )


@pytest.mark.parametrize(
    "change, parts",
    [
        ({"gain": 1 + 1e-7, "offset": 1e6 + 1e-9}, []),
        ({"options": {"state_names": ["u", "v"]}}, []),
        ({"start": 0.301}, ["running_cost"]),
        ({"depth": 1.1}, ["terminal_cost"]),
        ({"offset": 1.001e6}, ["terminal_cost"]),
        ({"diffusion": lambda t, x: 0.1}, ["diffusion"]),
        ({"control": Ball(2, 100)}, ["control"]),
        ({"control": Box([-100] * 2, [100, 101])}, ["control"]),
        ({"options": {"horizon": 1.001, "domain": Box([-1, -1], [1, 2])}}, ["domain", "horizon"]),
    ],
)
def test_the_signature_names_what_differs_beyond_rounding(change, parts):
    assert model_differences(signature_of(pulsed()), pulsed(**change)) == parts


def test_a_stored_signature_keeps_matching():
    stored = json.loads((Path(__file__).parent / "data" / "signature.json").read_text())
    assert model_differences(stored, pulsed(options={"discount": 0.1})) == []
    assert model_differences(stored, pulsed()) == ["discount"]
