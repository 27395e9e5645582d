"""One step along a path of the game."""

import torch
from torch import Tensor

from hji_cli.games.equation import Equation
from hji_cli.solvers.noise import Noise


def euler_step(
    equation: Equation,
    t: Tensor,
    x: Tensor,
    f: Tensor,
    dt: float | Tensor,
    generator: torch.Generator | None,
    added: Tensor | None = None,
) -> Tensor:
    """X(t + dt), (n, d), under the drift f, the game's noise and `added` noise in each state.

    `dt` is a number or (n,).
    """
    dt = dt[:, None] if isinstance(dt, Tensor) else dt
    increment = Noise.of(equation, t, x, added).increment(generator)
    return equation.wrap(x + f * dt + increment * dt**0.5)
