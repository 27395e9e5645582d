"""Closed-loop paths: over the scene they move in, state by state, and as an animation."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from PIL import Image
from torch import Tensor

from hji_cli.analysis.simulate import Paths
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Slice
from hji_cli.report.planes import OBSTACLE, TARGET, Plane, game_sets
from hji_cli.report.style import INK, chart, literal, panels
from hji_cli.storage.files import write_atomically
from hji_cli.storage.guard import WATERMARK

HEAT = LinearSegmentedColormap.from_list("heat", ["#FFFFFF", "#FDE3BD", "#F5A25D", "#C9432F"])
PATH = "#0B4F8A"
TRAIL = LinearSegmentedColormap.from_list("trail", ["#A9C7DF", "#3F88BF", PATH])
MOST_PATHS, MOST_CURVES, MOST_STATES, FRAMES = 60, 7, 6, 26


class Scene:
    """What paths in a plane steer by: the game's sets, and its two costs."""

    def __init__(self, equation: Equation, plane: Slice, paths: Paths):
        self.equation, self.plane = equation, Plane(equation, plane)
        # Sets that depend on states outside the plane, such as other cars', suit only one path.
        hidden = equation.d > 2 and bool(game_sets(equation))
        follows_one = hidden and self._sets_move_with(paths.x[[0, -1], :2].flatten(0, 1))
        shown = 1 if follows_one else MOST_PATHS
        self.plane = Plane(equation, plane)
        self.followed = paths.x[:, 0] if follows_one else None
        self.t, x = paths.t[:, :shown].cpu().numpy(), paths.x[:, :shown]
        self.failed = None if paths.failed is None else paths.failed[:shown].cpu().numpy()
        self.s = self.plane.project(x)  # (nodes, n, 2)
        self.wraps = _wraps(equation, x)[..., (self.plane.directions != 0).any(0).cpu()].any(2)
        self.domain: Any = self.plane.lower, *(self.plane.upper - self.plane.lower)
        self.plane.widen(self.s.reshape(-1, 2))
        self.actions = paths.a[:1, 0], paths.b[:1, 0]
        costs = np.array([self._cost(t)[2] for t in np.linspace(0, equation.T, 5)])
        self.highest_cost = 0.0 if equation.is_tube else float(np.nan_to_num(costs).max())

    def _cost(self, t: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """c under fixed actions, above its least: the part that depends on the state."""

        def cost(t: Tensor, x: Tensor) -> Tensor:
            c = self.equation.running_cost(t, x, *(a.expand(len(x), -1) for a in self.actions))
            return c - c.min()

        return self.plane.sample(cost, t)

    def draw(self, axes: Any, t: float) -> list[Any]:
        """The scene at time t and the paths until then. Returns the legend's entries."""
        reached = self.t <= t + 1e-6 * self.t.max()
        if self.followed is not None:
            self.plane.move_to(self.followed[max(0, reached.sum() - 1)])
        legend = [] if self.equation.is_tube else self._draw_costs(axes, t)
        legend += self._draw_sets(axes, t)
        axes.add_patch(Rectangle(*self.domain, fill=False, ec="#9A9A9A", lw=0.6, ls=(0, (4, 3))))
        drawn = reached[1:] & ~self.wraps
        # Trails fade with age, or they would seem to cross what has since moved over them.
        fresh = np.exp(-4 * (t - self.t[1:][drawn]).clip(0) / self.t.max())
        segments = list(np.stack([self.s[:-1], self.s[1:]], 2)[drawn])
        trails = LineCollection(segments, colors=TRAIL(fresh), linewidths=0.7 + 1.2 * fresh)
        axes.add_collection(trails).set_capstyle("round")
        started = reached[0].nonzero()[0]
        heads = self.s[reached.sum(0)[started] - 1, started]
        axes.scatter(
            *self.s[0].T, s=8, c="white", edgecolors=TRAIL([0.3]), linewidths=0.8, zorder=3
        )
        axes.scatter(*heads.T, s=28, c=PATH, edgecolors="white", linewidths=0.6, zorder=4)
        if self.failed is not None and self.failed.any():
            legend += axes.plot(*self.s[0, self.failed].T, "x", ms=5, c=INK, label="fails")
        self.plane.dress(axes, t)
        axes.set_title(f"t = {t:#.3g}")
        start = Line2D(
            [], [], ls="", marker="o", ms=3.5, mfc="white", mec=TRAIL(0.3), label="start"
        )
        return [start, Line2D([], [], color=PATH, marker="o", ms=4, label="path so far"), *legend]

    def _draw_costs(self, axes: Any, t: float) -> list[Any]:
        legend: list[Any] = []
        if self.highest_cost > 0:
            u, v, cost = self._cost(t)
            axes.pcolormesh(
                u, v, cost, cmap=HEAT, vmin=0, vmax=self.highest_cost, shading="gouraud"
            )
            rings = self.highest_cost * np.array([0.2, 0.5, 0.8])
            axes.contour(u, v, cost, rings, colors=[OBSTACLE], linewidths=0.5, alpha=0.35)
            legend.append(Patch(color=HEAT(0.75), label="running cost"))
        u, v, g = self.plane.sample(lambda _, x: self.equation.terminal(x), t)
        least = np.unravel_index(g.argmin(), g.shape)
        if (g == g.min()).sum() <= 4:  # a valley or a plateau is no goal
            style = {"ms": 14, "mfc": TARGET, "mec": "white", "mew": 0.6, "zorder": 5}
            legend += axes.plot(u[least], v[least], "*", label="least terminal cost", **style)
        return legend

    def _draw_sets(self, axes: Any, t: float) -> list[Any]:
        legend = []
        for name, colour, function in game_sets(self.equation):
            u, v, level = self.plane.sample(function, t)
            if level.min() < 0:
                axes.contourf(u, v, level, [level.min(), 0], colors=[colour], alpha=0.3)
                axes.contour(u, v, level, [0], colors=[colour], linewidths=1)
                legend.append(Patch(fc=(colour, 0.3), ec=colour, label=name))
        return legend

    def _sets_move_with(self, states: Tensor) -> bool:
        """Whether the sets look different in the parallel planes through these states (n, d)."""
        pictures = []
        for x in states:
            self.plane.move_to(x)
            pictures.append([self.plane.sample(f, 0)[2] < 0 for *_, f in game_sets(self.equation)])
        # A plane that lies wholly inside a set shows nothing of the set's shape.
        shapes = np.array([picture for picture in pictures if not np.all(picture, (1, 2)).any()])
        return bool(len(shapes) and (shapes != shapes[0]).mean() > 1e-3)


def plot_scene(path: Path | None, equation: Equation, plane: Slice, paths: Paths) -> Figure:
    """Snapshots of the paths, projected on a plane."""
    scene = Scene(equation, plane, paths)
    with panels(path, 1, 4, (2.7, 3.6), sharey=True) as (figure, all_axes):
        for axes, t in zip(all_axes, np.linspace(scene.t.min(), scene.t.max(), 5)[1:], strict=True):
            legend = scene.draw(axes, t)
        figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), fontsize=9)
    return figure


def plot_states(path: Path | None, equation: Equation, paths: Paths) -> Figure:
    """The first states, and the first control, against time."""
    shown = min(equation.d, MOST_STATES)
    used = shown + min(equation.m, 1)
    rows, columns = (1, used) if used < 5 else (2, (used + 1) // 2)
    with panels(path, rows, columns, (2.9, 2.4)) as (figure, all_axes):
        _draw_states(all_axes, equation, paths, np.inf)
        for axes in all_axes[shown:used]:
            axes.plot(_times_in_play(paths), paths.a[:, :MOST_CURVES, 0].cpu(), lw=1)
            chart(axes, "t", "control a0")
        for axes in all_axes[used:]:
            axes.remove()
    return figure


def animate(path: Path, equation: Equation, plane: Slice | None, paths: Paths) -> None:
    """A GIF of the paths in a plane or, without one, of the first state against time."""
    scene = Scene(equation, plane, paths) if plane else None
    frames: list[Image.Image] = []
    with panels(None, size=(4.4, 4.6), shown=False) as (figure, (axes,)):
        figure.set_dpi(110)
        for t in np.linspace(paths.t.min().item(), paths.t.max().item(), FRAMES):
            for artist in [*axes.collections, *axes.lines, *axes.patches]:
                artist.remove()  # clearing the axes would rebuild their ticks
            axes.set_prop_cycle(None)
            if scene:
                legend = scene.draw(axes, t)
                if not frames:
                    figure.legend(handles=legend, loc="outside lower center", ncols=2)
            else:
                _draw_states([axes], equation, paths, t)
            figure.canvas.draw()
            figure.set_layout_engine("none")  # so that the axes hold still
            frames.append(Image.fromarray(np.array(figure.canvas.buffer_rgba())).convert("RGB"))
    buffer, timing = io.BytesIO(), {"duration": [100] * (FRAMES - 1) + [1200], "loop": 0}
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], comment=WATERMARK, **timing
    )
    write_atomically(path, buffer.getvalue())


def _draw_states(all_axes: list[Any], equation: Equation, paths: Paths, until: float) -> None:
    t, x = _times_in_play(paths), paths.x[:, :MOST_CURVES, :MOST_STATES].cpu().numpy().copy()
    x[1:][_wraps(equation, paths.x[:, :MOST_CURVES])[..., :MOST_STATES]] = np.nan
    names = equation.game.state_names
    for axes, name, state in zip(all_axes, names, x.transpose(2, 0, 1), strict=False):
        axes.plot(t, state, color=INK, alpha=0)  # fixes the limits, whatever `until` is
        axes.plot(t, np.where(t <= until * (1 + 1e-6), state, np.nan), lw=1)
        chart(axes, "t", literal(name))


def _times_in_play(paths: Paths) -> np.ndarray:
    """The times of the paths drawn as curves, with NaN past the node at which each exits."""
    t = paths.t.clone()
    if paths.exit_time is not None:
        t[1:][paths.t[:-1] > paths.exit_time] = torch.nan
    return t[:, :MOST_CURVES].cpu().numpy()


def _wraps(equation: Equation, x: Tensor) -> np.ndarray:
    """Which steps of x (nodes, n, d) take an angle across its seam, (nodes − 1, n, d)."""
    periodic = np.isin(np.arange(equation.d), equation.game.periodic)
    return (x.diff(dim=0).abs() > equation.domain.half_width).cpu().numpy() & periodic
