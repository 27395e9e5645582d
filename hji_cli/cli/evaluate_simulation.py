"""hji-eval simulate=…: closed-loop paths from given starts, as CSV, a plot and an animation."""

import torch
from torch import Tensor

from hji_cli.analysis.simulate import simulate
from hji_cli.cli.evaluate_job import Evaluation
from hji_cli.cli.evaluate_points import covered_chunks
from hji_cli.errors import InputError
from hji_cli.problem.game import Slice
from hji_cli.report.paths import animate, plot_states
from hji_cli.storage.files import write_atomically
from hji_cli.storage.points import PointsFile, join
from hji_cli.storage.tables import encode_paths

MOST_NUMBERS, SHOWN = 50_000_000, 10


def run_simulation(job: Evaluation) -> None:
    config, equation = job.config, job.equation
    assert config.simulate
    t0, x0 = _starts(job)
    size = len(x0) * config.paths * (config.steps + 1) * (1 + equation.d + equation.m + equation.k)
    if size > MOST_NUMBERS:
        sizes = f"{len(x0):,} starts, paths={config.paths} and steps={config.steps}"
        raise InputError(f"{sizes} make {size:,} numbers, past the limit of {MOST_NUMBERS:,}")
    states = job.section()[0]
    plane = Slice(states[0], states[1], x0[0].tolist()) if equation.d > 1 else None
    out = config.out or job.plots / f"simulation_{config.simulate}.csv"
    file = job.writable("out", out)
    gif, png = (out.with_name(f"{out.stem}.{kind}") for kind in ("gif", "png"))
    if out in (gif, png):
        raise InputError(f"out={out} must be a CSV file; the pictures go beside it")
    generator = torch.Generator(equation.device).manual_seed(config.seed)
    t, x = (start.repeat_interleave(config.paths, 0) for start in (t0, x0))
    paths = simulate(job.solution, t, x, config.simulate, config.steps, generator)
    write_atomically(file, encode_paths(equation, paths, config.paths))
    outcome = "payoff" if equation.is_tube else "cost"
    values, costs = job.solution.value(t0, x0), paths.cost.view(len(x0), config.paths)
    for start, (value, cost) in enumerate(zip(values[:SHOWN], costs, strict=False)):
        spread = f" ± {cost.std() / len(cost) ** 0.5:.2g}" if len(cost) > 1 else ""
        print(f"Start {start}: value {value:.5g}, simulated {outcome} {cost.mean():.5g}{spread}")
    print(f"{int(paths.left.sum()):,} of {len(x):,} paths left the region that training covered.")
    plot_states(png, equation, paths)
    animate(gif, equation, plane, paths)
    print(f"The paths are in {out}, with {png.name} and {gif.name} beside it.")


def _starts(job: Evaluation) -> tuple[Tensor, Tensor]:
    config, equation = job.config, job.equation
    if config.points:
        points = join(covered_chunks(job, PointsFile(config.points, equation)))
        return points.t, points.x
    x = equation.domain.lower.new_tensor([config.start])
    if x.shape[1] != equation.d or not x.isfinite().all():
        raise InputError(f"start must be {equation.d} finite numbers, not {config.start}")
    t = x.new_zeros(1)
    if not (config.extrapolate or job.solution.covers(t, x).all()):
        raise InputError(
            f"training did not cover start={config.start}. At t = 0 it covered "
            f"{job.solution.covered_region(0.0)}. extrapolate=true starts there anyway"
        )
    return t, x
