"""The actions at one state, fast enough for a control loop."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from hji_cli.solvers.solution import Solution

Feedback = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
CHECKS = 12


@torch.inference_mode(False)
def single_state_feedback(solution: Solution) -> Feedback:
    """(t (1,), x (1, d)) -> a (1, m), b (1, k), and whether the point is covered (1,).

    On one row nearly all the time goes to Python and autograd, so the operations are recorded once
    and replayed. A recording fixes each branch on the data: it is used only if it proves faithful.
    """
    equation = solution.equation

    def plain(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return *solution.actions(t, x), solution.covers(t, x)

    def replayed(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            return recording(t, x)

    x = equation.domain.sample(CHECKS, torch.Generator(equation.device).manual_seed(0))
    t = torch.linspace(0, equation.T, CHECKS).to(x)
    points = list(zip(t.split(1), x.split(1), strict=True))
    expected = [part for point in points for part in plain(*point)]
    module = torch.nn.Module()
    module.forward = plain
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(module.eval(), points[CHECKS // 2], check_trace=False)
            recording = torch.jit.freeze(traced, optimize_numerics=False).forward
        found = [part for point in points for part in replayed(*point)]
    except Exception:  # a game may do anything, and the plain way is only slower
        return plain
    return replayed if all(map(torch.allclose, found, expected)) else plain
