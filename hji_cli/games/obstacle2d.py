"""Steer to a goal past a moving obstacle, against a bounded disturbance."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hji_cli.problem.game import Game
from hji_cli.problem.parameters import Matrix, array, noise, number, positive
from hji_cli.problem.sets import Ball, Box


class Obstacle2D(Game):
    def __init__(
        self,
        delta: float = 0.1,
        lambda1: float = 0.1,
        lambda2: float = 100.0,
        lambda3: float = 10.0,
        epsilon: float = 0.3,
        sigma: float | Matrix = 0.1,
        goal: Sequence[float] = (0.9, 0.9),
        T: float = 1.0,
    ):
        super().__init__(
            domain=Box([-1.0, -1.0], [1.0, 1.0]),
            horizon=positive("problem.T", T),
            control=Ball(2),
            disturbance=Ball(2, radius=number("problem.delta", delta, lowest=0)),
        )
        self.delta, self.epsilon = delta, positive("problem.epsilon", epsilon)
        self.lambda1 = number("problem.lambda1", lambda1, lowest=0)
        self.lambda2, self.lambda3 = lambda2, lambda3
        self.sigma = noise(sigma, 2)
        self.goal = array("problem.goal", goal, (2,))

    def obstacle_centre(self, t: Tensor) -> Tensor:
        return 0.5 * torch.stack([torch.cos(math.pi * t), torch.sin(math.pi * t)], dim=1)

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def diffusion(self, t: Tensor, x: Tensor) -> Tensor:
        return self.sigma

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        squared_distance = (x - self.obstacle_centre(t)).square().sum(1)
        penalty = torch.exp(-squared_distance / (2 * self.epsilon**2))
        return self.lambda1 * a.square().sum(1) + self.lambda2 * penalty

    def terminal_cost(self, x: Tensor) -> Tensor:
        return self.lambda3 * (x - self.goal).square().sum(1)

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        norm = p.norm(dim=1, keepdim=True).clamp_min(1e-20)
        return -p / norm.clamp_min(2 * self.lambda1), self.delta * p / norm
