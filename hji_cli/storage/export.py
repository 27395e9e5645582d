"""A solution in forms that need no hji: a grid of values, and a controller for torch or ONNX."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule

from hji_cli.analysis.feedback import example_points, with_check
from hji_cli.analysis.recording import record_for_any_batch
from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.solution import Solution
from hji_cli.storage import onnx
from hji_cli.storage.files import write_atomically
from hji_cli.storage.guard import Kind, guard

KINDS = {".pt2": Kind.CONTROLLER, ".onnx": Kind.ONNX, ".npz": Kind.VALUE_GRID}
MOST_VALUES, USUAL_NODES, CHUNK_NUMBERS = 200_000_000, 1_000_000, 2**20
TRIAL_NUMBERS, TRIAL_CHUNKS = 2**17, 16  # in the states that a controller is tried on
UNCHECKED = "hji: the game's minimax has another form at this state; use Result.control there"


def export_file(path: str | Path, inputs: Iterable[Path]) -> Path:
    """The file to write, unless something already rules the export out."""
    suffix = Path(path).suffix
    if suffix not in KINDS:
        raise InputError("export must end in .pt2 or .onnx for a controller, or .npz for a grid")
    if suffix == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("export to ONNX needs an extra: pip install 'hji[onnx]'")
    return guard(path, KINDS[suffix], inputs=inputs)


def write_value_grid(
    file: Path,
    solution: Solution,
    states: Sequence[int],
    origin: Sequence[float],
    times: Sequence[float],
    nodes: int | None,
) -> None:
    """The value over the domain's range of `states`, the others held at `origin` (d,)."""
    equation, like = solution.equation, solution.equation.domain.lower
    nodes = nodes or min(101, max(5, int(USUAL_NODES ** (1 / len(states)))))
    shape, size = (nodes,) * len(states), nodes ** len(states)
    if len(times) * size > MOST_VALUES:
        raise InputError(
            f"export: {len(times)} times and {nodes} nodes along each of {len(states)} states pass "
            f"the limit of {MOST_VALUES:,} values; lower nodes=, or pick two states with slice="
        )
    ends = equation.domain.lower[states].tolist(), equation.domain.upper[states].tolist()
    axes = np.linspace(*ends, nodes).T
    value = like.new_empty(len(times), size, device="cpu").numpy()
    for first in range(0, size, step := CHUNK_NUMBERS // equation.d):
        indices = np.unravel_index(np.arange(first, min(first + step, size)), shape)
        x = like.new_tensor(origin).repeat(len(indices[0]), 1)
        x[:, states] = like.new_tensor(np.take_along_axis(axes, np.array(indices), 1).T)
        x = equation.project(x)
        for row, t in zip(value, times, strict=True):
            row[first : first + step] = solution.value(x.new_full((len(x),), t), x).cpu().numpy()
    value, buffer = value.reshape(-1, *shape), io.BytesIO()
    names = [equation.game.state_names[i] for i in states]
    np.savez(buffer, value=value, t=times, axes=axes, names=names, origin=origin)
    write_atomically(file, buffer.getvalue())


@torch.inference_mode(False)
def write_controller(file: Path, solution: Solution, as_onnx: bool) -> None:
    """A program of t (n,) and x (n, d) for any n, on the CPU.

    It cannot plan the minimax afresh where the check fails, as other calls do. So it assumes less
    of the game, is refused if the check fails in a trial, and keeps the check for other states.
    """
    if not (as_onnx or solution.equation.m):
        raise InputError("export: this game has no control; .onnx or .npz hold its value")
    cautious = replace(solution.equation.recipe, cautious=True)
    equation = Equation(solution.equation.exact.game, "cpu", recipe=cautious)
    solution = solution.from_state(equation, solution.state())
    equation = solution.equation  # in float64 if the solution needs that

    def answers(t: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        t, x = (
            t.clamp(max=0 if equation.endless else math.inf).to(equation.dtype),
            x.to(equation.dtype),
        )
        return *(part.float() for part in solution.decide(t, x)[:3]), solution.covers(t, x)

    t, x = example_points(equation, 5)
    points, rows = (t.float(), x.float()), {0: torch.export.Dim("n")}
    try:
        graph = record_for_any_batch(with_check(answers), *points)
        failure = _first_failure(equation, graph)
        if as_onnx:
            onnx.spell_out(graph)
        controller = _Controller(graph, as_onnx)
        program = torch.export.export(controller, points, dynamic_shapes=(rows, rows))
    except (RuntimeError, InputError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            "export: the game's methods must not branch on the values or the number of rows "
            f"(use torch.where), and this one cannot be recorded: {cause}"
        ) from None
    if failure:
        raise InputError(
            f"export: at {failure} the minimax has another form than elsewhere, so an exported "
            "controller would be wrong there. Give the game its own `minimax`, or use "
            "Result.control, which checks every state"
        )
    if as_onnx:
        return write_atomically(file, onnx.serialised(program))
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    write_atomically(file, buffer.getvalue())


class _Controller(torch.nn.Module):
    """What a file gives of the graph's results, and what it does where the check fails."""

    def __init__(self, answers: GraphModule, as_onnx: bool):
        super().__init__()
        self.answers, self.as_onnx = answers, as_onnx

    def forward(self, t: Tensor, x: Tensor) -> Any:
        value, gradient, control, covered, is_right = self.answers(t, x)
        if self.as_onnx:
            return value, gradient, control, covered & is_right
        torch._assert_async(is_right.all(), UNCHECKED)  # torch's one assertion that graphs keep
        return control


def _first_failure(equation: Equation, graph: GraphModule) -> str | None:
    """A point of the domain at which the minimax's check fails, in words."""
    n = TRIAL_NUMBERS // equation.d // (16 if equation.numerical else 1)
    times, states = example_points(equation, max(n, TRIAL_CHUNKS))
    for t, x in zip(times.chunk(TRIAL_CHUNKS), states.chunk(TRIAL_CHUNKS), strict=True):
        for row in (~graph(t.float(), x.float())[-1]).nonzero()[:1, 0]:
            return equation.describe(t[row], x[row])
    return None
