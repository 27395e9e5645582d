"""The half of `Result` that needs only the solution: answers at points, tables and paths."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from hji_cli.analysis.score import Score, score
from hji_cli.answers import Answerer, Answers, covered_chunks, frame_query
from hji_cli.errors import InputError, plain_errors
from hji_cli.query import OtherRun, Query
from hji_cli.solvers.solution import Solution
from hji_cli.storage.guard import Kind, guard
from hji_cli.storage.points import PointsFile, early_times, join

# These take long to import, so each method brings in what it needs.
if TYPE_CHECKING:
    import pandas as pd

    from hji_cli.analysis.feedback import SingleState
    from hji_cli.analysis.simulate import Disturbance
    from hji_cli.simulation import Simulation

COMPARED_POINTS = 20_000
File = str | Path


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

    @plain_errors()
    def evaluate(
        self,
        points: pd.DataFrame,
        *,
        refine: bool = False,
        against: ValueFunction | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The table with columns added for the value, its gradient and the actions."""
        if not hasattr(points, "iloc"):
            raise InputError("points must be a DataFrame; evaluate_file takes a file")
        answerer = self._answerer(refine, against, seed)
        return answerer.frame(points)

    @plain_errors()
    def evaluate_file(
        self,
        points: File,
        out: File | None = None,
        *,
        refine: bool = False,
        against: ValueFunction | None = None,
        seed: int = 0,
    ) -> Answers:
        """The same for a points file of any size, into the CSV file `out`."""
        inputs = [points, *self._inputs]
        file = None if out is None else guard(out, Kind.TABLE, inputs=inputs, named=True)
        answerer = self._answerer(refine, against, seed)
        return answerer.file(PointsFile(points, self.equation), out, file)

    @plain_errors()
    def simulate(
        self,
        start: Any,
        disturbance: Disturbance = "worst",
        *,
        paths: int = 1,
        steps: int = 200,
        seed: int = 0,
    ) -> Simulation:
        """Closed-loop paths from states at t = 0, or from a DataFrame's or a file's points."""
        from hji_cli.simulation import Simulation

        inputs = self._inputs
        if isinstance(start, File):
            source, inputs = PointsFile(start, self.equation), [Path(start), *inputs]
            rows = join(covered_chunks(source, {"training": self.solution}, self.extrapolate))
            starts = rows.t, rows.x
        elif hasattr(start, "columns"):
            starts = self._covered(frame_query(start, self.equation)).points
        elif np.ndim(start) and np.shape(start)[-1] != self.equation.d:
            raise InputError(f"start must be {self.equation.d} numbers, or rows of as many")
        else:
            starts = self._covered(self._query(0.0, start)).points
        return Simulation.run(self.solution, starts, disturbance, paths, steps, seed, inputs)

    def compare(self, other: ValueFunction, seed: int = 0) -> dict[float, Score]:
        """By time, how this value differs from another run's over the domain."""
        x, theirs, differences = self.sample(COMPARED_POINTS, seed), self._comparable(other), {}
        for time in early_times(self.equation):
            t = x.new_full((len(x),), time)
            if not (self.extrapolate or theirs.covers(t, x).all()):
                raise InputError(
                    "the other run does not cover this one's domain, only "
                    f"{theirs.covered_region(time)}. `extrapolate=True` compares them anyway"
                )
            differences[time] = score(self.solution.value(t, x), theirs.value(t, x))
        return differences

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """n uniform states of the domain, outside any exit set at t = 0, (n, d)."""
        generator = torch.Generator(self.equation.device).manual_seed(seed)
        return self.equation.sample_in_play(self.equation.domain.lower.new_zeros(n), generator)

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
    def _feedback(self) -> SingleState:
        from hji_cli.analysis.feedback import SingleState, example_points

        def feedback(t: Tensor, x: Tensor) -> tuple[Tensor, ...]:
            return *self.solution.actions(t, x), self.solution.covers(t, x)

        return SingleState(feedback, *example_points(self.equation, 1))

    @property
    def _inputs(self) -> list[Path]:
        """The game's file and its folder, which no output may harm."""
        methods = [*vars(type(self.game)).values(), type(self.game).drift]
        files = {Path(inspect.getfile(f)) for f in methods if inspect.isfunction(f)}
        return [kept for file in files if file.is_file() for kept in (file, file.parent)]

    def _answerer(self, refine: bool, against: ValueFunction | None, seed: int) -> Answerer:
        other = self._comparable(against) if against else None
        return Answerer(self.solution, other, refine, seed, self.extrapolate)

    def _comparable(self, other: ValueFunction) -> OtherRun:
        if not isinstance(other, ValueFunction):
            raise InputError("the run to compare with must be what `solve` or `load` returned")
        mine, theirs = ((result.equation.d, result.game.horizon) for result in (self, other))
        if mine != theirs:
            sizes = f"{theirs[0]} states and T = {theirs[1]:g}, not {mine[0]} and {mine[1]:g}"
            raise InputError(f"the run to compare with has {sizes}")
        return OtherRun(other.solution)
