"""Find reflections about the domain's centre that leave the equation as it is."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.grid_axis import GridAxis
from hji_cli.solvers.grid.frame import Frame

POINTS = 32_768


def find_mirrors(
    equation: Equation,
    frame: Frame,
    axes: Sequence[GridAxis],
    extent: Tensor,
    suspects: Sequence[Sequence[float]] = (),
) -> list[list[int]]:
    """Independent mirrors for `Frame`, tried at random points with |y| ≤ extent (d,).

    They are also tried around the model's own features, and around the states in `suspects`.
    """
    generator = torch.Generator(equation.device).manual_seed(0)
    n = POINTS // 8 if equation.numerical else POINTS
    u = extent.new_empty(4, n, equation.d).uniform_(-1, 1, generator=generator)
    t = equation.T * u[0, :, 0].abs()
    y = u[1] * extent ** u[2, :, :1].mul(2).clamp(0, 1)  # half of them in the domain
    places = [[each.t, *each.x] for each in equation.irregularities]
    if places := places + [[equation.T / 2, *x] for x in suspects]:
        near = y.new_tensor(places)[torch.arange(n // 4) % len(places)]
        offset = u[1, : n // 4] * 1e-3 ** u[3, : n // 4, :1].abs() / 4
        t[: n // 4] = (near[:, 0] + equation.T * offset[:, 0].roll(1)).clamp(0, equation.T)
        y[: n // 4] = (frame.coordinates(near[:, 1:]) + offset).clamp(-extent, extent)
    lower, upper = equation.support
    x = frame.states(y)
    y = y.where(((lower < x) & (x < upper)).all(1, keepdim=True), u[1])
    t, matrix = t.to(equation.dtype), frame.matrix.to(equation.dtype)
    g = equation.terminal(frame.states(u[1]).to(t))
    slopes = u[3] * (g.std() if g.std() > 0 else 1) * 1000 ** u[2, :, -1:].roll(1, 0)
    rounding = 16 * torch.finfo(t.dtype).eps

    def terms(signs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The equation's parts at the reflected points, each with the difference allowed it."""
        x = frame.states(y * signs).to(t)
        for value in (equation.terminal(x), *equation.bounds(t, x)):
            if value is not None:
                yield value, allowed(value, 0)
        p = (slopes * signs).to(t) @ matrix
        hessian = matrix.T @ torch.diag_embed(slopes.roll(1, 0).abs()).to(t) @ matrix
        a, b, f, c = equation.improve(t, x, p, hessian)
        noise = frame.covariance(equation.sigma(t, x, a, b)) * (signs * signs[:, None]).to(t)
        sizes = noise.diagonal(dim1=-2, dim2=-1).sqrt()
        yield noise, 1e-5 * (sizes[..., None] * sizes[..., None, :] + sizes.square().min())
        yield c + (p * f).sum(1), allowed(c, p.abs() @ f.abs().mean(0) + (p * f).abs().sum(1))

    def allowed(value: Tensor, more: Tensor | float) -> Tensor:
        finite = value.nan_to_num(0, 0, 0)
        varying = (finite - finite.median()).abs()
        return 1e-5 * (varying + varying.median() + more) + rounding * finite.abs()

    original = list(terms(torch.ones_like(extent)))

    def is_symmetric(mirror: list[int]) -> bool:
        signs = torch.ones_like(extent)
        signs[mirror] = -1
        pairs = zip(original, terms(signs), strict=True)
        return all(bool(((a == b) | ((a - b).abs() <= most)).all()) for (a, most), (b, _) in pairs)

    mirrors: list[list[int]] = []
    centre = equation.domain.centre
    lopsided = (frame.matrix[:, ~torch.isclose(centre - lower, upper - centre)] != 0).any(1)
    even = [
        i
        for i, axis in enumerate(axes)
        if (axis.crowding == 1 or abs(axis.focus) < 1e-9) and not lopsided[i]
    ]
    for size in range(1, len(even) + 1):
        for chosen in combinations(even, size):
            flipped = {i for mirror in mirrors for i in mirror}
            halvable = [i for i in chosen if i not in frame.periodic and i not in flipped]
            if halvable and not any(mirror[0] in chosen for mirror in mirrors):
                mirror = [halvable[0], *(i for i in chosen if i != halvable[0])]
                if is_symmetric(mirror):
                    mirrors.append(mirror)
    return mirrors
