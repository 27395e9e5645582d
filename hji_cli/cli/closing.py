"""The end of a run: its errors, its plots and its last lines."""

from dataclasses import asdict

from hji_cli.analysis.estimate import assess
from hji_cli.cli.progress import stoppable_progress
from hji_cli.cli.record import Record
from hji_cli.cli.scoring import Scorer
from hji_cli.solvers.solution import Solution

SCORES = {
    "true_error": "True error over the domain at t = 0",
    "slice_error": "True error on the slice at t = 0",
    "error": "Error on eval.points",
}


def close_run(record: Record, solution: Solution, scorer: Scorer) -> None:
    config, target = record.job.config, record.goal.target_error
    summary = record.summary("finished")
    record.say(f"Solved in {summary['seconds']:.1f} s and {summary['steps']:,} steps.")
    if config.eval.reference and scorer.reference is None:
        record.say("Computing the reference, once for these parameters.")
        with stoppable_progress(record) as show:
            scorer.find_reference(compute=True, progress=show)
    scores = scorer.final_scores(solution)
    for name, result in scores.items():
        record.say(f"{SCORES[name]}: {result}")
        summary[name] = result.relative
    if (reference := scorer.reference) is not None:
        summary["reference"] = {"source": reference.source, "accuracy": reference.accuracy}
        accuracy = f", good to {reference.accuracy:.0e}" if reference.accuracy else ""
        record.say(f"  The reference: {reference.source}{accuracy}.", aloud=not record.job.label)
    summary["scores"] = {name: asdict(result) for name, result in scores.items()}
    if config.eval.estimate or target is not None:
        assessment = record.assessment or assess(solution, config.seed)
        summary |= assessment.summary() | {"estimated_error": assessment.estimated_error}
        for number, line in enumerate(assessment.lines()):
            record.say(line, aloud=number == 0 or not record.job.label)
    if target is not None:
        summary["target_met"] = met = summary["estimated_error"] <= target
        goal = record.goal
        limit = "train.max_rounds" if goal.rounds >= goal.max_rounds else "train.max_seconds"
        limit = "grid.effort" if config.method == "grid" else limit
        outcome = "met" if met else f"NOT met; raise {limit} to go on"
        record.say(f"train.target_error={target:g} was {outcome}.")
    if history := getattr(solution, "history", None):
        summary["policy_iteration"] = history
    if config.eval.plots:
        from hji_cli.report.plots import write_plots

        write_plots(record.directory / "plots", solution, record.rows, scorer.reference)
    record.save(summary)
    record.say(f"The run is in {record.directory}")
