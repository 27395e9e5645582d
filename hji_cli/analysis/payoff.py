"""The payoff of paths, gathered as they run."""

from typing import Any

import torch
from torch import Tensor

from hji_cli.paths import Step
from hji_cli.solvers.solution import Solution

SPENT = 1e-4  # a weight at which what is still to come no longer matters


class RunningPayoff:
    """∫ c dt + g, or in a tube the stopped payoff, for n paths and with no history kept.

    Backwards in time the payoff obeys J ← clamp(cost + carry·J, lower, upper). Clamps compose into
    one, so the steps so far map what is still to come to clamp(total + weight·J, floor, ceiling).
    """

    def __init__(self, like: Tensor):
        self.total, self.weight = torch.zeros_like(like), torch.ones_like(like)
        self.floor = torch.full_like(like, -torch.inf)
        self.ceiling = torch.full_like(like, torch.inf)
        self.left = torch.zeros_like(like, dtype=torch.bool)
        self.left_before_floor = self.left_before_ceiling = self.left

    @property
    def is_spent(self) -> bool:
        return bool(self.weight.max() < SPENT)

    def advance(self, step: Step[Any], amount: Tensor, offset: Tensor | float = 0) -> None:
        """Take in a step that earns `amount` (n,), with a tube's bounds less `offset`.

        Paths that have stopped or blown up stay where they are. The latter's payoff is NaN.
        """
        equation = step.equation
        if equation.is_tube:
            self.bound(*equation.bounds(step.t, step.x), offset)
        self.add(amount)
        if equation.discount or equation.objective.has_exit:
            self.weight = self.weight * step.carry
        finite, stopped = step.end.abs().amax(1) < 1e15, self.weight == 0  # its square is a float32
        self.total = self.total.where(finite | stopped, torch.nan)
        step.end = step.end.where((finite & ~stopped)[:, None], step.x)

    def add(self, amount: Tensor) -> None:
        self.total = self._with(amount)

    def bound(self, lower: Tensor | None, upper: Tensor | None, offset: Tensor | float = 0) -> None:
        """What is still to come lies between lower − offset and upper − offset."""
        floor = self.floor
        if lower is not None:
            floor = self._close(lower - offset)
            self.left_before_floor = self.left.where(floor > self.floor, self.left_before_floor)
        if upper is not None:
            ceiling = self._close(upper - offset).maximum(floor)  # the lower bound prevails
            fell = ceiling < self.ceiling
            self.left_before_ceiling = self.left.where(fell, self.left_before_ceiling)
            self.ceiling = ceiling
        self.floor = floor

    def watch(self, covered: Tensor) -> None:
        """Note the paths that are outside the covered region while they still matter."""
        self.left = self.left | (~covered & (self.weight > 0.1))

    def settle(self, final: Tensor) -> tuple[Tensor, Tensor]:
        """The payoff (n,), and whether the path left before the moment that decided it (n,)."""
        free = self._with(final)
        left = self.left_before_ceiling.where(free > self.ceiling, self.left)
        return self._close(final), self.left_before_floor.where(free < self.floor, left)

    def _with(self, rest: Tensor) -> Tensor:
        return self.total.addcmul(self.weight, rest).where(self.weight > 0, self.total)

    def _close(self, rest: Tensor) -> Tensor:
        return self._with(rest).clamp(self.floor, self.ceiling)


def final_payoff(solution: Solution, t: Tensor, x: Tensor) -> Tensor:
    """What paths earn at their last node, (n,): g, or with no end ṽ itself, which weighs little.

    If nothing makes it weigh little, paths have come to rest, and ṽ would hide a wrong constant.
    """
    equation = solution.equation
    if equation.endless and (equation.discount or equation.objective.has_exit):
        return solution.value(t, x)
    return equation.terminal(x)
