"""For a game with no end, a time over which its paths settle."""

import bisect
from collections.abc import Callable

import torch
from torch import Tensor

from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.support import drift_and_noise

_TIMES = torch.logspace(-9, 9, 73, dtype=torch.float64)
_POINTS = 32


def settling_time(
    prober: Prober, policy: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
) -> float:
    """A few times the discount's own time, or else the time to cross the domain.

    It is shorter where noise alone carries every path to the exit. `policy` is the minimax.
    """
    hamiltonian = prober.hamiltonian
    model, recipe = hamiltonian.model, hamiltonian.recipe
    objective = model.objective
    if objective.discount and not objective.has_exit:
        return recipe.settling / objective.discount
    points = prober.points()[:_POINTS]
    t, x = points.t, points.x

    def rates(time: float) -> tuple[Tensor, Tensor, Tensor]:
        """In half widths: each state's speed and variance, if costs add up for this long."""
        a, b = policy(t, x, prober.gradients(x, torch.full_like(x[:, :1], prober.spread(time))))
        f, noise = (part / model.domain.half_width for part in drift_and_noise(model, t, x, a, b))
        return f.abs().nanmean(0), noise.square().nanmean(0), model.sigma(t, x, a, b)

    def crosses(time: float) -> bool:
        rate = torch.add(*rates(time)[:2])
        return bool((time * rate[rate > 0] >= 1).all() and (rate > 0).any())

    crossing = _first(crosses) or 1.0
    longest = 1 / objective.discount if objective.discount else crossing
    if not objective.has_exit:
        return recipe.settling * longest
    speed, _, sigma = rates(min(crossing, longest))
    columns = sigma.shape[-1] if sigma.ndim else model.d
    draws = torch.randn(16, len(x), columns, 1, generator=prober.generator).double()
    shocks = (sigma @ draws if sigma.ndim else sigma * draws)[..., 0]
    starts = model.domain.centre.lerp(x, torch.linspace(0, 1, len(x)).double()[:, None])

    def exits(time: float) -> bool:
        ends = (starts + shocks * time**0.5).flatten(0, 1)
        gone = objective.exit_level(t.repeat(len(shocks)), ends).view(len(shocks), -1) <= 0
        return bool(gone.double().mean(0).quantile(0.1) >= 0.5)

    forced = _first(exits)
    # A drift that covers half the way meanwhile could hold the paths in.
    if forced and forced * speed.max() < 0.5:
        longest = min(longest, forced)
    return recipe.settling * longest


def _first(holds: Callable[[float], bool]) -> float | None:
    """The least of `_TIMES` from which on something holds, by bisection."""
    index = bisect.bisect_left(_TIMES.tolist(), True, key=holds)
    return float(_TIMES[index]) if index < len(_TIMES) else None
