"""Make the training step fast: with compiled code from the cache, and as a CUDA graph."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from hji_cli.solvers.pinn.build import Build
from hji_cli.solvers.pinn.step import GradientStep

Function = Callable[..., Sequence[Tensor]]
log = logging.getLogger(__name__)

# A signal meant for the run must not end its compiler: the run's last steps would be plain ones,
# and resuming it would lead to other weights. Collecting garbage would take a fifth of its time.
COMPILER = """
import gc, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
gc.disable()
from hji_cli.solvers.pinn.build import main
main()
"""

_compilers: dict[Build, subprocess.Popen[bytes]] = {}  # started, and not yet heard from


def accelerate(
    step: GradientStep, example: Sequence[Tensor], use: bool, build: bool, wait: bool = True
) -> Function:
    """`step`, for inputs shaped like `example`. Its outputs last until the next call.

    With `use`, compiled code is taken from the cache; with `build`, it is first put there.
    Without `wait`, plain steps are taken meanwhile, so that the rounding depends on the clock.
    """
    code = Build.serving(step, example[2])

    def with_what_is_cached() -> Function:
        function = _load(code, step) if use and code.is_cached() else step
        return _as_graph(function, example) if example[0].is_cuda else function

    if not build or code.is_cached() or (compiler := _start_compiler(code)) is None:
        return with_what_is_cached()
    if wait:
        _await_compiler(code)
        return with_what_is_cached()
    function, compiling = with_what_is_cached(), use

    def switching(*inputs: Tensor) -> Sequence[Tensor]:
        nonlocal function, compiling
        if compiling and compiler.poll() is not None:
            _await_compiler(code)
            function, compiling = with_what_is_cached(), False
        return function(*inputs)

    return switching


def compile_ahead(step: GradientStep, example: Sequence[Tensor]) -> None:
    """Begin the build that `accelerate` will want, if it is missing."""
    if example[0].is_cpu and not (code := Build.serving(step, example[2])).is_cached():
        _start_compiler(code)


def _start_compiler(code: Build) -> subprocess.Popen[bytes] | None:
    """In a process of its own, which finishes the build even if this one ends first."""
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    if not shutil.which(name := os.environ.get("CXX", usual)):
        _warn(f"the C++ compiler {name} is not installed")
    elif code not in _compilers:
        log.info("Compiling the training step. Later runs reuse it.")
        try:
            with tempfile.TemporaryFile() as request:
                pickle.dump(code, request)
                request.seek(0)
                _compilers[code] = subprocess.Popen(
                    [sys.executable, "-P", "-c", COMPILER],
                    stdin=request,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                )
        except OSError as error:
            _warn(error)
    return _compilers.get(code)


def _await_compiler(code: Build) -> None:
    if compiler := _compilers.get(code):
        cause = compiler.communicate()[0].decode(errors="replace").strip()
        del _compilers[code]
        if not code.is_cached():
            _warn(cause or f"the compiler ended with status {compiler.returncode}")


def _load(code: Build, step: GradientStep) -> Function:
    try:
        return partial(step, compiled=code.load(step.network))
    except RuntimeError as error:  # such as a temporary directory that may not hold programs
        _warn(error)
        return step


def _warn(cause: object) -> None:
    first_line = str(cause).partition("\n")[0]
    log.warning("The step could not be compiled, so training is slower: %s", first_line)


def _as_graph(function: Function, example: Sequence[Tensor]) -> Function:
    """One launch for all of a step's small kernels.

    A graph records the current device alone: kernels sent to another would run once and never
    be replayed.
    """
    device, slots = example[0].device, [tensor.clone() for tensor in example]
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*slots)
        with torch.cuda.graph(graph, stream=stream):
            outputs = function(*slots)

    def replay(*inputs: Tensor) -> Sequence[Tensor]:
        with torch.cuda.device(device):
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()
        return outputs

    return replay
