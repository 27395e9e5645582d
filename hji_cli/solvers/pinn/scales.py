"""A game's own sizes, from pilot paths, so that its units do not matter."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.ansatz import Scales
from hji_cli.solvers.pinn.drift_rates import closed_loop_rates, settled_rate, spectral_radius
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.returns import Tape
from hji_cli.solvers.pinn.sampler import Sampler
from hji_cli.solvers.pinn.solution import CollocationPoints, greedy_for_terminal
from hji_cli.solvers.pinn.terminal import terminal_curvature
from hji_cli.solvers.pinn.viscosity import is_noiseless, noise_under
from hji_cli.solvers.settings import Settings

NEAR = 3.0  # in half-widths of the domain: pilot points further out set no scale
THINNEST = 1e-4  # of the horizon: single precision resolves no thinner layer of a rough g


def measure_scales(
    equation: Equation,
    settings: Settings,
    is_rough: bool,
    blocks: list[list[int]],
    kinds: list[int],
    generator: torch.Generator,
) -> tuple[Scales, CollocationPoints]:
    """The scales, and the pilot's points. `is_rough` says that g jumps or has a kink."""
    layer = _layer(equation, settings, is_rough)
    tape, points = _pilot(equation, settings, layer, generator)
    scales = replace(_measure(equation, points, blocks, kinds, generator), layer=layer)
    return _for_its_kind(equation, settings, scales, tape, is_rough), points


def _layer(equation: Equation, settings: Settings, is_rough: bool) -> float:
    """How long before T the value changes at its fastest, or 0 if there is no such layer."""
    kinds, noisy, widths = settings.recipe.kinds, not is_noiseless(equation), []
    if equation.endless or (equation.is_tube and not noisy):
        return 0.0
    if (noisy and (is_rough or equation.objective.has_exit)) or len(find_prizes(equation).x):
        sharp = [each.width for each in equation.irregularities if each.method == "terminal_cost"]
        thinner = (min([kinds.narrow, *sharp]) / kinds.narrow) ** 2  # noise spreads as √time
        widths.append(max(THINNEST, kinds.rough_layer * thinner) * equation.T)
    policy = partial(greedy_for_terminal, equation)
    own = settled_rate(equation, policy) if noisy else closed_loop_rates(equation, policy)[1].max()
    fastest = max(spectral_radius(equation), float(own))
    if fastest * equation.T > kinds.stiff:
        widths.append(1 / (2 * fastest))
    return min(widths, default=0.0)


def _pilot(
    equation: Equation, settings: Settings, layer: float, generator: torch.Generator
) -> tuple[Tape, CollocationPoints]:
    """The paths of the policies that are greedy for v = g, and those points that set scales."""
    policy, domain = partial(greedy_for_terminal, equation), equation.domain
    sampler = Sampler(equation, settings, False, 0.0, generator, policy, layer)
    tape = sampler.pilot(min(10_000, 1_000_000 // equation.d))
    points = tape.points
    # Those policies may fail to hold an unstable game, whose later paths will stay much nearer.
    distance = ((points.x - domain.centre) / domain.half_width).square().mean(1).sqrt()
    return tape, points.rows(distance <= max(NEAR, 1.5 * distance.quantile(0.1).item()))


def _measure(
    equation: Equation,
    points: CollocationPoints,
    blocks: list[list[int]],
    kinds: list[int],
    generator: torch.Generator,
) -> Scales:
    """The game's sizes at the pilot's points."""
    domain = equation.domain
    lower, upper = points.x.quantile(points.x.new_tensor([0.02, 0.98]), dim=0)
    lower, upper = lower.minimum(domain.lower), upper.maximum(domain.upper)
    for prize in find_prizes(equation).x:
        lower, upper = lower.minimum(prize), upper.maximum(prize)
    for kind in set(kinds):  # blocks that share weights must be scaled alike
        index = [block for block, k in zip(blocks, kinds, strict=True) if k == kind]
        lower[index,], upper[index,] = lower[index,].mean(0), upper[index,].mean(0)
    directions = noise_under(equation, points.t, points.x, points).directions(2, generator)
    curvature = terminal_curvature(equation, points.x, directions)
    f, c = points.terms(equation)
    rate = magnitude(c + (f * points.dg).sum(1) + curvature - equation.discount * points.g)
    g_mean = points.g.nanmedian().item()
    g_spread = magnitude(points.g - g_mean)
    rate = max(rate, 0.01 * g_spread / equation.T) or 1 / equation.T
    centre, radius = (upper + lower) / 2, (upper - lower) / 2
    return Scales(centre.tolist(), radius.tolist(), g_mean, g_spread or rate * equation.T, rate)


def _for_its_kind(
    equation: Equation, settings: Settings, scales: Scales, tape: Tape, is_rough: bool
) -> Scales:
    """The scales, where g and its rate of change at T say little of v."""
    T, points, has_exit = equation.T, tape.points, equation.objective.has_exit
    mean, spread, rate = scales.g_mean, scales.g_spread, scales.rate
    if equation.endless and not equation.is_tube:
        rate *= settings.recipe.kinds.value_time
        spread = rate * T / 2
    elif scales.layer and not (is_rough or has_exit):  # stiff: fast states forget g
        c, settled = points.terms(equation)[1], slice(len(points.t) // 2, None)
        mean = points.g[settled].nanmedian().item()
        size = T * magnitude(c[settled]) + magnitude(points.g[settled] - mean)
        rate = max(size + scales.layer * magnitude(c), 1e-3 * spread) / T
    if has_exit and tape.stops is not None and len(tape.stops.t):
        paid = tape.stops.value
        mean = paid.nanmedian().item() if equation.endless else mean
        spread = max(spread, magnitude(paid - mean))
        if not equation.objective.has_running_cost:
            spread = max(magnitude(points.g - mean), magnitude(paid - mean)) or spread
            rate = spread / T
    for gain in find_prizes(equation).gain.abs().tolist():
        spread, rate = max(spread, gain / 3), max(rate, gain / (3 * T))
    if scales.layer and (is_rough or has_exit):
        rate = max(rate, 0.3 * spread / T)
    return replace(scales, g_mean=mean, g_spread=spread, rate=rate)


def magnitude(values: Tensor) -> float:
    """A root mean square that a few runaway paths do not set."""
    size = values.abs().nan_to_num(0.0).double()
    return size.clamp_max(size.quantile(0.95).item() or torch.inf).square().mean().sqrt().item()
