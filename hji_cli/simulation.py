"""Closed-loop paths from a caller's starts: as a table, as plots, and as files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hji_cli.analysis.simulate import Disturbance, Paths, simulate
from hji_cli.errors import InputError
from hji_cli.problem.game import Slice
from hji_cli.query import count, state_pair
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import as_text, write_atomically
from hji_cli.storage.guard import Kind, guard
from hji_cli.storage.tables import apart_from, encode_rows, numbered

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_NUMBERS, SHOWN_STARTS = 50_000_000, 10


@dataclass(repr=False)
class Simulation:
    """`per_start` consecutive paths from each start."""

    solution: Solution
    paths: Paths
    per_start: int
    inputs: Sequence[Any]  # files and folders that `save` must spare

    @classmethod
    def run(
        cls,
        solution: Solution,
        starts: tuple[Tensor, Tensor],
        disturbance: Disturbance,
        paths: int,
        steps: int,
        seed: int,
        inputs: Sequence[Any],
    ) -> Simulation:
        equation, n = solution.equation, count("the number of starts", len(starts[0]), 1)
        paths, steps = count("paths", paths, 1), count("steps", steps, 1)
        size = n * paths * (steps + 1) * (1 + equation.d + equation.m + equation.k)
        if size > MOST_NUMBERS:
            sizes = f"{n:,} starts, paths={paths} and steps={steps}"
            raise InputError(f"{sizes} make {size:,} numbers, past the limit of {MOST_NUMBERS:,}")
        generator = torch.Generator(equation.device).manual_seed(seed)
        t, x = (start.repeat_interleave(paths, 0) for start in starts)
        return cls(solution, simulate(solution, t, x, disturbance, steps, generator), paths, inputs)

    @property
    def failures(self) -> int | None:
        """In a tube, the number of paths on which the control lost."""
        return None if self.paths.failed is None else int(self.paths.failed.sum())

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each node of each path. It can be given to `Result.evaluate`."""
        import pandas as pd

        nodes, n = self.paths.t.shape
        path = torch.arange(n).repeat_interleave(nodes)
        numbers = torch.cat([self._rows(i) for i in range(n)]).cpu()
        columns = [path, path // self.per_start, *numbers.T]
        return pd.DataFrame(dict(zip(self._header(), map(Tensor.numpy, columns), strict=True)))

    def plot(self) -> Figure:
        """The first states and the first control against time, as a pyplot figure."""
        from hji_cli.report.paths import plot_states

        return plot_states(None, self.solution.equation, self.paths)

    def save(self, out: str | Path, slice: Sequence[int | str] | None = None) -> None:
        """Write the table, and beside it the plot and an animation in the plane of two states."""
        from hji_cli.report.paths import animate, plot_states
        from hji_cli.report.plots import main_plane

        equation = self.solution.equation
        table, png, gif = simulation_files(out, self.inputs)
        plane = main_plane(equation)
        if slice is not None:
            u, v = state_pair(equation, slice)
            plane = Slice(u, v)
        plane = plane and replace(plane, origin=self.paths.x[0, 0].tolist())
        write_atomically(table, self._encoded())
        plot_states(png, equation, self.paths)
        animate(gif, equation, plane, self.paths)

    def __repr__(self) -> str:
        paths, each = self.paths, self.per_start
        values = self.solution.value(paths.t[0, ::each], paths.x[0, ::each])[:SHOWN_STARTS]
        outcome, lines = "payoff" if self.solution.equation.is_tube else "cost", []
        for start, (value, cost) in enumerate(zip(values, paths.cost.view(-1, each), strict=False)):
            spread = f" ± {cost.std() / each**0.5:.2g}" if each > 1 else ""
            simulated = f"simulated {outcome} {cost.mean():.5g}{spread}"
            lines.append(f"Start {start}: value {value:.5g}, {simulated}")
        of_all = f"of {len(paths.cost):,} paths"
        if paths.failed is not None:
            value = self.solution.value(paths.t[0], paths.x[0])
            false = int((paths.failed & self.solution.equation.objective.wins(value)).sum())
            called = f"{false:,} of them from starts that the value calls winning"
            lines.append(f"{self.failures:,} {of_all} failed, {called}.")
        if paths.exit_time is not None:
            exits = (paths.exit_time - paths.t[0])[paths.exit_time.isfinite()]
            after = f", after {exits.mean():.3g} on average" if len(exits) else ""
            lines.append(f"{len(exits):,} {of_all} reached the exit{after}.")
        left = f"{int(paths.left.sum()):,} {of_all} left the region that training covered."
        return "\n".join([*lines, left])

    def _header(self) -> list[str]:
        equation = self.solution.equation
        actions = [*numbered("a", equation.m), *numbered("b", equation.k)]
        states = equation.game.state_names
        path, start, *rest = apart_from(states, ["path", "start", *actions, *self._outcomes()])
        return [path, start, "t", *states, *rest]

    def _outcomes(self) -> dict[str, Tensor]:
        columns = {
            name: getattr(self.paths, name) for name in ("cost", "left", "failed", "exit_time")
        }
        return {name: column for name, column in columns.items() if column is not None}

    def _rows(self, i: int) -> Tensor:
        """Path i's columns from t on."""
        paths = self.paths
        outcomes = [column[i].expand(len(paths.t)) for column in self._outcomes().values()]
        by_node = [column[:, i] for column in (paths.t, paths.x, paths.a, paths.b)]
        return torch.column_stack(by_node + outcomes)

    def _encoded(self) -> Iterator[bytes]:
        yield encode_rows([list(map(as_text, self._header()))])
        nodes, n = self.paths.t.shape
        for i in range(n):
            yield encode_rows([[i, i // self.per_start]] * nodes, self._rows(i), digits=7)


def simulation_files(out: str | Path, inputs: Sequence[Any]) -> list[Path]:
    """The table's file, and the PNG and the GIF beside it, if all three may be written."""
    table = guard(out, Kind.TABLE, inputs=inputs, named=True)
    pictures = [Path(out).with_suffix(suffix) for suffix in (".png", ".gif")]
    if Path(out) in pictures:
        raise InputError(f"{out} must be a CSV file; the pictures go beside it")
    return [table, *(guard(picture, Kind.PICTURE, inputs=inputs) for picture in pictures)]
