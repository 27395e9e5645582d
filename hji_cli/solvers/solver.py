"""What the network and the grid have in common, so that one loop drives either."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.solution import Solution


@dataclass(frozen=True)
class Progress:
    step: int
    fraction: float  # of the schedule under way
    row: dict[str, float] | None = None  # the metrics of an iteration that has just ended


class Solver(ABC):
    """It can stop after any `Progress`, and go on from its `state`.

    A subclass is built as `cls(equation, settings, warm_start=None, seconds=None)`, where `seconds`
    is the wall time that its sizes are to suit. It raises InputError for what it cannot solve.
    """

    fills_time: ClassVar[bool] = True  # whether a deadline stretches its schedule, or only caps it
    may_wait: bool = True  # for the compiler; False if a deadline holds that `run` is not given

    @property
    @abstractmethod
    def solution(self) -> Solution | None:
        """The answer so far, if there is one yet."""

    @abstractmethod
    def run(self, budget: Budget | None = None) -> Iterator[Progress]:
        """Work to the end of the schedule, fitted into the budget's time if it has a deadline."""

    def begin_with_trial(self) -> None:  # noqa: B027 (it is optional)
        """Put a short schedule first, if the length is left to the solver and that could pay."""

    @property
    def on_trial(self) -> bool:
        """Whether the schedule is such a trial."""
        return False

    def go_on(self) -> None:
        """After a trial that was not good enough, begin the full schedule."""
        raise NotImplementedError

    @abstractmethod
    def extend(self, factor: float) -> None:
        """Add a further schedule, with `factor` times the work of the last."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain data for `from_state`. The solution is stored beside it, and is no part of it."""

    @classmethod
    @abstractmethod
    def from_state(
        cls,
        equation: Equation,
        settings: Settings,
        state: dict[str, Any],
        solution: dict[str, Any] | None,
    ) -> Self:
        """The solver that gave `state`, while its solution gave `solution`."""
