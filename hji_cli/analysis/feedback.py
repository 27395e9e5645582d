"""A solution's feedback as a graph of plain operations: for a control loop, and for export."""

import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from hji_cli.solvers.solution import Solution

Feedback = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


def example_points(solution: Solution, n: int) -> tuple[Tensor, Tensor]:
    """t (n,) and x (n, d), to trace on."""
    equation = solution.equation
    x = equation.domain.sample(n, torch.Generator(equation.device).manual_seed(0))
    return torch.linspace(0, equation.T, n).to(x), x


def record(function: Callable[[Tensor, Tensor], Any], t: Tensor, x: Tensor) -> GraphModule:
    """The function's operations, autograd's among them: for one row if given one, else for any n.

    It raises where the function branches on the data.
    """
    function(t, x)  # what is computed once and kept must not become part of the graph
    if len(t) == 1:
        graph = make_fx(function)(t, x)
    else:
        with mock.patch("builtins.len", _symbolic_len):
            graph = make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(t, x)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def _symbolic_len(value: Any, plain_len: Any = len) -> Any:
    """Python's own len must give an int, so a game's len(x) would fix the batch size."""
    return value.shape[0] if isinstance(value, Tensor) else plain_len(value)


@torch.inference_mode(False)
def single_state_feedback(solution: Solution) -> Feedback:
    """(t (1,), x (1, d)) -> a (1, m), b (1, k), and whether the point is covered (1,).

    On one row nearly all the time goes to Python and autograd, so a recording is replayed in C++.
    """

    def plain(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return *solution.actions(t, x), solution.covers(t, x)

    def replayed(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            return recording(t, x)

    point = example_points(solution, 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(record(plain, *point).eval(), point, check_trace=False)
            recording = torch.jit.freeze(traced, optimize_numerics=False).forward
    except Exception:  # a game may do anything, and the plain way is only slower
        return plain
    return replayed
