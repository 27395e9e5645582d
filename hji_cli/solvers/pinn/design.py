"""Fit a first network to a game: its scales, its features, its size and its blocks."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.pinn.ansatz import Ansatz, AnsatzSpec, Scales
from hji_cli.solvers.pinn.blocks import choose_blocks
from hji_cli.solvers.pinn.drift_rates import spectral_radius
from hji_cli.solvers.pinn.features import Features, FeatureSpec
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.plan import by_returns, repays_width
from hji_cli.solvers.pinn.sampler import Sampler
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.terminal import has_kink, terminal_curvature
from hji_cli.solvers.pinn.viscosity import is_smoothing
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
    if not asked.scaled:
        scales = Scales([0.0] * equation.d, [1.0] * equation.d, 0.0, 1.0, 1.0)
        spec = AnsatzSpec(asked.terminal, scales, blocks, False, waves)
    else:
        points = _pilot(equation, settings, generator)
        scales = _measure(equation, points, blocks, kinds, generator)
        further = _further_inputs(equation, settings, points)
        spec = AnsatzSpec(asked.terminal, scales, blocks, asked.kind != "factored", waves, further)
        if _needs_soft_form(equation, settings, generator):
            spec = replace(spec, terminal="soft", reads_g=by_returns(equation, settings))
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


def _needs_soft_form(equation: Equation, settings: Settings, generator: torch.Generator) -> bool:
    """Built on a kinked g, v would keep the kink for all time, where no residual can see it.

    At a tip a tube is held up by its floor, and it gains much from keeping g as it is. Returns do
    see kinks, and an avoid tube's value is g itself wherever paths move away from the obstacle.
    """
    if by_returns(equation, settings) and not equation.control_minimises:
        return False
    return has_kink(equation, not equation.is_tube, generator)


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


def _pilot(equation: Equation, settings: Settings, generator: torch.Generator) -> CollocationPoints:
    """Points on the paths of the policies that are greedy for v = g."""

    def improve(t: Tensor, x: Tensor) -> CollocationPoints:
        g, dg = equation.terminal_and_gradient(x)
        return CollocationPoints(t, x, g, dg, g, dg, *equation.policy(t, x, dg))

    sampler, domain = Sampler(equation, settings, False, 0.0, generator), equation.domain
    points = sampler.pilot(improve, min(10_000, 1_000_000 // equation.d)).points
    # Those policies may fail to hold an unstable game, whose later paths will stay much nearer.
    distance = ((points.x - domain.centre) / domain.half_width).square().mean(1).sqrt()
    return points.rows(distance <= max(NEAR, 1.5 * distance.quantile(0.1).item()))


def _further_inputs(
    equation: Equation, settings: Settings, points: CollocationPoints
) -> FeatureSpec:
    spec, recipe = FeatureSpec(own=equation.has_features), settings.recipe.pinn
    if equation.is_tube and by_returns(equation, settings):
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
    for kind in set(kinds):  # blocks that share weights must be scaled alike
        index = [block for block, k in zip(blocks, kinds, strict=True) if k == kind]
        lower[index,], upper[index,] = lower[index,].mean(0), upper[index,].mean(0)
    directions = Noise.of(equation, points.t, points.x).directions(2, generator)
    curvature = terminal_curvature(equation, points.x, directions)
    f, c = points.terms(equation)
    rate = _magnitude(c + (f * points.dg).sum(1) + curvature)
    g_mean = points.g.nanmedian().item()
    g_spread = _magnitude(points.g - g_mean)
    rate = max(rate, 0.01 * g_spread / equation.T) or 1 / equation.T
    centre, radius = (upper + lower) / 2, (upper - lower) / 2
    return Scales(centre.tolist(), radius.tolist(), g_mean, g_spread or rate * equation.T, rate)


def _magnitude(values: Tensor) -> float:
    """A root mean square that a few runaway paths do not set."""
    size = values.abs().nan_to_num(0.0).double()
    return size.clamp_max(size.quantile(0.95).item() or torch.inf).square().mean().sqrt().item()
