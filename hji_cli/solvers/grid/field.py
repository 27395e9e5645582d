"""A function of (t, x), known on a mesh at some times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hji_cli.solvers.grid.frame import Frame
from hji_cli.solvers.grid.mesh import FEWEST_NODES, Mesh
from hji_cli.solvers.grid.spline import Spline


@dataclass
class Field:
    """`values` (times, *mesh.shape) at ascending `times`, interpolated by a cubic spline."""

    mesh: Mesh
    times: Tensor
    values: Tensor

    @cached_property
    def _spline(self) -> Spline:
        # A spline's end condition fades 4× a node, so ghosts carry it over seams and mirrors.
        nodes = self.mesh.padded_nodes(FEWEST_NODES, extrapolate=False)
        values = self.mesh.pad(self.values, FEWEST_NODES, extrapolate=False)
        return Spline([self.times, *nodes], values)

    def __call__(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value (n,) and its gradient in x (n, d), like x in dtype and device."""
        frame = self.mesh.frame
        y = frame.coordinates(x.detach())
        signs = frame.signs(y)
        value, slopes = self._spline(torch.cat([t.detach().to(y)[:, None], signs * y], 1))
        return value.to(x), ((signs * slopes[:, 1:]) @ frame.matrix).to(x)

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
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device, dtype: torch.dtype) -> "Field":
        """Tensors may also be given as nested lists."""

        def exact(numbers: Any) -> Tensor:
            return torch.as_tensor(numbers, dtype=torch.float64, device=device)

        matrix, centre = exact(state["matrix"]), exact(state["centre"])
        frame = Frame(matrix, centre, state["periodic"], state["mirrors"])
        mesh = Mesh(frame, [exact(y) for y in state["nodes"]])
        return cls(mesh, exact(state["times"]), state["values"].to(device, dtype))
