"""The training step, and its compilation."""

import torch

from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.compiler import accelerate
from hji_cli.solvers.pinn.step import Step
from hji_cli.solvers.pinn.training import Training
from hji_cli.solvers.settings import NetworkSettings, Settings


def test_the_compiled_step_is_the_plain_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("hji_cli.solvers.pinn.compiler._mkl_is_slow", lambda device: True)
    training = Training(Equation(PubSub()), Settings(network=NetworkSettings(width=48, depth=2)))
    step, generator = Step(training.network, training.optimizer, True), torch.manual_seed(0)
    batch = (torch.randn(shape, generator=generator) for shape in [(256, 1, 4, 5), (256, 6)])
    inputs = training.optimizer_state, training.bases, *batch, torch.tensor([0.0, 0.1])
    compiled = accelerate(step, inputs, use=True, build=True)
    assert compiled is not step
    torch.testing.assert_close(compiled(*inputs), step(*inputs), rtol=1e-4, atol=1e-6)


def test_without_a_compiler_the_plain_step_is_used(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    module = torch.nn.Softplus()
    assert accelerate(module, [torch.ones(64)], use=True, build=True) is module
    assert "could not be compiled" in caplog.text
