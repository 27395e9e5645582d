"""An evader and a pursuer that turn at bounded rates, seen from the evader's cockpit."""

import math

import torch
from torch import Tensor

from hji_cli.problem.game import Game, Slice
from hji_cli.problem.parameters import Matrix, noise, number, positive
from hji_cli.problem.sets import Box


class Air3D(Game):
    def __init__(
        self,
        evader_speed: float = 5.0,
        pursuer_speed: float = 5.0,
        evader_turn_rate: float = 1.0,
        pursuer_turn_rate: float = 1.0,
        radius: float = 5.0,
        sigma: float | Matrix = 0.0,
        T: float = 2.8,
    ):
        evader = number("problem.evader_turn_rate", evader_turn_rate, lowest=0)
        pursuer = number("problem.pursuer_turn_rate", pursuer_turn_rate, lowest=0)
        super().__init__(
            domain=Box([-6.0, -10.0, 0.0], [20.0, 10.0, 2 * math.pi]),
            horizon=positive("problem.T", T),
            control=Box([-evader], [evader]),
            disturbance=Box([-pursuer], [pursuer]),
            state_names=["x", "y", "psi"],
            periodic=[2],
            slices=[Slice(0, 1)],
        )
        self.evader_speed = number("problem.evader_speed", evader_speed, lowest=0)
        self.pursuer_speed = number("problem.pursuer_speed", pursuer_speed, lowest=0)
        self.evader_turn_rate, self.pursuer_turn_rate = evader, pursuer
        self.radius, self.sigma = positive("problem.radius", radius), noise(sigma, 3)

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        ahead, left, heading = x.unbind(1)
        rates = [
            self.pursuer_speed * heading.cos() - self.evader_speed + a[:, 0] * left,
            self.pursuer_speed * heading.sin() - a[:, 0] * ahead,
            b[:, 0] - a[:, 0],
        ]
        return torch.stack(rates, 1)

    def diffusion(self, t: Tensor, x: Tensor) -> Tensor:
        return self.sigma

    def obstacle(self, t: Tensor, x: Tensor) -> Tensor:
        return x[:, :2].norm(dim=1) - self.radius

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        gain = p[:, :1] * x[:, 1:2] - p[:, 1:2] * x[:, :1] - p[:, 2:]
        return self.evader_turn_rate * gain.sign(), -self.pursuer_turn_rate * p[:, 2:].sign()
