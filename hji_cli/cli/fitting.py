"""Drive a solver towards the run's goal, saving and showing its progress."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from hji_cli.analysis.estimate import assess, estimate_error
from hji_cli.cli.interruption import stop_requests
from hji_cli.cli.progress import ProgressBar, stoppable_progress
from hji_cli.cli.record import Record
from hji_cli.cli.scoring import Scorer
from hji_cli.cli.train_config import TrainConfig
from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.pinn.neural import NetworkSolution
from hji_cli.solvers.pinn.training import Training
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import find_checkpoint, read_checkpoint

CHECKPOINT_SECONDS = 10
SHORTEST_ROUND = 2.0  # seconds
GROWTH = 2.0  # of each round towards train.target_error over the last


def start_training(
    config: TrainConfig, equation: Equation, stored: dict[str, Any] | None
) -> Training:
    if stored:
        return Training.from_state(
            equation, config.settings(), stored["training"], stored["solution"]
        )
    source = config.train.warm_start
    network = None if source is None else _warm_start(source, config, equation)
    seconds = config.train.max_seconds if config.train.target_error is None else None
    return Training(equation, config.settings(), network, seconds)


def _warm_start(run: Path, config: TrainConfig, equation: Equation) -> NetworkSolution:
    """Only the weights are taken, so the earlier run's game is not needed."""
    source, key = read_checkpoint(find_checkpoint(run)), f"train.warm_start={run}"
    if source["config"]["method"] == "grid":
        raise InputError(f"{key} is a grid, not a network")
    if source["states"] != equation.d:
        raise InputError(f"{key} has {source['states']} states, and this game {equation.d}")
    theirs = source["config"]["network"]
    unlike = [name for name, value in theirs.items() if getattr(config.network, name) != value]
    if unlike:
        keys = " ".join(f"network.{name}={json.dumps(theirs[name])}" for name in unlike)
        raise InputError(f"{key} has another network; give " + keys.replace('"', ""))
    return NetworkSolution.from_state(equation, source["solution"])


def fit_network(record: Record, training: Training, scorer: Scorer) -> Solution:
    goal = record.goal
    while True:
        if not goal.schedule_ended:
            _run_schedule(record, training, scorer)
        if goal.extend is None and not _needs_another_round(record, training):
            return training.solution
        training.extend(goal.extend or GROWTH)
        goal.rounds += goal.extend is None
        goal.extend, goal.schedule_ended = None, False


def _needs_another_round(record: Record, training: Training) -> bool:
    goal, seed = record.goal, record.job.config.seed
    target = goal.target_error
    if target is None or goal.rounds >= goal.max_rounds or _left(record) < SHORTEST_ROUND:
        return False
    estimate = estimate_error(training.solution, seed)
    if estimate <= target:  # the closing estimate has the last word
        record.assessment = assess(training.solution, seed)
        estimate = record.assessment.estimated_error
    if estimate <= target or _left(record) < SHORTEST_ROUND:
        return False
    record.say(f"Round {goal.rounds} ends at an estimated error of {estimate:.2e}; training on.")
    record.assessment = None
    return True


def _left(record: Record) -> float:
    deadline = record.goal.deadline
    return math.inf if deadline is None else max(deadline - record.seconds, 0.0)


def _run_schedule(record: Record, training: Training, scorer: Scorer) -> None:
    goal = record.goal

    def save() -> float:
        record.save(solution=training.solution.state(), training=training.state())
        return record.seconds

    # A round towards a target is counted in steps, until the deadline would cut it short.
    timed = goal.deadline is not None and goal.target_error is None
    with stop_requests(record.job.stop_file) as stop, ProgressBar(record) as bar:
        saved, first = save(), None
        reports = training.run(Budget(_left(record)) if timed else None)
        while (progress := next(reports, None)) is not None:
            record.step = progress.step
            if progress.row is not None:
                row = {**progress.row, "seconds": round(record.seconds, 3)}
                record.metrics.append(row | scorer.errors(training.solution))
            bar.show(progress.fraction)
            stopping = stop.requested()
            if stopping or record.seconds - saved >= CHECKPOINT_SECONDS:
                saved = save()
            if stopping:
                raise stopping
            first = first or (record.seconds, progress.fraction)
            spent, done = record.seconds - first[0], progress.fraction - first[1]
            if not timed and done > 0 and spent * (1 - progress.fraction) / done > _left(record):
                timed, reports = True, training.run(Budget(_left(record)))
        goal.schedule_ended = True
        save()
        if stopping := stop.requested():
            raise stopping


def fit_grid(record: Record, equation: Equation, scorer: Scorer) -> Solution:
    """A grid has no state to save half-way: a stopped one starts again."""
    from hji_cli.solvers.grid import solve_grid

    goal, settings = record.goal, record.job.config.grid
    settings = replace(settings, tolerance=goal.target_error or settings.tolerance)
    with stoppable_progress(record) as show:
        solution = solve_grid(equation, settings, show, goal.deadline and _left(record))
    record.step, goal.schedule_ended = solution.steps, True
    record.say(solution.description)
    row = {"iteration": 1, "step": solution.steps, "seconds": round(record.seconds, 3)}
    record.metrics.clear()
    record.metrics.append(row | scorer.errors(solution))
    record.save(solution=solution.state())
    return solution
