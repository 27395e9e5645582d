"""The keys of hji-eval."""

from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from hji_cli.errors import InputError
from hji_cli.schema import bounded, validated


@validated
class EvalConfig:
    checkpoint: Path | None = None
    game: Path | None = None
    device: str = "auto"
    seed: int = bounded(0, 0, 2**32 - 1)
    points: Path | None = None
    out: Path | None = None
    extrapolate: bool = False
    refine: bool = False
    exploit: bool = False
    against: Path | None = None
    reference: bool = False
    simulate: Literal["worst", "random", "none"] | None = None
    start: list[float] | None = None
    paths: int = bounded(1, 1, 1_000_000)
    steps: int = bounded(200, 1, 100_000)
    slice: list[int | str] | None = None
    at: dict = field(default_factory=dict)
    times: list[float] | None = None
    export: Path | None = None
    nodes: int | None = bounded(None, 2, 1_000_000)
    plots: Path | None = None

    @property
    def wants_report(self) -> bool:
        return not (self.points or self.simulate or self.slice or self.export)

    def plain(self) -> dict[str, Any]:
        return {key: str(v) if isinstance(v, Path) else v for key, v in vars(self).items()}

    def checked(self) -> Path:
        """The checkpoint, once it is sure that no key that was given would be ignored."""
        if self.checkpoint is None:
            raise InputError("checkpoint=RUN is missing; see hji-eval --help")
        if self.export and self.export.suffix not in (".pt2", ".npz"):
            raise InputError("export must end in .pt2 for a controller, or .npz for a value grid")
        if self.simulate and (self.start is None) == (self.points is None):
            raise InputError("simulate needs either start=[x0,x1,…] or points=FILE to start from")
        grid = self.export and self.export.suffix == ".npz"
        scores = not self.simulate and (self.points or self.wants_report)
        needs = {
            "out": (self.points or self.simulate, "points= or simulate=; plots= places the plots"),
            "refine against": (scores, "points= or the report, without simulate="),
            "reference": (self.wants_report, "the report; run it on its own"),
            "start paths steps": (self.simulate, "simulate=worst, random or none"),
            "slice": (grid or not self.export, "export=FILE.npz, or on its own"),
            "at": (self.slice, "slice="),
            "times": (self.slice or grid, "slice= or export=FILE.npz"),
            "nodes": (grid, "export=FILE.npz"),
        }
        for keys, (met, partner) in needs.items():
            for key in self._given():
                if key in keys.split() and not met:
                    raise InputError(f"{key} goes with {partner}")
        return self.checkpoint

    def check_for_sweep(self) -> None:
        for key in self._given():
            if key not in ("checkpoint", "game", "device"):
                raise InputError(f"{self.checkpoint} is a sweep; for {key}, name one of its runs")

    def _given(self) -> list[str]:
        return [key for key, default in vars(EvalConfig()).items() if getattr(self, key) != default]
