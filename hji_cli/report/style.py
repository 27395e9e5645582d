"""The look that all plots share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hji_cli.storage.files import write_atomically
from hji_cli.storage.guard import WATERMARK, Kind, guard

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444"]
INK, DPI = "#222222", 170
STYLE: Any = {
    "axes.edgecolor": INK,
    "axes.formatter.limits": (-3, 5),
    "axes.linewidth": 0.7,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "font.size": 9,
    "grid.color": "#E4E4E4",
    "grid.linewidth": 0.6,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


@contextmanager
def panels(
    path: Path | None,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (4.2, 3.1),
    shown: bool = True,
    **share: Any,
) -> Iterator[tuple[Any, list[Any]]]:
    """A figure and its axes, row by row and each of `size` inches.

    It is saved to `path` at the end. Without one it is pyplot's to show, if `shown`.
    """
    file = path and guard(path, Kind.PICTURE)
    layout: Any = {"figsize": (columns * size[0], rows * size[1]), "layout": "constrained"}
    if shown and not path:
        from matplotlib import pyplot

        figure = pyplot.figure(**layout)
    else:
        figure = FigureCanvasAgg(Figure(**layout)).figure
    with matplotlib.rc_context(STYLE):
        yield figure, list(figure.subplots(rows, columns, squeeze=False, **share).flat)
        if file:
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", dpi=DPI, metadata={"Software": WATERMARK})
            write_atomically(file, buffer.getvalue())
            figure.set_label(str(path))


def chart(axes: Any, xlabel: str, ylabel: str = "") -> None:
    """Dress axes that hold curves."""
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid()
    axes.spines[["top", "right"]].set_visible(False)


def literal(text: str) -> str:
    """A user's text, kept from being typeset as a formula."""
    return text.replace("$", r"\$")
