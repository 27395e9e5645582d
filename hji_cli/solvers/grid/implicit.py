"""The noise taken implicitly, one axis at a time, by parallel cyclic reduction."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.mesh import Mesh


def takes_noise_implicitly(equation: Equation) -> bool:
    """Not where the step's own result decides where play stops, or, if time counts, the noise."""
    return not equation.is_tube and (equation.endless or not equation.controls_noise)


class ImplicitNoise:
    """Solves Πᵢ (1 − dt·νᵢ∂ᵢ²) u = r for u, with three-point differences and insulated edges.

    `diffusivities` holds νᵢ (*shape) for the axes that have any noise.
    """

    def __init__(self, mesh: Mesh, diffusivities: dict[int, Tensor], dt: float):
        self.mesh = mesh
        self.rounds = {axis: self._reduce(axis, dt * nu) for axis, nu in diffusivities.items()}

    def __call__(self, r: Tensor) -> Tensor:
        u = r.double()
        for axis, (scale, rounds) in self.rounds.items():
            dim, n = axis - len(self.mesh.nodes), self.mesh.shape[axis]
            u = scale * self._unfolded(u, axis)
            for k, (own, lower, upper) in enumerate(rounds):
                behind, ahead = u.roll(2**k, dim), u.roll(-(2**k), dim)
                u = u.mul_(own).addcmul_(lower, behind).addcmul_(upper, ahead)
            u = u.narrow(dim, -n, n)
        return u.to(r)

    def _reduce(self, axis: int, spread: Tensor) -> tuple[Tensor, list[tuple[Tensor, ...]]]:
        """Rows uⱼ − lower·uⱼ₋ₛ − upper·uⱼ₊ₛ, whose stride s doubles until they have uncoupled."""
        dim, y = axis - len(self.mesh.nodes), self.mesh.nodes[axis]
        arms = (torch.cat([-y.flip(0), y]) if axis in self.mesh.frame.halved else y).diff()
        arms = torch.cat([arms[:1], arms, arms[-1:]]).view(-1, *[1] * (-1 - dim))
        weight = 2 * self._unfolded(spread.double(), axis) / (arms[:-1] + arms[1:])
        lower, upper = weight / arms[:-1], weight / arms[1:]
        if axis not in self.mesh.frame.periodic:
            lower.select(dim, 0).zero_()
            upper.select(dim, -1).zero_()
        scale = 1 / (1 + lower + upper)
        lower, upper, rounds = lower * scale, upper * scale, list[tuple[Tensor, ...]]()
        while (lower + upper).max() > 1e-7:
            s = 2 ** len(rounds)
            own = 1 / (1 - (lower * upper.roll(s, dim)).addcmul_(upper, lower.roll(-s, dim)))
            rounds.append((own, own * lower, own * upper))
            lower, upper = rounds[-1][1] * lower.roll(s, dim), rounds[-1][2] * upper.roll(-s, dim)
        return scale, rounds

    def _unfolded(self, u: Tensor, axis: int) -> Tensor:
        """With its mirror image, since a line may go on there as another line."""
        is_halved = axis in self.mesh.frame.halved
        return self.mesh.pad(u, axis, self.mesh.shape[axis], 0) if is_halved else u
