"""A game's own sizes, from pilot paths, so that its units do not matter."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.ansatz import Scales
from hji_cli.solvers.pinn.derived import brevity, resting_cost
from hji_cli.solvers.pinn.drift_rates import closed_loop_rates, settled_rate, spectral_radius
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.recorder import Improve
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
    policy, lasts = _bowl(equation) or (partial(greedy_for_terminal, equation), math.inf)
    tape, points = _pilot(Sampler(equation, settings, False, 0.0, generator, policy, layer))
    scales = replace(_measure(equation, points, blocks, kinds, generator), layer=layer)
    if equation.endless and not equation.is_tube:
        lasts = min(lasts, settings.recipe.kinds.value_time * equation.T)
        size, level = scales.rate * lasts, 0.0
        if equation.discount:
            level = points.terms(equation)[1].nanquantile(0.25).item() / equation.discount
        scales = replace(scales, g_mean=level, g_spread=size / 2, rate=size / equation.T)
    return _for_its_kind(equation, scales, tape, is_rough), points


def _bowl(equation: Equation) -> tuple[Improve, float] | None:
    """With no end and no g, a first policy, and how long costs last under it.

    It is greedy for the flattest quadratic that falls along its paths as fast as they pay.
    """
    if not equation.endless or equation.is_tube or equation.objective.has_exit:
        return None
    centre, half_width = equation.domain.centre, equation.domain.half_width

    def policy(depth: float, t: Tensor, x: Tensor) -> CollocationPoints:
        bend, zero = 2 * depth / half_width**2, torch.zeros_like(x)
        p, hessian = bend * (x - centre), (bend + zero).diag_embed() if is_second_order else None
        v = (p * (x - centre)).sum(1) / 2
        return CollocationPoints(t, x, 0 * t, zero, v, p, *equation.policy(t, x, p, hessian))

    x = equation.sample(256, torch.Generator(equation.device).manual_seed(0))
    t, is_second_order = torch.zeros_like(x[:, 0]), equation.controls_noise
    resting = resting_cost(equation, t, x)
    least = resting_cost(equation, t[:1], centre[None]).minimum(resting.min())
    if not 0 < (paid := (resting - least).mean().item()) < math.inf:
        return None
    for lasts in (equation.T * 2.0**power for power in range(-14, 0)):
        trial = partial(policy, 3 * paid * lasts / equation.d)
        points = trial(t, x)
        f, c = points.terms(equation)
        if (c - least + (f * points.p).sum(1) - equation.discount * points.v).mean() < 0:
            return trial, lasts
    return None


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


def _pilot(sampler: Sampler) -> tuple[Tape, CollocationPoints]:
    """The paths of the first policies, and those of their points that set scales."""
    domain = sampler.equation.domain
    tape = sampler.pilot(min(10_000, 1_000_000 // domain.dim))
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
    change = c + (f * points.dg).sum(1) + curvature - equation.discount * points.g
    rate = magnitude(change * brevity(equation, points.t))
    g_mean = points.g.nanmedian().item()
    g_spread = magnitude(points.g - g_mean)
    rate = max(rate, 0.01 * g_spread / equation.T) or 1 / equation.T
    centre, radius = (upper + lower) / 2, (upper - lower) / 2
    return Scales(centre.tolist(), radius.tolist(), g_mean, g_spread or rate * equation.T, rate)


def _for_its_kind(equation: Equation, scales: Scales, tape: Tape, is_rough: bool) -> Scales:
    """The scales, where g and its rate of change at T say little of v."""
    T, points, has_exit = equation.T, tape.points, equation.objective.has_exit
    mean, spread, rate = scales.g_mean, scales.g_spread, scales.rate
    if scales.layer and not (is_rough or has_exit):  # stiff: fast states forget g
        c, settled = points.terms(equation)[1], slice(len(points.t) // 2, None)
        mean = points.g[settled].nanmedian().item()
        size = T * magnitude((c * brevity(equation, points.t))[settled]) + magnitude(
            points.g[settled] - mean
        )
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
