"""What can be chosen about a grid solution. None means: from the game's own numbers."""

from dataclasses import dataclass

from hji_cli.solvers.settings import bounded


@dataclass(frozen=True)
class GridSettings:
    tolerance: float = bounded(1e-4, 1e-12, 1.0)  # refining stops at this estimated error
    effort: float = bounded(1.0, 1e-4, 1e5)  # scales the work after which refining stops anyway
    nodes: int | None = bounded(None, 12, 4096)  # across the domain; replaces the two above
    snapshots: int | None = bounded(None, 4, 1024)  # intervals between the times that are kept
    iterations: int | None = bounded(None, 1, 100)  # of Algorithm 1; None: march the HJI equation
    symmetry: bool = True  # look for mirror symmetries, each of which halves the grid
