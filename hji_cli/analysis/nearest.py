"""The member of an action set that is nearest to a given action, in the actions' own units."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from hji_cli.problem.sets import ActionSet, Ball, Box, Finite, Polytope

Projection = Callable[[Tensor], Tensor]  # (…, m) -> (…, m)
MOST_FACES = 256  # of a polytope, to try them all
NEWTON_STEPS, DESCENT_STEPS, TINY = 6, 1000, 1e-18


def projection(actions: ActionSet) -> Projection:
    """Euclidean projection on the set."""
    parts, sizes = zip(*((_onto(f), f.dim) for f in actions.factors), strict=True)
    if len(parts) == 1:
        return parts[0]
    return lambda a: torch.cat(
        [onto(part) for onto, part in zip(parts, a.split(sizes, -1), strict=True)], -1
    )


def closest(candidates: Tensor, distances: Tensor) -> Tensor:
    """Of candidates (…, K, m), the one at the least of the distances (…, K); (…, m)."""
    index = distances.min(-1, keepdim=True).indices
    is_chosen = torch.arange(distances.shape[-1], device=index.device) == index
    return candidates.where(is_chosen[..., None], 0).sum(-2)


def _onto(factor: ActionSet) -> Projection:
    if isinstance(factor, Box):
        return lambda a: a.clamp(factor.lower, factor.upper)
    if isinstance(factor, Ball):
        return partial(_onto_ellipsoid, factor, len(factor.half_width.unique()) == 1)
    if isinstance(factor, Finite):
        return lambda a: closest(factor.points, (a[..., None, :] - factor.points).square().sum(-1))
    if isinstance(factor, Polytope):
        sizes = range(1, factor.dim + 2)
        few = sum(math.comb(len(factor.vertices), size) for size in sizes) <= MOST_FACES
        return _by_faces(factor) if few else partial(_by_descent, factor)
    return lambda a: a


def _onto_ellipsoid(ball: Ball, is_round: bool, a: Tensor) -> Tensor:
    """Newton's method on the secular equation 1/‖z(λ)‖ = 1, which rises to its root."""
    radii = ball.half_width.clamp_min(1e-6 * ball.half_width.max() + TINY)
    z = start = (a - ball.centre) / radii
    multiplier = torch.zeros_like(a[..., :1])
    for _ in range(0 if is_round else NEWTON_STEPS):
        length = z.norm(dim=-1, keepdim=True).clamp_min(1)
        rate = ((z / length).square() / (radii**2 + multiplier)).sum(-1, keepdim=True)
        multiplier = multiplier + (length - 1) / rate.clamp_min(TINY)
        z = start * radii**2 / (radii**2 + multiplier)
    length = z.norm(dim=-1, keepdim=True)
    return a.where((length <= 1) & (z == start), ball.embed(z / length.clamp_min(1)))


def _by_faces(polytope: Polytope) -> Projection:
    """Project on the affine hull of every simplex of vertices, and keep the nearest inside one."""
    m, spokes = polytope.dim, polytope.spokes.double()
    subsets = [c for size in range(1, m + 2) for c in combinations(range(len(spokes)), size)]
    corners = spokes[spokes.new_tensor([[*c, *c[:1] * (m + 1 - len(c))] for c in subsets]).long()]
    origins, edges = corners[:, 0], corners[:, 1:] - corners[:, :1]  # (faces, m), (faces, m, m)
    inverses = edges.pinverse(1e-7)
    origins, edges, inverses = (part.to(polytope.spokes) for part in (origins, edges, inverses))

    def onto(a: Tensor) -> Tensor:
        offsets = (a - polytope.centre)[..., None, :] - origins
        weights = torch.einsum("...fi,fij->...fj", offsets, inverses).clamp_min(0)
        weights = weights / weights.sum(-1, keepdim=True).clamp_min(1)  # so that it is a member
        moves = torch.einsum("...fj,fji->...fi", weights, edges) - offsets
        return a + closest(moves, moves.square().sum(-1))

    return onto


def _by_descent(polytope: Polytope, a: Tensor) -> Tensor:
    """Accelerated projected gradient descent on the vertices' weights."""
    spokes, offset = polytope.spokes, (a - polytope.centre).flatten(0, -2)
    step = 1 / torch.linalg.matrix_norm(spokes, 2).square().clamp_min(TINY)
    z = ahead = polytope.project(offset.new_zeros(len(offset), len(spokes)))
    for k in range(DESCENT_STEPS):
        last, z = z, polytope.project(ahead - step * (ahead @ spokes - offset) @ spokes.T)
        if not ((z - ahead).abs() > 1e-6).any():
            break
        ahead = z + k / (k + 3) * (z - last)
    return polytope.embed(z).view(a.shape)
