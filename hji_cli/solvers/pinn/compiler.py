"""Run a pure function of tensors fast: compiled once and kept on disk, and as a CUDA graph."""

import hashlib
import logging
import os
import platform
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from hji_cli.cache import cache_directory

Function = Callable[..., Sequence[Tensor]]
log = logging.getLogger(__name__)

# The compiled step is made of these modules.
SOURCES = ("compiler.py", "network.py", "soap.py", "step.py")
IMAGES = 16  # with fewer in a batch, torch keeps a 1×1 convolution from oneDNN


def accelerate(
    module: torch.nn.Module, example: Sequence[Tensor], use: bool, build: bool
) -> Function:
    """`module`, for inputs shaped like `example`. Its outputs last until the next call.

    With `use`, compiled code is taken from the cache; with `build`, it is first put there.
    """
    function: Function = module
    path = _cache_path(module, example)
    if build and not path.exists():
        _compile(module, example, path)
    if use and path.exists():
        # The public loader imports the whole compiler, which takes seconds.
        index = example[0].device.index
        loader = torch._C._aoti.AOTIModelPackageLoader(
            str(path), "model", True, 1, -1 if index is None else index
        )

        def function(*inputs: Tensor) -> Sequence[Tensor]:
            return loader.run(list(inputs))

    return _as_graph(function, example) if example[0].is_cuda else function


def _cache_path(module: torch.nn.Module, example: Sequence[Tensor]) -> Path:
    device = example[0].device
    key = [
        repr(module),
        [(tuple(tensor.shape), tensor.dtype) for tensor in example],
        torch.__version__,
        platform.platform(),
        torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        [Path(__file__).with_name(name).read_bytes() for name in SOURCES],
    ]
    return (
        cache_directory() / "steps" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.pt2"
    )


def _processor() -> object:
    return sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads()


def _compile(module: torch.nn.Module, example: Sequence[Tensor], path: Path) -> None:
    log.info("Compiling the training step for these sizes. Later runs reuse it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.export.export(module, tuple(tensor.clone() for tensor in example))
            if _mkl_is_slow(example[0].device):
                program = program.run_decompositions({torch.ops.aten.matmul.default: _by_onednn})
            built = torch._inductor.aoti_compile_and_package(
                program,
                package_path=os.path.join(scratch, path.name),
                inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
            )
            os.replace(built, path)
    except Exception as error:  # a missing compiler shows up as any of several types
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        log.warning("The step could not be compiled, so training is slower: %s", reason)


def _mkl_is_slow(device: torch.device) -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN is twice as fast."""
    cpu = torch.cpu.get_capabilities()
    amd = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)
    return device.type == "cpu" and amd and torch.backends.mkldnn.is_available()


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    """A jet's large products as 1×1 convolutions, which torch hands to oneDNN."""

    def images(rows: Tensor) -> Tensor:
        return rows.reshape(IMAGES, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)

    def is_large(rows: int, *widths: int) -> bool:
        return rows >= 1024 and rows % IMAGES == 0 and min(widths) >= 48

    if (left.ndim, right.ndim) == (4, 2) and is_large(left.shape[:-1].numel(), *right.shape):
        product = torch.conv2d(images(left), right.T[:, :, None, None])
        return product.permute(0, 2, 3, 1).reshape(*left.shape[:-1], -1)
    if (left.ndim, right.ndim) == (2, 2) and is_large(*right.shape, len(left)):
        shape = right.shape[1], len(left), 1, 1
        return conv2d_weight(images(left.T), shape, images(right))[:, :, 0, 0].T
    return NotImplemented


def _as_graph(function: Function, example: Sequence[Tensor]) -> Function:
    """One launch for all of a step's small kernels."""
    slots = [tensor.clone() for tensor in example]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*slots)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = function(*slots)

    def replay(*inputs: Tensor) -> Sequence[Tensor]:
        torch._foreach_copy_(slots, list(inputs))
        graph.replay()
        return outputs

    return replay
