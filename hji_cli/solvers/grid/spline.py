"""Tensor-product cubic splines through values on uneven nodes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

DEGREE = 3
GATHERED = 2**19  # coefficients at a time: each point takes 4^axes of them

Orders = tuple[int, ...]  # of a derivative, along each axis


def _knots(nodes: Tensor, breaks: Sequence[int]) -> Tensor:
    """Not-a-knot ends, for each piece of the nodes."""
    parts = []
    for start, stop in pairwise([0, *breaks, len(nodes)]):
        parts += [nodes[start].expand(DEGREE + 1), nodes[start + 2 : stop - 2]]
    return torch.cat([*parts, nodes[-1].expand(DEGREE + 1)])


def _basis(knots: Tensor, y: Tensor, order: int) -> tuple[Tensor, list[Tensor]]:
    """The first B-spline alive at each y (n,), and the live ones' derivatives (4, n) to `order`."""
    last = len(knots) - 2 * DEGREE - 2
    first = (torch.searchsorted(knots, y.contiguous(), right=True) - DEGREE - 1).clamp(0, last)
    near = knots.take(first + torch.arange(1, 2 * DEGREE + 1, device=y.device)[:, None]) - y
    jet, append, prepend = [torch.ones_like(y)[None]], (0, 0, 0, 1), (0, 0, 1, 0)
    for degree in range(1, DEGREE + 1):  # Cox-de Boor
        left, right = near[DEGREE - degree : DEGREE], near[DEGREE : DEGREE + degree]
        shares = [part / (right - left) for part in jet]
        jet = [pad(shares[0] * right, append) - pad(shares[0] * left, prepend)]
        for share in shares[: max(order + degree - DEGREE, 0)]:
            jet.append(degree * (pad(share, prepend) - pad(share, append)))
    return first, jet


def _collocation(knots: Tensor, y: Tensor) -> Tensor:
    """Every B-spline at each y, (n, splines)."""
    first, (values,) = _basis(knots, y, 0)
    live = first[:, None] + torch.arange(DEGREE + 1, device=y.device)
    return y.new_zeros(len(y), len(knots) - DEGREE - 1).scatter(1, live, values.T)


def cardinal_weights(nodes: Tensor, breaks: Sequence[int], y: Tensor) -> Tensor:
    """The weight of each node's value in the spline at each y, (n, nodes)."""
    knots = _knots(nodes, breaks)
    return _collocation(knots, y) @ _collocation(knots, nodes).inverse()


class Spline:
    """Twice differentiable, fourth-order accurate, and constant beyond the outermost nodes.

    Along the first axis it begins afresh, and so may jump, at each of the nodes in `breaks`.
    """

    def __init__(self, nodes: Sequence[Tensor], values: Tensor, breaks: Sequence[int] = ()):
        self.knots = []
        live = torch.arange(DEGREE + 1, device=values.device)
        self.offsets = live[:1]  # of a point's coefficients from its first, in the flat array
        for axis, y in enumerate(nodes):
            self.knots.append(_knots(y, () if axis else breaks))
            inverse = _collocation(self.knots[-1], y).inverse()
            inverse[inverse.abs() < 1e-17] = 0  # subnormal numbers would slow the product
            values = torch.tensordot(inverse.to(values), values, ([1], [axis])).movedim(0, axis)
            self.offsets = (self.offsets[:, None] * len(y) + live).flatten()
        self.coefficients = values.contiguous()

    def __call__(self, points: Tensor, derivatives: Sequence[Orders]) -> Tensor:
        """Those derivatives at the points (n, axes), as rows (derivatives, n)."""
        is_traced = not isinstance(points.shape[0], int)  # an export must take any batch size
        batches = [points] if is_traced else points.split(GATHERED // len(self.offsets))
        return torch.cat([self._derivatives(batch, derivatives) for batch in batches], 1)

    def _derivatives(self, points: Tensor, derivatives: Sequence[Orders]) -> Tensor:
        """With n last, every operation is vectorised."""
        bases = [
            _basis(knots, y.clamp(knots[0], knots[-1]), max(orders))
            for knots, y, *orders in zip(self.knots, points.T, *derivatives, strict=True)
        ]
        strides = self.coefficients.stride()
        corner = sum(first * stride for (first, _), stride in zip(bases, strides, strict=True))
        live = self.coefficients.take(self.offsets[:, None] + corner)
        constant = live[0]  # a large constant part would blur the slopes
        sums: dict[Orders, Tensor] = {(): live - constant}  # over the axes so far
        for axis, (_, basis) in enumerate(bases):
            weights = [part.to(live)[:, None] for part in basis]
            sums = {
                key: (sums[key[:-1]].unflatten(0, (DEGREE + 1, -1)) * weights[key[-1]]).sum(0)
                for key in dict.fromkeys(orders[: axis + 1] for orders in derivatives)
            }
        return torch.cat([sums[key] if any(key) else sums[key] + constant for key in derivatives])
