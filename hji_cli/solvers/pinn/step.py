"""One gradient step on the linear equation, as a pure function of tensors."""

import torch
from torch import Tensor

from hji_cli.solvers.pinn.collocation import residual_and_slopes
from hji_cli.solvers.pinn.network import Layers, Network
from hji_cli.solvers.pinn.soap import Soap


class Step(torch.nn.Module):
    def __init__(self, network: Network, optimizer: Soap, robust: bool):
        super().__init__()
        self.network, self.optimizer, self.robust = network, optimizer, robust

    def extra_repr(self) -> str:
        return f"{self.network}, {self.optimizer}, robust={self.robust}"

    def loss_and_gradient(
        self, layers: Layers, jet: Tensor, coefficients: Tensor, knee: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The mean of √(r² + knee²), which shocks' outliers do not rule, or else of r²."""
        output, pull_back = self.network.forward_jet(layers, jet)
        r, slopes = residual_and_slopes(output, coefficients)
        loss = (r * r + knee * knee).sqrt() if self.robust else r * r
        by_r = r / loss if self.robust else 2 * r
        return loss.mean(), pull_back(by_r[:, None] * slopes / len(r))

    def forward(
        self, state: Tensor, bases: Tensor, jet: Tensor, coefficients: Tensor, numbers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The optimiser's next state, and the loss. `numbers` is the step size and the knee."""
        layers = [layer.weights for layer in self.optimizer.unpack(state)]
        loss, gradients = self.loss_and_gradient(layers, jet, coefficients, numbers[1])
        return self.optimizer.update(state, bases, gradients, numbers[0]), loss
