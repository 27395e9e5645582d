"""Training on a GPU, and checkpoints that move both ways. Skipped where there is none."""

import json

import pytest
import torch

from hji_cli.cli.train import main
from hji_cli.storage.checkpoint import open_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHORT = ["compile=never", "schedule.iterations=24", "schedule.steps=50", "schedule.batch=512"]


@pytest.mark.parametrize(
    ("keys", "target"),
    [
        ([], 3e-2),
        (["method=direct"], 3e-2),
        (["problem=pubsub", "problem.N=3", "network=factored"], 5e-2),
        (["problem=air3d"], 2e-1),
    ],
)
def test_a_run_on_the_gpu_reaches_its_error(keys, target, tmp_path):
    assert main([*SHORT, *keys, "device=cuda", f"hydra.run.dir={tmp_path}"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["true_error"] < target


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoints_move_between_devices(first, second, tiny, tmp_path):
    assert main([*tiny, f"device={first}", f"hydra.run.dir={tmp_path}"]) == 0
    t, x = torch.linspace(0, 1, 50), torch.linspace(-1, 1, 100).view(50, 2)
    values = [
        open_run(tmp_path, device=device).solution.value(t.to(device), x.to(device)).cpu()
        for device in (first, second)
    ]
    torch.testing.assert_close(*values, rtol=1e-4, atol=1e-4)
    assert main([f"resume={tmp_path}", "train.extend=1", f"device={second}"]) == 0
