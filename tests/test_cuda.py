"""The rules of a CUDA graph, which need no GPU, and training on a GPU where there is one."""

import json
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from test_step import step_and_inputs
from torch.overrides import TorchFunctionMode

from hji_cli.cli.train import main
from hji_cli.solvers.pinn.build import Build
from hji_cli.solvers.pinn.compiler import _as_graph
from hji_cli.storage.checkpoint import open_run

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHORT = ["compile=never", "schedule.iterations=24", "schedule.steps=50", "schedule.batch=512"]


class HostWatch(TorchFunctionMode):
    """Notes each call that would send the host's data to the device."""

    def __init__(self):
        super().__init__()
        self.copies = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.__name__
        index = args[1] if name == "__getitem__" else ()
        parts = index if isinstance(index, tuple) else (index,)
        if (
            name in ("tensor", "as_tensor", "asarray", "new_tensor")
            or any(isinstance(part, list) for part in parts)
            or any(isinstance(each, torch.Tensor) and each.is_cpu for each in (result, *args))
        ):
            self.copies.append(name)
        return result


@pytest.mark.parametrize("kinds", [(0,), (0, 0), (0, 1, 0)])
def test_a_step_neither_copies_from_the_host_nor_reads_from_the_device(kinds):
    step, inputs = step_and_inputs((3, 4, 4, 4, 1), kinds, points=8)
    inputs = [tensor.to("meta") for tensor in inputs]  # these have no values to read
    with HostWatch() as watch:
        state, _ = step(*inputs)
        assert watch.copies == []
        state[[0, 1]], state.new_tensor([0, 1])
    assert watch.copies == ["__getitem__", "new_tensor"]


def test_a_graph_is_captured_and_replayed_on_the_device_of_its_inputs(monkeypatch):
    current, seen = ["the first GPU"], {}

    @contextmanager
    def select(device):
        current.append(device)
        yield
        current.pop()

    def noting(name, result=None):
        return lambda *_, **__: seen.setdefault(name, set()).add(current[-1]) or result

    fakes = {
        "device": select,
        "Stream": noting("stream", Mock()),
        "current_stream": noting("current stream"),
        "stream": noting("warm-up", nullcontext()),
        "graph": noting("capture", nullcontext()),
        "CUDAGraph": lambda: Mock(replay=noting("replay")),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    example = torch.zeros(2)
    (slot,) = _as_graph(lambda x: [x], [example])(torch.ones(2))
    assert slot.tolist() == [1, 1] and example.tolist() == [0, 0]
    assert list(seen.values()) == [{example.device}] * 5


def test_a_build_for_a_gpu_belongs_to_that_gpu_and_to_the_hosts_processor(monkeypatch):
    step, inputs = step_and_inputs()
    build, paths = Build.serving(step, inputs[2]), set()
    for gpu, cpu in [("A", "C"), ("B", "C"), ("A", "D")]:
        monkeypatch.setattr(torch.cuda, "get_device_name", Mock(return_value=gpu))
        monkeypatch.setattr(torch.cpu, "get_capabilities", Mock(return_value={"cpu_name": cpu}))
        paths.add(replace(build, device=torch.device("cuda:1")).path)
    assert len(paths) == 3


@needs_gpu
@pytest.mark.parametrize(
    ("keys", "target"),
    [
        ([], 3e-2),
        (["method=direct"], 3e-2),
        (["problem=pubsub", "problem.N=3", "network=factored"], 5e-2),
        (["problem=air3d"], 5e-2),
    ],
)
def test_a_run_on_the_gpu_reaches_its_error(keys, target, tmp_path):
    assert main([*SHORT, *keys, "device=cuda", f"hydra.run.dir={tmp_path}"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["true_error"] < target


@needs_gpu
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
