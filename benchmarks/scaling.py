"""A compiled step's time and memory from 11 to 1001 states, and its rate beside torch.mm's."""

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
from hji_cli.solvers.pinn.step import Step
from hji_cli.solvers.pinn.training import Training
from hji_cli.solvers.settings import Settings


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", type=int, default=[1, 2, 5, 25, 100, 500])
    print("| d | network | batch | step, ms | of torch.mm's rate | one thread, ms | peak MB |")
    for pairs in parser.parse_args().pairs:
        training = Training(Equation(PubSub(N=pairs)), Settings())
        next(training.run())  # so that memory, and the allocator's state, are those of a real run
        plan, widths = training.plan, training.network.widths
        jet = torch.randn(plan.batch, 1, 2 + plan.probes, widths[0])
        inputs = (
            training.optimizer_state,
            training.bases,
            jet,
            torch.randn(plan.batch, 6),
            torch.rand(2),
        )
        module, times = Step(training.network, training.optimizer, True), {}
        for threads in (1, 2):
            torch.set_num_threads(threads)
            times[threads] = seconds(partial(accelerate(module, inputs, True, True), *inputs))
        share = products(jet.shape[0] * jet.shape[2], widths) / times[2]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"| {2 * pairs + 1} | {len(widths) - 2}×{widths[1]} | {plan.batch} "
            f"| {1e3 * times[2]:.2f} | {share:.2f} | {1e3 * times[1]:.2f} | {peak:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
