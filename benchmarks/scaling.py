"""The step's time and memory on pubsub from 3 to 1001 states, and its rate beside torch.mm's."""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch

from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.compiler import accelerate
from hji_cli.solvers.pinn.step import GradientStep
from hji_cli.solvers.pinn.training import Training
from hji_cli.solvers.settings import Settings

COLUMNS = (
    "| States | Network | Batch | Two threads, ms | One thread, ms | One, uncompiled "
    "| Of `torch.mm`'s rate | MB |"
)


def seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(100):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def products(rows: int, widths: tuple[int, ...]) -> float:
    """The time of the hidden layers' matrix products alone, forward and backward."""
    total = 0.0
    for index, (i, o) in enumerate(pairwise(widths[:-1])):
        x, w, y = torch.randn(rows, i), torch.randn(i, o), torch.randn(rows, o)
        for left, right in [(x, w), (x.T, y), (y, w.T)][: 3 if index else 2]:
            total += seconds(partial(torch.mm, left, right, out=left @ right))
    return total


def row(pairs: int) -> str:
    training = Training(Equation(PubSub(N=pairs)), Settings())
    next(training.run())  # so that memory, and the allocator's state, are those of a real run
    plan, widths = training.plan, training.network.widths
    jet = torch.randn(plan.batch, len(training.network.kinds), 2 + plan.probes, widths[0])
    batch = (jet, torch.randn(plan.batch, 6), torch.rand(2))
    inputs = (training.optimizer_state, training.bases, *batch)
    step = GradientStep(training.network, training.optimizer, robust=True)

    def timed(step: GradientStep, threads: int, compiled: bool = True) -> float:
        torch.set_num_threads(threads)
        return seconds(partial(accelerate(step, inputs, compiled, compiled), *inputs))

    one = [timed(step, 1), timed(step, 1, False)]
    two = timed(step, 2)
    cells = [
        2 * pairs + 1,
        f"{len(widths) - 2} × {widths[1]}",
        plan.batch,
        *(f"{1e3 * each:.2f}" for each in (two, *one)),
        f"{products(jet.shape[:3].numel(), widths) / two:.2f}",
        round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", type=int, default=[1, 2, 5, 25, 100, 500])
    sizes = parser.parse_args().pairs
    print(COLUMNS, "|---" * (COLUMNS.count("|") - 1) + "|", sep="\n")
    for pairs in sizes:
        print(row(pairs), flush=True)


if __name__ == "__main__":
    main()
