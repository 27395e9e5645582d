"""Solve Hamilton-Jacobi-Isaacs equations: write a `Game`, train it, `load` the result."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `--help` does not wait for torch.
_MODULES = {
    "Ball": "problem.sets",
    "Block": "problem.game",
    "Box": "problem.sets",
    "Finite": "problem.sets",
    "Game": "problem.game",
    "GridAxis": "problem.grid_axis",
    "InputError": "errors",
    "Polytope": "problem.sets",
    "Product": "problem.sets",
    "Reals": "problem.sets",
    "Slice": "problem.game",
    "load": "loading",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hji_cli' has no attribute {name!r}")
    return getattr(import_module(f"hji_cli.{_MODULES[name]}"), name)
