"""The value, and its error, over planes of states."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Slice
from hji_cli.report.style import INK, chart, literal, panels
from hji_cli.solvers.solution import Solution

Field = Callable[[Tensor, Tensor], Tensor]  # (t, x) -> (n,)


class Plane:
    """A slice of the domain, with nodes to draw on."""

    def __init__(self, equation: Equation, plane: Slice, nodes: int = 97):
        self.equation, self.slice = equation, plane
        self.origin, self.directions = plane.frame(equation.domain)
        extent = plane.extent(equation.domain)
        self.lower, self.upper = extent.lower.cpu().numpy(), extent.upper.cpu().numpy()
        self.nodes = nodes if equation.d <= 100 else nodes // 2 + 1
        names = equation.game.state_names
        self.names = plane.names or [
            names[axis] if isinstance(axis, int) else f"s{i}"
            for i, axis in enumerate((plane.u, plane.v), 1)
        ]

    def widen(self, s: np.ndarray) -> None:
        """Take in the points s (n, 2), unless they are far away."""
        width = self.upper - self.lower
        s = s[(np.abs(s - (self.lower + self.upper) / 2) < 2.5 * width).all(1)]
        s = np.vstack([s, self.lower, self.upper])
        self.lower, self.upper = s.min(0) - 0.04 * width, s.max(0) + 0.04 * width

    def sample(self, field: Field, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes' two coordinates and the field there, each (nodes, nodes)."""
        u, v = np.meshgrid(*np.linspace(self.lower, self.upper, self.nodes).T)
        x = self.states(np.stack([u.ravel(), v.ravel()], 1))
        return u, v, field(x.new_full((len(x),), t), x).cpu().numpy().reshape(u.shape)

    def states(self, s: np.ndarray) -> Tensor:
        """Plane coordinates (n, 2) -> states (n, d)."""
        return self.slice.states(self.equation.domain, torch.from_numpy(s))

    def project(self, x: Tensor) -> np.ndarray:
        """States (…, d) -> the coordinates (…, 2) of the nearest points of the plane."""
        return ((x - self.origin) @ self.directions.pinverse()).cpu().numpy()

    def dress(self, axes: Any, t: float) -> None:
        axes.set(xlim=(self.lower[0], self.upper[0]), ylim=(self.lower[1], self.upper[1]))
        axes.set(xlabel=literal(self.names[0]), ylabel=literal(self.names[1]), title=f"t = {t:.3g}")
        width, height = self.upper - self.lower
        # Sides of like length are probably in one unit, so circles should stay round.
        axes.set_box_aspect(height / width if 0.7 < height / width <= 1.2 else 1)
        axes.locator_params(nbins=5)
        axes.label_outer()

    def caption(self) -> str:
        """Where the states that the plane does not move are held."""
        names = self.equation.game.state_names
        held = (self.directions == 0).all(0).nonzero()[:, 0].tolist()
        words = [f"{literal(names[i])} = {self.origin[i].item():.3g}" for i in held[:6]]
        return " at " + ", ".join(words + ["…"] * (len(held) > 6)) if held else ""


def plot_value(path: Path, solution: Solution, plane: Slice, times: Sequence[float]) -> Path:
    """The value over a plane at each time, with its zero level set."""
    canvas = Plane(solution.equation, plane)
    samples = [canvas.sample(solution.value, t) for t in times]
    finite = np.ma.masked_invalid([value for _, _, value in samples]).filled(0)
    levels = MaxNLocator(24).tick_values(finite.min(), finite.max())
    crossed = False
    with panels(path, 1, len(times), _size(times), sharey=True) as (figure, all_axes):
        for axes, t, (u, v, value) in zip(all_axes, times, samples, strict=True):
            image = axes.contourf(u, v, value, levels, cmap="viridis")
            # A value that only touches zero has no level set worth drawing.
            if value.min() < -0.005 * np.ptp(value) and value.max() > 0:
                axes.contour(u, v, value, [0], colors=["white"], linewidths=3.2)
                axes.contour(u, v, value, [0], colors=[INK], linewidths=1.4)
                crossed = True
            canvas.dress(axes, t)
        figure.colorbar(image, ax=all_axes, label="value", pad=0.06 / len(times), shrink=0.85)
        figure.suptitle(f"Value{' and its zero level set' * crossed}{canvas.caption()}", wrap=True)
    return path


def plot_signed(
    path: Path, equation: Equation, field: Field, label: str, plane: Slice, times: Sequence[float]
) -> Path:
    """An error over a plane at each time."""
    canvas = Plane(equation, plane, nodes=65)
    samples = [canvas.sample(field, t) for t in times]
    limit = max(np.abs(np.nan_to_num(error)).max() for _, _, error in samples) or 1.0
    with panels(path, 1, len(times), _size(times), sharey=True) as (figure, all_axes):
        for axes, t, (u, v, error) in zip(all_axes, times, samples, strict=True):
            image = axes.contourf(u, v, error, np.linspace(-limit, limit, 42), cmap="RdBu_r")
            canvas.dress(axes, t)
        ticks = MaxNLocator(6, symmetric=True)
        figure.colorbar(
            image, ax=all_axes, label=label, pad=0.06 / len(times), shrink=0.85, ticks=ticks
        )
        figure.suptitle(f"{label.capitalize()}{canvas.caption()}", wrap=True)
    return path


def plot_curves(
    path: Path, equation: Equation, field: Field, label: str, times: Sequence[float]
) -> Path:
    """A field over the domain of a game of one state, a curve for each time."""
    domain = equation.domain
    x = domain.lower + 2 * domain.half_width * torch.linspace(0, 1, 401).to(domain.lower)[:, None]
    with panels(path) as (_, (axes,)):
        for t in times:
            axes.plot(x.cpu(), field(x.new_full((len(x),), t), x).cpu(), label=f"t = {t:.3g}")
        chart(axes, literal(equation.game.state_names[0]), label)
        axes.legend()
    return path


def _size(times: Sequence[float]) -> tuple[float, float]:
    """Each panel's share of a row of planes and one colour bar."""
    return 2.45 + 1.3 / len(times), 3.2
