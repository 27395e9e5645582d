"""What every solver returns: a value function, and the policies that follow from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation


class Decision(NamedTuple):
    """The value and its gradient at n points, and the actions that are greedy for them."""

    v: Tensor  # (n,)
    p: Tensor  # (n, d)
    a: Tensor  # (n, m)
    b: Tensor  # (n, k)


@dataclass(frozen=True)
class Convergence:
    """What a solver learnt of its own error by refining."""

    errors: dict[float, float]  # by time: the root mean square error over the domain
    unresolved: tuple[str, ...] = ()  # parts of the model that it was too coarse for, in words


class Solution(ABC):
    """An approximate value ṽ. Tensors are on the equation's device: t (n,), x (n, d).

    No method needs grad mode or returns a graph, and none checks that its points are covered.
    """

    equation: Equation
    convergence: Convergence | None = None

    @abstractmethod
    def value(self, t: Tensor, x: Tensor) -> Tensor:
        """ṽ, (n,)."""

    @abstractmethod
    def value_and_gradient(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """ṽ (n,) and ∇ṽ (n, d)."""

    @abstractmethod
    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        """Whether the solver reached each point, (n,). The domain is covered at every time."""

    @abstractmethod
    def covered_region(self, t: float) -> str:
        """The covered states at time t, in words."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain data (CPU tensors, numbers, strings, lists, dicts) for `from_state`."""

    @classmethod
    @abstractmethod
    def from_state(cls, equation: Equation, state: dict[str, Any]) -> Solution:
        """The solution that gave `state`."""

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        """ṽ before it is clipped to the objective's bounds, (n,)."""
        return self.value(t, x)

    @property
    def has_residual(self) -> bool:
        """Whether `forward` is smooth, so that Itô's formula holds and `residual` is defined."""
        return type(self).residual is not Solution.residual

    def residual(
        self,
        t: Tensor,
        x: Tensor,
        probes: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The equation's residual of `forward`, (n,): exact, or from `probes` random directions."""
        raise NotImplementedError

    def hessian(self, t: Tensor, x: Tensor) -> Tensor:
        """D²ṽ, (n, d, d). It is asked for only if the actions set the noise."""
        raise NotImplementedError

    def decide(self, t: Tensor, x: Tensor) -> Decision:
        v, p = self.value_and_gradient(t, x)
        return Decision(v, p, *self.greedy_actions(t, x, p))

    def greedy_actions(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """The actions that would be optimal if ṽ's gradient were p (n, d)."""
        hessian = self.hessian(t, x) if self.equation.controls_noise else None
        return self.equation.policy(t, x, p, hessian)

    def actions(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The greedy control (n, m) and disturbance (n, k)."""
        return self.decide(t, x)[2:]
