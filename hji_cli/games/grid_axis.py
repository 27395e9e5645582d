"""How a game tells the grid solver where its value has thin layers."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class GridAxis:
    """The coordinate y = direction·x of a grid.

    With a `width`, nodes crowd at y = focus: their spacing grows as √(width² + (y − focus)²).
    """

    direction: Sequence[float]
    width: float | None = None
    focus: float = 0.0
    density: float = 1.0  # this axis' nodes across the domain, over `grid.nodes`
