"""Algorithm 1: exact policy iteration, with each linear equation solved on the grid."""

from collections.abc import Generator

import torch
from torch import Tensor

from hji_cli.solvers.grid.march import march
from hji_cli.solvers.grid.scheme import Scheme


def iterate_policies(
    scheme: Scheme, times: Tensor, iterations: int
) -> Generator[float, None, tuple[Tensor, list[dict[str, float]]]]:
    """The last iterate (times, *shape), and a row for each with its `error` and `value_change`.

    vₙ solves the linear equation under the policies that are greedy for vₙ₋₁, with v₀ = g. It
    needs vₙ₋₁ only at the same time, so all iterates march together and no policy is stored. The
    nonlinear solution v marches with them. A row's figures are supₜ ‖vₙ − v‖₂ and
    supₜ ‖vₙ − vₙ₋₁‖₂ over the domain, each relative to ‖v‖₂ at t = 0.
    """

    def rate(t: float, stack: Tensor, stiffness: list[Tensor] | None) -> Tensor:
        guides = [scheme.terminal, *stack[:-2], None]
        pairs = zip(stack, guides, strict=True)
        return torch.stack([scheme.rate(t, v, guide, stiffness) for v, guide in pairs])

    weights = _domain_weights(scheme)

    def norms(stack: Tensor) -> Tensor:
        return (stack.square().flatten(1) @ weights).sqrt()

    kept, errors, changes, sizes = [], [], [], []
    first = scheme.terminal.expand(iterations + 1, *scheme.terminal.shape)

    def keep(stack: Tensor) -> None:
        kept.append(stack[-2].clone())
        errors.append(norms(stack[:-1] - stack[-1]))
        changes.append(norms(stack[:-1].diff(dim=0, prepend=scheme.terminal[None])))
        sizes.append(norms(stack[-1:]))

    yield from march(scheme, rate, first, times, keep)
    size = sizes[-1].clamp(min=1e-30)
    error, change = ((torch.stack(rows).amax(0) / size).tolist() for rows in (errors, changes))
    history = [
        {"iteration": n + 1, "error": error[n], "value_change": change[n]}
        for n in range(iterations)
    ]
    return torch.stack(kept[::-1]), history


def _domain_weights(scheme: Scheme) -> Tensor:
    """Each node's volume if it lies in the domain, flattened."""
    domain, x = scheme.equation.domain, scheme.mesh.states()
    weights = ((x >= domain.lower) & (x <= domain.upper)).all(-1).double()
    for spacing in torch.meshgrid([torch.gradient(y)[0] for y in scheme.mesh.nodes], indexing="ij"):
        weights *= spacing
    return (weights / weights.sum()).flatten().to(scheme.terminal)
