import subprocess
import sys

import numpy as np
import pytest
import torch

import hji_cli
from hji_cli.cli.evaluate import main
from hji_cli.storage.guard import Kind, guard

# A numerical minimax, an angle, a norm, and len(x), which would fix the batch size.
GAME = """
import torch
from hji_cli import Ball, Box, Game

class Rover(Game):
    def __init__(self):
        super().__init__(
            domain=Box([-1.0, -torch.pi], [1.0, torch.pi]), horizon=0.5, periodic=[1],
            control=Box([-2.0], [2.0]), disturbance=Ball(1, radius=0.1),
        )

    def drift(self, t, x, a, b):
        return torch.cat([a.cos() + b, a.sin()], 1) + torch.ones(len(x), 2) / 10

    def diffusion(self, t, x):
        return 0.2

    def terminal_cost(self, x):
        return torch.stack([x[:, 0], 2 + x[:, 1].cos()], 1).norm(dim=1)
"""

WITHOUT_HJI = """
import sys, torch
sys.modules["hji_cli"] = None  # importing it now fails
for name in sys.argv[1:]:
    controller = torch.export.load(name + ".pt2").module()
    t, x, a = torch.load(name + ".pt")
    for n in (1, 2, len(t)):
        torch.testing.assert_close(controller(t[:n], x[:n]), a[:n], atol=2e-3, rtol=0)
"""


def test_controllers_run_without_the_package_at_any_batch_size(trained, tmp_path):
    game = tmp_path / "rover.py"
    game.write_text(GAME)
    runs = {
        "factored": (trained("problem=pubsub", "problem.N=2", "network=factored"), None),
        "mixed": (trained("problem=pubsub", "problem.N=2", "network=mixed"), None),
        "grid": (trained("method=grid", "grid.nodes=24"), None),
        "own": (trained("problem=custom", f"problem.file={game}"), game),
    }
    for name, (run, file) in runs.items():
        assert (
            main([f"checkpoint={run}", f"game={file or 'null'}", f"export={tmp_path / name}.pt2"])
            == 0
        )
        solution = hji_cli.load(run, file)
        x = solution.game.domain.sample(100, torch.Generator().manual_seed(1))
        t = torch.linspace(0, solution.game.horizon, len(x))
        torch.save((t, x, solution.control(t, x)), tmp_path / f"{name}.pt")
    game.unlink()
    subprocess.run([sys.executable, "-c", WITHOUT_HJI, *runs], cwd=tmp_path, check=True)


IN_ONNXRUNTIME = """
import sys
sys.modules["torch"] = None
import numpy as np, onnxruntime
for name in sys.argv[1:]:
    session, known = onnxruntime.InferenceSession(name + ".onnx"), np.load(name + ".npz")
    assert [o.name for o in session.get_outputs()] == ["value", "gradient", "control", "covered"]
    for n in (1, 2, len(known["t"])):
        answers = session.run(None, {"t": known["t"][:n], "x": known["x"][:n]})
        for output, answer in zip(session.get_outputs(), answers):
            np.testing.assert_allclose(1.0 * answer, known[output.name][:n], 1e-3, 2e-3)
"""


def test_onnx_models_run_without_torch(trained, tmp_path):
    runs = {"network": trained("problem=lq"), "grid": trained("method=grid", "grid.nodes=24")}
    for name, run in runs.items():
        result = hji_cli.load(run, extrapolate=True)
        result.export(tmp_path / f"{name}.onnx")
        assert guard(tmp_path / f"{name}.onnx", Kind.ONNX)
        t, x = np.linspace(0, 1, 50, dtype="f4"), result.sample(50).numpy()
        x[-1, 0] = 100
        answers = {key: getattr(result, key)(t, x) for key in ("value", "gradient", "control")}
        np.savez(tmp_path / name, t=t, x=x, covered=result.covers(t, x), **answers)
    subprocess.run([sys.executable, "-c", IN_ONNXRUNTIME, *runs], cwd=tmp_path, check=True)


class Zone(hji_cli.Game):
    """In a ball round CENTRE that no probe finds, thrust costs more."""

    CENTRE = (-0.6, 0.7, 0.1)

    def __init__(self, power=2, radius=0.005):
        cube = hji_cli.Box([-1.0] * 3, [1.0] * 3)
        super().__init__(domain=cube, horizon=1, control=cube)
        self.power, self.radius = power, radius

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return 0.2

    def running_cost(self, t, x, a, b):
        inside = (x - torch.tensor(self.CENTRE)).norm(dim=1) < self.radius
        return torch.where(inside, 20 * (a**self.power).sum(1), (a**2).sum(1))

    def terminal_cost(self, x):
        return (x**2).sum(1)


def solved(game):
    sizes = {"schedule": {"iterations": 1, "steps": 1}, "network": {"width": 8, "depth": 2}}
    return hji_cli.solve(game, compile="never", estimate=False, **sizes)


def test_one_state_a_batch_and_the_export_agree_in_a_small_zone(tmp_path):
    result, t, x = solved(Zone()), torch.zeros(2), torch.tensor([Zone.CENTRE, (0.1, 0.2, 0.3)])
    expected = -result.gradient(t, x) / torch.tensor([[40], [2]])
    result.export(tmp_path / "zone.pt2")
    assert guard(tmp_path / "zone.pt2", Kind.CONTROLLER)
    exported = torch.export.load(tmp_path / "zone.pt2").module()
    one_by_one = torch.stack([result.control(0, state) for state in x])
    for found in (one_by_one, result.control(t, x), exported(t, x)):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_an_export_is_never_silently_wrong_where_no_closed_form_holds(tmp_path):
    result, t, x = solved(Zone(power=4)), torch.zeros(1), torch.tensor([Zone.CENTRE])
    slope = result.gradient(t, x)
    expected = -slope.sign() * (slope.abs() / 80) ** (1 / 3)
    torch.testing.assert_close(result.control(t, x), expected, atol=5e-3, rtol=0)
    result.export(tmp_path / "zone.pt2")
    with pytest.raises(RuntimeError, match="another form at this state"):
        torch.export.load(tmp_path / "zone.pt2").module()(t, x)
    with pytest.raises(hji_cli.InputError, match=r"at t=.*x0=-0\.[56].* another form"):
        solved(Zone(power=4, radius=0.07)).export(tmp_path / "refused.pt2")


def test_a_game_that_branches_on_its_data_is_refused_for_export_but_still_controls(
    trained, tmp_path, capsys
):
    game = tmp_path / "branching.py"
    branch = "        if x.isnan().any():\n            raise ValueError\n        return torch.stack"
    game.write_text(
        GAME.replace("a.cos()", "a")
        .replace("a.sin()", "a")
        .replace("        return torch.stack", branch)
    )
    run = trained("problem=custom", f"problem.file={game}")
    assert main([f"checkpoint={run}", f"game={game}", f"export={tmp_path}/c.pt2"]) == 2
    assert "torch.where" in capsys.readouterr().err
    solution = hji_cli.load(run, game)
    assert solution.control(0, [0.5, 1]) == pytest.approx(solution.control(0, [[0.5, 1]] * 2)[0])


@pytest.mark.parametrize(
    ("keys", "shape", "state"),
    [
        ([], (2, 5, 5, 5), [-0.25, 0.5, 0.5]),
        (["slice=[x2,0]", "at.x1=0.2"], (2, 5, 5), [0.5, 0.2, -0.25]),
    ],
)
def test_a_value_grid_holds_the_value_at_its_nodes(trained, tmp_path, keys, shape, state):
    run, file = trained("problem=pubsub"), tmp_path / "value.npz"
    assert main([f"checkpoint={run}", f"export={file}", "nodes=5", "times=[0,0.3]", *keys]) == 0
    grid = np.load(file)
    assert grid["value"].shape == shape and grid["t"].tolist() == [0, 0.3]
    assert grid["axes"][0].tolist() == [-0.5, -0.25, 0, 0.25, 0.5]
    assert grid["value"][1, 1].flat[-1] == pytest.approx(hji_cli.load(run).value(0.3, state), 1e-5)
