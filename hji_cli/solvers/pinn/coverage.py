"""The region that training reached: at each time, a polytope round the sampled states."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation

SLABS = 12  # of time
OBLIQUE_FACES = 24
MARGIN = 0.2  # in high dimension, of the sampled range


@dataclass(frozen=True)
class Coverage:
    """Bounds (SLABS, d + OBLIQUE_FACES) on the states, and on their products with `normals`."""

    normals: Tensor  # (d, OBLIQUE_FACES)
    lower: Tensor
    upper: Tensor

    @classmethod
    def around(cls, equation: Equation, t: Tensor, x: Tensor) -> Coverage:
        """The polytopes that hold the domain, and the points (t, x) but for the most outlying."""
        domain = equation.domain
        normals = torch.randn(equation.d, OBLIQUE_FACES, generator=torch.Generator().manual_seed(0))
        normals = normals.to(x) / domain.half_width[:, None]
        normals[equation.game.periodic] = 0
        middle = _project(domain.centre[None], normals)
        reach = _project(domain.half_width[None], normals.abs()) * (1 + 1e-5) + 1e-6 * middle.abs()
        lower, upper = (middle - reach).repeat(SLABS, 1), (middle + reach).repeat(SLABS, 1)
        heights, slab = _project(x, normals), _slab(equation, t)
        for index in range(SLABS):
            inside = heights[slab == index]
            if len(inside):
                rank = 1 + len(inside) // (100 * heights.shape[1])
                least, most = (inside.topk(rank, 0, top).values[-1] for top in (False, True))
                # Among many faces, a typical fresh point sets a record on some.
                margin = MARGIN * max(0.0, 1 - 3 / equation.d) * (most - least)
                lower[index].clamp_(max=least - margin)
                upper[index].clamp_(min=most + margin)
        return cls(normals, lower, upper)

    def contains(self, equation: Equation, t: Tensor, x: Tensor) -> Tensor:
        heights, slab = _project(equation.wrap(x), self.normals), _slab(equation, t)
        inside = ((heights >= self.lower[slab]) & (heights <= self.upper[slab])).all(1)
        return inside & (t >= 0) & (t <= equation.game.horizon)

    def describe(self, equation: Equation, t: float) -> str:
        slab = _slab(equation, torch.tensor(t))
        ends = zip(self.lower[slab].tolist(), self.upper[slab].tolist(), strict=True)
        ranges = [
            f"{name} in [{lower:.3g}, {upper:.3g}]"
            for name, (lower, upper) in zip(equation.game.state_names, ends, strict=False)
        ]
        shown = ", ".join(ranges[:8]) + (", …" if len(ranges) > 8 else "")
        return f"the domain, and where paths from it went, within {shown}"


def _project(x: Tensor, normals: Tensor) -> Tensor:
    return torch.cat([x, x @ normals], 1)


def _slab(equation: Equation, t: Tensor) -> Tensor:
    return (t * (SLABS / equation.game.horizon)).long().clamp(0, SLABS - 1)
