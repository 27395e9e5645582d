"""The compiled loss and gradient: what one build serves, where it is kept, and how it is made."""

import hashlib
import os
import pickle
import platform
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from hji_cli.cache import cache_directory
from hji_cli.solvers.pinn.mixed import MixedNetwork
from hji_cli.solvers.pinn.network import Layers, Network
from hji_cli.solvers.pinn.soap import Soap
from hji_cli.solvers.pinn.step import GradientStep, LossAndGradient

SOURCES = ("build.py", "mixed.py", "network.py", "step.py")  # a change outdates every build

# On a CPU the sizes are variables, and every build is traced at these. Code tuned to the sizes of
# whichever run came first could round differently, and a seed would not repeat its result.
POINTS, BLOCKS, FEATURES, WIDTH = 512, 3, 16, 64

COMPILER_OPTIONS = {
    "aot_inductor.compile_wrapper_opt_level": "O0",  # the wrapper only calls the kernels
    "aot_inductor.precompile_headers": False,  # they would be used once
    "pattern_matcher": False,  # nothing here matches
    "cpp.vec_isa_ok": True,  # skips 10 s of trial compilations; a failure falls back anyway
}


@dataclass(frozen=True)
class Build:
    """Equal builds have the same code."""

    step: GradientStep
    jet_shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    threads: int

    @classmethod
    def serving(cls, step: GradientStep, jet: Tensor) -> Self:
        network, (points, blocks, rows, _) = step.network, jet.shape
        if jet.is_cpu and points > 1:  # the compiler takes a size of 1 as fixed
            points = POINTS
        if jet.is_cpu and not isinstance(network, MixedNetwork):
            typical = (FEATURES, *[WIDTH] * (len(network.widths) - 1))
            widths = tuple(n if n == 1 else t for n, t in zip(network.widths, typical, strict=True))
            blocks = blocks if blocks == 1 or any(network.kinds) else BLOCKS
            kinds = network.kinds if any(network.kinds) else (0,) * blocks
            network = Network(widths, network.activation, kinds)
        step = GradientStep(network, Soap(()), step.robust)
        shape = (points, blocks, rows, network.widths[0])
        return cls(step, shape, jet.dtype, jet.device, torch.get_num_threads())

    @cached_property
    def path(self) -> Path:
        key = [
            self,
            torch.__version__,
            platform.platform(),
            sorted(torch.cpu.get_capabilities().items()),  # a GPU's build holds host code too
            torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None,
            [Path(__file__).with_name(name).read_bytes() for name in SOURCES],
        ]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return cache_directory() / "steps" / f"{digest[:24]}.pt2"

    def is_cached(self) -> bool:
        """Whether its archive is there, with every checksum right."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return bool(archive.namelist()) and archive.testzip() is None
        except Exception:  # damage shows up as any of several types
            return False

    def load(self, network: Network) -> LossAndGradient:
        """The cached code, for a network that this build serves."""
        run = _open(self.path, self.device)

        def loss_and_gradient(
            layers: Layers, jet: Tensor, coefficients: Tensor, knee: Tensor
        ) -> tuple[Tensor, list[Tensor]]:
            assert jet.shape[2] == self.jet_shape[2]  # compiled code does not check its inputs
            with network.products(jet):
                loss, *gradients = run([*layers, jet.contiguous(), coefficients.contiguous(), knee])
            return loss, gradients

        return loss_and_gradient

    def make(self) -> None:
        """Compile into the cache. This sets the process's threads and environment."""
        torch.set_num_threads(self.threads)
        shapes = [*self.step.network.shapes, self.jet_shape, (self.jet_shape[0], 6), ()]
        example = [torch.zeros(shape, dtype=self.dtype, device=self.device) for shape in shapes]
        points = torch.export.Dim.AUTO if self.device.type == "cpu" else None
        size = None if isinstance(self.step.network, MixedNetwork) else points
        blocks = None if any(self.step.network.kinds) else size
        layers = [{1: size, 2: size}] * len(self.step.network.shapes)
        variables = [*layers, {0: points, 1: blocks, 3: size}, {0: points}, None]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
            module = _LossAndGradient(self.step)
            program = torch.export.export(module, (example,), dynamic_shapes=(variables,))
            built = torch._inductor.aoti_compile_and_package(
                program,
                package_path=os.path.join(scratch, self.path.name),
                inductor_configs=dict(COMPILER_OPTIONS),
            )
            os.replace(built, self.path)


class _LossAndGradient(torch.nn.Module):
    def __init__(self, step: GradientStep):
        super().__init__()
        self.step = step

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        loss, gradients = self.step.loss_and_gradient(inputs[:-3], *inputs[-3:])
        return [loss, *gradients]


def _open(path: Path, device: torch.device) -> Callable[[list[Tensor]], list[Tensor]]:
    """torch's documented loader imports the whole compiler, which takes seconds."""
    index = -1 if device.index is None else device.index
    try:
        return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index).run
    except AttributeError, TypeError:
        from torch._inductor import aoti_load_package

        return aoti_load_package(str(path), run_single_threaded=True, device_index=index)


def main() -> None:
    """The compiling process: a pickled `Build` comes in, and the cause of any failure goes out."""
    try:
        pickle.load(sys.stdin.buffer).make()
    except Exception as error:  # a missing compiler shows up as any of several types
        print((str(error).strip().splitlines() or [type(error).__name__])[0])
