"""The payoff of paths, gathered as they run."""

import torch
from torch import Tensor


class Payoff:
    """∫ c dt + g, or in a tube the stopped payoff, for n paths and with no history kept.

    Backwards in time the payoff obeys J ← clamp(c dt + J, lower, upper). Clamps compose into
    one clamp, so the steps so far map what is still to come to clamp(total + J, floor, ceiling).
    """

    def __init__(self, like: Tensor):
        self.total = torch.zeros_like(like)
        self.floor = torch.full_like(like, -torch.inf)
        self.ceiling = torch.full_like(like, torch.inf)

    def add(self, amount: Tensor) -> None:
        self.total = self.total + amount

    def bound(self, lower: Tensor | None, upper: Tensor | None, offset: Tensor | float = 0) -> None:
        """What is still to come lies between lower − offset and upper − offset."""
        floor = self.floor if lower is None else self.close(lower - offset)
        if upper is not None:
            self.ceiling = self.close(upper - offset).maximum(floor)  # the lower bound prevails
        self.floor = floor

    def close(self, rest: Tensor) -> Tensor:
        """The payoff (n,) if `rest` is still to come."""
        return (self.total + rest).clamp(self.floor, self.ceiling)
