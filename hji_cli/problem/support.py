"""Where the states can go, found from the drift and the noise."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.problem.model import Model


class Support(NamedTuple):
    """Bounds (d,) that no path from the domain crosses, whatever is played. Most are ∓inf."""

    lower: Tensor
    upper: Tensor


def find_support(model: Model, actions: tuple[Tensor, Tensor], reach: float) -> Support:
    """An edge holds a state if the noise vanishes on it and the drift never points across.

    The edges tried are 0, 1 and the domain's own. `model` is on the CPU in float64.
    """
    domain, generator, n = model.domain, torch.Generator().manual_seed(0), len(actions[0])
    t, z = _unit_points(model, n, generator)
    f, sigma = drift_and_noise(model, t, domain.embed(z), *actions)
    speed, noise = f.abs().nanmedian(0).values, sigma.nanmedian(0).values
    z[::2] *= reach
    # Each row puts some of the states on their edges, so that all are tried at once.
    on_edge = torch.rand(z.shape, generator=generator) < torch.linspace(0.1, 0.9, n)[:, None]
    ends = []
    for inward, own in ((1, domain.lower), (-1, domain.upper)):
        end = torch.full_like(own, -inward * torch.inf)
        for edge in (own, torch.zeros_like(own), torch.ones_like(own)):
            is_open = end.isinf() & (inward * (own - edge) >= 0) & (speed + noise > 0)
            if not is_open.any():
                continue
            nudged = edge + inward * 1e-14 * (domain.half_width + edge.abs())
            x = nudged.where(on_edge & is_open, domain.embed(z))
            f, sigma = drift_and_noise(model, t, x, *actions)
            seen = on_edge & f.isfinite() & sigma.isfinite()
            leaks = (sigma > 1e-5 * noise) | (inward * f < -1e-9 * speed)
            # A drift that merely points inward here may point outward at untried points.
            leaks |= (f.abs() > 1e-6 * speed) & (noise == 0) & (edge != 0)
            end = edge.where(is_open & seen.any(0) & ~(leaks & seen).any(0), end)
        end[model.game.periodic] = -inward * torch.inf
        ends.append(end)
    return Support(*ends)


def find_parameters(
    model: Model,
    actions: tuple[Tensor, Tensor],
    reach: float,
    places: Callable[[], list[tuple[float, Sequence[float]]]],
) -> Tensor:
    """Whether each state is at rest at random points, and around the irregular `places`, (d,)."""
    t, z = _unit_points(model, len(actions[0]), torch.Generator().manual_seed(0))
    z[::2] *= reach

    def rests(t: Tensor, x: Tensor) -> Tensor:
        f, noise = drift_and_noise(model, t.clamp(0, model.T), x, *actions)
        return ~(f.abs() + noise > 0).any(0)

    at_rest = rests(t, model.domain.embed(z))
    for when, where in places() if at_rest.any() else ():
        near = z.new_tensor(where) + 1e-3 * model.domain.half_width * z
        at_rest &= rests(when + 1e-3 * (2 * t - model.T), near)
    return at_rest


def drift_and_noise(
    model: Model, t: Tensor, x: Tensor, a: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    """The drift, and the size of the noise in each state, both (n, d)."""
    sigma = model.sigma(t, x, a, b)
    noise = sigma.norm(dim=-1) if sigma.ndim else sigma.abs()
    return model.drift(t, x, a, b), noise + torch.zeros_like(x)  # median misreads an expanded one


def _unit_points(model: Model, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    t = model.T * torch.rand(n, generator=generator).double()
    return t, model.domain.sample_unit(n, generator)
