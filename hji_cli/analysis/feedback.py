"""A solution's feedback, recorded: for one state in a control loop, and for export."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.analysis.recording import record
from hji_cli.analysis.replay import Replay
from hji_cli.problem.equation import Equation
from hji_cli.problem.minimax.automatic import traced_checks

Feedback = Callable[..., Sequence[Tensor]]  # of t (n,), x (n, d) and perhaps more


def example_points(equation: Equation, n: int) -> tuple[Tensor, Tensor]:
    """t (n,) and x (n, d), all over the domain."""
    x = equation.sample(n, torch.Generator(equation.device).manual_seed(0))
    return torch.linspace(0, equation.T, n).to(x), x


def with_check(feedback: Feedback) -> Feedback:
    """Adds a last result (n,): where a recording is right, the minimax's check having held."""

    def checked(t: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        with traced_checks() as checks:
            results = feedback(t, *rest)
        return *results, reduce(operator.and_, checks or [torch.ones_like(t, dtype=torch.bool)])

    return checked


class SingleState:
    """`feedback` on NumPy arrays of one row: replayed wherever that gives the same, else called."""

    @torch.inference_mode(False)
    def __init__(self, feedback: Feedback, *examples: Tensor):
        self._feedback, self._like = feedback, examples[0]
        self.replay: Replay | None = None
        if self._like.is_cpu:
            with suppress(Exception):  # a game may do anything, and calling it is only slower
                self.replay = Replay(record(with_check(feedback), *examples), *examples)

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        if self.replay:
            try:
                *results, is_right = self.replay(*arguments)
                if is_right[0]:
                    return results
            except ValueError, IndexError, RuntimeError:  # as a game's x[mask] changes shape
                pass
        tensors = (self._like.new_tensor(argument) for argument in arguments)
        return [result.cpu().numpy() for result in self._feedback(*tensors)]
