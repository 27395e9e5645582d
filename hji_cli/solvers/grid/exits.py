"""An exit set's boundary between the nodes, to second order (after Shortley and Weller)."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.mesh import Mesh
from hji_cli.solvers.grid.stencils import GHOSTS

STIFFEST = 1.7  # one over the shortest arm that the usual time step keeps stable


@dataclass
class Cut:
    """The nodes whose stencil along one axis reaches into the set. Rows of two: left and right."""

    nodes: Tensor  # (n,): flat indices
    neighbours: Tensor  # (3, n): flat indices with ghosts, of the left, the node and the right
    crosses: Tensor  # (2, n): whether the boundary comes before that neighbour
    arms: Tensor  # (2, n): the distance to whichever comes first, in nodes
    costs: Tensor  # (2, n): the exit cost on the boundary

    def mend(self, line: Tensor, slope: Tensor, curvature: Tensor | None, gap: Tensor) -> None:
        """Replace these nodes' differences by three-point ones that end on the boundary."""
        values = line.take(self.neighbours)
        left, right = self.costs.where(self.crosses, values[::2])
        chord = (right - left) / self.arms.sum(0)
        sag = left + chord * self.arms[0] - values[1]
        behind, ahead = sag * self.arms.reciprocal().clamp(max=STIFFEST)
        slope.put_(self.nodes, chord + (ahead - behind) / 2)
        gap.put_(self.nodes, (ahead + behind) / 2)
        if curvature is not None:
            curvature.put_(self.nodes, 2 * sag / self.arms.prod(0).clamp(min=1 / STIFFEST))


class Boundary:
    """The exit set at time t, among some rows of a mesh.

    `reaches` says how many nodes away from the set each axis' own stencil is of no use.
    """

    def __init__(self, equation: Equation, mesh: Mesh, rows: slice, reaches: list[int], t: float):
        self.equation, self.frame, self.t = equation, mesh.frame, t
        self.nodes = mesh.padded_nodes(GHOSTS, GHOSTS)
        self.nodes[0] = self.nodes[0][rows.start : rows.stop + 2 * GHOSTS]
        self.inside = self._is_inside(self._shifted({}))
        self.shape = [len(y) - 2 * GHOSTS for y in self.nodes]
        self.cuts = [self._cut(i, reach) for i, reach in enumerate(reaches)]
        self._clear: dict[tuple[int, int], Tensor] = {}

    def stiffening(self, axis: int) -> Tensor:
        """How much stiffer than usual the curvature is at each node: 0 in the set, (*shape)."""
        cut = self.cuts[axis]
        beside = 1 / cut.arms.amin(0).clamp(min=0.5 / STIFFEST)
        return (~self.inside).to(beside).put_(cut.nodes, beside).view(self.shape)

    def cross_difference(self, block: Tensor, i: int, j: int) -> Tensor:
        """The four-point ∂ᵢ∂ⱼ, left out next to the set. An error of order 1 there costs h²."""
        corners = list(product((-1, 1), repeat=2))
        if (i, j) not in self._clear:
            inside = [self._is_inside(self._shifted({i: a, j: b})) for a, b in corners]
            self._clear[i, j] = torch.stack(inside).any(0).logical_not().view(self.shape) / 4
        terms = [
            a * b * block.narrow(i, GHOSTS + a, self.shape[i]).narrow(j, GHOSTS + b, self.shape[j])
            for a, b in corners
        ]
        return torch.stack(terms).sum(0) * self._clear[i, j]

    def _cut(self, axis: int, reach: int) -> Cut:
        shifts = range(-reach, reach + 1)
        inside = torch.stack([self._is_inside(self._shifted({axis: k})) for k in shifts])
        nodes = (inside.any(0) & ~self.inside).nonzero()[:, 0]
        crosses = inside[[reach - 1, reach + 1]][:, nodes]
        start = self._shifted({})[nodes].repeat(2, 1)
        way = torch.cat([self._shifted({axis: k})[nodes] for k in (-1, 1)]) - start
        arms = torch.ones_like(start[:, :1])
        for halving in range(1, 16):  # bisection, since the level need not be smooth
            shorter = arms - 0.5**halving
            arms = shorter.where(self._is_inside(start + shorter * way)[:, None], arms)
        x = start + arms * way
        costs = self.equation.objective.exit_cost(self._times(x), x).view(2, -1)
        stride = self.inside.view(self.shape).stride(axis)
        padded = nodes + GHOSTS * stride * (1 + 2 * (nodes // (stride * self.shape[axis])))
        neighbours = torch.stack([padded - stride, padded, padded + stride])
        return Cut(nodes, neighbours, crosses, arms.view(2, -1).where(crosses, 1), costs)

    def _shifted(self, shifts: dict[int, int]) -> Tensor:
        """The states (n, d) that lie so many nodes along some axes from each node."""
        nodes = [
            y.narrow(0, GHOSTS + shifts.get(i, 0), len(y) - 2 * GHOSTS)
            for i, y in enumerate(self.nodes)
        ]
        return Mesh(self.frame, nodes).states().flatten(0, -2).to(self.equation.dtype)

    def _is_inside(self, x: Tensor) -> Tensor:
        return self.equation.objective.exit_level(self._times(x), self.equation.wrap(x)) <= 0

    def _times(self, x: Tensor) -> Tensor:
        return x.new_full((len(x),), self.t)


def extend_into_exit(equation: Equation, mesh: Mesh, t: float, v: Tensor) -> Tensor:
    """v continued smoothly a few nodes into the set, so that a spline meets no kink there."""
    x = mesh.states().flatten(0, -2).to(v)
    inside = equation.objective.exit_level(torch.full_like(x[:, 0], t), x).view_as(v) <= 0
    known = v.masked_fill(inside, torch.nan)
    for _ in range(2 * GHOSTS):
        guesses = []
        for axis, n in enumerate(v.shape):
            line = mesh.pad(known, axis, 2, 2)
            for near, far in ((1, 0), (3, 4)):
                guesses.append(2 * line.narrow(axis, near, n) - line.narrow(axis, far, n))
        known = torch.stack(guesses).nanmean(0).where(known.isnan(), known)
    return v.where(known.isnan(), known)
