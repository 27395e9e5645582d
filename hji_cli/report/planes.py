"""The value, and its error, over planes of states."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LinearSegmentedColormap, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Slice, defines
from hji_cli.report.style import INK, chart, literal, panels
from hji_cli.solvers.solution import Solution
from hji_cli.storage.points import last_time

Field = Callable[[Tensor, Tensor], Tensor]  # (t, x) -> (n,)
TARGET, OBSTACLE = "#009E73", "#C9432F"
SETS = {
    "target": ("target", TARGET),
    "obstacle": ("obstacle", OBSTACLE),
    "exit_set": ("exit", "#CC79A7"),
}
SIDES = LinearSegmentedColormap.from_list("sides", ["#F0A04B", "#FFFFFF", "#4A93C9"])


class Plane:
    """A slice of the domain, with nodes to draw on."""

    def __init__(self, equation: Equation, plane: Slice, nodes: int = 97):
        self.equation = equation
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

    def move_to(self, x: Tensor) -> None:
        """Shift the plane along its normals, so that it passes through the state x (d,)."""
        self.origin = x - x.new_tensor(self.project(x)) @ self.directions

    def sample(self, field: Field, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes' two coordinates and the field there, each (nodes, nodes)."""
        u, v = np.meshgrid(*np.linspace(self.lower, self.upper, self.nodes).T)
        x = self.states(np.stack([u.ravel(), v.ravel()], 1))
        return u, v, field(x.new_full((len(x),), t), x).cpu().numpy().reshape(u.shape)

    def states(self, s: np.ndarray) -> Tensor:
        """Plane coordinates (n, 2) -> the nearest states that can occur, (n, d)."""
        return self.equation.project(self.origin + self.origin.new_tensor(s) @ self.directions)

    def project(self, x: Tensor) -> np.ndarray:
        """States (…, d) -> the coordinates (…, 2) of the nearest points of the plane."""
        return ((x - self.origin) @ self.directions.pinverse()).cpu().numpy()

    def dress(self, axes: Any, t: float) -> None:
        axes.set(xlim=(self.lower[0], self.upper[0]), ylim=(self.lower[1], self.upper[1]))
        axes.set(xlabel=literal(self.names[0]), ylabel=literal(self.names[1]))
        axes.set_title(time_label(self.equation, t))
        width, height = self.upper - self.lower
        # Sides of like length are probably in one unit, so circles should stay round.
        axes.set_box_aspect(height / width if 0.7 < height / width <= 1.4 else 1)
        axes.locator_params(nbins=5)
        axes.label_outer()

    def caption(self) -> str:
        """Where the states that the plane does not move are held."""
        names = self.equation.game.state_names
        held = (self.directions == 0).all(0).nonzero()[:, 0].tolist()
        words = [f"{literal(names[i])} = {self.origin[i].item():.3g}" for i in held[:6]]
        return " at " + ", ".join(words + ["…"] * (len(held) > 6)) if held else ""


def game_sets(equation: Equation) -> list[tuple[str, str, Field]]:
    """The name, the colour and the level function of each set that the game defines."""
    return [
        (name, colour, partial(equation.call, method))
        for method, (name, colour) in SETS.items()
        if defines(equation.game, method)
    ]


def plot_value(
    path: Path | None,
    solution: Solution,
    plane: Slice,
    times: Sequence[float],
    margin: float | None = None,
) -> Figure:
    """The value over a plane at each time, with its zero level set and the game's own sets.

    A tube's certified `margin` holds for starts at t = 0, and is drawn there.
    """
    equation, canvas = solution.equation, Plane(solution.equation, plane)
    samples = [canvas.sample(solution.value, t) for t in times]
    finite = np.ma.masked_invalid([value for _, _, value in samples]).filled(0)
    colours: dict[str, Any] = {"levels": MaxNLocator(24).tick_values(finite.min(), finite.max())}
    if equation.is_tube:  # blue where the control wins
        colours["cmap"] = SIDES.reversed() if equation.control_minimises else SIDES
        colours["norm"] = TwoSlopeNorm(0, min(finite.min(), -1e-9), max(finite.max(), 1e-9))
    legend: dict[str, Any] = {}
    with panels(path, 1, len(times), _size(times), sharey=True) as (figure, all_axes):
        for axes, t, (u, v, value) in zip(all_axes, times, samples, strict=True):
            image = axes.contourf(u, v, value, **colours)
            # A value that only touches zero has no level set worth drawing.
            if value.min() < -0.005 * np.ptp(value) and value.max() > 0:
                axes.contour(u, v, value, [0], colors=["white"], linewidths=3.2)
                legend |= _outline(axes, (u, v, value), "value = 0", color=INK, lw=1.4)
            for name, colour, level in game_sets(equation):
                legend |= _outline(axes, canvas.sample(level, t), name, color=colour, lw=1.4)
            if margin is not None and t == 0:
                height, name = _certified(equation, margin)
                legend |= _outline(axes, (u, v, value - height), name, color=INK, lw=1, ls="--")
            canvas.dress(axes, t)
        figure.colorbar(image, ax=all_axes, label="value", pad=0.06 / len(times), shrink=0.85)
        figure.suptitle(f"Value{canvas.caption()}", wrap=True)
        if legend:
            columns = min(len(legend), 2 * len(times))
            figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns)
    return figure


def _outline(axes: Any, sample: Sequence[np.ndarray], name: str, **style: Any) -> dict[str, Line2D]:
    """Draw a sampled field's zero level set, if it has one. Returns its entry in the legend."""
    if not sample[2].min() < 0 < sample[2].max():
        return {}
    looks = {"linewidths": style["lw"], "linestyles": style.get("ls", "-")}
    axes.contour(*sample, [0], colors=[style["color"]], **looks).set_label(name)
    return {name: Line2D([], [], **style)}


def _certified(equation: Equation, margin: float) -> tuple[float, str]:
    """The certified level of the value, and its name."""
    level, side = (-margin, "<") if equation.control_minimises else (margin, ">")
    return level, f"certified: value {side} {level:.3g}"


def plot_signed(
    path: Path | None,
    equation: Equation,
    field: Field,
    label: str,
    plane: Slice,
    times: Sequence[float],
) -> Figure:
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
    return figure


def plot_curves(
    path: Path | None,
    equation: Equation,
    field: Field,
    label: str,
    times: Sequence[float],
    margin: float | None = None,
) -> Figure:
    """A field over the domain of a game of one state, a curve for each time."""
    domain = equation.domain
    x = domain.lower + 2 * domain.half_width * torch.linspace(0, 1, 401).to(domain.lower)[:, None]
    states = x[:, 0].cpu().numpy()
    with panels(path) as (figure, (axes,)):
        for t in times:
            curve = field(x.new_full((len(x),), t), x).cpu()
            axes.plot(states, curve, label=time_label(equation, t) or label)
        for name, colour, level in game_sets(equation):
            inside = (level(torch.zeros_like(x[:, 0]), x) <= 0).cpu().numpy()
            band = {"transform": axes.get_xaxis_transform(), "alpha": 0.25, "label": name}
            axes.fill_between(states, 0, 1, inside, color=colour, lw=2, **band)
        if margin is not None:
            height, name = _certified(equation, margin)
            axes.axhline(height, color=INK, lw=1, ls="--", label=name)
        chart(axes, literal(equation.game.state_names[0]), label)
        axes.legend()
    return figure


def time_label(equation: Equation, t: float) -> str:
    """Nothing in a game with no end, whose value is the same at all times."""
    return f"t = {t:.3g}" if last_time(equation) else ""


def _size(times: Sequence[float]) -> tuple[float, float]:
    """Each panel's share of a row of planes and one colour bar."""
    return 2.45 + 1.3 / len(times), 3.4
