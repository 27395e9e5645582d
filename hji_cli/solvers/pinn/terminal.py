"""What the solver needs to know of the terminal cost g beyond its gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.problem.equation import Equation
from hji_cli.problem.sets import Box

PROBES = 256
HALVINGS = 16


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
            (bent,) = torch.autograd.grad(
                (gradient * u).sum(), x, retain_graph=True, materialize_grads=True
            )
            total = total + (bent * u).sum(1)
    return (total / 2).nan_to_num(0.0, 0.0, 0.0)


def has_kink(equation: Equation, tips: bool, generator: torch.Generator) -> bool:
    """Whether ∇g jumps in the domain: across a surface, like |x₀|, or, with `tips`, like ‖x‖."""
    domain = equation.domain

    def slope(x: Tensor) -> Tensor:
        return equation.terminal_and_gradient(x)[1] * domain.half_width

    start, end = domain.sample(PROBES, generator), domain.sample(PROBES, generator)
    typical = slope(start).norm(dim=1).mean()
    jumps = _bisect(slope, start, end)
    if tips:
        jumps = torch.cat([jumps, _descend(slope, start, domain)])
    return int((jumps > 0.05 * typical).sum()) >= 2


def _bisect(slope: Callable[[Tensor], Tensor], start: Tensor, end: Tensor) -> Tensor:
    """The change of slope that is left, once segments are halved towards their larger change."""
    left, right = slope(start), slope(end)
    for _ in range(HALVINGS):
        x = (start + end) / 2
        middle = slope(x)
        later = ((right - middle).norm(dim=1) > (middle - left).norm(dim=1))[:, None]
        start, left = x.where(later, start), middle.where(later, left)
        end, right = end.where(later, x), right.where(later, middle)
    return (right - left).norm(dim=1)


def _descend(slope: Callable[[Tensor], Tensor], x: Tensor, domain: Box) -> Tensor:
    """The change of slope over the last of ever shorter steps, downhill for half the points."""
    sign = torch.ones_like(x[:, :1])
    sign[::2] = -1
    now = slope(x)
    for step in range(3 * HALVINGS):
        move = sign * 2 ** (-step / 3) * functional.normalize(now, eps=1e-30)
        x = (x + move * domain.half_width).clamp(domain.lower, domain.upper)
        before, now = now, slope(x)
    return (now - before).norm(dim=1)
