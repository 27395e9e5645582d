"""The equation's spatial part on a mesh: c + f·∇v + ½Tr(σσᵀD²v), upwinded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.mesh import Mesh
from hji_cli.solvers.grid.stencils import GHOSTS, central, weno

SLAB = 40_000  # nodes at a time on a CPU, so that the work stays in its cache
# The spectral radii of the upwind slope and of the curvature, over Runge-Kutta's stable ranges.
DRIFT_STIFFNESS, NOISE_STIFFNESS = 1 / 1.43, 6.05 / 2.51


@dataclass
class Slab:
    """Some rows of the mesh's first axis."""

    rows: slice
    x: Tensor  # (n, d)
    inverse_spacing: list[Tensor]  # 1/y′ of each axis, shaped to broadcast
    bend: list[Tensor]  # y″


class Scheme:
    """`sharp` says along which axes the noise is too weak to smooth the value's kinks."""

    def __init__(self, equation: Equation, mesh: Mesh, sharp: Sequence[bool]):
        self.equation, self.mesh, self.sharp = equation, mesh, sharp
        d, states = equation.d, mesh.states().to(equation.dtype)
        self.matrix = mesh.frame.matrix.to(equation.dtype)
        # The nodes' own differences as the metric make every linear function exact.
        metrics = [central(y, 0) for y in mesh.padded_nodes(GHOSTS)]
        rows = max(2 * GHOSTS, SLAB // math.prod(mesh.shape[1:]))
        count = math.ceil(mesh.shape[0] / rows) if equation.device.type == "cpu" else 1
        self.slabs = []
        for k in range(count):
            part = slice(k * mesh.shape[0] // count, (k + 1) * mesh.shape[0] // count)
            slab = Slab(part, states[part].reshape(-1, d), [], [])
            for i, (spacing, bend, _) in enumerate(metrics):
                index = (part if i == 0 else slice(None), *[None] * (d - 1 - i))
                slab.inverse_spacing.append(1 / spacing[index].to(states))
                slab.bend.append(bend[index].to(states))
            self.slabs.append(slab)
        self.terminal = torch.cat([equation.terminal(s.x) for s in self.slabs]).view(mesh.shape)

    def bound(self, t: float, v: Tensor) -> Tensor:
        """Clamp v (..., *shape) in place between a tube's bounds."""
        for slab in self.slabs if self.equation.is_tube else ():
            part = v.movedim(-self.equation.d, 0)[slab.rows].movedim(0, -self.equation.d)
            shape = part.shape[-self.equation.d :]
            lower, upper = self.equation.bounds(slab.x.new_full((len(slab.x),), t), slab.x)
            if upper is not None:
                part.clamp_(max=upper.reshape(shape))
            if lower is not None:
                part.clamp_(min=lower.reshape(shape))
        return v

    def rate(
        self,
        t: float,
        v: Tensor,
        guide: Tensor | None = None,
        stiffness: list[Tensor] | None = None,
    ) -> Tensor:
        """−∂ₜv, under the policies that are greedy for `guide`, or else for v itself.

        Appends to `stiffness` numbers whose largest is one over the longest stable step.
        """
        padded = [self.mesh.pad(u, GHOSTS) for u in ([v] if guide is None else [v, guide])]
        scale = 0.0
        if any(self.sharp):
            scale = max(float(v.std()) / max(v.shape), 1e-30)
        rate = torch.empty_like(v)
        for slab in self.slabs:
            blocks = [u[slab.rows.start : slab.rows.stop + 2 * GHOSTS] for u in padded]
            rate[slab.rows] = self._slab_rate(t, slab, blocks, scale, stiffness)
        return rate

    def _differences(
        self, slab: Slab, block: Tensor, scale: float
    ) -> tuple[Tensor, list[Tensor | None], list[Tensor]]:
        """∇v in y (d, *shape), and each axis' curvature (if it came for free) and gap."""
        slopes = block.new_empty(block.ndim, *_inner(block).shape)
        curvatures, gaps = [], []
        for i, sharp in enumerate(self.sharp):
            line, curvature = _inner(block, i), None
            if sharp:
                slope, gap = weno(line, i, scale)
            else:
                slope, curvature, gap = central(line, i)
            torch.mul(slope, slab.inverse_spacing[i], out=slopes[i])
            curvatures.append(curvature)
            gaps.append(gap)
        return slopes, curvatures, gaps

    def _slab_rate(
        self,
        t: float,
        slab: Slab,
        blocks: list[Tensor],
        scale: float,
        stiffness: list[Tensor] | None,
    ) -> Tensor:
        slopes, curvatures, gaps = self._differences(slab, blocks[0], scale)
        guide = slopes if len(blocks) == 1 else self._differences(slab, blocks[1], scale)[0]
        times = slab.x.new_full((len(slab.x),), t)
        f, c = self.equation.greedy(times, slab.x, guide.flatten(1).T @ self.matrix)
        f = (self.matrix @ f.T).view_as(slopes)
        noise = self._noise(times, slab.x, slopes.shape[1:])
        is_noisy = noise.reshape(len(slopes), len(slopes), -1).any(2).tolist()
        rate = c.reshape(slopes.shape[1:]).clone()
        load = torch.zeros_like(rate)
        for i, inverse in enumerate(slab.inverse_spacing):
            speed = f[i].abs()
            if self.sharp[i]:
                speed = _widen(speed, i)
            rate.addcmul_(f[i], slopes[i]).addcmul_(speed.mul_(inverse), gaps[i])
            if stiffness is not None:
                load.add_(speed, alpha=DRIFT_STIFFNESS)
            if is_noisy[i][i]:
                curvature = curvatures[i]
                if curvature is None:
                    curvature = central(_inner(blocks[0], i), i)[1]
                weight = noise[i, i] * inverse**2
                rate.addcmul_(weight, curvature.addcmul_(slopes[i], slab.bend[i], value=-1))
                if stiffness is not None:
                    load.add_(weight, alpha=NOISE_STIFFNESS)
        for i, j in combinations(range(len(slopes)), 2):
            if is_noisy[i][j]:
                weight = 2 * noise[i, j] * slab.inverse_spacing[i] * slab.inverse_spacing[j]
                rate.addcmul_(weight, central(central(_inner(blocks[0], i, j), i)[0], j)[0])
                if stiffness is not None:
                    load.add_(weight.abs(), alpha=NOISE_STIFFNESS / 6)
        if stiffness is not None:
            stiffness.append(load.max())
        return rate

    def _noise(self, t: Tensor, x: Tensor, shape: torch.Size) -> Tensor:
        """½σσᵀ in y: (d, d), or (d, d, *shape) if it varies."""
        noise = covariance(self.equation.sigma(t, x), self.matrix) / 2
        if noise.ndim == 3:
            return noise.permute(1, 2, 0).unflatten(2, shape)
        sizes = noise.diagonal().sqrt()
        return noise * (noise.abs() > 1e-6 * sizes * sizes[:, None])  # a rotation's rounding


def covariance(sigma: Tensor, matrix: Tensor) -> Tensor:
    """σσᵀ in the coordinates y = matrix·x: (d, d), or (n, d, d) if σ varies."""
    root = matrix * sigma if sigma.ndim == 0 else matrix @ sigma
    return root @ root.mT


def _inner(block: Tensor, *padded: int) -> Tensor:
    """The block without its ghosts, but for those along the axes named."""
    return block[
        tuple(slice(None) if i in padded else slice(GHOSTS, -GHOSTS) for i in range(block.ndim))
    ]


def _widen(speed: Tensor, dim: int) -> Tensor:
    """The largest of each speed and its neighbours': a kink needs those on both of its sides."""
    n, wide = speed.shape[dim] - 1, speed.clone()
    wide.narrow(dim, 0, n).clamp_(min=speed.narrow(dim, 1, n))
    wide.narrow(dim, 1, n).clamp_(min=speed.narrow(dim, 0, n))
    return wide
