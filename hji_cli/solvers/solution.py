"""What every solver returns: a value function, and the policies that follow from it."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from hji_cli.games.equation import Equation


class Solution(ABC):
    """An approximate value ṽ. Tensors are on the equation's device: t (n,), x (n, d).

    No method needs grad mode or returns a graph, and none checks that its points are covered.
    """

    equation: Equation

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
    def from_state(cls, equation: Equation, state: dict[str, Any]) -> "Solution":
        """The solution that gave `state`."""

    def actions(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The greedy control (n, m) and disturbance (n, k)."""
        return self.equation.policy(t, x, self.value_and_gradient(t, x)[1])
