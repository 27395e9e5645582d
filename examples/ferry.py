"""Zermelo's problem: a ferry of fixed speed picks its heading to cross a river to a pier.

The heading enters through cos and sin, so its minimax is found numerically.

hji-train problem=custom problem.file=examples/ferry.py
"""

import math

import torch

from hji_cli import Ball, Box, Game


class Ferry(Game):
    def __init__(self, speed: float = 1.0, stream: float = 0.6, wind: float = 0.2):
        super().__init__(
            domain=Box([-1.0, -1.0], [1.0, 1.0]),
            horizon=1.0,
            control=Box([-math.pi], [math.pi]),
            disturbance=Ball(2, radius=wind),
            state_names=["along", "across"],
        )
        self.speed, self.stream = speed, stream
        self.pier = torch.tensor([0.0, 0.8])

    def drift(self, t, x, a, b):
        heading, across = a[:, 0], x[:, 1]
        stream = self.stream * torch.exp(-2 * across**2)  # fastest in the middle
        velocity = [self.speed * torch.cos(heading) + stream, self.speed * torch.sin(heading)]
        return torch.stack(velocity, dim=1) + b

    def diffusion(self, t, x):
        return 0.15

    def terminal_cost(self, x):
        return ((x - self.pier) ** 2).sum(dim=1)
