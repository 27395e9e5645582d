"""Fit a first network to a game: its scales, its blocks and its form."""

from collections.abc import Hashable

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.games.equation import Equation
from hji_cli.solvers import samplers
from hji_cli.solvers.ansatz import Form, Scales
from hji_cli.solvers.neural import Greedy
from hji_cli.solvers.noise import Noise
from hji_cli.solvers.settings import NetworkSettings
from hji_cli.solvers.terminal import has_crease, terminal_curvature


def choose_blocks(
    equation: Equation, settings: NetworkSettings
) -> tuple[list[list[int]], list[int]]:
    """The states of each block, and the index of the weights that it uses."""
    if settings.kind != "factored":
        return [list(range(equation.d))], [0]
    blocks = equation.game.blocks
    if not blocks:
        raise InputError("network=factored needs a game that declares `blocks` of states")
    seen: dict[Hashable, int] = {}
    labels = [object() if block.kind is None else block.kind for block in blocks]
    return [list(b.states) for b in blocks], [seen.setdefault(k, len(seen)) for k in labels]


def choose_form(equation: Equation, settings: NetworkSettings, generator: torch.Generator) -> Form:
    blocks, kinds = choose_blocks(equation, settings)
    if not settings.scaled:
        scales = Scales([0.0] * equation.d, [1.0] * equation.d, 0.0, 0.0, 1.0)
        return Form(settings.terminal, scales, blocks, reads_g=False)
    scales = _measure(equation, blocks, kinds, generator)
    if settings.terminal == "hard" and has_crease(equation, generator):
        return Form("fading", scales, blocks, reads_g=False)
    return Form(settings.terminal, scales, blocks, reads_g=settings.kind != "factored")


def _measure(
    equation: Equation, blocks: list[list[int]], kinds: list[int], generator: torch.Generator
) -> Scales:
    """Sizes along the paths of the policies that are greedy for v = g."""

    def improve(t: Tensor, x: Tensor) -> Greedy:
        g, dg = equation.terminal_and_gradient(x)
        return Greedy(t, x, g, dg, dg, *equation.greedy(t, x, dg))

    domain = equation.domain
    points = samplers.rollout(equation, improve, min(20_000, 2_000_000 // equation.d), generator)
    lower, upper = points.x.quantile(points.x.new_tensor([0.02, 0.98]), dim=0)
    lower, upper = lower.minimum(domain.lower), upper.maximum(domain.upper)
    for kind in set(kinds):  # blocks that share weights must be scaled alike
        index = [block for block, k in zip(blocks, kinds, strict=True) if k == kind]
        lower[index,], upper[index,] = lower[index,].mean(0), upper[index,].mean(0)
    directions = Noise.of(equation, points.t, points.x).directions(2, generator)
    curvature = terminal_curvature(equation, points.x, directions)
    rate = _size(points.c + (points.f * points.dg).sum(1) + curvature)
    g_mean = points.g.median().item()
    g_spread = _size(points.g - g_mean)
    rate = max(rate, 0.01 * g_spread / equation.T) or 1 / equation.T
    centre, radius = (upper + lower) / 2, (upper - lower) / 2
    return Scales(centre.tolist(), radius.tolist(), g_mean, g_spread or rate * equation.T, rate)


def _size(values: Tensor) -> float:
    """A root mean square that a few runaway paths do not set."""
    size = values.abs().nan_to_num(0.0).double()
    return size.clamp_max(size.quantile(0.95).item() or torch.inf).square().mean().sqrt().item()
