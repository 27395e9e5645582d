"""The training step, and its compilation."""

import os
import shutil
import signal
import zipfile

import pytest
import torch

from hji_cli.solvers.pinn import compiler
from hji_cli.solvers.pinn.build import Build
from hji_cli.solvers.pinn.compiler import accelerate
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.soap import Soap
from hji_cli.solvers.pinn.step import GradientStep


def step_and_inputs(widths=(5, 48, 48, 1), kinds=(0,), points=256, rows=4, rate=0.0, **options):
    generator = torch.Generator().manual_seed(0)
    network = Network(widths, options.pop("activation", "silu"), kinds)
    optimizer = Soap(tuple(network.shapes))
    state = optimizer.start(network.initial_layers(generator, True))
    shapes = [(points, len(kinds), rows, widths[0]), (points, 6)]
    jet, coefficients = (torch.randn(shape, generator=generator) for shape in shapes)
    coefficients[:, 4:] += torch.tensor([-2.0, 2.0])
    inputs = (*state, jet, coefficients, torch.tensor([rate, 0.1]))
    return GradientStep(network, optimizer, True, **options), inputs


def gradient(step, inputs):
    layers = step.optimizer.weights(inputs[0])
    gradients = step.loss_and_gradient(layers, *inputs[2:4], inputs[4][1])[1]
    return torch.cat([part.flatten() for part in gradients])


@pytest.mark.parametrize("activation", ["silu", "sine"])
@pytest.mark.parametrize("kinds", [(0,), (0, 0, 0), (1, 0, 1)])
@pytest.mark.parametrize("rows", [2, 5])
def test_the_gradient_is_that_of_the_loss(activation, kinds, rows):
    step, inputs = step_and_inputs((3, 6, 7, 1), kinds, 9, rows, activation=activation)
    state, _, *system, numbers = (tensor.double() for tensor in inputs)
    layers = [layer.clone().requires_grad_() for layer in step.optimizer.weights(state)]
    expected = torch.autograd.grad(step.loss_and_gradient(layers, *system, numbers[1])[0], layers)
    found = step.loss_and_gradient(step.optimizer.weights(state), *system, numbers[1])[1]
    torch.testing.assert_close(found, list(expected))


def test_a_step_leaves_its_inputs_alone():
    step, inputs = step_and_inputs(rate=0.01)
    before = [tensor.clone() for tensor in inputs]
    assert not step(*inputs)[0].equal(inputs[0])
    assert all(map(torch.equal, inputs, before, strict=True))


@pytest.mark.parametrize("kinds", [1, 2])
def test_soap_moves_each_layer_of_a_stack_as_it_would_alone(kinds):
    generator = torch.Generator().manual_seed(0)
    shapes = ((kinds, 3, 4), *[(kinds, 5, 4)] * 3, (kinds, 5, 1))
    first, *gradients = (
        [torch.randn(shape, generator=generator).double() for shape in shapes] for _ in range(12)
    )

    def train(layers):
        optimizer = Soap(shapes[layers])
        state, bases = optimizer.start(first[layers])
        for index, each in enumerate(gradients):
            state = optimizer.update(state, bases, each[layers], torch.tensor(0.1))
            if index == 7:
                optimizer.refresh(state, bases)
        return state

    alone = [train(slice(index, index + 1)) for index in range(len(shapes))]
    torch.testing.assert_close(train(slice(None)), torch.cat(alone))


def test_large_products_keep_their_precision_and_torch_its_settings():
    step, inputs = step_and_inputs(points=512)
    before = torch.backends.mkldnn.matmul.fp32_precision
    exact = gradient(step, [tensor.double() for tensor in inputs])
    assert (gradient(step, inputs) - exact).norm() < 1e-5 * exact.norm()
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The one real compilation."""
    step, inputs = step_and_inputs()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        assert accelerate(step, inputs, use=True, build=True) is not step
        return Build.serving(step, inputs[2]).path


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The place of that build in an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_compilers", {})
    step, inputs = step_and_inputs()
    path = Build.serving(step, inputs[2]).path
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def release(archive, path, monkeypatch):
    """Stands in for the compiler, which copies the archive once this function has been called."""
    gate = path.with_name("gate")
    preamble = compiler.COMPILER.partition("from hji_cli")[0]
    monkeypatch.setattr(
        compiler,
        "COMPILER",
        f"{preamble}import os, shutil, time\nprint(flush=True)\n"
        f"while not os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
        f"shutil.copy({str(archive)!r}, {str(path)!r})",
    )
    yield gate.touch
    gate.touch()


def assert_compiled_and_right(function, step, inputs):
    assert function is not step
    torch.testing.assert_close(function(*inputs), step(*inputs), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("widths", "points"), [((5, 48, 48, 1), 256), ((2, 3, 21, 1), 2), ((70, 130, 64, 1), 5001)]
)
def test_one_build_is_the_plain_step_at_any_size(widths, points, archive, path):
    shutil.copy(archive, path)
    step, inputs = step_and_inputs(widths, points=points)
    assert_compiled_and_right(accelerate(step, inputs, use=True, build=False), step, inputs)
    assert accelerate(step, inputs, use=False, build=False) is step


def test_what_is_fixed_in_the_code_has_a_build_of_its_own():
    changes = [
        {},
        {"rows": 2},
        {"points": 1},
        {"widths": (1, 48, 48, 1)},
        {"widths": (5, 48, 1)},
        {"kinds": (0, 0)},
        {"kinds": (0, 1)},
        {"kinds": (1, 0)},
        {"activation": "sine"},
    ]
    cases = [step_and_inputs(**change) for change in changes]
    assert len({Build.serving(step, inputs[2]).path for step, inputs in cases}) == len(changes)


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed code", "zeroed index"])
def test_a_damaged_build_is_never_run_and_is_made_again(damage, archive, path, release):
    data, zeros = archive.read_bytes(), bytes(4096)
    code = max(zipfile.ZipFile(archive).infolist(), key=lambda member: member.file_size)
    middle = code.header_offset + code.file_size // 2
    damaged = {
        "empty": b"",
        "truncated": data[:middle],
        "zeroed code": data[:middle] + zeros + data[middle + 4096 :],
        "zeroed index": data[:-600] + zeros[:400] + data[-200:],
    }
    path.write_bytes(damaged[damage])
    step, inputs = step_and_inputs()
    assert accelerate(step, inputs, use=True, build=False) is step
    release()
    assert_compiled_and_right(accelerate(step, inputs, use=True, build=True), step, inputs)


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_plain_steps_are_taken_until_the_compiler_ends(release, monkeypatch):
    step, inputs = step_and_inputs()
    function = accelerate(step, inputs, use=True, build=True, wait=False)
    expected = step(*inputs)
    assert function(*inputs)[0].equal(expected[0])
    (process,) = compiler._compilers.values()
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    release()
    assert process.wait() == 0
    monkeypatch.delattr(GradientStep, "loss_and_gradient")
    torch.testing.assert_close(function(*inputs), expected, rtol=1e-4, atol=1e-6)


def test_the_documented_loader_stands_in_for_the_quick_one(archive, path, monkeypatch):
    shutil.copy(archive, path)
    loader = torch._C._aoti.AOTIModelPackageLoader

    def changed(*_):
        monkeypatch.setattr(torch._C._aoti, "AOTIModelPackageLoader", loader)
        raise TypeError

    monkeypatch.setattr(torch._C._aoti, "AOTIModelPackageLoader", changed)
    step, inputs = step_and_inputs()
    assert_compiled_and_right(accelerate(step, inputs, use=True, build=False), step, inputs)


def test_without_a_compiler_the_plain_step_is_used(path, monkeypatch, caplog):
    monkeypatch.setenv("CXX", str(path.with_name("no-compiler")))
    step, inputs = step_and_inputs((2, 2, 1), rows=2)
    assert accelerate(step, inputs, use=True, build=True) is step
    assert "could not be compiled" in caplog.text and "C++ compiler" in caplog.text


def test_a_failed_compilation_names_its_cause(path, caplog):
    path.parent.rmdir()
    path.parent.touch()  # so that nothing can be written under it
    step, inputs = step_and_inputs()
    assert accelerate(step, inputs, use=True, build=True) is step
    assert "could not be compiled" in caplog.text and "exists" in caplog.text
