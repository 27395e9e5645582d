"""How training went, by policy iteration."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from hji_cli.report.style import INK, chart, panels

CURVES = {
    "Residual": {"loss": "training loss", "residual": "held-out residual $r_n$"},
    "Change between iterations": {"value_change": "value", "policy_change": "policy"},
    "Relative L2 error": {"true_error": "true error", "error": "on the given points"},
}


def fit_bound(n: np.ndarray, residual: np.ndarray, error: np.ndarray) -> tuple[float, float]:
    """(C, ρ) of the bound C(rₙ + ρⁿ) that lies above every error and, in logarithms, closest."""
    rho = np.exp(-np.geomspace(1e-4, 7, 400))
    ratio = np.log(error) - np.log(residual + rho[:, None] ** n)
    best = (ratio.max(1) - ratio.mean(1)).argmin()
    return float(np.exp(ratio[best].max())), float(rho[best])


def plot_convergence(path: Path, metrics: list[dict[str, Any]]) -> Path | None:
    """A panel for each kind of figure that the rows hold; None if they hold none."""

    def column(key: str) -> np.ndarray:
        return np.array([row.get(key) or np.nan for row in metrics], dtype=float)

    def logged(key: str) -> bool:
        return bool(np.isfinite(column(key)).any())

    groups = {title: curves for title, curves in CURVES.items() if any(map(logged, curves))}
    if not groups:
        return None
    n = np.nan_to_num(column("iteration"))
    with panels(path, 1, len(groups), (3.7, 3.5)) as (_, all_axes):
        for axes, (title, curves) in zip(all_axes, groups.items(), strict=True):
            for key in filter(logged, curves):
                known = np.isfinite(column(key))
                marker = "o" if known.sum() < 30 else ""
                style = {"marker": marker, "ms": 3, "lw": 1.0, "label": curves[key]}
                axes.semilogy(n[known], column(key)[known], **style)
            if "true_error" in curves:
                error = column("true_error" if logged("true_error") else "error")
                _draw_bound(axes, n, column("residual"), error)
            chart(axes, "policy iteration $n$")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.set_title(title)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, fontsize="small")
    return path


def _draw_bound(axes: Any, n: np.ndarray, residual: np.ndarray, error: np.ndarray) -> None:
    known = np.isfinite(residual + error)
    if known.sum() < 3:
        return
    n, residual = n[known], residual[known]
    C, rho = fit_bound(n, residual, error[known])
    axes.semilogy(n, residual, color="#999999", lw=1, label="$r_n$")
    label = f"$C\\,(r_n + \\rho^n)$, C = {C:.2g}, ρ = {rho:.2g}"
    axes.semilogy(n, C * (residual + rho**n), "--", color=INK, lw=1, label=label)
