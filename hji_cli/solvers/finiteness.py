"""Whether the cost of a game with no end and no discount keeps growing along greedy paths."""

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.paths import brownian, even_times, rollout
from hji_cli.problem.equation import Equation
from hji_cli.solvers.solution import Solution

REMEDY = "Give the game a discount, a horizon or an exit_set"
STARTS, STEPS = 256, 64  # paths that are followed, and their steps in each settling time
PERIODS = 1, 1, 2, 4  # successive stretches, in settling times. A finite cost adds ever less
NEGLIGIBLE = 2e-3  # of the first stretch's cost, for each settling time


def refuse_infinite_value(solution: Solution) -> None:
    """An InputError if paths come to rest without the noise, and keep paying with it.

    A cost that grows for any other reason may be a poor policy's, so the verdict reports it.
    """
    equation = solution.equation
    if not _may_be_infinite(equation) or equation.objective.has_exit:
        return
    generator = torch.Generator(equation.device).manual_seed(0)
    x = equation.sample(STARTS, generator)
    noisy = _lasting_rates(solution, x, generator)
    if (noisy != 0).double().mean() > 0.9:
        calm = _lasting_rates(solution, x, None)
        if noisy.median().abs() > 10 * calm.abs().mean():
            raise InputError(
                f"the game has no finite value: its noise keeps costing about "
                f"{noisy.median():.2g} per unit of time for ever. {REMEDY}"
            )


def lasting_cost(solution: Solution, generator: torch.Generator, steps: int = STEPS) -> str:
    """From where in the domain the cost grows for ever, in words; nothing if from nowhere."""
    equation = solution.equation
    if not _may_be_infinite(equation):
        return ""
    x = equation.sample_in_play(equation.domain.centre.new_zeros(STARTS), generator)
    if not (lasts := _lasting_rates(solution, x, generator, steps) != 0).any():
        return ""
    if not equation.objective.has_exit:
        return f"The cost grows for ever {_region(equation, x, lasts)}. {REMEDY}"
    return (
        f"The policy's paths never reach the exit {_region(equation, x, lasts)}, and their cost "
        "grows for ever. If no path can, leave those states out, or give the game a discount"
    )


def _may_be_infinite(equation: Equation) -> bool:
    return equation.endless and not equation.discount and equation.objective.has_running_cost


@torch.no_grad()
def _lasting_rates(
    solution: Solution, x: Tensor, generator: torch.Generator | None, steps: int = STEPS
) -> Tensor:
    """The cost per unit of time at which each path ends, (n,): 0 if it is dying out.

    Without a generator there is no noise.
    """
    equation, t = solution.equation, x.new_zeros(len(x))
    weight, rates = torch.ones_like(t), []
    noise = None if generator is None else brownian(equation, generator)
    for periods in PERIODS:
        total, times = torch.zeros_like(t), even_times(t, periods * equation.T, periods * steps)
        for step in rollout(equation, lambda _, x: solution.decide(t, x), times, x, noise):
            total += (weight * step.cost).nan_to_num(0.0, 0.0, 0.0)
            weight = weight * step.carry
            moves = (weight > 0) & (step.end.abs().amax(1) < 1e6 * equation.domain.half_width.max())
            x = step.end = step.end.where(moves[:, None], step.x)
            if not weight.any():
                return t
        rates.append(total / (periods * equation.T))
        lasts = (rates[-1].abs() > NEGLIGIBLE * rates[0].abs().median()) & (weight > 0.5)
        if not lasts.any():
            return t
    last, before = (rate.abs().sum() for rate in rates[:-3:-1])
    return rates[-1] * (lasts & (last > 0.7 * before))


def _region(equation: Equation, x: Tensor, chosen: Tensor) -> str:
    """The chosen states' share, and their ranges as far as those are narrower than all states'."""
    lower, upper = x[chosen].aminmax(dim=0)
    narrower = (upper - lower < 0.9 * (x.amax(0) - x.amin(0))).nonzero()[:8, 0].tolist()
    names = equation.game.state_names
    ranges = ", ".join(f"{names[i]} in [{lower[i]:.3g}, {upper[i]:.3g}]" for i in narrower)
    example = equation.describe(x.new_zeros(()), x[chosen][0])
    where = f"within {ranges}" if ranges else f"such as {example}"
    return f"from {chosen.double().mean():.0%} of the domain ({where})"
