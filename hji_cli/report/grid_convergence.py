"""Algorithm 1's convergence on the grid."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from hji_cli.report.style import INK, chart, panels

ROUNDING = 1e-6  # errors below this are single precision's, and say nothing of the rate


def plot_grid_convergence(path: Path, history: Sequence[Mapping[str, float]]) -> Path:
    """The error and the change of each iterate, with the geometric rate that fits the error."""
    n, error, change = (
        np.array([row[key] for row in history]) for key in ("iteration", "error", "value_change")
    )
    with panels(path, size=(4.8, 3.4)) as (_, (axes,)):
        for values, style, label in (
            (error, "o-", r"$\mathrm{sup}_t\,\|v_n - v\|_2$"),
            (change, "s-", r"$\mathrm{sup}_t\,\|v_n - v_{n-1}\|_2$"),
        ):
            axes.plot(n, np.where(values > 0, values, np.nan), style, markersize=4, label=label)
        fitted = error > ROUNDING
        if fitted.sum() > 2:
            rho = np.exp(np.polyfit(n[fitted], np.log(error[fitted]), 1)[0])
            line = (error / rho**n)[fitted].max() * rho ** n[fitted]
            label = rf"bound $C\rho^n$, $\rho$ = {rho:.2g}"
            axes.plot(n[fitted], line, "--", color=INK, linewidth=1, label=label)
        chart(axes, "policy iteration $n$", r"relative to $\|v(0)\|_2$")
        axes.set(
            yscale="log" if change.any() else "linear", title="Exact policy iteration on the grid"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return path
