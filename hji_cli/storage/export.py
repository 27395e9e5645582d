"""A solution in forms that need no hji: a grid of values, and a controller for torch alone."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass

from hji_cli.analysis.feedback import example_points, record
from hji_cli.errors import InputError
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import write_atomically

MOST_VALUES, USUAL_NODES, CHUNK_NUMBERS = 200_000_000, 1_000_000, 2**20


def write_value_grid(
    file: Path,
    solution: Solution,
    states: Sequence[int],
    origin: Sequence[float],
    times: Sequence[float],
    nodes: int | None,
) -> tuple[int, ...]:
    """The value over the domain's range of `states`, the others held at `origin` (d,).

    Returns the shape written, (times, nodes, …, nodes).
    """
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
    value = np.empty((len(times), size), np.float32)
    for first in range(0, size, step := CHUNK_NUMBERS // equation.d):
        indices = np.unravel_index(np.arange(first, min(first + step, size)), shape)
        x = like.new_tensor(origin).repeat(len(indices[0]), 1)
        x[:, states] = like.new_tensor(np.take_along_axis(axes, np.array(indices), 1).T)
        for row, t in zip(value, times, strict=True):
            row[first : first + step] = solution.value(x.new_full((len(x),), t), x).cpu().numpy()
    value, buffer = value.reshape(-1, *shape), io.BytesIO()
    names = [equation.game.state_names[i] for i in states]
    np.savez(buffer, value=value, t=times, axes=axes, names=names, origin=origin)
    write_atomically(file, buffer.getvalue())
    return value.shape


def write_controller(file: Path, solution: Solution) -> None:
    """(t (n,), x (n, d)) -> a (n, m) for any n, as a `torch.export` program on the CPU."""

    def control(t: Tensor, x: Tensor) -> Tensor:
        return solution.actions(t, x)[0]

    points, batch = example_points(solution, 61), {0: torch.export.Dim("n")}
    try:
        program = torch.export.export(
            record(control, *points), points, dynamic_shapes=(batch, batch)
        )
    except (RuntimeError, InputError) as error:
        cause = str(error).strip().splitlines()[0][:300]
        raise InputError(
            "export: the game's methods must not branch on the values or the number of rows "
            f"(use torch.where), and this one cannot be traced: {cause}"
        ) from None
    buffer = io.BytesIO()
    torch.export.save(move_to_device_pass(program, "cpu"), buffer)
    write_atomically(file, buffer.getvalue())
