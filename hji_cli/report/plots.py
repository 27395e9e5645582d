"""A run's plots. Each is written to a folder as NAME.png, or without one left to pyplot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from hji_cli.analysis.simulate import simulate
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Slice
from hji_cli.report.convergence import plot_convergence, plot_grid_convergence
from hji_cli.report.paths import plot_scene, plot_states
from hji_cli.report.planes import Plane, plot_curves, plot_signed, plot_value
from hji_cli.solvers.solution import Solution
from hji_cli.storage.guard import Kind, guard
from hji_cli.storage.points import early_times, last_time

SLICES = ["slice", *(f"slice{number}" for number in range(2, 7))]
NAMES = ["convergence", "value", *SLICES, "paths", "error", "difference"]
Folder = str | Path | None


class Comparable(Protocol):
    def value(self, t: Tensor, x: Tensor) -> Tensor: ...


def check_folder(folder: Folder) -> None:
    """Refuse, before any work, a folder in which a run's plots would replace another's files."""
    for name in NAMES:
        if path := _path(folder, name):
            guard(path, Kind.PICTURE)


def usual_origin(equation: Equation) -> list[float]:
    """Where a plot holds the states that it does not show: as the first declared slice does."""
    origins = [plane.origin for plane in equation.game.slices[:1] if plane.origin is not None]
    return [float(place) for place in (origins[0] if origins else equation.domain.centre)]


def main_plane(equation: Equation) -> Slice | None:
    """The first declared slice if it is of two states, or else the first two, if there are two."""
    for plane in equation.game.slices[:1]:
        if isinstance(plane.u, int) and isinstance(plane.v, int):
            return plane
    return Slice(0, 1, usual_origin(equation)) if equation.d > 1 else None


@torch.no_grad()
def plot_run(
    folder: Folder,
    solution: Solution,
    metrics: list[dict[str, Any]],
    reference: Comparable | None = None,
    other: Comparable | None = None,
    margin: float | None = None,
) -> dict[str, Figure]:
    """The figures by name. `other` is a run to compare with, and `margin` the certified one."""
    check_folder(folder)
    equation, paths = solution.equation, {name: _path(folder, name) for name in NAMES}
    plane, times, figures = main_plane(equation), early_times(equation), {}
    if history := getattr(solution, "history", None):  # Algorithm 1 on a grid
        figures["convergence"] = plot_grid_convergence(paths["convergence"], history)
    elif figure := plot_convergence(paths["convergence"], metrics):
        figures["convergence"] = figure
    if plane:
        figures["value"] = plot_value(paths["value"], solution, plane, times, margin)
    else:
        curves = solution.value, "value", sorted({*times, last_time(equation)}), margin
        figures["value"] = plot_curves(paths["value"], equation, *curves)
    for name, declared in zip(SLICES, equation.game.slices, strict=False):
        if folder or declared is not plane:  # on a screen, once is enough
            figures[name] = plot_value(paths[name], solution, declared, times, margin)
    figures["paths"] = _plot_paths(paths["paths"], solution, plane)
    for name, whose, theirs in (
        ("error", "reference", reference),
        ("difference", "the other run", other),
    ):
        if theirs:
            figures[name] = _plot_difference(paths[name], solution, theirs, f"value − {whose}")
    return figures


def plot_slice(
    folder: Folder,
    solution: Solution,
    states: Sequence[int],
    origin: Sequence[float],
    times: Sequence[float],
    margin: float | None,
) -> Figure:
    u, v = states
    return plot_value(_path(folder, f"slice_{u}_{v}"), solution, Slice(u, v, origin), times, margin)


def _path(folder: Folder, name: str) -> Path | None:
    return None if folder is None else Path(folder) / f"{name}.png"


def _plot_paths(path: Path | None, solution: Solution, plane: Slice | None) -> Figure:
    equation = solution.equation
    generator = torch.Generator(equation.device).manual_seed(0)
    if plane is None or (equation.d > 2 and not equation.is_tube):
        starts = equation.sample(7, generator)
        return plot_states(path, equation, simulate(solution, 0.0, starts, "worst", 200, generator))
    canvas = Plane(equation, plane)
    shares = np.stack(np.meshgrid(*[np.linspace(0.1, 0.85, 4)] * 2), 2).reshape(-1, 2)
    starts = canvas.states(canvas.lower + shares * (canvas.upper - canvas.lower))
    if equation.is_tube:  # the narrowest win first, since a scene may show only one path
        lead = equation.objective.lead(solution.value(torch.zeros_like(starts[:, 0]), starts))
        starts = starts[lead.where(lead > 0.2 * lead.max(), torch.inf).argsort()]
    paths = simulate(solution, 0.0, starts, "worst", 100, generator)
    return plot_scene(path, equation, plane, paths)


def _plot_difference(
    path: Path | None, solution: Solution, other: Comparable, label: str
) -> Figure:
    """The value less a reference's or another run's, on the first declared slice if any."""
    equation = solution.equation
    times = sorted(getattr(other, "times", None) or early_times(equation))[:4]

    def difference(t: Tensor, x: Tensor) -> Tensor:
        return solution.value(t, x) - other.value(t, x).to(x)

    plane = next(iter(equation.game.slices), main_plane(equation))
    if plane is None:
        return plot_curves(path, equation, difference, label, times)
    return plot_signed(path, equation, difference, label, plane, times)
