"""Refuse a grid that cannot be held, before any of it is allocated."""

import math
import os

import torch

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid.frame import choose_frame
from hji_cli.solvers.settings import GridSettings

MOST_STATES = 3
KEPT_VALUES = 5_000_000  # over all snapshots: 20 MB in a checkpoint


def check_grid(equation: Equation, settings: GridSettings) -> None:
    """Raise InputError for what can be refused without solving anything."""
    if equation.d > MOST_STATES:
        raise InputError(
            f"method=grid solves games of up to {MOST_STATES} states and this one has "
            f"{equation.d}: use method=pi"
        )
    nodes = 0.5**equation.d if settings.symmetry else 1.0
    for axis in choose_frame(equation)[1]:
        nodes *= (settings.nodes or 0) * axis.density
    require_memory(equation, settings, nodes)


def snapshots(settings: GridSettings, nodes: float, across: float = math.inf) -> int:
    """Intervals between kept times. By default a multiple of 4, which keeps the quarters of T."""
    return settings.snapshots or 4 * int(max(min(KEPT_VALUES / max(nodes, 1), across, 128) / 4, 4))


def memory_share(equation: Equation, settings: GridSettings, nodes: float) -> float:
    """What a mesh of so many nodes needs, over half of the device's memory."""
    return _needed(equation, settings, nodes) / _allowed(equation)


def require_memory(equation: Equation, settings: GridSettings, nodes: float) -> None:
    if memory_share(equation, settings, nodes) > 1:
        needed, allowed = _needed(equation, settings, nodes) / 1e9, _allowed(equation) / 1e9
        raise InputError(
            f"a grid of at least {nodes:.2g} nodes needs {needed:,.0f} GB, and the limit is "
            f"{allowed:.0f} GB, half of the memory here: lower grid.nodes or grid.snapshots"
        )


def _needed(equation: Equation, settings: GridSettings, nodes: float) -> float:
    # Fitting the spline holds five copies of the snapshots. A GPU takes the mesh in one slab.
    arrays = 5 * (snapshots(settings, nodes) + 1) + 8 * (settings.iterations or 0)
    arrays += 20 if equation.device.type == "cpu" else 80
    return nodes * arrays * equation.dtype.itemsize


def _allowed(equation: Equation) -> float:
    if equation.device.type == "cuda":
        return torch.cuda.mem_get_info(equation.device)[1] / 2
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
