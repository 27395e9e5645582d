"""Fit a first network to a game: its scales, its features, its size and its blocks."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.pinn.ansatz import Ansatz, AnsatzSpec, Scales
from hji_cli.solvers.pinn.blocks import choose_blocks
from hji_cli.solvers.pinn.derived import choose_derived
from hji_cli.solvers.pinn.drift_rates import closed_loop_rates, settled_rate, spectral_radius
from hji_cli.solvers.pinn.features import Features, FeatureSpec
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.plan import by_returns, repays_width
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.returns import Tape
from hji_cli.solvers.pinn.sampler import Sampler
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution, greedy_for_terminal
from hji_cli.solvers.pinn.terminal import has_kink, terminal_curvature
from hji_cli.solvers.pinn.viscosity import is_noiseless, is_smoothing, noise_under
from hji_cli.solvers.settings import Settings

NEAR = 3.0  # in half-widths of the domain: pilot points further out set no scale
MANY_STATES = 16  # beyond this a network has too few units to bend each state by itself


def design(
    equation: Equation, settings: Settings, seconds: float | None, generator: torch.Generator
) -> tuple[Ansatz, Network]:
    """`seconds` is the wall time allowed, if the run is counted in time."""
    asked = settings.network
    blocks, kinds = choose_blocks(equation, asked)
    width, depth, waves = _size(equation, settings.recipe.pinn, max(map(len, blocks)), len(blocks))
    if len(blocks) == 1 and repays_width(equation, settings, seconds):
        width = max(width, 48)  # a narrower one stalls at about 3e-4
    if by_returns(equation, settings) and len(blocks) == 1:
        wide = repays_width(equation, settings, seconds)
        width, depth, waves = settings.recipe.pinn.return_width[wide], 4, False
    if settings.schedule.effort >= 3:
        width = 16 * math.ceil(width / 12)
    waves = (waves and asked.scaled) or bool(equation.game.periodic)
    is_rough = _is_rough(equation, settings)
    is_soft = equation.objective.has_exit or (equation.endless and not equation.is_tube)
    if not asked.scaled:
        scales = Scales([0.0] * equation.d, [1.0] * equation.d, 0.0, 1.0, 1.0)
        spec = AnsatzSpec("soft" if is_soft else asked.terminal, scales, blocks, False, waves)
    else:
        layer = _layer(equation, settings, is_rough)
        tape, points = _pilot(equation, settings, layer, generator)
        scales = replace(_measure(equation, points, blocks, kinds, generator), layer=layer)
        scales = _for_its_kind(equation, settings, scales, tape, is_rough)
        further = _further_inputs(equation, settings, points, layer)
        spec = AnsatzSpec(asked.terminal, scales, blocks, asked.kind != "factored", waves, further)
        if is_rough:
            spec = replace(spec, terminal="soft", reads_g=by_returns(equation, settings))
        elif is_soft or (equation.endless and not by_returns(equation, settings)):
            spec = replace(spec, terminal="soft")
    ansatz = Ansatz(equation, spec)
    widths = (ansatz.inputs, *[asked.width or width] * (asked.depth or depth), 1)
    return ansatz, Network(widths, "sine" if asked.kind == "sine" else "silu", tuple(kinds))


def adopt(equation: Equation, old: NetworkSolution) -> tuple[Ansatz, Network]:
    """An earlier solution's design, for a warm start."""
    blocks, kinds = choose_blocks(equation, old.settings)
    shares_more = len(set(zip(kinds, old.network.kinds, strict=False))) > len(
        set(old.network.kinds)
    )
    if blocks != old.ansatz.spec.blocks or shares_more:
        raise InputError("`warm_start` needs a game with the same blocks, as alike as before")
    if equation.game.periodic and not old.ansatz.spec.waves:
        raise InputError("`warm_start` needs a game with the same angles")
    return Ansatz(equation, old.ansatz.spec), old.network


def _is_rough(equation: Equation, settings: Settings) -> bool:
    """Whether g jumps or has a kink. Built on it, v would keep that, unseen by any residual.

    At a tip a tube is held up by its floor, and it gains much from keeping g as it is. Returns do
    see kinks, and an avoid tube's value is g itself wherever paths move away from the obstacle.
    """
    if by_returns(equation, settings) and not equation.control_minimises:
        return False
    if not equation.is_tube and any(
        each.method == "terminal_cost" and each.kind == "jump" for each in equation.irregularities
    ):
        return True
    return has_kink(equation, not equation.is_tube, torch.Generator(equation.device).manual_seed(0))


def _layer(equation: Equation, settings: Settings, is_rough: bool) -> float:
    """How long before T the value changes at its fastest, or 0 if there is no such layer."""
    kinds, noisy, widths = settings.recipe.kinds, not is_noiseless(equation), []
    if equation.endless or (equation.is_tube and not noisy):
        return 0.0
    if (noisy and (is_rough or equation.objective.has_exit)) or len(find_prizes(equation).x):
        widths.append(kinds.rough_layer * equation.T)
    policy = partial(greedy_for_terminal, equation)
    own = settled_rate(equation, policy) if noisy else closed_loop_rates(equation, policy)[1].max()
    fastest = max(spectral_radius(equation), float(own))
    if fastest * equation.T > kinds.stiff:
        widths.append(1 / (2 * fastest))
    return min(widths, default=0.0)


def _size(
    equation: Equation, recipe: PinnRecipe, states: int, blocks: int
) -> tuple[int, int, bool]:
    """The width and depth for blocks of so many states, and whether waves are features."""
    if states <= 4:
        return 32, 5, blocks > 1
    if is_smoothing(equation, recipe):
        return 48, 3 if states > MANY_STATES else 4, False
    if states <= 8:
        return 48, 5, False
    return (80, 4, False) if states <= MANY_STATES else (128, 3, True)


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


def _further_inputs(
    equation: Equation, settings: Settings, points: CollocationPoints, layer: float
) -> FeatureSpec:
    derived = choose_derived(equation, layer, by_returns(equation, settings))
    spec, recipe = FeatureSpec(own=equation.has_features, derived=derived), settings.recipe.pinn
    if equation.is_tube and by_returns(equation, settings) and not equation.endless:
        # A straight line follows a path only until the drift has bent it.
        reach = equation.T / max(1.0, spectral_radius(equation) * equation.T / recipe.foresight)
        spec = replace(spec, look_ahead=[share * reach for share in recipe.look_ahead])
    raw = Features(equation, spec).raw(points.t, points.x)
    mean = [column.nanmedian().item() for column in raw.T]
    spread = [2 * _magnitude(column - m) or 1.0 for column, m in zip(raw.T, mean, strict=True)]
    return replace(spec, mean=mean, spread=spread)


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
    rate = _magnitude(c + (f * points.dg).sum(1) + curvature - equation.discount * points.g)
    g_mean = points.g.nanmedian().item()
    g_spread = _magnitude(points.g - g_mean)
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
    elif scales.layer and not (is_rough or has_exit):
        c, settled = points.terms(equation)[1], slice(len(points.t) // 2, None)
        mean = points.g[settled].nanmedian().item()
        size = T * _magnitude(c[settled]) + _magnitude(points.g[settled] - mean)
        rate = max(size + scales.layer * _magnitude(c), 1e-3 * spread) / T
    if tape.exits is not None and len(tape.exits.t):
        paid = tape.exits.value
        mean = paid.nanmedian().item() if equation.endless else mean
        spread = max(spread, _magnitude(paid - mean))
        if not equation.objective.has_running_cost:
            spread = max(_magnitude(points.g - mean), _magnitude(paid - mean)) or spread
            rate = spread / T
    for gain in find_prizes(equation).gain.abs().tolist():
        spread, rate = max(spread, gain / 3), max(rate, gain / (3 * T))
    if scales.layer and (is_rough or has_exit):
        rate = max(rate, 0.3 * spread / T)
    return replace(scales, g_mean=mean, g_spread=spread, rate=rate)


def _magnitude(values: Tensor) -> float:
    """A root mean square that a few runaway paths do not set."""
    size = values.abs().nan_to_num(0.0).double()
    return size.clamp_max(size.quantile(0.95).item() or torch.inf).square().mean().sqrt().item()
