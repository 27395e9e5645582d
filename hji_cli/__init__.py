"""Solve Hamilton-Jacobi-Isaacs equations: write a `Game`, train it, `load` the result."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `--help` does not wait for torch.
_MODULES = {
    "Ball": "games.sets",
    "Block": "games.game",
    "Box": "games.sets",
    "Finite": "games.sets",
    "Game": "games.game",
    "GridAxis": "games.grid_axis",
    "InputError": "errors",
    "Polytope": "games.sets",
    "Product": "games.sets",
    "Reals": "games.sets",
    "Slice": "games.game",
    "load": "loading",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hji_cli' has no attribute {name!r}")
    return getattr(import_module(f"hji_cli.{_MODULES[name]}"), name)
