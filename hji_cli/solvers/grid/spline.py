"""Tensor-product cubic splines through values on uneven nodes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

DEGREE = 3
GATHERED = 2**19  # coefficients at a time: each point takes 4^axes of them


def _basis(knots: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The first B-spline alive at each y (n,), and the live ones' values and slopes (2, 4, n)."""
    last = len(knots) - 2 * DEGREE - 2
    first = (torch.searchsorted(knots, y.contiguous(), right=True) - DEGREE - 1).clamp(0, last)
    near = knots.take(first + torch.arange(1, 2 * DEGREE + 1, device=y.device)[:, None]) - y
    values, append, prepend = torch.ones_like(y)[None], (0, 0, 0, 1), (0, 0, 1, 0)
    for degree in range(1, DEGREE + 1):  # Cox-de Boor
        left, right = near[DEGREE - degree : DEGREE], near[DEGREE : DEGREE + degree]
        share = values / (right - left)
        values = pad(share * right, append) - pad(share * left, prepend)
    return first, torch.stack([values, DEGREE * (pad(share, prepend) - pad(share, append))])


class Spline:
    """Twice differentiable, fourth-order accurate, and constant beyond the outermost nodes."""

    def __init__(self, nodes: Sequence[Tensor], values: Tensor):
        self.knots = []
        live = torch.arange(DEGREE + 1, device=values.device)
        self.offsets = live[:1]  # of a point's coefficients from its first, in the flat array
        for axis, y in enumerate(nodes):
            knots = torch.cat([y[:1].expand(DEGREE + 1), y[2:-2], y[-1:].expand(DEGREE + 1)])
            first, basis = _basis(knots, y)
            matrix = y.new_zeros(len(y), len(y)).scatter(1, first[:, None] + live, basis[0].T)
            inverse = matrix.inverse()
            inverse[inverse.abs() < 1e-17] = 0  # subnormal numbers would slow the product
            values = torch.tensordot(inverse.to(values), values, ([1], [axis])).movedim(0, axis)
            self.knots.append(knots)
            self.offsets = (self.offsets[:, None] * len(y) + live).flatten()
        self.coefficients = values.contiguous()

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Points (n, axes) -> values (n,) and gradients (n, axes)."""
        is_traced = not isinstance(points.shape[0], int)  # an export must take any batch size
        batches = [points] if is_traced else points.split(GATHERED // len(self.offsets))
        jets = torch.cat([self._jet(batch) for batch in batches], 1)
        return jets[0], jets[1:].T

    def _jet(self, points: Tensor) -> Tensor:
        """The value and its slopes, (1 + axes, n). With n last, every operation is vectorised."""
        bases = [
            _basis(knots, y.clamp(knots[0], knots[-1]))
            for knots, y in zip(self.knots, points.T, strict=True)
        ]
        strides = self.coefficients.stride()
        corner = sum(first * stride for (first, _), stride in zip(bases, strides, strict=True))
        jet = self.coefficients.take(self.offsets[:, None] + corner)[None]
        constant = jet[0, 0].clone()
        jet -= constant  # a large constant part would blur the slopes
        for _, basis in bases:
            values, slopes = basis.to(jet)[:, :, None]
            jet = jet.unflatten(1, (DEGREE + 1, -1))
            jet = torch.cat([(jet * values).sum(1), (jet[:1] * slopes).sum(1)])
        jet[0, 0] += constant
        return jet[:, 0]
