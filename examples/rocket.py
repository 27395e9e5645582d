"""A reach tube of six states: from where can a rocket come down on its pad within a second?

The numbers are those of DeepReach's test (Bansal and Tomlin), in metres, seconds and radians.

hji-train problem=custom problem.file=examples/rocket.py
"""

import math

import torch

from hji_cli import Ball, Box, Game, Slice

GRAVITY = 9.81
PAD = 20.0  # its half-width, and the height below which the rocket has landed


class Rocket(Game):
    def __init__(self, thrust: float = 250.0):
        super().__init__(
            domain=Box([-150, 10, -math.pi, -200, -200, -10], [150, 150, math.pi, 200, 200, 10]),
            horizon=1.0,
            control=Ball(2, radius=thrust),  # acceleration across the rocket's axis, and along it
            state_names=["range", "height", "tilt", "range_rate", "climb", "spin"],
            periodic=[2],
            slices=[Slice(0, 1), Slice(1, 4)],
        )

    def drift(self, t, x, a, b):
        tilt, across, along = x[:, 2], a[:, 0], a[:, 1]
        accelerations = [
            across * tilt.cos() - along * tilt.sin(),
            across * tilt.sin() + along * tilt.cos() - GRAVITY,
            0.3 * across,
        ]
        return torch.cat([x[:, 3:], torch.stack(accelerations, dim=1)], dim=1)

    def target(self, t, x):
        return (torch.maximum(x[:, 0].abs(), x[:, 1]) - PAD) / 150
