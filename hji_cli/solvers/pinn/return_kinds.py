"""Which of the recipes for λ-returns suits a game without noise."""

from functools import lru_cache

import torch

from hji_cli.problem.equation import Equation
from hji_cli.recipe.returns import Returns, ReturnsRecipe
from hji_cli.solvers.pinn.terminal import has_kink

MANY_STATES = 16  # beyond this a network has too few units to bend each state by itself
PROBES = 256


def returns_for(equation: Equation, recipe: ReturnsRecipe) -> Returns:
    kind = equation.objective.kind
    if kind == "reach" and equation.d > MANY_STATES:
        return recipe.large_reach
    if kind == "reach" and _is_convex(equation):
        return recipe.convex_reach
    return getattr(recipe, kind.replace("-", "_"))


@lru_cache(maxsize=1)
def _is_convex(equation: Equation) -> bool:
    """Whether an affine drift leads to a convex target that has no edges.

    The least that the target's level can be at any one time is then convex in the start.
    """
    if equation.endless or equation.game.periodic or equation.has_projection:
        return False
    generator = torch.Generator(equation.device).manual_seed(0)
    t = torch.linspace(0, equation.T, PROBES).to(equation.domain.lower)
    one, other = (
        (equation.sample(PROBES, generator), *equation.random_actions(PROBES, generator))
        for _ in range(2)
    )
    points = one, other, [(p + q) / 2 for p, q in zip(one, other, strict=True)]
    f = torch.stack([equation.drift(t, *point) for point in points])
    level = torch.stack([equation.call("target", t, point[0]) for point in points])
    is_affine = ((f[:2].mean(0) - f[2]).abs() <= 1e-4 * f.abs().amax((0, 1))).all()
    is_convex = (level[2] <= level[:2].mean(0) + 1e-4 * level.abs().max()).all()
    return bool(is_affine & is_convex) and not has_kink(equation, False, generator)
