"""Differences along one axis, per unit of node index. Each uses up GHOSTS nodes at either end."""

import torch
from torch import Tensor

GHOSTS = 3


def _part(v: Tensor, dim: int, before: int, after: int) -> Tensor:
    return v.narrow(dim, before, v.shape[dim] - before - after)


def central(v: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The slope and the curvature to sixth order, and the gap.

    The fifth-order upwind slopes are slope + gap from the right and slope − gap from the left.
    """
    d1 = v.diff(dim=dim)
    d2 = d1.diff(dim=dim)
    d3 = d2.diff(dim=dim)
    d4 = d3.diff(dim=dim)
    d5 = d4.diff(dim=dim)
    gap = d5.diff(dim=dim).mul_(1 / 60)
    faces = torch.add(_part(d1, dim, 2, 2), _part(d3, dim, 1, 1), alpha=-1 / 6).add_(
        d5, alpha=1 / 30
    )
    slope = torch.lerp(_part(faces, dim, 1, 0), _part(faces, dim, 0, 1), 0.5)
    curvature = torch.add(_part(d2, dim, 2, 2), _part(d4, dim, 1, 1), alpha=-1 / 12)
    return slope, curvature.add_(gap, alpha=2 / 3), gap


def weno(v: Tensor, dim: int, scale: float) -> tuple[Tensor, Tensor]:
    """The slope and the gap of fifth-order WENO, whose stencils avoid kinks.

    Its weights go as one over the roughness, not its square, which smears kinks less.
    `scale` is a usual difference between neighbours; roughness far below it is ignored.
    """
    d1 = v.diff(dim=dim)
    d2 = d1.diff(dim=dim)
    d4 = d2.diff(n=2, dim=dim)
    scaled = d2 / scale
    low, high = _part(scaled, dim, 0, 1), _part(scaled, dim, 1, 0)
    base = (high - low).square_().mul_(13 / 3).add_(1e-6)

    def smoothness(term: Tensor) -> Tensor:
        return torch.addcmul(base, term, term).reciprocal_()

    ahead = smoothness(torch.add(low, high, alpha=-3))
    middle = smoothness(low + high).mul_(6)
    behind = smoothness(torch.add(high, low, alpha=-3))

    def correction(far: Tensor, mid: Tensor, near: Tensor, outer: Tensor) -> Tensor:
        total = torch.add(far, near, alpha=3).add_(mid)
        inner = _part(d4, dim, 1, 1)
        return (far * outer).addcmul_(near, inner, value=1.5).div_(total).sub_(inner, alpha=0.25)

    left = correction(
        _part(ahead, dim, 0, 3),
        _part(middle, dim, 1, 2),
        _part(behind, dim, 2, 1),
        _part(d4, dim, 0, 2),
    )
    right = correction(
        _part(behind, dim, 3, 0),
        _part(middle, dim, 2, 1),
        _part(ahead, dim, 1, 2),
        _part(d4, dim, 2, 0),
    )
    slope = torch.lerp(_part(d1, dim, 2, 3), _part(d1, dim, 3, 2), 0.5)
    slope.sub_(_part(d2, dim, 3, 1) - _part(d2, dim, 1, 3), alpha=1 / 12)
    return slope.add_(right - left, alpha=1 / 6), right.add_(left).div_(6)
