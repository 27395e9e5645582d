"""Tensor-product cubic splines through values on uneven nodes."""

from collections.abc import Sequence

import torch
from torch import Tensor

DEGREE = 3
BATCH = 4096  # points at a time: each gathers 4^axes coefficients


def _basis(knots: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The first B-spline alive at each y (n,), and the live ones' values and slopes (n, 2, 4)."""
    last = len(knots) - 2 * DEGREE - 2
    first = (torch.searchsorted(knots, y.contiguous(), right=True) - DEGREE - 1).clamp(0, last)
    near = knots.unfold(0, 2 * DEGREE, 1)[first + 1] - y[:, None]
    values = torch.ones_like(y)[:, None]
    for degree in range(1, DEGREE + 1):  # Cox-de Boor
        left, right = near[:, DEGREE - degree : DEGREE], near[:, DEGREE : DEGREE + degree]
        share = values / (right - left)
        values = _pad(share * right, (0, 1)) - _pad(share * left, (1, 0))
    slopes = DEGREE * (_pad(share, (1, 0)) - _pad(share, (0, 1)))
    return first, torch.stack([values, slopes], 1)


_pad = torch.nn.functional.pad


class Spline:
    """Twice differentiable, fourth-order accurate, and constant beyond the outermost nodes."""

    def __init__(self, nodes: Sequence[Tensor], values: Tensor):
        self.knots = []
        for axis, y in enumerate(nodes):
            knots = torch.cat([y[:1].expand(DEGREE + 1), y[2:-2], y[-1:].expand(DEGREE + 1)])
            first, basis = _basis(knots, y)
            columns = first[:, None] + torch.arange(DEGREE + 1, device=y.device)
            inverse = y.new_zeros(len(y), len(y)).scatter(1, columns, basis[:, 0]).inverse()
            inverse[inverse.abs() < 1e-17] = 0  # subnormal numbers would slow the product
            values = torch.tensordot(inverse.to(values), values, ([1], [axis])).movedim(0, axis)
            self.knots.append(knots)
        self.windows = values.contiguous()
        for axis in range(len(nodes)):
            self.windows = self.windows.unfold(axis, DEGREE + 1, 1)

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Points (n, axes) -> values (n,) and gradients (n, axes)."""
        jets = torch.cat([self._jet(batch) for batch in points.split(BATCH)])
        return jets[:, 0], jets[:, 1:]

    def _jet(self, points: Tensor) -> Tensor:
        bases = [
            _basis(knots, y.clamp(knots[0], knots[-1]))
            for knots, y in zip(self.knots, points.T, strict=True)
        ]
        jet = self.windows[tuple(first for first, _ in bases)].flatten(1)[:, None]
        offset = jet[:, 0, 0].clone()
        jet -= offset[:, None, None]  # a large constant part would blur the slopes
        for _, basis in bases:  # rows: the value, then its slope along each axis done so far
            both = basis.to(jet)[:, None] @ jet.unflatten(2, (DEGREE + 1, -1))
            jet = torch.cat([both[:, :, 0], both[:, :1, 1]], 1)
        jet[:, 0, 0] += offset
        return jet[:, :, 0]
