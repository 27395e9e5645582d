"""Algorithm 1: exact policy iteration, with each linear equation solved on the grid."""

import torch
from torch import Tensor

from hji_cli.solvers.grid.scheme import Scheme


class PolicyIteration:
    """All iterates as one stack (iterations + 1, *shape), whose last is the nonlinear solution v.

    vₙ solves the linear equation under the policies that are greedy for vₙ₋₁, with v₀ = g. It
    needs vₙ₋₁ only at the same time, so the iterates march together and no policy is stored.
    """

    def __init__(self, scheme: Scheme, iterations: int):
        self.scheme, self.weights = scheme, _domain_weights(scheme)
        self.terminal = scheme.terminal.expand(iterations + 1, *scheme.terminal.shape)
        self.errors = self.changes = self.weights.new_zeros(iterations)
        self.size = self.weights.new_ones(1)

    def rate(self, t: float, stack: Tensor, loads: list[Tensor] | None) -> Tensor:
        pairs = zip(stack, [self.scheme.terminal, *stack[:-2], None], strict=True)
        return torch.stack([self.scheme.rate(t, v, loads, guide) for v, guide in pairs])

    def record(self, stack: Tensor) -> None:
        """Take note of the iterates at one time. The last to be recorded is t = 0."""
        changes = stack[:-1].diff(dim=0, prepend=self.scheme.terminal[None])
        self.errors = self.errors.maximum(self._norms(stack[:-1] - stack[-1]))
        self.changes = self.changes.maximum(self._norms(changes))
        self.size = self._norms(stack[-1:]).clamp(min=1e-30)

    def history(self) -> list[dict[str, float]]:
        """supₜ ‖vₙ − v‖₂ and supₜ ‖vₙ − vₙ₋₁‖₂ over the domain, relative to ‖v‖₂ at t = 0."""
        rows = (torch.stack([self.errors, self.changes], 1) / self.size).tolist()
        return [
            {"iteration": n, "error": error, "value_change": change}
            for n, (error, change) in enumerate(rows, 1)
        ]

    def _norms(self, stack: Tensor) -> Tensor:
        return (stack.square().flatten(1) @ self.weights).sqrt()


def _domain_weights(scheme: Scheme) -> Tensor:
    """Each node's volume if it lies in the domain, flattened."""
    domain, x = scheme.equation.domain, scheme.mesh.states()
    weights = ((x >= domain.lower) & (x <= domain.upper)).all(-1).double()
    for spacing in torch.meshgrid([torch.gradient(y)[0] for y in scheme.mesh.nodes], indexing="ij"):
        weights *= spacing
    return (weights / weights.sum()).flatten().to(scheme.terminal)
