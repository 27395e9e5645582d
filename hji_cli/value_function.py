"""The half of `Result` that answers at given points, in the caller's own shapes and types."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hji_cli.errors import plain_errors
from hji_cli.query import Query
from hji_cli.solvers.solution import Solution

if TYPE_CHECKING:
    from hji_cli.analysis.feedback import SingleState


class ValueFunction:
    """The value and both players' policies.

    x is one state (d,) or a batch (…, d). t is a number, or has one entry for each state; several
    times may share one state. Lists and NumPy arrays give NumPy arrays, and tensors give tensors
    without a graph, in x's dtype and on its device.
    """

    def __init__(self, solution: Solution, extrapolate: bool):
        self.solution, self.extrapolate = solution, extrapolate
        self.equation, self.game = solution.equation, solution.equation.game

    def value(self, t: Any, x: Any) -> Any:
        """v, (…)."""
        query = self._covered(self._query(t, x))
        return query.answer(self.solution.value(*query.points))

    def gradient(self, t: Any, x: Any) -> Any:
        """∇v, (…, d)."""
        query = self._covered(self._query(t, x))
        return query.answer(self.solution.value_and_gradient(*query.points)[1])

    def control(self, t: Any, x: Any) -> Any:
        """The optimal a, (…, m)."""
        return self._action(0, self._query(t, x))

    def disturbance(self, t: Any, x: Any) -> Any:
        """The worst b, (…, k)."""
        return self._action(1, self._query(t, x))

    def covers(self, t: Any, x: Any) -> Any:
        """Whether training reached each point, (…)."""
        query = Query(self.equation, t, x)
        covered = self.solution.covers(*query.points).cpu().numpy()
        return query.answer(query.timely & query.finite & covered)

    @plain_errors()
    def refine(self, t: Any, x: Any, seed: int = 0) -> tuple[Any, Any]:
        """v with the integral of its residual added, and the standard error of that; each (…)."""
        from hji_cli.analysis.refine import refine

        query = self._covered(self._query(t, x))
        value, stderr = refine(self.solution, *query.points, seed)
        return query.answer(value), query.answer(stderr)

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """n uniform states of the domain, (n, d)."""
        return self.equation.sample(n, torch.Generator(self.equation.device).manual_seed(seed))

    def _query(self, t: Any, x: Any) -> Query:
        return Query(self.equation, t, x).valid()

    def _covered(self, query: Query) -> Query:
        return query if self.extrapolate else query.covered_by(self.solution)

    def _action(self, player: int, query: Query) -> Any:
        if query.n == 1:
            *actions, covered = self._feedback(query.times, query.states)
            if self.extrapolate or covered[0]:
                return query.answer(actions[player])
        return query.answer(self.solution.actions(*self._covered(query).points)[player])

    @cached_property
    def _feedback(self) -> "SingleState":
        from hji_cli.analysis.feedback import SingleState, example_points

        def feedback(t: Tensor, x: Tensor) -> tuple[Tensor, ...]:
            return *self.solution.actions(t, x), self.solution.covers(t, x)

        return SingleState(feedback, *example_points(self.equation, 1))
