"""The one loop that drives a solver: schedules, their estimates, and the best solution so far."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch

from hji_cli.analysis.estimate import assess, estimate_error
from hji_cli.analysis.verdict import Assessment
from hji_cli.errors import DivergedError, InputError
from hji_cli.result import Result
from hji_cli.run.console import Console
from hji_cli.run.record import Record
from hji_cli.run.scoring import SCORES, Scorer
from hji_cli.run.signals import holding_signals
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Progress, Solver
from hji_cli.storage.checkpoint import stored_solution
from hji_cli.storage.run_directory import LOG

CHECKPOINT_SECONDS = 10
SAVING_SHARE = 1 / 20  # of the time at most, which spaces out the checkpoints of a large grid
SHOWN = {"residual": "residual", "error": "points error", "true_error": "true error"}


@dataclass
class Candidate:
    """The solution at the end of a schedule."""

    solution: Solution
    step: int
    assessment: Assessment | None = None

    @property
    def error(self) -> float:
        error = self.assessment.estimated_error if self.assessment else math.inf
        return math.inf if math.isnan(error) else error


class Driver:
    def __init__(self, solver: Solver, budget: Budget, record: Record, console: Console):
        self.solver, self.budget, self.record, self.console = solver, budget, record, console
        self.config, equation, content = record.request.config, record.equation, record.content
        if self.config.eval.reference and self.config.problem["name"] == "custom":
            raise InputError("`reference` is for built-in games; compare with a `method=grid` run")
        stored = content if content["points"] else None
        self.scorer = Scorer(content["config"], equation, self.config.eval.points, stored)
        self.best: Candidate | None = None
        if record.findings:
            step = record.findings["solution_step"]
            self.best = Candidate(stored_solution(content, equation), step)

    def solve(self, notes: list[str]) -> Result:
        record, console = self.record, self.console
        try:
            self._begin(notes)
            self._run_rounds()
            return self._finish()
        except DivergedError as error:
            message = f"the run diverged: {str(error).rstrip('.')}"
            if record.directory:
                message += f"; the checkpoint of step {record.diverged(str(error))} is kept"
                console.log_only(message)
            elif self.best:  # no file holds it
                console.say(f"Training further, {message}. The earlier solution is kept.")
                return self._finish()
            raise DivergedError(message) from None
        except KeyboardInterrupt as stop:
            if record.directory:
                step = record.content["summary"].get("steps", 0)
                how = record.request.how_to_resume()
                console.say(f"Interrupted, and saved at step {step}. Carry on with: {how}")
            elif record.content["solution"]:
                stop.result = record.result()  # type: ignore[attr-defined]
                console.say("Interrupted. The solution so far is the KeyboardInterrupt's .result")
            raise

    def _begin(self, notes: list[str]) -> None:
        config, record, threads = self.config, self.record, torch.get_num_threads()
        record.begin(self.scorer.points)
        self._save()
        self.console.log = record.directory and record.directory / LOG
        name = record.request.game_file or (config.model or {}).get("class")
        self.console.say(
            f"{name or config.problem['name']}, d = {record.equation.d}, method={config.method}, "
            f"seed={config.seed}, on {record.equation.device} with {threads} thread"
            + "s" * (threads > 1)
            + (f", from step {record.step}" if record.step else "")
        )
        for note in notes:
            self.console.say(note, detail=True)

    def _run_rounds(self) -> None:
        budget, last_error = self.budget, None
        while True:
            began = budget.seconds
            if budget.extension:
                self.solver.extend(budget.extension)
                budget.extension, budget.schedule_ended = None, False
            if not budget.schedule_ended:
                self._run_schedule()
            took = budget.seconds - began
            assert self.solver.solution is not None
            latest = Candidate(self.solver.solution, self.record.step)
            is_free = not (budget.deadline or budget.target_error)
            if self.solver.on_trial and is_free and not self._is_enough(latest):
                self._go_on(latest)
                continue
            self.best = self._better(self.best if self.record.findings else None, latest)
            # A solver whose sizes are all fixed may only repeat itself.
            if latest.error == last_error or not budget.add_round(self.best.error, took):
                return
            self._keep(self.best)
            self._save()
            last_error = latest.error
            self.console.say(
                f"This round ends at an estimated error of {last_error:.2e}; going on."
            )

    def _is_enough(self, trial: Candidate) -> bool:
        """A brief estimate must say so first, and then the whole assessment."""
        recipe = self.config.recipe.analysis
        brief = recipe.sized(seconds=2 * recipe.trial_seconds)
        if not estimate_error(trial.solution, self.config.seed, brief) <= recipe.enough_error:
            return False
        trial.assessment = found = self._assess(trial.solution)
        error = found.errors[0]
        is_small = error.relative <= recipe.enough_error
        return found.verdict == "good" and is_small and error.over_spread <= recipe.enough_spread

    def _go_on(self, trial: Candidate) -> None:
        self.best, residual = trial, self.record.rows[-1]["residual"]
        self.record.keep(trial.solution, {"solution_step": trial.step, "trial_residual": residual})
        self.solver.go_on()
        self.budget.schedule_ended = False
        self._save()
        self.console.say("A short trial leaves digits to gain; going on.", detail=True)

    def _run_schedule(self) -> None:
        record, figures = self.record, ""
        due = time.monotonic() + CHECKPOINT_SECONDS
        with holding_signals() as signals, self.console.progress() as show:
            for progress in self._steps():
                record.step = progress.step
                if progress.row is not None:
                    assert self.solver.solution is not None
                    row = progress.row | {"seconds": round(self.budget.seconds, 3)}
                    row |= self.scorer.errors(self.solver.solution)
                    record.add_row(row)
                    figures = "".join(f", {SHOWN[k]} {row[k]:.1e}" for k in SHOWN if k in row)
                if signals.waiting or (record.directory and time.monotonic() >= due):
                    due = self._save()
                    signals.deliver()
                try:
                    show(progress.fraction, f"step {progress.step}{figures}")
                except KeyboardInterrupt:  # from the console's poll
                    self._save()
                    raise
            self.budget.schedule_ended = True
            self._save()

    def _steps(self) -> Iterator[Progress]:
        """Towards a target, a schedule keeps its own length until the deadline would cut it."""
        budget, solver = self.budget, self.solver
        if budget.target_error and budget.deadline and solver.fills_time:
            start, solver.may_wait = None, False
            for progress in solver.run():
                yield progress
                start = start or (budget.seconds, progress.fraction)
                spent, done = budget.seconds - start[0], progress.fraction - start[1]
                needed = spent / done * (1 - progress.fraction) if done else 0.0
                if needed >= budget.left:
                    break
        yield from solver.run(budget)

    def _save(self) -> float:
        """Returns the time.monotonic() at which the next checkpoint is due."""
        began = time.monotonic()
        self.record.save_progress(self.solver, self.budget)
        return began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / SAVING_SHARE)

    def _better(self, old: Candidate | None, new: Candidate) -> Candidate:
        """The one with the lower estimate; the new one if neither has any."""
        to_beat = self.record.findings.get("estimated_error")
        if self.config.eval.estimate or self.budget.target_error or to_beat is not None:
            new.assessment = new.assessment or self._assess(new.solution)
        if not old or old.step == new.step or not new.assessment or new.error <= (to_beat or 0):
            return new
        # A stored figure may be an earlier version's, so the two are measured alike.
        old.assessment = old.assessment or self._assess(old.solution)
        if new.error <= old.error:
            return new
        self.console.say(
            f"Training further gave an estimated error of {new.error:.2e}, so the solution "
            f"of step {old.step:,}, with {old.error:.2e}, is kept."
        )
        return old

    def _assess(self, solution: Solution) -> Assessment:
        recipe = self.config.recipe.analysis
        sized = recipe.sized(self.config.schedule.effort, self.budget.assessing)
        return assess(solution, self.config.seed, sized)

    def _keep(self, best: Candidate) -> list[str]:
        """Record it as the run's answer, and return its true errors in words."""
        scores, reference = self.scorer.final_scores(best.solution), self.scorer.reference
        findings: dict[str, Any] = {name: score.relative for name, score in scores.items()}
        findings["scores"] = {name: asdict(score) for name, score in scores.items()}
        if reference:
            findings["reference"] = {"source": reference.source, "accuracy": reference.accuracy}
        if history := getattr(best.solution, "history", None):
            findings["policy_iteration"] = history
        findings |= best.assessment.summary() if best.assessment else {}
        self.record.keep(best.solution, findings | {"solution_step": best.step})
        return [f"{SCORES[name]}: {score}" for name, score in scores.items()]

    def _finish(self) -> Result:
        record, budget, best, say = self.record, self.budget, self.best, self.console.say
        assert best is not None
        say(f"Solved in {record.seconds:.1f} s and {record.step:,} steps.")
        if description := getattr(best.solution, "description", None):
            say(description)
        if self.config.eval.reference and self.scorer.reference is None:
            say("Computing the reference, once for these parameters.")
            with self.console.progress() as show:
                self.scorer.find_reference(compute=True, progress=show)
        for line in self._keep(best):
            say(line)
        if reference := self.scorer.reference:
            accuracy = f", good to {reference.accuracy:.0e}" if reference.accuracy else ""
            say(f"  The reference: {reference.source}{accuracy}.", detail=True)
        for number, line in enumerate(best.assessment.lines() if best.assessment else []):
            say(line, detail=number > 0)
        if target := budget.target_error:
            record.findings["target_met"] = met = best.error <= target
            outcome = "met" if met else f"NOT met{budget.remedy}"
            say(f"`target_error={target:g}` was {outcome}.")
        if record.directory and self.config.eval.plots:
            from hji_cli.report.plots import plot_run

            safety = best.assessment and best.assessment.safety
            margin = safety.margin if safety and safety.certified_share else None
            folder = record.directory / "plots"
            plot_run(folder, best.solution, record.rows, reference, margin=margin)
        record.save("finished")
        if record.directory:
            say(f"The run is in {record.directory}")
        return record.result(best.solution)
