"""Grid solutions as small files: how one is made, packed, named and found."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import torch

from hji_cli.cache import cache_directory
from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game
from hji_cli.solvers.grid import GridSolution, solve_grid
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.grid.mesh import Mesh
from hji_cli.solvers.settings import GridSettings

SHIPPED = Path(__file__).parent / "data"
VERSION = 1  # raise it when a built-in game's model, the solver's answers or the packing change
TOLERANCE = 1e-5
SPARE_NODES = 4  # beyond the domain, to keep the spline's ends out of it


@dataclass
class ReferenceTable:
    """A grid solution cut down to the domain and a few times."""

    field: Field
    error: float  # estimated root mean square over the domain at t = 0

    @classmethod
    def of(cls, solution: GridSolution) -> ReferenceTable:
        equation, field = solution.equation, solution.field
        x = equation.domain.sample(4096, torch.Generator(equation.device).manual_seed(0))
        size = solution.value(torch.zeros_like(x[:, 0]), x).square().mean().sqrt()
        parts = []
        for y in field.mesh.nodes:
            below, within = int((y < -1).sum()), int((y <= 1).sum())
            parts.append(slice(max(below - SPARE_NODES, 0), within + SPARE_NODES))
        nodes = [y[part] for y, part in zip(field.mesh.nodes, parts, strict=True)]
        inner = Field(Mesh(field.mesh.frame, nodes), field.times, field.values[:, *parts])
        return cls(inner, solution.estimated_error * float(size))

    def save(self, path: Path) -> None:
        """Write atomically. Values are rounded well within their error, then differenced."""
        state = self.field.state()
        values = state.pop("values").double().numpy()
        quantum = max(self.error / 4, 1e-7 * float(np.abs(values).max()), 1e-30)
        counts = np.rint(values / quantum).astype(np.int32)
        for axis in range(1, counts.ndim):
            counts = np.diff(counts, axis=axis, prepend=np.int32(0))
        # Small numbers of either sign, byte by byte: the high bytes then compress to nothing.
        unsigned = ((counts << 1) ^ (counts >> 31)).astype("<u4")
        planes = np.moveaxis(unsigned[..., None].view(np.uint8), -1, 0).copy()
        state |= {"quantum": quantum, "error": self.error}
        header = json.dumps(state, default=torch.Tensor.tolist)
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            np.savez_compressed(file, header=header, planes=planes)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)

    @classmethod
    def load(cls, path: Path) -> ReferenceTable:
        try:
            with path.open("rb") as file, np.load(file) as archive:
                state, planes = json.loads(str(archive["header"])), archive["planes"]
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"the reference {path} is damaged: delete it") from error
        unsigned = np.moveaxis(planes, 0, -1).copy().view("<u4")[..., 0].astype(np.int64)
        counts = (unsigned >> 1) ^ -(unsigned & 1)
        for axis in range(1, counts.ndim):
            counts = counts.cumsum(axis)
        state["values"] = torch.from_numpy(counts * state["quantum"])
        return cls(Field.from_state(state, torch.device("cpu"), torch.float64), state["error"])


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

    def compute(
        self, effort: float, progress: Callable[[float], None] | None = None
    ) -> ReferenceTable:
        """The table at the quarters of T."""
        settings = GridSettings(tolerance=TOLERANCE, effort=effort, snapshots=4)
        equation = Equation(self.kind(**self.parameters))
        return ReferenceTable.of(solve_grid(equation, settings, progress))
