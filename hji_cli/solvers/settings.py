"""What can be chosen about a solver. None means: from the game's own numbers."""

from dataclasses import field
from typing import Literal

from hji_cli.recipe import Recipe
from hji_cli.schema import bounded, validated


@validated
class NetworkSettings:
    kind: Literal["auto", "mlp", "sine", "factored", "mixed"] = "auto"
    terminal: Literal["hard", "soft"] = "hard"
    width: int | None = bounded(None, 1, 2048)
    depth: int | None = bounded(None, 1, 32)
    scaled: bool = True  # False: the raw (t, x) in, the raw output out, plain Glorot weights

    @property
    def has_blocks(self) -> bool:
        return self.kind in ("factored", "mixed")


@validated
class SamplerSettings:
    kind: Literal["rollout", "uniform"] = "rollout"
    points: int | None = bounded(None, 1, 4_000_000)  # in each policy iteration's pool
    box_scale: float = bounded(1.0, 1.0, 100.0)  # uniform: the box's size over the domain's
    slice_share: float | None = bounded(None, 0.0, 1.0)  # of the paths that start on a slice


@validated
class ScheduleSettings:
    iterations: int | None = bounded(None, 1, 10_000_000)
    steps: int | None = bounded(None, 1, 10_000_000)  # in each policy iteration
    effort: float = bounded(1.0, 1e-4, 1e4)  # scales the work that the sizes left out add up to
    batch: int | None = bounded(None, 1, 4_000_000)
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: float | None = bounded(None, 1e-12, 1e6)
    decay: bool = True  # warm up, then decay to zero
    loss: Literal["robust", "mse"] = "robust"
    first_policies: Literal["greedy", "random"] = "greedy"


@validated
class GridSettings:
    tolerance: float = bounded(1e-4, 1e-12, 1.0)  # refining stops at this estimated error
    effort: float = bounded(1.0, 1e-4, 1e5)  # scales the work after which refining stops anyway
    nodes: int | None = bounded(None, 12, 4096)  # across the domain; replaces the two above
    snapshots: int | None = bounded(None, 4, 1024)  # intervals between the times that are kept
    iterations: int | None = bounded(None, 1, 100)  # of Algorithm 1; None: march the HJI equation
    symmetry: bool = True  # look for mirror symmetries, each of which halves the grid


@validated
class Settings:
    method: Literal["pi", "direct", "grid"] = "pi"
    seed: int = bounded(0, 0, 2**32 - 1)
    compile: Literal["auto", "always", "never"] = "auto"
    network: NetworkSettings = field(default_factory=NetworkSettings)
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    grid: GridSettings = field(default_factory=GridSettings)
    recipe: Recipe = field(default_factory=Recipe)
