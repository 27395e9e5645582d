"""The grid's coordinates y, in which the domain spans [−1, 1] along each axis."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.problem.grid_axis import GridAxis


@dataclass
class Frame:
    """y = matrix·(x − centre), in float64.

    Each of `mirrors` lists axes that change sign together and leave the value as it is. The grid
    holds only y > 0 along the first of them.
    """

    matrix: Tensor
    centre: Tensor
    periodic: list[int]
    mirrors: list[list[int]]

    @property
    def halved(self) -> list[int]:
        return [mirror[0] for mirror in self.mirrors]

    @property
    def flipped(self) -> list[int]:
        return [axis for mirror in self.mirrors for axis in mirror]

    def coordinates(self, x: Tensor) -> Tensor:
        """States (n, d) -> y (n, d), with angles brought into [−1, 1)."""
        y = (x.to(self.centre) - self.centre) @ self.matrix.T
        y[:, self.periodic] = (y[:, self.periodic] + 1) % 2 - 1
        return y

    def states(self, y: Tensor) -> Tensor:
        """y (n, d) -> states (n, d)."""
        return self.centre + y @ self.matrix.inverse().T

    def signs(self, y: Tensor) -> Tensor:
        """The ±1 (n, d) that take each y to its mirror image on the grid."""
        signs = torch.ones_like(y)
        for mirror in self.mirrors:
            signs[:, mirror] *= torch.where(y[:, mirror[:1]] < 0, -1, 1)
        return signs

    def covariance(self, sigma: Tensor) -> Tensor:
        """σσᵀ in y: (d, d), or (n, d, d) if σ varies."""
        matrix = self.matrix.to(sigma)
        root = matrix * sigma if sigma.ndim == 0 else matrix @ sigma
        return root @ root.mT


def choose_frame(equation: Equation) -> tuple[Frame, list[GridAxis]]:
    """The game's own axes, or else its states; and those axes with focus and width in y."""
    d, periodic = equation.d, equation.game.periodic
    centre, half_width = equation.domain.centre.double(), equation.domain.half_width.double()
    identity = torch.eye(d, dtype=torch.float64, device=equation.device)
    axes = list(equation.game.grid_axes()) or [GridAxis(row) for row in identity.tolist()]
    if len(axes) != d or any(not isinstance(a, GridAxis) or len(a.direction) != d for a in axes):
        raise InputError(f"grid_axes must give {d} GridAxis, each with a direction of {d} numbers")
    if not all(a.width > 0 and a.crowding > 0 and a.density > 0 for a in axes):
        raise InputError("grid_axes: each width, crowding and density must be positive")
    directions = centre.new_tensor([list(axis.direction) for axis in axes])
    scales = directions.abs() @ half_width
    matrix = directions / scales[:, None]
    if not (matrix * half_width).det().abs() > 1e-6:
        raise InputError("grid_axes: the directions must be independent")
    for i in periodic:
        if directions[i].count_nonzero() + directions[:, i].count_nonzero() > 2 or not (
            directions[i, i] > 0 and axes[i].crowding == 1
        ):
            raise InputError(
                f"grid_axes: state {i} is an angle, so axis {i} must be it, unstretched"
            )
    scaled = [
        GridAxis(row, (a.focus - middle) / scale, a.width / scale, a.crowding, a.density)
        for a, row, scale, middle in zip(
            axes, matrix.tolist(), scales.tolist(), (directions @ centre).tolist(), strict=True
        )
    ]
    return Frame(matrix, centre, list(periodic), []), scaled
