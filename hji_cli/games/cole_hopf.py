"""Control in many dimensions whose equation the Cole-Hopf transform turns into the heat one."""

import math

import torch
from torch import Tensor

from hji_cli.problem.game import Game
from hji_cli.problem.parameters import integer, positive
from hji_cli.problem.sets import Box, Reals

MOST_STATES = 10_000


class ColeHopf(Game):
    def __init__(self, d: int = 100, T: float = 1.0):
        d = integer("problem.d", d, 1, MOST_STATES)
        super().__init__(
            domain=Box([-1.0] * d, [1.0] * d), horizon=positive("problem.T", T), control=Reals(d)
        )

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return 2 * a

    def diffusion(self, t: Tensor, x: Tensor) -> float:
        return math.sqrt(2)

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return a.square().sum(1)

    def terminal_cost(self, x: Tensor) -> Tensor:
        return torch.log((1 + x.square().sum(1)) / 2)

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        return -p, p[:, :0]

    def exact_value(self, t: Tensor, x: Tensor) -> Tensor:
        """v = −ln E[2 / (1 + Y)] with Y = ‖x + √2 W‖², (n,) in float64.

        1 / (1 + Y) = ∫₀^∞ exp(−s(1 + Y)) ds, and Y is a noncentral chi-square, whose E exp(−sY)
        is known. In ln s the trapezoidal rule converges geometrically.
        """
        remaining, squared = self.horizon - t.double(), x.double().square().sum(1)
        step, mean = 0.25, torch.zeros_like(squared)
        for node in range(-160, 16):
            s = math.exp(node * step)
            widening = 4 * remaining * s
            exponent = -s * squared / (1 + widening) - x.shape[1] / 2 * widening.log1p()
            mean = mean + step * s * (exponent - s).exp()
        return -torch.log(2 * mean)
