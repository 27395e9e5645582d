"""An avoid tube of 13 states: a quadrotor in free flight must miss an upright cylinder.

The numbers are those of DeepReach's test (Bansal and Tomlin). The attitude is a quaternion, and
`project` keeps it of unit length.

hji-train problem=custom problem.file=examples/quadrotor_tube.py
"""

import torch

from hji_cli import Box, Game, Slice

GRAVITY = torch.tensor([0.0, 0.0, -9.8])
GYROSCOPIC = 5 / 9  # the yaw inertia's excess over that of roll and pitch


class QuadrotorTube(Game):
    def __init__(self, radius: float = 0.5, arm: float = 0.17):
        extent = torch.tensor([3.0] * 3 + [1.0] * 4 + [5.0] * 6)
        limits = torch.tensor([20.0, 8.0, 8.0, 4.0])  # thrust, then the angular accelerations
        names = ["x", "y", "z", "qw", "qx", "qy", "qz", "vx", "vy", "vz", "p", "q", "r"]
        level_and_eastbound = [0, 0, 0, 1, 0, 0, 0, 4, 0, 0, 0, 0, 0]
        super().__init__(
            domain=Box(-extent, extent),
            horizon=1.0,
            control=Box(-limits, limits),
            state_names=names,
            slices=[Slice(0, 1, origin=level_and_eastbound)],
        )
        self.radius, self.arm = radius, arm

    def drift(self, t, x, a, b):
        scalar, vector, velocity, rates = x[:, 3:4], x[:, 4:7], x[:, 7:10], x[:, 10:]
        turning = [
            -(vector * rates).sum(dim=1, keepdim=True) / 2,
            (scalar * rates + torch.linalg.cross(vector, rates)) / 2,
        ]
        p, q, r = rates.unbind(1)
        coupling = GYROSCOPIC * r[:, None] * torch.stack([-q, p, torch.zeros_like(r)], dim=1)
        acceleration = a[:, :1] * thrust_axis(x) + GRAVITY
        return torch.cat([velocity, *turning, acceleration, a[:, 1:] + coupling], dim=1)

    def obstacle(self, t, x):
        """The rotors span a disc. This is its clearance along the line to the cylinder's axis."""
        axis, position = thrust_axis(x), x[:, :2]
        level = (position * axis[:, 2:]).square().sum(dim=1)
        tilted = (position * axis[:, :2]).sum(dim=1).square()
        reach = self.arm * (level / (level + tilted + 1e-8)).sqrt()
        return (position.norm(dim=1) - reach).relu() - self.radius

    def project(self, x):
        return torch.cat([x[:, :3], attitude(x), x[:, 7:]], dim=1)


def attitude(x):
    """The unit quaternion, (n, 4)."""
    quaternion = x[:, 3:7]
    return quaternion / (quaternion.square().sum(dim=1, keepdim=True) + 1e-6).sqrt()


def thrust_axis(x):
    """The body's z axis in the world's frame, (n, 3)."""
    w, i, j, k = attitude(x).unbind(1)
    return torch.stack([2 * (i * k + w * j), 2 * (j * k - w * i), 1 - 2 * (i**2 + j**2)], dim=1)
