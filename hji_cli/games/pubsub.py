"""One publisher that drives N pairs of subscribers, with a nonconvex Hamiltonian."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hji_cli.problem.game import Block, Game, Slice
from hji_cli.problem.grid_axis import GridAxis
from hji_cli.problem.parameters import Matrix, array, integer, noise, positive
from hji_cli.problem.sets import Box

MOST_PAIRS = 5000


class PubSub(Game):
    def __init__(
        self,
        N: int = 1,
        a: float = 1.0,
        b: float = 1.0,
        c: float = 0.5,
        alpha: float = -2.0,
        beta: float = 2.0,
        r: float = 1.0,
        theta: float | Sequence[float] = math.pi / 4,
        sigma: float | Matrix = 0.1,
        publisher_weight: float = 1.0,
        saturation: float = 2.4,
        T: float = 0.5,
    ):
        N = integer("problem.N", N, 1, MOST_PAIRS)
        d = 2 * N + 1
        self.theta = array("problem.theta", theta, (), (N,)).expand(N).clone()
        self.sigma = noise(sigma, d)
        actions = Box([-1.0] * 2 * N, [1.0] * 2 * N)
        super().__init__(
            domain=Box([-0.5] * d, [0.5] * d),
            horizon=positive("problem.T", T),
            control=actions,
            disturbance=actions,
            slices=[Slice(0, [0.0] + [1.0] * 2 * N, names=("x0", "every subscriber"))],
            blocks=[self._block(i) for i in range(N)],
        )
        self.N, self.a, self.b, self.c, self.alpha, self.beta, self.r = N, a, b, c, alpha, beta, r
        self.publisher_weight = publisher_weight
        self.saturation = positive("problem.saturation", saturation)

    def _block(self, pair: int) -> Block:
        """Pairs with the same angle and the same block of σσᵀ have the same value."""
        states = [0, 2 * pair + 1, 2 * pair + 2]
        covariance = self.sigma[states] @ self.sigma[states].T if self.sigma.ndim else self.sigma
        return Block(states, kind=(self.theta[pair].item(), *covariance.flatten().tolist()))

    def _rotate(self, w: Tensor, sign: int) -> Tensor:
        """Qw for sign = 1 and Qᵀw for sign = −1, in O(d) a row."""
        cos, sin = self.theta.cos(), sign * self.theta.sin()
        first, second = w[:, 0::2], w[:, 1::2]
        return torch.stack([cos * first - sin * second, sin * first + cos * second], 2).flatten(1)

    def publisher_drift(self, x0: Tensor) -> Tensor:
        return self.a * x0 + self.alpha * x0**2 * x0.sin()

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        x0, xi = x[:, :1], x[:, 1:].clamp(-self.saturation, self.saturation)
        publisher = self.publisher_drift(x0)
        subscribers = -x0 + self.a * xi - self.beta * x0 * xi**2
        return torch.cat([publisher, subscribers + self.b * a + self.c * self._rotate(b, 1)], 1)

    def diffusion(self, t: Tensor, x: Tensor) -> Tensor:
        return self.sigma

    def terminal_cost(self, x: Tensor) -> Tensor:
        weight = self.publisher_weight * self.N
        return (weight * (x[:, 0] ** 2 - self.r**2) + x[:, 1:].square().sum(1)) / 2

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        return -torch.sign(self.b * p[:, 1:]), torch.sign(self.c * self._rotate(p[:, 1:], -1))

    def grid_axes(self) -> Sequence[GridAxis]:
        """One pair's value has shocks where the disturbance changes sides: at (Qᵀp)ᵢ = 0."""
        cos, sin = self.theta[0].cos().item(), self.theta[0].sin().item()
        # They vanish as θ nears a multiple of π/2, and stronger noise widens them.
        variance = (self.sigma[1:].square().sum() / 2 if self.sigma.ndim else self.sigma**2).item()
        crowding = 1 + 4 * abs(2 * cos * sin) * 0.01 / max(variance, 0.01)
        return [
            GridAxis([1.0, 0.0, 0.0], density=0.6),
            GridAxis([0.0, cos, sin], width=0.3, crowding=crowding**0.4, density=2.0),
            GridAxis([0.0, -sin, cos], width=0.02, crowding=crowding),
        ]
