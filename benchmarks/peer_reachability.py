"""air3d by hj_reachability, on finer and finer grids. Times include its compilation.

python benchmarks/peer_reachability.py OUT.json
"""

import json
import sys
import time
from pathlib import Path

import hj_reachability as hj
import jax
import numpy as np
import torch

from hji_cli.analysis.score import score
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.references import reference_for

SPEC = GameSpec("air3d", {})


def main(out: Path) -> None:
    x = build_game(SPEC).domain.sample(5000, torch.Generator().manual_seed(0))
    truth, curve = reference_for(SPEC).value(0 * x[:, 0], x), []
    box = hj.sets.Box(np.array([-8.0, -12.0, 0.0]), np.array([22.0, 12.0, 2 * np.pi]))
    settings = hj.SolverSettings.with_accuracy(
        "very_high", hamiltonian_postprocessor=hj.solver.backwards_reachable_tube
    )
    for shape in [(31, 25, 24), (45, 37, 36), (61, 49, 50)]:
        started = time.monotonic()
        grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(box, shape, periodic_dims=2)
        obstacle = jax.numpy.linalg.norm(grid.states[..., :2], axis=-1) - 5
        v = hj.step(settings, hj.systems.Air3d(), grid, 0.0, obstacle, -2.8, progress_bar=False)
        v.block_until_ready()
        seconds = time.monotonic() - started
        values = jax.vmap(grid.interpolate, in_axes=(None, 0))(v, x.numpy())
        curve.append((seconds, score(torch.tensor(np.array(values)), truth).relative))
    out.write_text(json.dumps(curve))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
