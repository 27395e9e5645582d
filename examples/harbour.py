"""A reach-avoid tube: from where can a boat reach its berth, round a rock, in any current?

The value is negative at the starts from which it can.

hji-train problem=custom problem.file=examples/harbour.py
"""

import torch

from hji_cli import Ball, Box, Game

BERTH = torch.tensor([1.0, 0.0])


class Harbour(Game):
    def __init__(self, speed: float = 1.0, current: float = 0.3):
        super().__init__(
            domain=Box([-2.0, -2.0], [2.0, 2.0]),
            horizon=2.5,
            control=Ball(2, radius=speed),
            disturbance=Ball(2, radius=current),
            state_names=["east", "north"],
        )

    def drift(self, t, x, a, b):
        return a + b

    def target(self, t, x):
        return (x - BERTH).norm(dim=1) - 0.3

    def obstacle(self, t, x):
        return x.norm(dim=1) - 0.5
