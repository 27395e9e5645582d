"""The least mean time to leave the unit ball, in any dimension."""

import math

import numpy as np
import torch
from torch import Tensor

from hji_cli.problem.game import Game
from hji_cli.problem.parameters import integer, number, positive
from hji_cli.problem.sets import Ball, Box

MOST_STATES = 200


class Escape(Game):
    """dX = a dt + σ dW with ‖a‖ ≤ speed, and c = 1 until ‖X‖ = 1."""

    def __init__(self, d: int = 2, speed: float = 1.0, sigma: float = 1.0):
        d = integer("problem.d", d, 1, MOST_STATES)
        self.speed = number("problem.speed", speed, lowest=0)
        self.sigma = positive("problem.sigma", sigma)
        super().__init__(
            domain=Box([-1.0] * d, [1.0] * d), horizon=math.inf, control=Ball(d, self.speed)
        )

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return a

    def diffusion(self, t: Tensor, x: Tensor) -> float:
        return self.sigma

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.ones_like(t)

    def exit_set(self, t: Tensor, x: Tensor) -> Tensor:
        return 1 - x.norm(dim=1)

    def exact_value(self, t: Tensor, x: Tensor) -> Tensor:
        """v, (n,) in float64, from the radial equation.

        With κ = 2·speed/σ², −v′(r) = (2r/σ²) ∫₀¹ u^(d−1) exp(−κr(1 − u)) du. Its integral from
        ‖x‖ to 1 is taken by Gauss-Legendre rules in both u and r.
        """
        nodes, weights = (
            torch.from_numpy(part).to(x.device) for part in np.polynomial.legendre.leggauss(96)
        )
        nodes, weights = (nodes + 1) / 2, weights / 2
        start = x.double().norm(dim=1).clamp_max(1)
        kappa, shell = 2 * self.speed / self.sigma**2, weights * nodes ** (x.shape[1] - 1)
        total = torch.zeros_like(start)
        for node, weight in zip(nodes, weights, strict=True):
            r = start + node * (1 - start)
            total += weight * r * (torch.exp(-kappa * r[:, None] * (1 - nodes)) @ shell)
        return 2 / self.sigma**2 * (1 - start) * total
