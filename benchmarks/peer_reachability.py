"""The grid beside hj_reachability: error against time on air3d and a slalom, on one core.

    python benchmarks/peer_reachability.py [OUT.json]

The reference favours neither: it is the mean of one finer solution by each code, which take about
as long and are not scored. The peer's boxes and shapes are chosen by hand, and the grid has only
its `effort` set. OUT.json gets the peer's seconds and errors on air3d, for peers.py.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

if hasattr(os, "sched_setaffinity"):  # before the libraries count the cores
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import hj_reachability as hj
import jax
import jax.numpy as jnp
import numpy as np
import torch
from slalom import Slalom, clearance, goal

from hji_cli.games.air3d import Air3D
from hji_cli.problem.equation import Equation
from hji_cli.solvers.grid import solve_grid
from hji_cli.solvers.settings import GridSettings


class SlalomDynamics(hj.ControlAndDisturbanceAffineDynamics):
    def __init__(self):
        limits = jnp.array([1.0, 1.5])
        super().__init__(
            "min", "max", hj.sets.Box(-limits, limits), hj.sets.Ball(jnp.zeros(2), 0.1)
        )

    def open_loop_dynamics(self, state, time):
        return jnp.array([state[2] * jnp.cos(state[3]), state[2] * jnp.sin(state[3]), 0, 0])

    def control_jacobian(self, state, time):
        return jnp.eye(4)[:, 2:]

    def disturbance_jacobian(self, state, time):
        return jnp.eye(4)[:, :2]


def peer_grid(lower, upper, shape):
    box = hj.sets.Box(np.array(lower), np.array(upper))
    return hj.Grid.from_lattice_parameters_and_boundary_conditions(
        box, shape, periodic_dims=len(shape) - 1
    )


def peer_air3d(shape):
    """The arguments of `hj.step`. Paths leave a tighter box, which then errs by 2e-2."""
    grid = peer_grid([-12.0, -16.0, 0.0], [26.0, 16.0, 2 * math.pi], shape)
    tube = hj.solver.backwards_reachable_tube
    settings = hj.SolverSettings.with_accuracy("very_high", hamiltonian_postprocessor=tube)
    obstacle = jnp.linalg.norm(grid.states[..., :2], axis=-1) - 5
    return settings, hj.systems.Air3d(), grid, 0.0, obstacle, -2.8


def peer_slalom(shape):
    grid = peer_grid([-4.0, -4.0, -0.3, -math.pi], [4.0, 4.0, 2.3, math.pi], shape)
    upper, lower = goal(grid.states, jnp), -clearance(grid.states, jnp)

    def clip(_, v):
        return jnp.maximum(jnp.minimum(v, upper), lower)

    settings = hj.SolverSettings.with_accuracy("very_high", value_postprocessor=clip)
    return settings, SlalomDynamics(), grid, 0.0, clip(0, upper), -3.0


def clocks():
    return np.array([time.monotonic(), time.process_time()])


def by_peer(problem, shape, x):
    """The values at x, wall and CPU seconds, and a note."""
    began = clocks()
    settings, dynamics, grid, *span = problem(shape)
    step = hj.step.lower(settings, dynamics, grid, *span, progress_bar=False).compile()
    compiling = (clocks() - began)[1]
    v = step(settings, grid, *span).block_until_ready()
    seconds = clocks() - began
    values = np.array(jax.vmap(grid.interpolate, in_axes=(None, 0))(v, x.numpy()))
    note = f"{' × '.join(map(str, shape))} nodes, {compiling:.1f} s of it compiling"
    return torch.from_numpy(values), seconds, note


def by_grid(game, effort, x):
    began = clocks()
    solution = solve_grid(Equation(game), GridSettings(effort=effort))
    seconds = clocks() - began
    return solution.value(0 * x[:, 0], x), seconds, solution.description


def seconds_for(error, curve):
    """The CPU seconds at which a curve of (seconds, error) reaches it, if within its range."""
    seconds, errors = np.log(sorted(curve, key=lambda point: point[1])).T
    return math.exp(np.interp(math.log(error), errors, seconds, left=math.nan))


def compare(game, problem, shapes, efforts):
    """Print both curves, and return the peer's. The last of each list makes the reference."""
    x = game.domain.sample(20_000, torch.Generator().manual_seed(0)).float()
    runs = {
        "hj_reachability": [by_peer(problem, shape, x) for shape in shapes],
        "method=grid": [by_grid(game, effort, x) for effort in efforts],
    }
    theirs, ours = (each[-1][0] for each in runs.values())
    reference, curves = (theirs + ours) / 2, {name: [] for name in runs}
    print(f"{type(game).__name__}: code | wall s | CPU s | relative L2 | signs that differ")
    for name, each in runs.items():
        for values, (wall, cpu), note in each:
            error = float((values - reference).norm() / reference.norm())
            signs = float(((values > 0) != (reference > 0)).float().mean())
            is_scored = values is not each[-1][0]
            curves[name] += [(cpu, error)] * is_scored
            note += "" if is_scored else "; half of the reference"
            print(f"  {name} | {wall:.1f} | {cpu:.1f} | {error:.2e} | {signs:.2%} | {note}")
    for seconds, error in curves["hj_reachability"]:
        needed = seconds_for(error, curves["method=grid"])
        print(f"  {error:.2e} takes the peer {seconds:.1f} s, and the grid at most {needed:.1f} s")
    return curves["hj_reachability"]


def main():
    torch.set_num_threads(1)
    shapes = [(31, 27, 24), (45, 39, 36), (61, 51, 48), (89, 75, 68)]
    curve = compare(Air3D(), peer_air3d, shapes, [0.02, 0.08, 0.25, 1.2])
    shapes = [(27, 27, 9, 14), (35, 35, 11, 18), (53, 53, 15, 26)]
    compare(Slalom(), peer_slalom, shapes, [0.08, 0.3, 2.5])
    for out in sys.argv[1:]:
        Path(out).write_text(json.dumps(curve))


if __name__ == "__main__":
    main()
