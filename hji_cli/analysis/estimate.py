"""How wrong a solution is, found without a reference."""

from dataclasses import dataclass
from typing import Any

import torch

from hji_cli.analysis.integral import residual_integral
from hji_cli.analysis.score import Score
from hji_cli.solvers.neural import NetworkSolution
from hji_cli.solvers.solution import Solution


@dataclass(frozen=True)
class Assessment:
    estimated_error: float

    @property
    def verdict(self) -> str:
        error = self.estimated_error
        return "good" if error <= 1e-2 else "rough" if error <= 5e-2 else "bad"

    def summary(self) -> dict[str, Any]:
        return {"estimated_error": self.estimated_error, "verdict": self.verdict}

    def lines(self) -> list[str]:
        return [f"Estimated error {self.estimated_error:.1e}. Verdict: {self.verdict}."]


def estimate_error(solution: Solution, seed: int = 0) -> float:
    """The relative L2 error over the domain at t = 0."""
    if not isinstance(solution, NetworkSolution):
        return solution.estimated_error  # type: ignore[attr-defined]
    generator = torch.Generator(solution.equation.device).manual_seed(seed)
    x = solution.equation.domain.sample(256, generator)
    t = x.new_zeros(len(x))
    first, second = (residual_integral(solution, t, x, 64, generator)[0] for _ in range(2))
    return Score.of((first * second).mean().abs(), first.abs().max(), solution.value(t, x)).relative


def assess(solution: Solution, seed: int = 0) -> Assessment:
    return Assessment(estimate_error(solution, seed))
