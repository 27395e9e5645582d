"""Where the nodes lie: fine across the domain, and ever coarser through the margin."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hji_cli.problem.grid_axis import GridAxis
from hji_cli.solvers.grid.frame import Frame

FEWEST_NODES = 8  # along an axis, so that stencils and splines fit


@dataclass
class Margin:
    """Beyond the domain, in y. Rows are the lower and the upper side: (2, d)."""

    width: Tensor
    fade: Tensor  # the distance over which the spacing doubles


@dataclass
class Mesh:
    """Cell centres, so that a mirror or an angle's seam lies halfway between two nodes."""

    frame: Frame
    nodes: list[Tensor]

    @property
    def shape(self) -> list[int]:
        return [len(y) for y in self.nodes]

    def states(self) -> Tensor:
        """x at every node, (*shape, d)."""
        y = torch.stack(torch.meshgrid(self.nodes, indexing="ij"), -1)
        return self.frame.states(y.flatten(0, -2)).view_as(y)

    def pad(self, v: Tensor, count: int, extrapolate: bool = True) -> Tensor:
        """v (..., *shape) with `count` ghost nodes at each seam and mirror and, if asked, edge."""
        d = len(self.nodes)
        for axis in range(d):
            if axis in self.frame.periodic:
                ends = v.narrow(axis - d, -count, count), v.narrow(axis - d, 0, count)
                v = torch.cat([ends[0], v, ends[1]], axis - d)
                continue
            below, above = _edges(v, axis - d, count if extrapolate else 0)
            for mirror in self.frame.mirrors:
                if mirror[0] == axis:
                    below = v.narrow(axis - d, 0, count).flip([i - d for i in mirror])
            v = torch.cat([below, v, above], axis - d)
        return v

    def padded_nodes(self, count: int, extrapolate: bool = True) -> list[Tensor]:
        """The nodes that go with `pad`."""
        halved = [mirror[0] for mirror in self.frame.mirrors]
        padded = []
        for axis, y in enumerate(self.nodes):
            below, above = _edges(y, 0, count if extrapolate or axis in self.frame.periodic else 0)
            padded.append(torch.cat([-y[:count].flip(0) if axis in halved else below, y, above]))
        return padded


def _edges(v: Tensor, dim: int, count: int) -> tuple[Tensor, Tensor]:
    """`count` more nodes before and after, on the line through the two outermost."""
    shape = [1] * v.ndim
    shape[dim] = count
    steps = torch.arange(1, count + 1, dtype=v.dtype, device=v.device).view(shape)
    first, second, penultimate, last = (v.narrow(dim, i, 1) for i in (0, 1, -2, -1))
    return first + steps.flip(dim) * (first - second), last + steps * (last - penultimate)


def build_mesh(frame: Frame, axes: Sequence[GridAxis], margin: Margin, across: float) -> Mesh:
    """A mesh with about `across` nodes over the domain along each axis."""
    halved = [mirror[0] for mirror in frame.mirrors]
    nodes = []
    for i, axis in enumerate(axes):
        lower, upper = (1 + margin.width[:, i] * (i not in frame.periodic)).asinh().tolist()
        y = torch.linspace(0 if i in halved else -lower, upper, 2**15, dtype=torch.float64).sinh()
        y = y.to(margin.width)
        nearness = (1 + ((y - axis.focus) / axis.width) ** 2).rsqrt()
        spacing = 1 / (1 + (axis.crowding - 1) * nearness)
        if i not in frame.periodic:
            beyond = softplus(torch.stack([-y, y]) - 1.05, beta=12)
            spacing = spacing + (beyond / margin.fade[:, i, None]).sum(0)
        cells = y.diff() * 2 / (spacing[1:] + spacing[:-1])
        inside = cells[y[1:].abs() <= 1 + 1e-6].sum() * (2 if i in halved else 1)
        count = max(FEWEST_NODES, round(float(across * axis.density * cells.sum() / inside)))
        passed = cells.cumsum(0)
        wanted = (torch.arange(count).to(y) + 0.5) * passed[-1] / count
        k = torch.searchsorted(passed, wanted)
        nodes.append(y[k + 1] - (passed[k] - wanted) / cells[k] * (y[k + 1] - y[k]))
    return Mesh(frame, nodes)
