"""Nodes in a frame, and the ghost nodes that stencils and splines need beyond them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from hji_cli.solvers.grid.frame import Frame

FEWEST_NODES = 8  # along an axis, so that stencils and splines fit

# How v goes on beyond an edge: on the line through its two outermost values; with differences that
# keep their last ratio, and so with its curvature; or on that line, but level if it falls or rises.
Beyond = Literal["linear", "geometric", "not falling", "not rising"]


@dataclass
class Mesh:
    """Cell centres, so that a mirror or an angle's seam lies halfway between two nodes."""

    frame: Frame
    nodes: list[Tensor]

    @property
    def shape(self) -> list[int]:
        return [len(y) for y in self.nodes]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def states(self) -> Tensor:
        """x at every node, (*shape, d)."""
        y = torch.stack(torch.meshgrid(self.nodes, indexing="ij"), -1)
        return self.frame.states(y.flatten(0, -2)).view_as(y)

    def nearest(self, x: Tensor) -> Tensor:
        """The flat index (n,) of the node nearest to each state, or to its mirror image."""
        y = self.frame.coordinates(x)
        index = torch.zeros_like(y[:, 0], dtype=torch.long)
        for nodes, along in zip(self.nodes, (self.frame.signs(y) * y).T, strict=True):
            faces = (nodes[1:] + nodes[:-1]) / 2
            index = index * len(nodes) + torch.searchsorted(faces, along.contiguous())
        return index

    def pad(self, v: Tensor, axis: int, count: int, edge: int, beyond: Beyond = "linear") -> Tensor:
        """v (..., *shape) with `count` ghosts at a seam or a mirror, and `edge` at an edge."""
        dim = axis - len(self.nodes)
        if axis in self.frame.periodic:
            return torch.cat([v.narrow(dim, -count, count), v, v.narrow(dim, 0, count)], dim)
        below, above = _extrapolated(v, dim, edge, beyond)
        for mirror in self.frame.mirrors:
            if mirror[0] == axis:
                below = v.narrow(dim, 0, count).flip([i - len(self.nodes) for i in mirror])
        return torch.cat([below, v, above], dim)

    def padded_nodes(self, count: int, edge: int, beyond: Beyond = "linear") -> list[Tensor]:
        """The nodes that go with `pad`."""
        padded = []
        for axis, y in enumerate(self.nodes):
            ghosts = count if axis in self.frame.periodic else edge
            below, above = _extrapolated(
                y, 0, ghosts, beyond if beyond == "geometric" else "linear"
            )
            if axis in self.frame.halved:
                below = -y[:count].flip(0)
            padded.append(torch.cat([below, y, above]))
        return padded


def _extrapolated(v: Tensor, dim: int, count: int, beyond: Beyond) -> tuple[Tensor, Tensor]:
    """`count` more nodes before and after."""
    steps = torch.arange(1, count + 1, dtype=v.dtype, device=v.device)
    steps = steps.view(-1, *[1] * (v.ndim - 1 - dim % v.ndim))
    sides = []
    for outer, inner, next_inner in ((0, 1, 2), (-1, -2, -3)):
        last, before = v.narrow(dim, outer, 1), v.narrow(dim, inner, 1)
        rise, multiples = last - before, steps
        if beyond == "geometric":
            ratio = (rise / (before - v.narrow(dim, next_inner, 1))).nan_to_num(1).clamp(0, 4)
            multiples = (ratio**steps).cumsum(dim)
        elif beyond != "linear":
            rise = rise.clamp(min=0) if beyond == "not falling" else rise.clamp(max=0)
        sides.append(torch.addcmul(last, multiples, rise))
    return sides[0].flip(dim), sides[1]
