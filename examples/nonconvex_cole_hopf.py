"""A game whose Hamiltonian is neither convex nor concave, and whose value is known exactly.

In rotated coordinates y = Uᵀx each player steers half of the axes, so H = −Σ κᵢ (Uᵀp)ᵢ², with
κᵢ > 0 on the control's axes and κᵢ < 0 on the disturbance's. On each axis the Cole-Hopf transform
gives the heat equation.

hji-train problem=custom problem.file=examples/nonconvex_cole_hopf.py
"""

import numpy as np
import torch

from hji_cli import Box, Game, Reals


class NonconvexColeHopf(Game):
    def __init__(self, d: int = 6, noise: float = 0.5):
        m, k = (d + 1) // 2, d // 2
        super().__init__(
            domain=Box([-1.0] * d, [1.0] * d), horizon=1.0, control=Reals(m), disturbance=Reals(k)
        )
        self.noise = noise
        self.kappa = torch.cat([torch.linspace(0.25, 0.5, m), -torch.linspace(0.15, 0.3, k)])
        self.phase = torch.arange(d) * 0.7
        normal = torch.arange(1.0, d + 1)
        self.U = torch.eye(d) - 2 * torch.outer(normal, normal) / normal.dot(normal)

    def drift(self, t, x, a, b):
        return torch.cat([a, b], dim=1) @ self.U.T

    def diffusion(self, t, x):
        return self.noise

    def running_cost(self, t, x, a, b):
        return (torch.cat([a, b], dim=1) ** 2 / (4 * self.kappa)).sum(dim=1)

    def terminal_cost(self, x):
        return self.axis_costs(x @ self.U).sum(dim=1)

    def axis_costs(self, y):
        return 0.5 * torch.log(1 + y**2) + 0.25 * torch.cos(2 * y + self.phase.to(y))

    def exact_value(self, t, x):
        """v = −Σ (ν/κᵢ) ln E exp(−κᵢ gᵢ(yᵢ + s W)/ν), ν = s²/2, by Gauss-Hermite quadrature."""
        t, x = t.double(), x.double()
        y, rate = x @ self.U.to(x), self.kappa.to(x) / (self.noise**2 / 2)
        spread = self.noise * (self.horizon - t).clamp_min(0).sqrt()[:, None]
        nodes, weights = np.polynomial.hermite_e.hermegauss(96)
        mean = sum(
            weight * torch.exp(-rate * self.axis_costs(y + spread * node))
            for node, weight in zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True)
        )
        return -(torch.log(mean) / rate).sum(dim=1)
