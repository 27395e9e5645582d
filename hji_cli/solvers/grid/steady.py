"""With no end: tell when ever longer horizons have settled, or never will."""

import math

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.recipe.grid import GridRecipe


class Settling:
    """Watches the value at some nodes, after each of many equal windows of time."""

    def __init__(self, equation: Equation, recipe: GridRecipe, goal: float, first: Tensor):
        """`goal` is the change, over the value's spread, that may be left to come."""
        self.recipe, self.goal, self.window = recipe, goal, equation.T / recipe.windows
        self.rounding = 32 * torch.finfo(equation.dtype).eps
        # Where nothing pins the value, a constant in it decays at exactly the discount's rate.
        is_free = equation.discount and not (equation.is_tube or equation.objective.has_exit)
        self._tail = 1 / math.expm1(equation.discount * self.window) if is_free else 0.0
        self._last = self.limit = first  # the latter with the constant that is still to come
        self.change, self.shift = torch.zeros_like(first), 0.0
        self._sizes: list[float] = []
        self.remainder = math.inf  # root mean square of the change that is still to come
        self.stalled = False  # the change does not die away
        self.explodes = False  # it even grows manyfold

    @property
    def windows(self) -> int:
        return len(self._sizes)

    @property
    def growth(self) -> float:
        """The root mean square change in a settling time, at the last window's rate."""
        return self._sizes[-1] * self.recipe.windows

    def has_ended(self, values: Tensor) -> bool:
        self.shift = self._tail * float((values - self._last).mean())
        self.change, self._last = values + self.shift - self.limit, values
        self.limit, sizes, recipe = values + self.shift, self._sizes, self.recipe
        sizes.append(float(self.change.square().mean().sqrt()))
        if len(sizes) < 4:
            return False
        size, earlier = max(sizes[-2:]), max(sizes[len(sizes) // 2 - 1 : len(sizes) // 2 + 1])
        decay = min(sizes[-1] / (sizes[-3] or 1), 1 - 1e-3) ** 0.5
        self.remainder = size * max(decay / (1 - decay), 1)
        noise = self.rounding * (1 + self._tail) * float(self.limit.abs().max())
        if size <= noise or self.remainder <= self.goal * float(values.std()):
            self.remainder = min(self.remainder, max(noise, self.goal * float(values.std())))
            return True
        is_late = len(sizes) >= 2 * recipe.windows
        self.explodes = is_late and size > 10 * earlier and size > 10 * max(sizes[:4])
        self.stalled = is_late and size > recipe.stalled * earlier
        return self.stalled or len(sizes) >= recipe.longest_settling * recipe.windows
