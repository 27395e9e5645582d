"""The value on a grid, as a `Solution`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.solution import Convergence, Solution


@dataclass
class GridSolution(Solution):
    equation: Equation
    field: Field
    reach: Tensor  # (steps + 1, 2, d): the covered box's corners at evenly spaced times
    estimated_error: float  # relative L2 over the domain at t = 0
    steps: int  # in time, on the finest mesh
    history: list[dict[str, float]]  # of Algorithm 1, if it was asked for
    convergence: Convergence = dataclasses.field()

    @property
    def description(self) -> str:
        mesh = self.field.mesh
        text = f"{' × '.join(map(str, mesh.shape))} nodes, {self.steps} time steps"
        folds = 2 ** len(mesh.frame.mirrors)
        return text if folds == 1 else f"{text}, 1/{folds} of the grid by symmetry"

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self.field(t, x)[0]

    def value_and_gradient(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.field(t, x)

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        box, x = self._box(t), self.equation.wrap(x)
        frame = self.field.mesh.frame
        y = frame.coordinates(x)
        y *= frame.signs(y)
        covered = ((box[:, 0] <= x) & (x <= box[:, 1])).all(1)
        # In a rotated frame the box has corners beyond the mesh.
        for i, nodes in enumerate(self.field.mesh.padded_nodes(1)):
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
            "estimated_error": self.estimated_error,
            "steps": self.steps,
            "history": self.history,
            "errors": list(map(list, self.convergence.errors.items())),
            "unresolved": list(self.convergence.unresolved),
        }

    @classmethod
    def from_state(cls, equation: Equation, state: dict[str, Any]) -> "GridSolution":
        field = Field.from_state(state["field"], equation.device, equation.dtype)
        reach = state["reach"].to(equation.device, equation.dtype)
        convergence = Convergence(dict(state["errors"]), tuple(state["unresolved"]))
        error, steps, history = state["estimated_error"], state["steps"], state["history"]
        return cls(equation, field, reach, error, steps, history, convergence)
