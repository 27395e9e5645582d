"""The plots that close a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from hji_cli.analysis.simulate import simulate
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Slice
from hji_cli.report.convergence import plot_convergence
from hji_cli.report.paths import plot_scene, plot_states
from hji_cli.report.planes import Plane, plot_curves, plot_signed, plot_value
from hji_cli.solvers.solution import Solution

if TYPE_CHECKING:
    from hji_cli.references import Reference

MOST_SLICES = 6


def first_plane(equation: Equation) -> Slice | None:
    """The plane of the first two states, if there are two."""
    return Slice(0, 1) if equation.d > 1 else None


def plot_times(equation: Equation) -> list[float]:
    return [equation.T * share for share in (0, 0.25, 0.5, 0.75)]


@torch.no_grad()
def write_plots(
    directory: Path,
    solution: Solution,
    metrics: list[dict[str, Any]],
    reference: "Reference | None",
) -> list[Path]:
    """Write PNG files into `directory` itself, and return their paths."""
    equation, directory = solution.equation, Path(directory)
    plane, times = first_plane(equation), plot_times(equation)
    written = [plot_convergence(directory / "convergence.png", metrics)]
    if history := getattr(solution, "history", None):  # Algorithm 1 on a grid
        from hji_cli.report.grid_convergence import plot_grid_convergence

        written = [directory / "convergence.png"]
        plot_grid_convergence(directory / "convergence.png", history)
    if plane:
        written.append(plot_value(directory / "value.png", solution, plane, times))
    else:
        path = directory / "value.png"
        written.append(plot_curves(path, equation, solution.value, "value", [*times, equation.T]))
    for number, declared in enumerate(equation.game.slices[:MOST_SLICES], 1):
        path = directory / f"slice{number if number > 1 else ''}.png"
        written.append(plot_value(path, solution, declared, times))
    written.append(_plot_paths(directory / "paths.png", solution, plane))
    if reference:
        written.append(plot_difference(directory / "error.png", solution, reference))
    return [path for path in written if path]


def _plot_paths(path: Path, solution: Solution, plane: Slice | None) -> Path:
    equation = solution.equation
    generator = torch.Generator(equation.device).manual_seed(0)
    if plane is None or (equation.d > 2 and not equation.is_tube):
        starts = equation.domain.sample(7, generator)
        return plot_states(path, equation, simulate(solution, 0.0, starts, "worst", 200, generator))
    canvas = Plane(equation, plane)
    shares = np.stack(np.meshgrid(*[np.linspace(0.1, 0.85, 4)] * 2), 2).reshape(-1, 2)
    starts = canvas.states(canvas.lower + shares * (canvas.upper - canvas.lower))
    return plot_scene(
        path, equation, plane, simulate(solution, 0.0, starts, "worst", 100, generator)
    )


def plot_difference(path: Path, solution: Solution, other: "Solution | Reference") -> Path:
    """The value less a reference's or another run's, on the first declared slice if any."""
    equation = solution.equation
    times = sorted(getattr(other, "times", None) or plot_times(equation))[:4]
    label = f"value − {'the other run' if isinstance(other, Solution) else 'reference'}"

    def difference(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return solution.value(t, x) - other.value(t, x).to(x)

    plane = next(iter(equation.game.slices), first_plane(equation))
    if plane is None:
        return plot_curves(path, equation, difference, label, times)
    return plot_signed(path, equation, difference, label, plane, times)
