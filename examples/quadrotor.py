"""Hold a planar quadrotor at a point, in gusts and turbulence. SI units.

The control is each rotor's thrust. The disturbance is the wind's velocity, which acts through
drag. Turbulence shakes the three velocities and leaves the positions smooth, so σ is 6×3.

hji-train problem=custom problem.file=examples/quadrotor.py +problem.gust=4
"""

import torch

from hji_cli import Ball, Box, Game, Slice

GRAVITY = 9.81


class Quadrotor(Game):
    def __init__(
        self,
        mass: float = 1.0,  # kg
        arm: float = 0.2,  # m, from the centre to each rotor
        inertia: float = 0.04,  # kg m²
        drag: float = 0.3,  # N per m/s of airspeed
        gust: float = 3.0,  # m/s
        turbulence: float = 0.2,  # m/s and rad/s, per √s
    ):
        self.mass, self.arm, self.inertia, self.drag = mass, arm, inertia, drag
        self.hover = mass * GRAVITY / 2
        self.sigma = turbulence * torch.cat([torch.zeros(3, 3), torch.eye(3)])
        self.weights = torch.tensor([1.0, 1.0, 0.5, 0.2, 0.2, 0.02])
        super().__init__(
            domain=Box([-1.0, -1.0, -0.5, -1.0, -1.0, -2.0], [1.0, 1.0, 0.5, 1.0, 1.0, 2.0]),
            horizon=1.0,
            control=Box([0.0, 0.0], [1.8 * self.hover] * 2),
            disturbance=Ball(2, radius=gust),
            state_names=["x", "z", "pitch", "vx", "vz", "pitch_rate"],
            slices=[Slice(0, 1), Slice(0, 3)],
        )

    def drift(self, t, x, a, b):
        pitch, velocity = x[:, 2], x[:, 3:5]
        thrust, torque = a.sum(dim=1), self.arm * (a[:, 0] - a[:, 1])
        air = self.drag * (b - velocity)
        accelerations = [
            (thrust * torch.sin(pitch) + air[:, 0]) / self.mass,
            (thrust * torch.cos(pitch) + air[:, 1]) / self.mass - GRAVITY,
            torque / self.inertia,
        ]
        return torch.cat([x[:, 3:], torch.stack(accelerations, dim=1)], dim=1)

    def diffusion(self, t, x):
        return self.sigma

    def running_cost(self, t, x, a, b):
        return x**2 @ self.weights + 0.5 * ((a / self.hover - 1) ** 2).sum(dim=1)

    def terminal_cost(self, x):
        return x**2 @ self.weights
