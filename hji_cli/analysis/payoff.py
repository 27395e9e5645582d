"""The payoff of paths, gathered as they run."""

import torch
from torch import Tensor


class RunningPayoff:
    """∫ c dt + g, or in a tube the stopped payoff, for n paths and with no history kept.

    Backwards in time the payoff obeys J ← clamp(c dt + J, lower, upper). Clamps compose into
    one clamp, so the steps so far map what is still to come to clamp(total + J, floor, ceiling).
    """

    def __init__(self, like: Tensor):
        self.total = torch.zeros_like(like)
        self.floor = torch.full_like(like, -torch.inf)
        self.ceiling = torch.full_like(like, torch.inf)
        self.left = torch.zeros_like(like, dtype=torch.bool)
        self.left_before_floor = self.left_before_ceiling = self.left

    def add(self, amount: Tensor) -> None:
        self.total = self.total + amount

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
        self.left = self.left | ~covered

    def keep_finite(self, x: Tensor, stand_in: Tensor) -> Tensor:
        """Give up paths that have blown up: their payoff is NaN, and they rest at `stand_in`."""
        finite = x.abs().amax(1) < 1e15  # its square is still a float32
        self.total = self.total.where(finite, torch.nan)
        return x.where(finite[:, None], stand_in)

    def settle(self, final: Tensor) -> tuple[Tensor, Tensor]:
        """The payoff (n,), and whether the path left before the moment that decided it (n,)."""
        free = self.total + final
        left = self.left_before_ceiling.where(free > self.ceiling, self.left)
        return self._close(final), self.left_before_floor.where(free < self.floor, left)

    def _close(self, rest: Tensor) -> Tensor:
        return (self.total + rest).clamp(self.floor, self.ceiling)
