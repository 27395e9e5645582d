"""What can be chosen about a network's training. None means: from the game's own numbers."""

from dataclasses import dataclass, field
from typing import Any, Literal


def bounded(default: float | None, lowest: float, highest: float) -> Any:
    """A numeric field with the closed range that the commands enforce."""
    return field(default=default, metadata={"range": (lowest, highest)})


@dataclass(frozen=True)
class NetworkSettings:
    kind: Literal["mlp", "sine", "factored"] = "mlp"
    terminal: Literal["hard", "soft"] = "hard"
    width: int | None = bounded(None, 1, 2048)
    depth: int | None = bounded(None, 1, 32)
    scaled: bool = True  # False: the raw (t, x) in, the raw output out, plain Glorot weights


@dataclass(frozen=True)
class SamplerSettings:
    kind: Literal["rollout", "uniform"] = "rollout"
    points: int | None = bounded(None, 1, 4_000_000)  # in each policy iteration's pool
    box_scale: float = bounded(1.0, 1.0, 100.0)  # uniform: the box's size over the domain's


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Settings:
    method: Literal["pi", "direct"] = "pi"
    seed: int = bounded(0, 0, 2**32 - 1)
    compile: Literal["auto", "always", "never"] = "auto"
    network: NetworkSettings = NetworkSettings()
    sampler: SamplerSettings = SamplerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
