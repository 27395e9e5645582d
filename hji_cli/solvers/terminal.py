"""What the solver needs to know of the terminal cost g beyond its gradient."""

import torch
from torch import Tensor

from hji_cli.games.equation import Equation


def terminal_curvature(equation: Equation, x: Tensor, directions: Tensor) -> Tensor:
    """½ Σ uⱼᵀD²g uⱼ, (n,), for directions u (n, k, d). It is 0 exactly on a kink."""
    total = x.new_zeros(len(x))
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().requires_grad_()
        g = equation.terminal(x)
        if not g.requires_grad:
            return total
        (gradient,) = torch.autograd.grad(g.sum(), x, create_graph=True, materialize_grads=True)
        for u in directions.unbind(1) if gradient.requires_grad else ():
            (bent,) = torch.autograd.grad(gradient, x, u, retain_graph=True, materialize_grads=True)
            total = total + (bent * u).sum(1)
    return (total / 2).nan_to_num(0.0, 0.0, 0.0)


def has_crease(equation: Equation, generator: torch.Generator) -> bool:
    """Whether ∇g jumps across a surface in the domain, as that of |x₀| or of a maximum does.

    Random segments are halved towards the larger change of slope. On a crease it does not shrink.
    """
    lines = 256
    start = equation.domain.sample(lines, generator)
    along = (equation.domain.sample(lines, generator) - start) / 2

    def slope(s: Tensor) -> Tensor:
        return (equation.terminal_and_gradient(start + s[:, None] * along)[1] * along).sum(1)

    position = start.new_zeros(lines)
    left, right = slope(position), slope(position + 1)
    typical = torch.cat([left, right]).abs().mean()
    for level in range(1, 19):
        middle = slope(position + 2.0**-level)
        later = (right - middle).abs() > (middle - left).abs()
        position = position + later * 2.0**-level
        left, right = middle.where(later, left), right.where(later, middle)
    return int(((right - left).abs() > 0.05 * typical).sum()) >= 2
