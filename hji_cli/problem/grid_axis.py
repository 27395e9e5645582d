"""How a game tells the grid solver where its value has thin layers."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class GridAxis:
    """The coordinate y = direction·x of a grid.

    Within about `width` of y = focus, nodes lie `crowding` times closer than far from it.
    """

    direction: Sequence[float]
    focus: float = 0.0
    width: float = 1.0
    crowding: float = 1.0
    density: float = 1.0  # this axis' nodes across the domain, over `grid.nodes`
