"""Time on the grid: where steps must end, how long they may be, and which are kept."""

from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.grid.spline import cardinal_weights

BRACKET = 1e-6  # share of T on either side of a jump, so that float32 tells the sides apart


@dataclass
class Trace:
    """The value at some nodes of the domain, after every step."""

    times: Tensor  # (steps + 1,), ascending
    values: Tensor  # (steps + 1, nodes)
    breaks: list[int]  # as a `Field`'s

    def at(self, times: Tensor) -> Tensor:
        """The values at other times, by the cubic through the four nearest steps of a piece."""
        bounds = torch.tensor([0, *self.breaks, len(self.times)])
        after = torch.searchsorted(self.times, times).clamp(max=len(self.times) - 1)
        piece = torch.searchsorted(bounds, after, right=True)
        rows = (after - 2).clamp(bounds[piece - 1], bounds[piece] - 4)[:, None] + torch.arange(4)
        t = self.times[rows]
        factors = (times[:, None, None] - t[:, None]) / (t[:, :, None] - t[:, None])
        lagrange = factors.where(~torch.eye(4, dtype=torch.bool), 1).prod(2)
        return (lagrange[..., None] * self.values[rows]).sum(1)

    def interpolation_errors(self, snapshots: Tensor, breaks: list[int], starts: Tensor) -> Tensor:
        """The largest error of a spline through the snapshots, from each of `starts` to the next.

        It is a root mean square over the nodes, relative to the value's spread.
        """
        fitted = cardinal_weights(snapshots, breaks, self.times) @ self.at(snapshots)
        errors = (fitted - self.values).square().mean(1).sqrt() / spreads(self.values)
        interval = torch.searchsorted(starts, self.times, right=True) - 1
        return torch.zeros_like(starts).scatter_reduce(0, interval, errors, "amax")


def spreads(values: Tensor) -> Tensor:
    """The standard deviation of each row, kept clear of zero and of rounding."""
    spread = values.std(1)
    return spread + 1e-4 * spread.max() + 1e-10 * values.abs().max() + 1e-300


class Timeline:
    """[0, T] in pieces, on each of which the model is smooth in t."""

    def __init__(self, equation: Equation, recipe: GridRecipe):
        self.recipe, self.T, self.endless = recipe, equation.T, equation.endless
        in_time = [each for each in equation.irregularities if each.variable == "t"]
        self.pulses = [(each.t, each.width * self.T) for each in in_time if each.kind == "narrow"]
        gap, self.starts, self.ends = BRACKET * self.T, [0.0], list[float]()
        for t in sorted(each.t for each in in_time if each.kind != "narrow"):
            if self.starts[-1] + 4 * gap < t < self.T - 4 * gap:
                self.ends.append(t - gap)
                self.starts.append(t + gap)
        self.ends.append(self.T)

    def longest_step(self, t: float, across: float) -> float:
        """Back from t. Time is refined along with space, even where nothing moves fast."""
        piece = bisect_left(self.ends, t)
        lengths = [max(width, abs(t - place)) for place, width in self.pulses]
        shortest = min([*lengths, self.ends[piece] - self.starts[piece]])
        return min(self.T, self.recipe.time_grading * shortest) / across

    def longest_implicit_step(self, t: float, across: float) -> float:
        """The same for a second-order step, which must also follow the layer after a jump."""
        if self.endless:  # steps of every length in each window, as each damps other wavelengths
            return 2 * max(self.T / self.recipe.windows - t, 1e-15 * self.T)
        elapsed = self.ends[bisect_left(self.ends, t)] - t + 1e-15 * self.T
        return min(self.T / self.recipe.implicit_steps, self.recipe.time_grading * elapsed) / across

    def breaks(self, snapshots: Tensor) -> list[int]:
        """The snapshots with which a later piece begins."""
        return torch.searchsorted(snapshots, snapshots.new_tensor(self.starts[1:])).tolist()

    def even(self, intervals: int) -> Tensor:
        """Evenly spaced snapshots, and at least four on every piece."""
        even, times = [k / intervals * self.T for k in range(intervals + 1)], []
        for start, end in zip(self.starts, self.ends, strict=True):
            near = 0.02 * min(end - start, self.T / intervals)
            inner = [t for t in even if start + near < t < end - near]
            thirds = [start + k * (end - start) / 3 for k in (1, 2)]
            times += [start, *(inner if len(inner) > 1 else thirds), end]
        return torch.tensor(times, dtype=torch.float64)

    def adapted(self, snapshots: Tensor, trace: Trace, most: int, goal: float) -> Tensor:
        """Halve the intervals over which a spline misses a coarser mesh's trace the most."""
        while len(snapshots) <= most:
            worst = trace.interpolation_errors(snapshots, self.breaks(snapshots), snapshots)[:-1]
            worst, order = worst.sort(descending=True)
            halved = order[worst > max(goal, float(worst[0]) / 4)][: most + 1 - len(snapshots)]
            if not len(halved):
                break
            middles = (snapshots[halved] + snapshots[halved + 1]) / 2
            snapshots = torch.cat([snapshots, middles]).unique()
        return snapshots
