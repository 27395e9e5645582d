"""How a solver converged, by policy iteration."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hji_cli.report.style import INK, chart, panels

ROUNDING = 1e-6  # errors below this are single precision's, and say nothing of the rate
CURVES = {
    "Residual": {"loss": "training loss", "residual": "held-out residual $r_n$"},
    "Change between iterations": {"value_change": "value", "policy_change": "policy"},
    "Relative L2 error": {"true_error": "true error", "error": "on the given points"},
}


def fit_rate(n: np.ndarray, residual: np.ndarray, error: np.ndarray) -> tuple[float, float]:
    """(C, ρ) of the least-squares fit of C(rₙ + ρⁿ) to the errors, in logarithms."""
    rho = np.exp(-np.geomspace(1e-4, 7, 400))
    ratio = np.log(error) - np.log(residual + rho[:, None] ** n)
    best = ratio.var(1).argmin()
    return float(np.exp(ratio[best].mean())), float(rho[best])


def plot_convergence(path: Path | None, metrics: list[dict[str, Any]]) -> Figure | None:
    """A panel for each kind of figure that the rows hold; None if they hold none."""

    def column(key: str) -> np.ndarray:
        return np.array([row.get(key) or np.nan for row in metrics], dtype=float)

    def logged(key: str) -> bool:
        return bool(np.isfinite(column(key)).any())

    groups = {title: curves for title, curves in CURVES.items() if any(map(logged, curves))}
    if not groups:
        return None
    n = np.nan_to_num(column("iteration"))
    with panels(path, 1, len(groups), (3.7, 3.5)) as (figure, all_axes):
        for axes, (title, curves) in zip(all_axes, groups.items(), strict=True):
            for key in filter(logged, curves):
                known = np.isfinite(column(key))
                marker = "o" if known.sum() < 30 else ""
                style = {"marker": marker, "ms": 3, "lw": 1.0, "label": curves[key]}
                axes.semilogy(n[known], column(key)[known], **style)
            if "true_error" in curves:
                error = column("true_error" if logged("true_error") else "error")
                _draw_fit(axes, n, column("residual"), error)
            chart(axes, "policy iteration $n$")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.set_title(title)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, fontsize="small")
    return figure


def _draw_fit(axes: Any, n: np.ndarray, residual: np.ndarray, error: np.ndarray) -> None:
    known = np.isfinite(residual + error)
    if known.sum() < 3:
        return
    n, residual = n[known], residual[known]
    C, rho = fit_rate(n, residual, error[known])
    axes.semilogy(n, residual, color="#999999", lw=1, label="$r_n$")
    label = f"fit $C\\,(r_n + \\rho^n)$, C = {C:.2g}, ρ = {rho:.2g}"
    axes.semilogy(n, C * (residual + rho**n), "--", color=INK, lw=1, label=label)


def plot_grid_convergence(path: Path | None, history: Sequence[Mapping[str, float]]) -> Figure:
    """The error and the change of each iterate, with the geometric rate that fits the error."""
    n, error, change = (
        np.array([row[key] for row in history]) for key in ("iteration", "error", "value_change")
    )
    with panels(path, size=(4.8, 3.4)) as (figure, (axes,)):
        for values, style, label in (
            (error, "o-", r"$\mathrm{sup}_t\,\|v_n - v\|_2$"),
            (change, "s-", r"$\mathrm{sup}_t\,\|v_n - v_{n-1}\|_2$"),
        ):
            axes.plot(n, np.where(values > 0, values, np.nan), style, markersize=4, label=label)
        fitted = error > ROUNDING
        if fitted.sum() > 2:
            rho, C = np.exp(np.polyfit(n[fitted], np.log(error[fitted]), 1))
            line = C * rho ** n[fitted]
            label = rf"fit $C\rho^n$, $\rho$ = {rho:.2g}"
            axes.plot(n[fitted], line, "--", color=INK, linewidth=1, label=label)
        chart(axes, "policy iteration $n$", r"relative to $\|v(0)\|_2$")
        axes.set(
            yscale="log" if change.any() else "linear", title="Exact policy iteration on the grid"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
