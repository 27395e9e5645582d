"""The value on a grid, as a `Solution`."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.solution import Convergence, Solution


@dataclasses.dataclass
class GridSolution(Solution):
    """Its equation is in float64 where the value needs that, whatever the solver was given."""

    equation: Equation
    field: Field
    reach: Tensor  # (times, 2, d): the covered box's corners at evenly spaced times
    steps: int  # in time, on this mesh
    estimated_error: float = math.inf  # relative L2 over the domain at t = 0
    convergence: Convergence = Convergence({})  # noqa: RUF009 (it is frozen)
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)  # of Algorithm 1

    @property
    def description(self) -> str:
        mesh = self.field.mesh
        text = f"{' × '.join(map(str, mesh.shape))} nodes, {self.steps} time steps"
        folds = 2 ** len(mesh.frame.mirrors)
        return text if folds == 1 else f"{text}, 1/{folds} of the grid by symmetry"

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self._stopped(t, x, self.field.value(t, x))

    def value_and_gradient(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        v, p = self.field(t, x)
        return self._stopped(t, x, v), p

    def hessian(self, t: Tensor, x: Tensor) -> Tensor:
        return self.field.hessian(t, x)

    def _stopped(self, t: Tensor, x: Tensor, v: Tensor) -> Tensor:
        """The field runs on smoothly into an exit set, where the value is the exit cost."""
        return self.equation.bounds(t, x).clip(v) if self.equation.objective.has_exit else v

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        box, x = self._box(t), self.equation.wrap(x)
        frame = self.field.mesh.frame
        y = frame.coordinates(x)
        y *= frame.signs(y)
        covered = ((box[:, 0] <= x) & (x <= box[:, 1])).all(1)
        # In a rotated frame the box has corners beyond the mesh.
        for i, nodes in enumerate(self.field.mesh.padded_nodes(1, 1)):
            covered &= (nodes[0] <= y[:, i]) & (y[:, i] <= nodes[-1])
        return covered

    def covered_region(self, t: float) -> str:
        lower, upper = self._box(self.reach.new_tensor(t)).tolist()
        sides = zip(self.equation.game.state_names, lower, upper, strict=True)
        return ", ".join(f"{name} in [{low:.4g}, {high:.4g}]" for name, low, high in sides)

    def _box(self, t: Tensor) -> Tensor:
        steps = len(self.reach) - 1
        return self.reach[(t * steps / self.equation.T).ceil().long().clamp(0, steps)]

    def state(self) -> dict[str, Any]:
        return {
            "field": self.field.state(),
            "reach": self.reach.cpu(),
            "steps": self.steps,
            "estimated_error": self.estimated_error,
            "errors": [[t, error] for t, error in self.convergence.errors.items()],
            "unresolved": list(self.convergence.unresolved),
            "history": self.history,
        }

    @classmethod
    def from_state(cls, equation: Equation, state: dict[str, Any]) -> GridSolution:
        if state["reach"].dtype == torch.float64:
            equation = in_float64(equation)
        return cls(
            equation,
            Field.from_state(state["field"], equation.device, equation.dtype),
            state["reach"].to(equation.device, equation.dtype),
            state["steps"],
            state["estimated_error"],
            Convergence(dict(state["errors"]), tuple(state["unresolved"])),
            state["history"],
        )


def in_float64(equation: Equation) -> Equation:
    if equation.dtype == torch.float64:
        return equation
    return Equation(equation.exact.game, equation.device, torch.float64, equation.recipe)
