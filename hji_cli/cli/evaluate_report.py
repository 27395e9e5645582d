"""hji-eval on a checkpoint alone: what the run is, how wrong it is, and its plots."""

import torch
from torch import Tensor
from tqdm import tqdm

from hji_cli.analysis.estimate import assess
from hji_cli.analysis.score import score
from hji_cli.cli.evaluate_job import Evaluation
from hji_cli.errors import InputError
from hji_cli.references import Reference
from hji_cli.report.plots import plot_difference, plot_times, write_plots
from hji_cli.run.scoring import SCORES, Scorer
from hji_cli.solvers.solution import Solution

COMPARED_POINTS, REFINED_POINTS = 20_000, 200


def report(job: Evaluation) -> None:
    config, run, equation = job.config, job.run, job.equation
    if config.reference and run.spec.name == "custom":
        raise InputError("reference is for built-in games; use against= with a method=grid run")
    print(
        f"{job.file}: {run.spec.file or run.spec.name}, d = {equation.d}, T = {equation.T:g}, "
        f"method={run.content['config']['method']}; {run.summary['status']} after "
        f"{run.summary['steps']:,} steps and {run.summary['seconds']:.1f} s."
    )
    scorer = Scorer(run.content["config"], equation)
    if scorer.reference is None and config.reference:
        print("Computing the reference, once for these parameters.", flush=True)
        scorer.find_reference(compute=True)
    for name, result in scorer.final_scores(job.solution).items():
        print(f"{SCORES[name]}: {result}")
    if scorer.reference is None and run.spec.name != "custom":
        print("No reference is at hand for these parameters; reference=true computes one.")
    if job.other:
        _compare(job, job.other)
    if config.refine:
        _refine(job, scorer.reference)
    print(*assess(job.solution, config.seed).lines(), sep="\n", flush=True)
    written = write_plots(job.plots, job.solution, run.content["metrics"], scorer.reference)
    if job.other:
        written.append(plot_difference(job.plots / "difference.png", job.solution, job.other))
    print(f"The plots are in {job.plots}: {', '.join(path.name for path in written)}")


def report_exploitation(job: Evaluation) -> None:
    from hji_cli.analysis.exploit import exploit

    layout = "Best responses {percentage:3.0f}%|{bar}| {remaining} left"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None) as bar:

        def progress(fraction: float) -> None:
            bar.update(min(fraction, 1.0) - bar.n)

        result = exploit(job.solution, job.config.seed, progress=progress)
    print(*result.lines(), sep="\n")


def _sample(job: Evaluation, n: int) -> Tensor:
    generator = torch.Generator(job.equation.device).manual_seed(job.config.seed)
    return job.equation.domain.sample(n, generator)


def _compare(job: Evaluation, other: Solution) -> None:
    x = _sample(job, COMPARED_POINTS)
    for time in plot_times(job.equation):
        t = x.new_full((len(x),), time)
        if not (job.config.extrapolate or other.covers(t, x).all()):
            raise InputError(
                f"against={job.config.against} does not cover this run's domain, only "
                f"{other.covered_region(time)}. extrapolate=true compares them anyway"
            )
        difference = score(job.solution.value(t, x), other.value(t, x))
        print(f"Difference from {job.config.against} at t = {time:g}: {difference}")


def _refine(job: Evaluation, reference: Reference | None) -> None:
    from hji_cli.analysis.refine import refine

    x = _sample(job, REFINED_POINTS)
    t = x.new_zeros(len(x))
    refined, stderr = refine(job.solution, t, x, job.config.seed)
    change = score(job.solution.value(t, x), refined).relative
    noise = stderr.norm() / refined.norm()
    print(
        f"Refining {len(x)} points of the domain at t = 0 moves the value by {change:.2e} of its "
        f"size, with a standard error of {noise:.1e}. points=FILE refines your own."
    )
    if reference:
        print(f"True error once refined: {score(refined, reference.value(t, x))}")
