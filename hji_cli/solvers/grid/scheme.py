"""The equation's spatial part on a mesh: c − ρv + f·∇v + ½Tr(σσᵀD²v), upwinded."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.objective import Bounds
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.grid.exits import Boundary
from hji_cli.solvers.grid.hamiltonian import by_time, ignores_time, tabulate
from hji_cli.solvers.grid.mesh import Beyond, Mesh
from hji_cli.solvers.grid.stencils import GHOSTS, central, weno

# The spectral radii of the upwind slope and of the curvature, over Runge-Kutta's stable ranges.
DRIFT_STIFFNESS, NOISE_STIFFNESS = 1 / 1.43, 6.05 / 2.51

Padded = Callable[..., Tensor]  # from some axes to v with ghosts along them
Noise = dict[tuple[int, int], Tensor]  # the nonzero entries of ½σσᵀ in y, for i ≤ j


class Scheme:
    """`sharp` says along which axes the noise is too weak to smooth the value's kinks."""

    def __init__(self, equation: Equation, mesh: Mesh, sharp: Sequence[bool], recipe: GridRecipe):
        self.equation, self.mesh, self.sharp = equation, mesh, sharp
        self.beyond: Beyond = "linear"
        if equation.controls_noise:  # the actions answer to v's curvature, so it must not flatten
            self.beyond = "geometric"
        elif equation.endless or equation.objective.has_exit:
            # Given time, the control would feed on values that the edge only makes up.
            self.beyond = "not falling" if equation.control_minimises else "not rising"
        rows = max(2 * GHOSTS, recipe.slab * mesh.shape[0] // mesh.size)
        count = math.ceil(mesh.shape[0] / rows) if equation.device.type == "cpu" else 1
        ends = [k * mesh.shape[0] // count for k in range(count + 1)]
        self.slabs = [Slab(self, slice(*ends[k : k + 2])) for k in range(count)]
        terminal = torch.cat([equation.terminal(slab.x) for slab in self.slabs]).view(mesh.shape)
        self.terminal = self.bound(equation.T, terminal)

    @cached_property
    def cross_terms(self) -> int:
        """How many mixed second derivatives the rate takes."""
        if self.equation.controls_noise:
            return math.comb(self.equation.d, 2)
        return sum(i != j for i, j in self.slabs[0].noise(self.equation.T))

    def bound(self, t: float, v: Tensor) -> Tensor:
        """Clamp v (..., *shape) in place to a tube's bounds, or to the exit cost."""
        for slab in self.slabs:
            lower, upper = slab.bounds(t)
            if lower is not None or upper is not None:
                part = v.narrow(-self.equation.d, slab.rows.start, slab.shape[0])
                if upper is not None:
                    part.clamp_(max=upper.view(slab.shape))
                if lower is not None:
                    part.clamp_(min=lower.view(slab.shape))
        return v

    def rate(
        self, t: float, v: Tensor, loads: list[Tensor] | None = None, guide: Tensor | None = None
    ) -> Tensor:
        """−∂ₜv, under the policies that are greedy for `guide`, or else for v itself.

        Appends pairs to `loads`. The largest first is one over the longest stable explicit step,
        and the largest second one over the longest step that the drift alone allows.
        """
        scale = 0.0
        if any(self.sharp):
            scale = max(float(v.flatten()[:: v.numel() // 4096 | 1].std()) / max(v.shape), 1e-30)
        own, guiding = self._padded(v), None if guide is None else self._padded(guide)
        parts = [slab.rate(t, own, guiding, scale, loads) for slab in self.slabs]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def diffusivities(self, t: float) -> dict[int, Tensor]:
        """½σ² in y (*shape), for each axis that has any. For implicit steps."""
        axes = sorted({i for slab in self.slabs for i, j in slab.noise(t) if i == j})
        return {i: torch.cat([slab.diffusivity(t, i) for slab in self.slabs]) for i in axes}

    def _padded(self, v: Tensor) -> Padded:
        made = {tuple[int, ...](): v}

        def padded(*axes: int) -> Tensor:
            for k, axis in enumerate(axes):
                if axes[: k + 1] not in made:
                    made[axes[: k + 1]] = self.mesh.pad(
                        made[axes[:k]], axis, GHOSTS, GHOSTS, self.beyond
                    )
            return made[axes]

        return padded


class Slab:
    """Some rows of the mesh's first axis, with what the model gives at their nodes."""

    def __init__(self, scheme: Scheme, rows: slice):
        equation, mesh = scheme.equation, scheme.mesh
        self.equation, self.frame, self.sharp, self.rows = equation, mesh.frame, scheme.sharp, rows
        states = Mesh(mesh.frame, [mesh.nodes[0][rows], *mesh.nodes[1:]]).states()
        self.shape, states = states.shape[:-1], states.flatten(0, -2)
        self.x = x = states.to(equation.dtype)
        self.matrix = mesh.frame.matrix.to(x)
        # The nodes' own differences as the metric make every linear function exact.
        self.inverse_spacing, self.bend = [], []  # 1/y′ and y″ of each axis, shaped to broadcast
        for i, y in enumerate(mesh.padded_nodes(GHOSTS, GHOSTS, scheme.beyond)):
            spacing, bend, _ = central(y, 0)
            index = (rows if i == 0 else slice(None), *[None] * (equation.d - 1 - i))
            self.inverse_spacing.append(1 / spacing[index].to(x))
            self.bend.append(bend[index].to(x))
        self.table = tabulate(equation, mesh.frame.matrix, states)
        self.bounds: Callable[[float], Bounds] = by_time(lambda t: equation.bounds(t, x), x)
        # For implicit steps, noise that the actions set is taken to be the most of late.
        self._loudest: Noise = {}
        self.noise: Callable[[float], Noise] = lambda _: self._loudest
        if not equation.controls_noise:
            self.noise = by_time(lambda t: self._noise(equation.sigma(t, x)), x)
        self.boundary: Callable[[float], Boundary | None] = lambda _: None
        if equation.objective.has_exit:
            # WENO avoids the boundary by itself, but the curvature's stencil does not.
            quiet = [not equation.controls_noise and (i, i) not in self.noise(0) for i in self.axes]
            reaches = [1 if quiet[i] and self.sharp[i] else GHOSTS for i in self.axes]
            at = lru_cache(2)(partial(Boundary, equation, mesh, rows, reaches))
            is_fixed = ignores_time(lambda t: equation.bounds(t, x), x)[0]
            self.boundary = (lambda _: at(0.0)) if is_fixed else at

    @property
    def axes(self) -> range:
        return range(self.equation.d)

    def rate(
        self, t: float, v: Padded, guide: Padded | None, scale: float, loads: list[Tensor] | None
    ) -> Tensor:
        boundary = self.boundary(t)
        own = Derivatives(self, v, scale, boundary)
        f, c, noise = self._terms(t, Derivatives(self, guide, scale, boundary) if guide else own)
        rate, speeds = c.reshape(self.shape).clone(), []
        for i, drift in enumerate(f.view_as(own.slopes)):
            speed = _widen(drift.abs(), i) if self.sharp[i] else drift.abs()
            speeds.append(speed.mul_(self.inverse_spacing[i]))
            rate.addcmul_(drift, own.slopes[i]).addcmul_(speed, own.gaps[i])
        for (i, j), weight in noise.items():
            rate.addcmul_(weight, own.second(i, j), value=1 if i == j else 2)
        if self.equation.discount:
            rate.sub_(v()[self.rows], alpha=self.equation.discount)
        stopped = None if boundary is None else boundary.inside.view(self.shape)
        if loads is not None:
            load = self._loads(speeds, noise)
            load = load if stopped is None else load.masked_fill_(stopped, 0)
            loads.append(load.flatten(1).amax(1).expand(2) + self.equation.discount)
        return rate if stopped is None else rate.masked_fill_(stopped, 0)

    def diffusivity(self, t: float, axis: int) -> Tensor:
        noise = self.noise(t).get((axis, axis), self.x.new_zeros(())).expand(self.shape)
        boundary = self.boundary(t)
        return noise * boundary.stiffening(axis) if boundary else noise

    def _terms(self, t: float, v: Derivatives) -> tuple[Tensor, Tensor, Noise]:
        """f in y (d, n), c (n,) and the noise, under the actions that are greedy for v."""
        equation, x, slopes = self.equation, self.x, v.slopes.flatten(1)
        if self.table is not None:
            return *self.table.greedy(slopes), self.noise(t)
        times, p = x.new_full((len(x),), t), slopes.T @ self.matrix
        if not equation.controls_noise:
            f, c = equation.greedy(times, x, p)
            return self.matrix @ f.T, c, self.noise(t)
        entries = [v.second(min(i, j), max(i, j)) for i in self.axes for j in self.axes]
        hessian = torch.stack(entries, -1).view(len(x), *self.matrix.shape)
        a, b, f, c = equation.improve(times, x, p, self.matrix.T @ hessian @ self.matrix)
        noise = self._noise(equation.sigma(times, x, a, b))
        for key in ((i, i) for i in self.axes if equation.endless and (i, i) in noise):
            self._loudest[key] = noise[key].maximum(self._loudest.get(key, noise[key]) * 0.7)
        return self.matrix @ f.T, c, noise

    def _noise(self, sigma: Tensor) -> Noise:
        noise = self.frame.covariance(sigma) / 2
        sizes = noise.diagonal(dim1=-2, dim2=-1).sqrt()
        return {
            (i, j): noise[..., i, j].reshape(self.shape if noise.ndim == 3 else ()).contiguous()
            for i, j in combinations_with_replacement(self.axes, 2)
            # A rotation's rounding leaves cross terms that are not there.
            if not (noise[..., i, j].abs() <= 1e-6 * sizes[..., i] * sizes[..., j]).all()
        }

    def _loads(self, speeds: list[Tensor], noise: Noise) -> Tensor:
        """The pair of `Scheme.rate` at each node, (2, *shape). Without noise, only the first."""
        loads = speeds[0].new_zeros(2 if noise else 1, *self.shape)
        weights = {
            (i, j): weight.abs() * (self.inverse_spacing[i] * self.inverse_spacing[j])
            for (i, j), weight in noise.items()
        }
        for (i, j), weight in weights.items():
            loads[0].add_(weight, alpha=NOISE_STIFFNESS / (1 if i == j else 3))
        for i, speed in enumerate(speeds):
            loads[0].add_(speed, alpha=DRIFT_STIFFNESS)
            if (i, i) in weights:  # at a low cell Péclet number, the noise steadies the drift
                loads[1].addcmul_(speed, (speed / weights[i, i]).nan_to_num_(0).clamp_(max=2))
            elif noise:
                loads[1].add_(speed, alpha=2)
        return loads


class Derivatives:
    """v's derivatives in y on a slab, with each axis' gap between the two upwind slopes."""

    def __init__(self, slab: Slab, v: Padded, scale: float, boundary: Boundary | None):
        self.slab, self.v, self.boundary = slab, v, boundary
        self.slopes = slab.x.new_empty(len(slab.shape), *slab.shape)
        self.gaps: list[Tensor] = []
        self._curvatures: list[Tensor | None] = []  # per unit of node index
        for i, sharp in enumerate(slab.sharp):
            line, curvature = self._block(i), None
            if sharp:
                slope, gap = weno(line, i, scale)
            else:
                slope, curvature, gap = central(line, i)
            if boundary is not None:
                boundary.cuts[i].mend(line, slope, curvature, gap)
            torch.mul(slope, slab.inverse_spacing[i], out=self.slopes[i])
            self._curvatures.append(curvature)
            self.gaps.append(gap)

    def second(self, i: int, j: int) -> Tensor:
        """∂ᵢ∂ⱼv, for i ≤ j."""
        if i == j:
            difference = self._curvature(i).addcmul(self.slopes[i], self.slab.bend[i], value=-1)
        elif self.boundary is None:
            difference = central(central(self._block(i, j), i)[0], j)[0]
        else:
            difference = self.boundary.cross_difference(self._block(i, j), i, j)
        return difference.mul_(self.slab.inverse_spacing[i] * self.slab.inverse_spacing[j])

    def _curvature(self, i: int) -> Tensor:
        curvature = self._curvatures[i]
        if curvature is None:
            slope, curvature, gap = central(self._block(i), i)
            if self.boundary is not None:
                self.boundary.cuts[i].mend(self._block(i), slope, curvature, gap)
        return curvature

    def _block(self, *axes: int) -> Tensor:
        rows = self.slab.rows
        return self.v(*axes)[rows.start : rows.stop + 2 * GHOSTS * (0 in axes)]


def _widen(speed: Tensor, dim: int) -> Tensor:
    """The largest of each speed and its neighbours': a kink needs those on both of its sides."""
    n, wide = speed.shape[dim] - 1, speed.clone()
    wide.narrow(dim, 0, n).clamp_(min=speed.narrow(dim, 1, n))
    wide.narrow(dim, 1, n).clamp_(min=speed.narrow(dim, 0, n))
    return wide
