"""What training costs, in nominal seconds: those of two ordinary cores, or of one large GPU.

Lengths are set from this model and never from a timer, so that a seed repeats its result.
"""

from dataclasses import dataclass
from itertools import pairwise

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.ansatz import Ansatz
from hji_cli.solvers.pinn.network import Network
from hji_cli.work import Work

EAGER = 1.5  # how many times slower an uncompiled step is
COUNTED = 0.7  # nominal seconds in one of `Work`'s, which are for a single core
GPU_SPEED = 60.0  # on large arrays, over two cores


@dataclass(frozen=True)
class Cost:
    network: Network
    d: int
    gpu: bool
    look_aheads: int

    @classmethod
    def of(cls, equation: Equation, network: Network, ansatz: Ansatz | None = None) -> Cost:
        look_aheads = len(ansatz.spec.further.look_ahead) if ansatz else 0
        look_aheads += 4 * bool(ansatz and "rates" in ansatz.spec.further.derived)  # as costly
        return cls(network, equation.d, equation.device.type == "cuda", look_aheads)

    def step(self, batch: int, probes: int, compiled: bool) -> float:
        rows = batch * (2 + probes) * self._row(flops=6, unit=0.65e-9, feature=0.5e-9)
        rotations = sum(k * i * o * (min(i, 400) + o) for k, i, o in self.network.shapes)
        seconds = self._time(3e-4, 5e-4, rows + 0.6e-10 * rotations)
        return seconds if compiled else EAGER * seconds

    def improvement(self, points: int, calls: int, policy: Work) -> float:
        """Greedy policies at the points, found in so many calls, and their linear equation.

        `policy` is one call's counted work, which shows a costly model, minimax or Hessian.
        """
        point = self._row(flops=6, unit=3e-9, feature=12e-9) + 6e-8 * self.d
        point += 5e-7 * len(self.network.kinds)
        point += self.look_aheads * 6e-8 * self.d
        call = 8e-4 * (1 + bool(self.look_aheads))
        point, call = max(point, COUNTED * policy.per_row), max(call, COUNTED * policy.fixed)
        return self._time(calls * call, 2 * calls * call, points * point)

    def correction(self, points: int, rows: int) -> float:
        return self._time(0, 0, points * rows * self._row(flops=4, unit=3.5e-9, feature=9e-9))

    def _row(self, flops: int, unit: float, feature: float) -> float:
        """One row through every block: `flops` for each weight, seconds for a unit and feature."""
        features, *hidden, _ = self.network.widths
        weights = sum((i + 1) * o for i, o in pairwise(self.network.widths))
        each = flops * weights / 2.2e11 + unit * sum(hidden) + feature * features
        return len(self.network.kinds) * each

    def _time(self, cpu_overhead: float, gpu_overhead: float, work: float) -> float:
        return gpu_overhead + work / GPU_SPEED if self.gpu else cpu_overhead + work
