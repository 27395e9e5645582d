"""Bring a craft to rest at the origin against a wind.

hji-train problem=custom problem.file=examples/docking.py +problem.wind=0.3
"""

import torch

from hji_cli import Ball, Box, Game


class Docking(Game):
    def __init__(self, wind: float = 0.2):
        super().__init__(
            domain=Box([-2.0, -1.0], [2.0, 1.0]),
            horizon=2.0,
            control=Box([-1.0], [1.0]),
            disturbance=Ball(1, radius=wind),
            state_names=["position", "velocity"],
        )

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a + b], dim=1)

    def diffusion(self, t, x):
        return 0.1

    def running_cost(self, t, x, a, b):
        return 0.1 * a[:, 0] ** 2

    def terminal_cost(self, x):
        return (x**2).sum(dim=1)
