"""One gradient step on the linear equation, as a pure function of tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.solvers.pinn.network import Layers, Network
from hji_cli.solvers.pinn.soap import Soap

LossAndGradient = Callable[[Layers, Tensor, Tensor, Tensor], tuple[Tensor, list[Tensor]]]


class System(NamedTuple):
    """At each point, the residual max(min(αN + β·generator(N) + γ, upper − κN), lower − κN)."""

    jet: Tensor  # of the features, (n, blocks, 2 + k, F)
    coefficients: Tensor  # α, β, γ, κ, lower, upper, each times the point's weight: (n, 6)

    def rows(self, index: slice) -> System:
        return System(self.jet[index], self.coefficients[index])


def residual_and_slopes(output: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The residual (n,) of the network's output (n, 2), and its derivative by that (n, 2)."""
    alpha, beta, gamma, kappa, lower, upper = coefficients.unbind(1)
    free = alpha * output[:, 0] + beta * output[:, 1] + gamma
    residual = free.minimum(upper - kappa * output[:, 0]).maximum(lower - kappa * output[:, 0])
    is_free = residual == free
    return residual, torch.stack([alpha.where(is_free, -kappa), beta * is_free], 1)


@dataclass(frozen=True)
class GradientStep:
    network: Network
    optimizer: Soap
    robust: bool

    def __call__(
        self,
        state: Tensor,
        bases: Tensor,
        jet: Tensor,
        coefficients: Tensor,
        numbers: Tensor,
        compiled: LossAndGradient | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The optimiser's next state, and the loss. `numbers` is the step size and the knee."""
        rate, knee = numbers.unbind()
        differentiate = compiled or self.loss_and_gradient
        with torch.inference_mode():
            loss, gradients = differentiate(self.optimizer.weights(state), jet, coefficients, knee)
        return self.optimizer.update(state, bases, gradients, rate), loss

    def loss_and_gradient(
        self, layers: Layers, jet: Tensor, coefficients: Tensor, knee: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The mean of √(r² + knee²), which shocks' outliers do not rule, or else of r²."""
        output, pull_back = self.network.forward_jet(layers, jet)
        r, slopes = residual_and_slopes(output, coefficients)
        loss = (r * r + knee * knee).sqrt() if self.robust else r * r
        by_r = r / loss if self.robust else 2 * r
        return loss.mean(), pull_back(by_r[:, None] * slopes / r.shape[0])
