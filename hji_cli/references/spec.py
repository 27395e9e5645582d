"""Which table belongs to which parameters: where it is kept, and how it is made."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hji_cli.cache import cache_directory
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game
from hji_cli.references.table import Table
from hji_cli.solvers.grid import solve_grid
from hji_cli.solvers.settings import GridSettings

SHIPPED = Path(__file__).parent / "data"
VERSION = 1  # raise it when a built-in game's model, the solver's answers or the packing change
TOLERANCE = 1e-5


@dataclass
class TableSpec:
    """The value of `kind(**parameters)`, with every one of its parameters named."""

    kind: type[Game]
    parameters: dict[str, Any]

    @property
    def filename(self) -> str:
        # 1 and 1.0 are one number, and so are two that differ only by rounding.
        def canonical(text: str) -> float:
            return float(f"{float(text):.12g}") + 0.0

        plain = json.loads(json.dumps(self.parameters), parse_int=canonical, parse_float=canonical)
        key = json.dumps([VERSION, plain], sort_keys=True)
        return f"{self.kind.__name__.lower()}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"

    @property
    def cached(self) -> Path:
        return cache_directory() / "references" / self.filename

    def find(self) -> Path | None:
        """The shipped table, or else the cached one."""
        return next(
            (path for path in (SHIPPED / self.filename, self.cached) if path.exists()), None
        )

    def compute(self, effort: float, progress: Callable[[float], None] | None = None) -> Table:
        """The table at the quarters of T."""
        settings = GridSettings(tolerance=TOLERANCE, effort=effort, snapshots=4)
        return Table.of(solve_grid(Equation(self.kind(**self.parameters)), settings, progress))
