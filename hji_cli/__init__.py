"""Solve Hamilton-Jacobi-Isaacs equations: write a `Game`, `solve` it, and use the `Result`."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `--help` does not wait for torch.
_MODULES = {
    "Ball": "problem.sets",
    "Block": "problem.game",
    "Box": "problem.sets",
    "DivergedError": "errors",
    "Finite": "problem.sets",
    "Game": "problem.game",
    "GridAxis": "problem.grid_axis",
    "GridSettings": "solvers.settings",
    "InputError": "errors",
    "NetworkSettings": "solvers.settings",
    "Polytope": "problem.sets",
    "Product": "problem.sets",
    "Reals": "problem.sets",
    "Result": "result",
    "SamplerSettings": "solvers.settings",
    "ScheduleSettings": "solvers.settings",
    "Slice": "problem.game",
    "load": "api",
    "solve": "api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hji_cli' has no attribute {name!r}")
    return getattr(import_module(f"hji_cli.{_MODULES[name]}"), name)
