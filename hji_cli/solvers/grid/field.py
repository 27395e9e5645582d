"""A function of (t, x), known on a mesh at some times."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import torch
from torch import Tensor

from hji_cli.solvers.grid.frame import Frame
from hji_cli.solvers.grid.mesh import FEWEST_NODES, Mesh
from hji_cli.solvers.grid.spline import Spline


@dataclasses.dataclass
class Field:
    """`values` (times, *mesh.shape) at ascending `times`, interpolated by a cubic spline.

    With one time, it ignores t. It may jump in t just before the times whose indices are `breaks`.
    """

    mesh: Mesh
    times: Tensor
    values: Tensor
    breaks: list[int] = dataclasses.field(default_factory=list)

    @cached_property
    def _spline(self) -> Spline:
        # A spline's end condition fades 4× a node, so ghosts carry it over seams and mirrors.
        nodes, values = self.mesh.padded_nodes(FEWEST_NODES, 0), self.values
        for axis in sorted([*self.mesh.frame.periodic, *self.mesh.frame.halved]):
            values = self.mesh.pad(values, axis, FEWEST_NODES, 0)
        if len(self.times) == 1:
            return Spline(nodes, values[0])
        return Spline([self.times, *nodes], values, self.breaks)

    def __call__(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value (n,) and its gradient in x (n, d), like x in dtype and device."""
        jet, signs = self._derivatives(t, x, [(), *((i,) for i in range(x.shape[1]))])
        return jet[0].to(x), ((signs * jet[1:].T) @ self.mesh.frame.matrix).to(x)

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self._derivatives(t, x, [()])[0][0].to(x)

    def hessian(self, t: Tensor, x: Tensor) -> Tensor:
        """The second derivatives in x, (n, d, d)."""
        d = x.shape[1]
        jet, signs = self._derivatives(t, x, list(product(range(d), repeat=2)))
        to_y = signs[:, :, None] * self.mesh.frame.matrix
        return (to_y.mT @ jet.T.unflatten(1, (d, d)).to(to_y) @ to_y).to(x)

    def _derivatives(
        self, t: Tensor, x: Tensor, along: Sequence[tuple[int, ...]]
    ) -> tuple[Tensor, Tensor]:
        """Along each tuple of axes, at x's mirror image on the mesh; and the signs to that."""
        y = self.mesh.frame.coordinates(x.detach())
        signs = self.mesh.frame.signs(y)
        orders = [tuple(axes.count(i) for i in range(-1, x.shape[1])) for axes in along]
        if len(self.times) == 1:
            return self._spline(signs * y, [each[1:] for each in orders]), signs
        return self._spline(torch.cat([t.detach().to(y)[:, None], signs * y], 1), orders), signs

    def state(self) -> dict[str, Any]:
        """Plain data for `from_state`."""
        frame = self.mesh.frame
        return {
            "matrix": frame.matrix.cpu(),
            "centre": frame.centre.cpu(),
            "periodic": frame.periodic,
            "mirrors": frame.mirrors,
            "nodes": [y.cpu() for y in self.mesh.nodes],
            "times": self.times.cpu(),
            "values": self.values.cpu(),
            "breaks": self.breaks,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device, dtype: torch.dtype) -> Field:
        """Tensors may also be given as nested lists, and `breaks` left out."""

        def exact(numbers: Any) -> Tensor:
            return torch.as_tensor(numbers, dtype=torch.float64, device=device)

        matrix, centre = exact(state["matrix"]), exact(state["centre"])
        frame = Frame(matrix, centre, state["periodic"], state["mirrors"])
        mesh = Mesh(frame, [exact(y) for y in state["nodes"]])
        values = state["values"].to(device, dtype)
        return cls(mesh, exact(state["times"]), values, state.get("breaks", []))
