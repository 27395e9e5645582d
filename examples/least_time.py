"""Row to a jetty in the least time, across a river that runs fastest in the middle.

hji-train problem=custom problem.file=examples/least_time.py +problem.current=0.5

The value is the time itself: a running cost of 1, paid until the boat enters the exit set.
"""

import math

import torch

from hji_cli import Ball, Box, Game

JETTY = torch.tensor([0.0, 0.8])


class Crossing(Game):
    def __init__(self, current: float = 0.7):
        super().__init__(
            domain=Box([-2.0, -1.0], [2.0, 1.0]),
            horizon=math.inf,
            control=Ball(2),  # the velocity through the water
            state_names=["downstream", "across"],
        )
        self.current = current

    def drift(self, t, x, a, b):
        flow = self.current * torch.exp(-2 * x[:, 1] ** 2)
        return a + torch.stack([flow, 0 * flow], dim=1)

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return (x - JETTY).norm(dim=1) - 0.15
