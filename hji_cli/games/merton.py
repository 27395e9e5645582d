"""Merton's portfolio: the shares of a wealth to hold in risky assets, which set its noise."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.game import Game
from hji_cli.problem.parameters import Matrix, array, integer, number, positive
from hji_cli.problem.sets import Box, Reals

MOST_ASSETS = 64


class Merton(Game):
    """dX = X[(r + aᵀμ) dt + aᵀσ dW], and g is minus the utility X^(1−γ)/(1−γ), or ln X."""

    def __init__(
        self,
        assets: int = 1,
        risk_aversion: float = 2.0,
        rate: float = 0.03,
        mu: float | Sequence[float] | None = None,
        sigma: float | Matrix | None = None,
        T: float = 1.0,
    ):
        n = integer("problem.assets", assets, 1, MOST_ASSETS)
        self.gamma = positive("problem.risk_aversion", risk_aversion)
        self.rate = number("problem.rate", rate)
        identity = torch.eye(n, dtype=torch.float64)
        if sigma is None:  # volatilities from 20% to 30%, and a correlation of 0.3
            volatilities = torch.linspace(0.2, 0.3, n, dtype=torch.float64)
            self.sigma = volatilities[:, None] * torch.linalg.cholesky(0.3 + 0.7 * identity)
        else:
            self.sigma = array("problem.sigma", sigma, (), (n, None))
            self.sigma = self.sigma if self.sigma.ndim else self.sigma * identity
        if torch.linalg.matrix_rank(self.sigma) < n:
            raise InputError("problem.sigma leaves a portfolio without risk: it needs full rank")
        given = 0.3 * self.sigma.norm(dim=1) if mu is None else array("problem.mu", mu, (), (n,))
        self.mu = given.expand(n).clone()
        super().__init__(
            domain=Box([0.5], [2.0]),
            horizon=positive("problem.T", T),
            control=Reals(n),
            state_names=["wealth"],
        )

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return x * (self.rate + a @ self.mu)[:, None]

    def diffusion(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:  # type: ignore[override]
        return (x * (a @ self.sigma))[:, None]

    def terminal_cost(self, x: Tensor) -> Tensor:
        power = 1 - self.gamma
        return -(x[:, 0].log() * power).exp() / power if power else -x[:, 0].log()

    def exact_control(self, t: Tensor, x: Tensor) -> Tensor:
        """a = (σσᵀ)⁻¹μ/γ, (n, assets) in float64."""
        shares = torch.linalg.solve(self.sigma @ self.sigma.T, self.mu) / self.gamma
        return shares.double().expand(len(x), -1)

    def exact_value(self, t: Tensor, x: Tensor) -> Tensor:
        """g at the wealth that is as good for certain, (n,) in float64."""
        growth = self.rate + self.exact_control(t, x) @ self.mu.double() / 2
        return self.terminal_cost(
            x.double() * (growth * (self.horizon - t.double())).exp()[:, None]
        )
