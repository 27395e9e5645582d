"""Find reflections about the domain's centre that leave the equation as it is."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.grid_axis import GridAxis
from hji_cli.solvers.grid.frame import Frame
from hji_cli.solvers.grid.scheme import covariance

POINTS = 32_768


def find_mirrors(
    equation: Equation, frame: Frame, axes: Sequence[GridAxis], extent: Tensor
) -> list[list[int]]:
    """Independent mirrors for `Frame`, tried at random points with |y| ≤ extent (d,)."""
    generator = torch.Generator(equation.device).manual_seed(0)
    n = POINTS // 8 if equation.numerical else POINTS
    u = extent.new_empty(4, n, equation.d).uniform_(-1, 1, generator=generator)
    t = (equation.T * u[0, :, 0].abs()).to(equation.dtype)
    y = u[1] * extent ** u[2, :, :1].mul(2).clamp(0, 1)  # half of them in the domain
    g = equation.terminal(frame.states(u[1]).to(t))
    slopes = u[3] * (g.std() if g.std() > 0 else 1) * 1000 ** u[2, :, -1:].roll(1, 0)
    matrix = frame.matrix.to(t)

    def terms(signs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The equation's parts at the reflected points, each with the size of its rounding."""
        x = frame.states(y * signs).to(t)
        for value in (equation.terminal(x), *equation.bounds(t, x)):
            if value is not None:
                yield value, (value - value.median()).abs() + value.abs().median() / 8
        noise = covariance(equation.sigma(t, x), matrix) * (signs * signs[:, None]).to(t)
        sizes = noise.diagonal(dim1=-2, dim2=-1).sqrt()
        yield noise, sizes[..., None] * sizes[..., None, :] + sizes.square().min()
        p = (slopes * signs).to(t) @ matrix
        f, c = equation.greedy(t, x, p)
        yield c + (p * f).sum(1), c.abs() + p.abs() @ f.abs().mean(0) + (p * f).abs().sum(1)

    def is_symmetric(mirror: list[int]) -> bool:
        signs = torch.ones_like(extent)
        signs[mirror] = -1
        pairs = zip(terms(signs.abs()), terms(signs), strict=True)
        return all(bool(((a - b).abs() <= 1e-5 * size).all()) for (a, size), (b, _) in pairs)

    mirrors: list[list[int]] = []
    even = [i for i, axis in enumerate(axes) if axis.crowding == 1 or abs(axis.focus) < 1e-9]
    for size in range(1, len(even) + 1):
        for chosen in combinations(even, size):
            flipped = {i for mirror in mirrors for i in mirror}
            halvable = [i for i in chosen if i not in frame.periodic and i not in flipped]
            if halvable and not any(mirror[0] in chosen for mirror in mirrors):
                mirror = [halvable[0], *(i for i in chosen if i != halvable[0])]
                if is_symmetric(mirror):
                    mirrors.append(mirror)
    return mirrors
