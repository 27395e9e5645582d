"""How strongly v is drawn towards its target, beside its residual."""

import numpy as np

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.drift_rates import growth_rate
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.settings import Settings


def relaxation(equation: Equation, settings: Settings, by_returns: bool, maturity: float) -> float:
    """1/τ in the residual R + (target − v)/τ.

    With noise the target is vₙ, which makes an iteration an implicit step in pseudo-time. Left to
    minimise R alone, unstable dynamics settle on a wrong solution, so early on that step is shorter
    than the time in which the drift pulls paths apart.
    """
    recipe, T = settings.recipe, equation.T
    if by_returns:
        share, returns = 1.0, returns_for(equation, recipe.returns)
        if equation.endless and equation.is_tube:
            share = recipe.kinds.tube_return_time
        elif equation.endless and equation.objective.has_exit:
            share = recipe.kinds.exit_return_time
        faded = float(np.interp(maturity, recipe.returns.fading, (0, 1)))
        return returns.fade**faded / (share * returns.time * T)
    if settings.schedule.loss == "mse":
        return 0.0
    foldings = growth_rate(equation) * T
    steps = np.clip(recipe.pinn.steps_per_folding * foldings, *recipe.pinn.pseudo_steps)
    return float(np.interp(maturity, recipe.pinn.relaxed, (steps, 0))) / T
