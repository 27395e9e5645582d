"""Sets of states and of actions."""

from collections.abc import Sequence

import torch
from torch import Tensor


class ActionSet:
    """A closed subset of ℝᵐ, with m = `dim`."""

    dim: int


class Box(ActionSet):
    """All x with lower ≤ x ≤ upper."""

    def __init__(self, lower: Sequence[float], upper: Sequence[float]):
        self.lower = torch.as_tensor(lower, dtype=torch.float64)
        self.upper = torch.as_tensor(upper, dtype=torch.float64)
        self.dim = len(self.lower)

    @property
    def centre(self) -> Tensor:
        return (self.lower + self.upper) / 2

    @property
    def half_width(self) -> Tensor:
        return (self.upper - self.lower) / 2

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """n uniform points, (n, dim)."""
        u = torch.rand(
            n, self.dim, generator=generator, dtype=self.lower.dtype, device=self.lower.device
        )
        return self.lower + u * (self.upper - self.lower)


class Ball(ActionSet):
    """All x with ‖x‖₂ ≤ radius."""

    def __init__(self, dim: int, radius: float = 1.0):
        self.dim, self.radius = dim, radius
