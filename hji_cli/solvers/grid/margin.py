"""Follow optimal paths out of the domain, to see how much room the grid needs around it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.paths import brownian, even_times, rollout
from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.grid.mesh import Margin
from hji_cli.solvers.grid.scheme import covariance
from hji_cli.solvers.solution import Decision

PATHS = 2048
THINNEST = 0.25  # margin, where no path leaves: room for the stencils
WEAKEST_NOISE = 5e-4  # ½σ² over the speed, in y, below which kinks stay sharper than any mesh


@dataclass
class Excursions:
    """What the paths did. Rows of two are the lower and the upper side."""

    reach: Tensor  # (steps + 1, 2, d): the box of states visited by each time
    excursion: Tensor  # (2, d): the farthest beyond the domain, in y
    usual: Tensor  # (2, d): the same for a usual path of those that leave
    sharp: list[bool]  # for `Scheme`

    def fits(self, margin: Margin) -> bool:
        """Whether every path kept clear of the margin's edge."""
        return bool((margin.width >= self.excursion + THINNEST / 2).all())

    def margin(self, room: float) -> Margin:
        """A margin of `room` times the farthest excursion, and a little more."""
        return Margin(room * self.excursion + THINNEST, (0.8 * self.usual).clamp(min=0.2))


def survey_paths(equation: Equation, field: Field, march_steps: int) -> Excursions:
    """Paths under the field's greedy policies, from all over the domain and its faces."""
    frame, domain = field.mesh.frame, equation.domain
    steps = min(max(march_steps // 2, 32), 96)
    generator = torch.Generator(equation.device).manual_seed(0)
    x = domain.sample(PATHS, generator)
    x = (1.5 * x - 0.5 * domain.centre).clamp(domain.lower, domain.upper)
    # A quarter start later: the domain is covered at every time.
    start = (torch.arange(PATHS, device=x.device) * 4 / PATHS - 3) * steps
    # Paths that explode are stopped well beyond the mesh, which then grows.
    farthest = 4 * torch.stack([y.abs().max() for y in field.mesh.nodes])
    slack = 1e-3 * field.values[-1].std()
    moving = torch.ones_like(start, dtype=torch.bool)
    visited, speeds, noises = [x], [], []

    def policy(t: Tensor, x: Tensor) -> Decision:
        v, p = field(t, x)
        return Decision(v, p, *equation.policy(t, x, p))

    times = even_times(torch.zeros_like(x[:, 0]), equation.T, steps)
    for step in rollout(equation, policy, times, x, brownian(equation, generator)):
        t, x, value, ahead = step.t, step.x, step.choice.v, step.end
        f = equation.drift(t, x, step.choice.a, step.choice.b)
        started = start <= step.index
        lower, upper = equation.bounds(t, x)
        for sign, bound in ((-1, lower), (1, upper)):  # a tube's path ends on its bounds
            if bound is not None:
                moving &= ~started | (sign * (bound - value) > slack)
        moving &= (frame.coordinates(ahead).abs() < farthest).all(1)
        step.end = x = torch.where((moving & started)[:, None], ahead, x)
        visited.append(x)
        speeds.append((f @ frame.matrix.to(f).T).abs().mean(0))
        noises.append(_own_noise(covariance(equation.sigma(t, x).double(), frame.matrix)))
    paths = torch.stack(visited)
    y = frame.coordinates(paths.flatten(0, 1)).view_as(paths)
    beyond = (torch.stack([-y.amin(0), y.amax(0)]) - 1).clamp(min=0)  # (2, paths, d)
    usual = beyond.sum(1) / (beyond > 1e-6).sum(1).clamp(min=1)
    reach = torch.stack([paths.amin(1).cummin(0)[0], paths.amax(1).cummax(0)[0]], 1)
    sharp = torch.stack(noises).amin(0) <= WEAKEST_NOISE * torch.stack(speeds).mean(0) + 1e-99
    return Excursions(reach, beyond.amax(1), usual, sharp.tolist())


def _own_noise(covariance: Tensor) -> Tensor:
    """½σ² of each axis' noise that the other axes do not share, where it is weakest: (d,)."""
    d = covariance.shape[-1]
    floor = torch.diag_embed(1e-9 * covariance.diagonal(dim1=-2, dim2=-1) + 1e-100)
    own = 1 / (covariance + floor).inverse().diagonal(dim1=-2, dim2=-1)
    return own.reshape(-1, d).quantile(0.02, dim=0) / 2
