import subprocess
import sys

import numpy as np
import pytest
import torch

import hji_cli
from hji_cli.cli.evaluate import main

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
