"""The sizes of a training: what the settings give, and the rest from the game's dimension."""

import math
from dataclasses import dataclass

from hji_cli.errors import InputError
from hji_cli.games.equation import Equation
from hji_cli.solvers.design import choose_blocks
from hji_cli.solvers.noise import Noise
from hji_cli.solvers.settings import Settings

MEMORY_LIMIT = 16e9  # bytes


@dataclass(frozen=True)
class Plan:
    width: int
    depth: int
    batch: int
    points: int  # in each policy iteration's pool
    steps: int  # in each policy iteration
    iterations: int
    learning_rate: float
    probes: int  # noise directions in a step
    correction_probes: int
    compiled: bool


def make_plan(equation: Equation, settings: Settings, seconds: float | None) -> Plan:
    schedule = settings.schedule
    blocks, _ = choose_blocks(equation, settings.network)
    seen = max(map(len, blocks))
    width = settings.network.width or (32 if seen <= 4 else 48 if seen <= 8 else 64)
    depth = settings.network.depth or 5
    batch = schedule.batch or 512
    steps = schedule.steps or 200
    iterations = schedule.iterations or max(1, round(100 * schedule.effort))
    points = settings.sampler.points or batch * steps // 4
    return Plan(
        width,
        depth,
        batch,
        max(points, batch),
        steps,
        iterations,
        schedule.learning_rate or 1e-2,
        4,
        16,
        iterations * steps > 5000,
    )
