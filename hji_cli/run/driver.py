"""The one loop that drives a solver: schedules, their estimates, and the best solution so far."""

import json
import math
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import torch

from hji_cli.analysis.estimate import assess
from hji_cli.analysis.verdict import Assessment
from hji_cli.errors import DivergedError, InputError, plain_errors
from hji_cli.games.catalog import build_game
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game
from hji_cli.result import Result
from hji_cli.run.console import Console
from hji_cli.run.machine import choose_device, using_threads
from hji_cli.run.record import Record
from hji_cli.run.request import Request
from hji_cli.run.scoring import SCORES, Scorer
from hji_cli.run.signals import holding_signals
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.methods import solution_type, solver_type
from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Progress, Solver
from hji_cli.storage import run_directory as files
from hji_cli.storage.checkpoint import (
    find_checkpoint,
    game_spec,
    read_checkpoint,
    refuse_another_model,
    sign_format_1,
    stored_solution,
)
from hji_cli.wording import COMMAND

CHECKPOINT_SECONDS = 10
SAVING_SHARE = 1 / 20  # of the time at most, which spaces out the checkpoints of a large grid
ASSESSING_SHARE, LEAST_ASSESSING = 0.2, 2.0  # of `max_seconds` at most; but this many seconds
SHOWN = {"residual": "residual", "error": "points error", "true_error": "true error"}


def requested_game(request: Request) -> Game:
    """The built-in game, or the one in the user's file, with the request's parameters."""
    return build_game(game_spec(request.config.plain(), request.game_file, request.directory))


def stored_run(request: Request, game: Game) -> dict[str, Any] | None:
    """The content of the request's checkpoint, if there is one; it must be of this very model."""
    if not request.directory or not (request.directory / files.CHECKPOINT).is_file():
        return None
    stored = read_checkpoint(request.directory / files.CHECKPOINT)
    if request.resumed and request.game_file is None:  # an instance may be any game
        sign_format_1(stored, game, request.directory)
    refuse_another_model(stored, game, request.directory)
    return stored


@plain_errors()
@torch.inference_mode(False)  # the check and the minimax differentiate through the game
def run(
    request: Request, game: Game, console: Console, warm_start: dict[str, Any] | None = None
) -> Result:
    """Solve, or carry on from what the directory holds. `warm_start` is a checkpoint's content."""
    device, directory = choose_device(request.config.device), request.directory
    with using_threads(request.config.train.threads, request.cores), ExitStack() as stack:
        notes = check_game(game)
        if directory:
            stack.enter_context(files.job_lock(directory))
        request = request.checked()  # now that no other run can slip in
        stored = stored_run(request, game)
        equation = Equation(game, device, recipe=request.config.recipe.minimax)
        if (
            directory
            and stored
            and stored["summary"]["status"] == "finished"
            and not request.further
        ):
            if files.read_json(directory / files.SUMMARY) != stored["summary"]:
                files.write_json(
                    directory / files.SUMMARY, stored["summary"]
                )  # a kill between them
            further = _how_to_resume(request, "extend=1")
            console.say(f"The run in {directory} has finished. Train it further with: {further}")
            return Result(stored_solution(stored, equation), content=stored, directory=directory)
        with console.capture_logs():
            return Driver(request, equation, console, stored, warm_start).solve(notes)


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
    def __init__(
        self,
        request: Request,
        equation: Equation,
        console: Console,
        stored: dict[str, Any] | None,
        warm_start: dict[str, Any] | None,
    ):
        self.request, self.config, self.equation = request, request.config, equation
        self.console, self.record = console, Record(request, equation, stored)
        self.budget = self._budget(stored)
        self.scorer = Scorer(self.config.plain(), equation, self.config.eval.points, stored)
        if self.config.eval.reference and self.config.problem["name"] == "custom":
            raise InputError("`reference` is for built-in games; compare with a `method=grid` run")
        self.solver = self._solver(stored, warm_start)
        self.best: Candidate | None = None
        if stored and self.record.findings:
            step = self.record.findings["solution_step"]
            self.best = Candidate(stored_solution(stored, equation), step)

    def _budget(self, stored: dict[str, Any] | None) -> Budget:
        earlier, train = self.record.seconds, self.config.train
        spent = earlier + time.monotonic() - self.request.started
        budget = Budget(spent=spent, **(stored["budget"] if stored else {}))
        first = {key: getattr(train, key) for key in ("max_seconds", "target_error", "max_rounds")}
        if limits := ({} if stored else first) | self.request.further:
            if "max_seconds" in limits:
                seconds = limits.pop("max_seconds")
                limits["deadline"] = seconds and earlier + seconds - self._kept_back(seconds)
            budget.revise(limits)
        return budget

    def _kept_back(self, seconds: float) -> float:
        """The part of `max_seconds` that is left for the closing assessment."""
        recipe = self.config.recipe.analysis.sized(self.config.schedule.effort)
        usual = recipe.estimate_seconds + recipe.safety_seconds * self.equation.is_tube
        return min(usual, ASSESSING_SHARE * seconds) * self.config.eval.estimate

    def _solver(self, stored: dict[str, Any] | None, warm_start: dict[str, Any] | None) -> Solver:
        kind: Any = solver_type(self.config.method)
        settings, train = self.config.settings(), self.config.train
        if stored:
            latest = stored["latest_solution"] or stored["solution"]
            return kind.from_state(self.equation, settings, stored["training"], latest)
        if train.warm_start:
            warm_start = read_checkpoint(find_checkpoint(train.warm_start))
        seconds = None if train.target_error else train.max_seconds
        return kind(self.equation, settings, warm_start and self._adopted(warm_start), seconds)

    def _adopted(self, source: dict[str, Any]) -> Solution:
        """Only the weights are taken, so the earlier run's game is not needed."""
        theirs, d = source["config"], self.equation.d
        if theirs["method"] == "grid":
            raise InputError("`warm_start` is a grid, not a network")
        if source["states"] != d:
            raise InputError(f"`warm_start` has {source['states']} states, and this game {d}")
        ours = asdict(self.config.network)
        if unlike := {k: v for k, v in theirs["network"].items() if ours[k] != v}:
            keys = " ".join(f"`network.{name}={value}`" for name, value in unlike.items())
            raise InputError(f"`warm_start` has another network; give {keys}")
        return solution_type(theirs["method"]).from_state(self.equation, source["solution"])

    def solve(self, notes: list[str]) -> Result:
        record, say = self.record, self.console.say
        try:
            self._begin(notes)
            self._rounds()
            return self._close()
        except DivergedError as error:
            record.diverged(str(error))
            kept = f"; the checkpoint of step {record.content['summary']['steps']} is kept"
            message = (
                f"the run diverged: {str(error).rstrip('.')}{kept if record.directory else ''}"
            )
            self.console.log_only(message)
            raise DivergedError(message) from None
        except KeyboardInterrupt:
            if record.directory:
                step, how = record.content["summary"].get("steps", 0), _how_to_resume(self.request)
                say(f"Interrupted, and saved at step {step}. Carry on with: {how}")
            raise

    def _begin(self, notes: list[str]) -> None:
        config, record, threads = self.config, self.record, torch.get_num_threads()
        record.begin(self.scorer.points)
        self._save()
        self.console.log = record.directory and record.directory / files.LOG
        name = self.request.game_file or (config.model or {}).get("class") or config.problem["name"]
        self.console.say(
            f"{name}, d = {self.equation.d}, method={config.method}, seed={config.seed}, "
            f"on {self.equation.device} with {threads} thread{'s' * (threads > 1)}"
            + (f", from step {record.step}" if record.step else "")
        )
        for note in notes:
            self.console.say(note, detail=True)

    def _rounds(self) -> None:
        budget, last_error = self.budget, None
        while True:
            began = budget.seconds
            if budget.extension:
                self.solver.extend(budget.extension)
                budget.extension, budget.schedule_ended = None, False
            if not budget.schedule_ended:
                self._schedule()
            took, error = budget.seconds - began, self._judge()
            assert self.best is not None
            # A solver whose sizes are all fixed may only repeat itself.
            if error == last_error or not budget.add_round(self.best.error, took):
                return
            self.record.keep(self.best.solution, self._findings(self.best))
            self._save()
            self.console.say(f"This round ends at an estimated error of {error:.2e}; going on.")
            last_error = error

    def _schedule(self) -> None:
        record, figures = self.record, ""
        due = time.monotonic() + CHECKPOINT_SECONDS
        with holding_signals() as signals, self.console.progress() as show:
            for progress in self._paced():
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
                except KeyboardInterrupt:
                    self._save()
                    raise
            self.budget.schedule_ended = True
            self._save()

    def _paced(self) -> Iterator[Progress]:
        """Towards a target, a schedule keeps its own length until the deadline would cut it."""
        budget, solver = self.budget, self.solver
        if budget.target_error and budget.deadline and solver.fills_time:
            start = None
            for progress in solver.run():
                yield progress
                start = start or (budget.seconds, progress.fraction)
                spent, done = budget.seconds - start[0], progress.fraction - start[1]
                if spent * (1 - progress.fraction) > done * budget.left and done > 0:
                    break
        yield from solver.run(budget)

    def _save(self) -> float:
        """Returns the time.monotonic() at which the next checkpoint is due."""
        began = time.monotonic()
        self.record.save_progress(self.solver, self.budget)
        return began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / SAVING_SHARE)

    def _judge(self) -> float:
        """Make the solver's solution the best, unless the last best's estimate is lower."""
        assert self.solver.solution is not None
        new, old = Candidate(self.solver.solution, self.record.step), self.best
        to_beat = self.record.findings.get("estimated_error")
        if self.config.eval.estimate or self.budget.target_error or to_beat is not None:
            new.assessment = self._assess(new.solution)
        self.best = new
        if old and old.step != new.step and new.assessment and new.error > (to_beat or 0):
            # A stored figure may be an earlier version's, so the two are measured alike.
            old.assessment = old.assessment or self._assess(old.solution)
            if old.error < new.error:
                self.best = old
                self.console.say(
                    f"Training further gave an estimated error of {new.error:.2e}, so the solution "
                    f"of step {old.step:,}, with {old.error:.2e}, is kept."
                )
        return new.error

    def _assess(self, solution: Solution) -> Assessment:
        config = self.config
        limit = self.budget.deadline and self.request.further.get(
            "max_seconds", config.train.max_seconds
        )
        seconds = limit and max(ASSESSING_SHARE * limit, LEAST_ASSESSING)
        return assess(
            solution, config.seed, config.recipe.analysis.sized(config.schedule.effort, seconds)
        )

    def _findings(self, best: Candidate) -> dict[str, Any]:
        """The summary's entries that describe a solution."""
        scores, reference = self.scorer.final_scores(best.solution), self.scorer.reference
        findings: dict[str, Any] = {name: score.relative for name, score in scores.items()}
        findings["scores"] = {name: asdict(score) for name, score in scores.items()}
        if reference:
            findings["reference"] = {"source": reference.source, "accuracy": reference.accuracy}
        if history := getattr(best.solution, "history", None):
            findings["policy_iteration"] = history
        assessed = best.assessment.summary() if best.assessment else {}
        return findings | assessed | {"solution_step": best.step}

    def _close(self) -> Result:
        record, budget, best, say = self.record, self.budget, self.best, self.console.say
        assert best is not None
        say(f"Solved in {record.seconds:.1f} s and {record.step:,} steps.")
        if description := getattr(best.solution, "description", None):
            say(description)
        if self.config.eval.reference and self.scorer.reference is None:
            say("Computing the reference, once for these parameters.")
            with self.console.progress() as show:
                self.scorer.find_reference(compute=True, progress=show)
        for name, score in self.scorer.final_scores(best.solution).items():
            say(f"{SCORES[name]}: {score}")
        if reference := self.scorer.reference:
            accuracy = f", good to {reference.accuracy:.0e}" if reference.accuracy else ""
            say(f"  The reference: {reference.source}{accuracy}.", detail=True)
        for number, line in enumerate(best.assessment.lines() if best.assessment else []):
            say(line, detail=number > 0)
        more = {}
        if target := budget.target_error:
            more["target_met"] = best.error <= target
            limit = "`max_rounds`" if budget.rounds >= budget.max_rounds else "`max_seconds`"
            remedy = f"; raise {limit} to go on" if budget.deadline or "rounds" in limit else ""
            outcome = "met" if more["target_met"] else f"NOT met{remedy}"
            say(f"`target_error={target:g}` was {outcome}.")
        record.keep(best.solution, self._findings(best))
        if record.directory and self.config.eval.plots:
            from hji_cli.report.plots import write_plots

            write_plots(record.directory / "plots", best.solution, record.rows, reference)
        record.save("finished", **more)
        if record.directory:
            say(f"The run is in {record.directory}")
        return Result(best.solution, content=record.content, directory=record.directory)


def _how_to_resume(request: Request, limit: str = "") -> str:
    if COMMAND.get() is None:
        return f"solve(game, resume={json.dumps(str(request.directory))}{limit and ', '}{limit})"
    keys = [f"game={request.game_file}"] * bool(request.game_file) + [f"train.{limit}"] * bool(
        limit
    )
    return shlex.join(["hji-train", f"resume={request.directory}", *keys])
