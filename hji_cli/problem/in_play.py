"""Random states at which play has not stopped, however little of the domain those are."""

import torch
from torch import Tensor

from hji_cli.problem.model import Model

_DRAWS = 64  # of plain rejection, for each row at most
_HALVINGS = 24


def sample_in_play(model: Model, t: Tensor, generator: torch.Generator | None) -> Tensor:
    """A state of the domain outside the exit set for each time, (n, d).

    They are uniform if such states are common. Otherwise they lie along rays from one of them,
    which is uniform in a ball.
    """
    x, level = model.sample(len(t), generator), model.objective.exit_level
    if not model.objective.has_exit or not len(t):
        return x
    for draw in range(_DRAWS):
        rows = (level(t, x) <= 0).nonzero()[:, 0]
        if not len(rows):
            return x
        if draw == 3 and len(rows) > 0.9 * len(t):
            break
        x[rows] = model.sample(len(rows), generator)
    domain, t = model.domain, t[rows]
    pool = domain.centre.lerp(x, torch.empty_like(x[:, :1]).uniform_(generator=generator) ** 4)
    depth = level(t.median().expand(len(pool)), pool)
    origin = domain.centre if level(t[:1], domain.centre[None]) > 0 else pool[depth.argmax()]
    ray = domain.half_width * torch.empty_like(x[rows]).normal_(generator=generator)
    far = ((domain.upper.where(ray > 0, domain.lower) - origin) / ray).amin(1, keepdim=True)
    near = torch.zeros_like(far)
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        plays = level(t, origin + middle * ray)[:, None] > 0
        near, far = middle.where(plays, near), far.where(plays, middle)
    share = torch.empty_like(near).uniform_(generator=generator) ** (1 / model.d)
    return x.index_copy(0, rows, model.project(origin + share * near * ray))
