"""Fit a first network to a game: its scales, its features, its size and its blocks."""

import math
from dataclasses import replace

import torch

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.pinn.ansatz import Ansatz, AnsatzSpec, Scales
from hji_cli.solvers.pinn.blocks import choose_blocks, with_dense_part
from hji_cli.solvers.pinn.derived import choose_derived
from hji_cli.solvers.pinn.drift_rates import spectral_radius
from hji_cli.solvers.pinn.features import Features, FeatureSpec
from hji_cli.solvers.pinn.mixed import network_of
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.plan import by_returns, repays_width
from hji_cli.solvers.pinn.return_kinds import MANY_STATES
from hji_cli.solvers.pinn.scales import magnitude, measure_scales
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.terminal import has_kink
from hji_cli.solvers.pinn.viscosity import is_smoothing
from hji_cli.solvers.settings import Settings


def design(
    equation: Equation, settings: Settings, seconds: float | None, generator: torch.Generator
) -> tuple[Ansatz, Network]:
    """`seconds` is the wall time allowed, if the run is counted in time."""
    asked = settings.network
    blocks, kinds = choose_blocks(equation, asked)
    width, depth, waves = _size(equation, settings.recipe.pinn, max(map(len, blocks)), len(blocks))
    if len(blocks) == 1 and repays_width(equation, settings, seconds):
        width = max(width, 48)  # a narrower one stalls at about 3e-4
    if by_returns(equation, settings) and len(blocks) == 1 and equation.d <= MANY_STATES:
        wide = repays_width(equation, settings, seconds)
        width, depth = settings.recipe.pinn.return_sizes[wide]
    if settings.schedule.effort >= 3:
        width = 16 * math.ceil(width / 12)
    waves = (waves and asked.scaled) or bool(equation.game.periodic)
    is_rough = _is_rough(equation, settings)
    is_soft = equation.objective.has_exit or (equation.endless and not equation.is_tube)
    if not asked.scaled:
        scales = Scales([0.0] * equation.d, [1.0] * equation.d, 0.0, 1.0, 1.0)
        spec = AnsatzSpec("soft" if is_soft else asked.terminal, scales, blocks, False, waves)
    else:
        scales, points = measure_scales(equation, settings, is_rough, blocks, kinds, generator)
        further = _further_inputs(equation, settings, points, scales.layer)
        spec = AnsatzSpec(asked.terminal, scales, blocks, not asked.has_blocks, waves, further)
        if is_rough:
            # Returns see the kinks that g brings, but between two bounds they mislead the policy.
            helps = by_returns(equation, settings) and equation.objective.kind != "reach-avoid"
            spec = replace(spec, terminal="soft", reads_g=spec.reads_g and helps)
        elif is_soft:
            spec = replace(spec, terminal="soft")
    ansatz = Ansatz(equation, replace(spec, blocks=with_dense_part(equation, asked, blocks)))
    widths = (ansatz.inputs, *[asked.width or width] * (asked.depth or depth), 1)
    activation = "sine" if asked.kind == "sine" else "silu"
    return ansatz, network_of(widths, activation, tuple(kinds), len(ansatz.spec.blocks))


def adopt(equation: Equation, old: NetworkSolution) -> tuple[Ansatz, Network]:
    """An earlier solution's design, for a warm start."""
    blocks, kinds = choose_blocks(equation, old.settings)
    shares_more = len(set(zip(kinds, old.network.kinds, strict=False))) > len(
        set(old.network.kinds)
    )
    if with_dense_part(equation, old.settings, blocks) != old.ansatz.spec.blocks or shares_more:
        raise InputError("`warm_start` needs a game with the same blocks, as alike as before")
    if equation.game.periodic and not old.ansatz.spec.waves:
        raise InputError("`warm_start` needs a game with the same angles")
    before = old.equation
    if (equation.endless, equation.objective.has_exit) != (
        before.endless,
        before.objective.has_exit,
    ):
        raise InputError("`warm_start` needs a game that ends in the same way: at T, or at an exit")
    return Ansatz(equation, old.ansatz.spec), old.network


def _is_rough(equation: Equation, settings: Settings) -> bool:
    """Whether g jumps or has a kink. Built on it, v would keep that, unseen by any residual.

    At a tip a tube is held up by its floor, and it gains much from keeping g as it is. Returns do
    see kinks, and in an avoid tube the value often is g itself.
    """
    if by_returns(equation, settings) and equation.objective.kind == "avoid":
        return False
    if not equation.is_tube and any(
        each.method == "terminal_cost" and each.kind == "jump" for each in equation.irregularities
    ):
        return True
    return has_kink(equation, not equation.is_tube, torch.Generator(equation.device).manual_seed(0))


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


def _further_inputs(
    equation: Equation, settings: Settings, points: CollocationPoints, layer: float
) -> FeatureSpec:
    derived = choose_derived(equation, layer, by_returns(equation, settings))
    spec, recipe = FeatureSpec(own=equation.has_features, derived=derived), settings.recipe.returns
    # Where paths bend, or are steered to a target, these inputs mislead the policy.
    coasts = equation.objective.kind == "avoid" and by_returns(equation, settings)
    if coasts and not equation.endless and spectral_radius(equation) * equation.T < recipe.straight:
        spec = replace(spec, look_ahead=[share * equation.T for share in recipe.look_ahead])
    raw = Features(equation, spec).raw(points.t, points.x)
    mean = [column.nanmedian().item() for column in raw.T]
    spread = [2 * magnitude(column - m) or 1.0 for column, m in zip(raw.T, mean, strict=True)]
    return replace(spec, mean=mean, spread=spread)
