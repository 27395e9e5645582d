"""When play stops, what it pays, and how that bounds the value."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.problem.game import Game


class Bounds(NamedTuple):
    """lower ≤ v ≤ upper at n points. Each is (n,), or None if the game has no such bound."""

    lower: Tensor | None
    upper: Tensor | None

    def clip(self, v: Tensor) -> Tensor:
        """max(min(v, upper), lower): where the two cross, the obstacle wins."""
        v = v if self.upper is None else torch.minimum(v, self.upper)
        return v if self.lower is None else torch.maximum(v, self.lower)


class Objective:
    """A sum of costs until T or an exit, or a tube's extreme along the path.

    What comes at time s counts exp(−discount·(s − t)). `call(method, *arguments)` runs one of the
    game's `methods`. Shapes: t (n,), x (n, d).
    """

    def __init__(self, game: Game, methods: list[str], call: Callable[..., Tensor]):
        self._call, self.discount = call, game._declared_discount
        self.endless = game.horizon == math.inf
        self._end = 0.0 if self.endless else game.horizon
        self.has_exit, self._pays_at_end = "exit_set" in methods, "terminal_cost" in methods
        self.reaches, self.avoids = "target" in methods, "obstacle" in methods
        self.is_tube = self.reaches or self.avoids
        self.has_running_cost = "running_cost" in methods
        self.control_minimises = self.reaches or not self.avoids  # False in an avoid tube

    @property
    def kind(self) -> str:
        """One of "cost", "reach", "avoid" and "reach-avoid"."""
        return "-".join(["reach"] * self.reaches + ["avoid"] * self.avoids) or "cost"

    def terminal(self, x: Tensor) -> Tensor:
        """g, (n,). In a tube it follows from the target and the obstacle at T.

        It is 0 if the game has none, and is not pinned to the exit cost: `bounds` does that.
        """
        if self._pays_at_end:
            return self._call("terminal_cost", x)
        if not self.is_tube:
            return torch.zeros_like(x[:, 0])
        lower, upper = self.bounds(torch.full_like(x[:, 0], self._end), x)
        assert upper is not None
        return upper if lower is None else torch.maximum(lower, upper)

    def bounds(self, t: Tensor, x: Tensor) -> Bounds:
        """(None, ℓ) to reach, (None, h) to avoid, (−h, ℓ) for both, and none with costs.

        Both are the exit cost in an exit set, and they are ∓inf outside it.
        """
        if self.has_exit:
            cost, stops = self.exit_cost(t, x), self.exit_level(t, x) <= 0
            return Bounds(cost.where(stops, -torch.inf), cost.where(stops, torch.inf))
        target = self._call("target", t, x) if self.reaches else None
        if not self.avoids:
            return Bounds(None, target)
        obstacle = self._call("obstacle", t, x)
        return Bounds(None, obstacle) if target is None else Bounds(-obstacle, target)

    def exit_level(self, t: Tensor, x: Tensor) -> Tensor:
        """(n,), at most 0 where play stops. Only if `has_exit`."""
        return self._call("exit_set", t, x)

    def exit_cost(self, t: Tensor, x: Tensor) -> Tensor:
        """What is paid on stopping, (n,)."""
        return self._call("exit_cost", t, x)

    def wins(self, payoff: Tensor) -> Tensor:
        """Whether the control succeeds in a tube, given a path's payoff or the value."""
        return payoff <= 0 if self.control_minimises else payoff > 0

    def lead(self, payoff: Tensor) -> Tensor:
        """The payoff or the value, signed so that more is better for the control."""
        return -payoff if self.control_minimises else payoff
