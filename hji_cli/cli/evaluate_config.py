"""The keys of hji-eval."""

from dataclasses import field
from itertools import product
from pathlib import Path
from typing import Literal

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
    risk: float | None = bounded(None, 0, 1)
    confidence: float = bounded(0.999999, 0, 1)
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

    @property
    def given(self) -> list[str]:
        return [key for key, default in vars(EvalConfig()).items() if getattr(self, key) != default]

    def check(self) -> None:
        """Refuse a key that would be ignored."""
        if self.simulate and (self.start is None) == (self.points is None):
            raise InputError("simulate needs either start=[x0,x1,…] or points=FILE to start from")
        grid = self.export and self.export.suffix == ".npz"
        scores = not self.simulate and (self.points or self.wants_report)
        needs = {
            "out": (self.points or self.simulate, "points= or simulate=; plots= places the plots"),
            "refine against": (scores, "points= or the report, without simulate="),
            "reference risk confidence": (self.wants_report, "the report; run it on its own"),
            "start paths steps": (self.simulate, "simulate=worst, random or none"),
            "slice": (grid or not self.export, "export=FILE.npz, or on its own"),
            "at": (self.slice, "slice="),
            "times": (self.slice or grid, "slice= or export=FILE.npz"),
            "nodes": (grid, "export=FILE.npz"),
        }
        for (keys, (met, partner)), key in product(needs.items(), self.given):
            if key in keys.split() and not met:
                raise InputError(f"{key} goes with {partner}")
