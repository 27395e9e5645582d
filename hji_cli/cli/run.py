"""One run from its game to its closing lines."""

from typing import Any

import torch

from hji_cli.cli.closing import close_run
from hji_cli.cli.command import FAILED
from hji_cli.cli.fitting import fit_grid, fit_network, start_training
from hji_cli.cli.interruption import Interrupted
from hji_cli.cli.job import Job
from hji_cli.cli.machine import MOST_THREADS, available_threads, choose_device
from hji_cli.cli.record import Record
from hji_cli.cli.scoring import Scorer
from hji_cli.cli.train_config import refuse_another_run
from hji_cli.errors import DivergedError, InputError
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation
from hji_cli.storage import run_directory as files
from hji_cli.storage.checkpoint import game_spec, read_checkpoint, stored_solution


def run_job(job: Job, started: float) -> int:
    config = job.config
    device = choose_device(config.device)
    threads = config.train.threads or min(job.threads or available_threads(), MOST_THREADS)
    torch.set_num_threads(threads)
    spec = game_spec(config.plain(), job.game_file, job.directory)
    game = build_game(spec)
    notes = check_game(game)
    if config.check:
        for line in [*notes, f"{type(game).__name__} passes every check."]:
            print(job.label + line)
        return 0
    equation = Equation(game, device)
    with files.claim(job.directory):
        if not job.resumed:
            refuse_another_run(job.directory, config)  # again, now that none can slip in
        file = job.directory / files.CHECKPOINT
        stored = read_checkpoint(file) if file.is_file() else None
        record = Record(job, equation, stored, started)
        if stored and stored["summary"]["status"] == "finished" and not job.further:
            record.finished_already()
            return 0
        with record.hearing_solvers():
            return _solve(record, spec, equation, stored, notes)


def _solve(
    record: Record,
    spec: GameSpec,
    equation: Equation,
    stored: dict[str, Any] | None,
    notes: list[str],
) -> int:
    job, training = record.job, None
    if job.config.method == "grid":
        from hji_cli.solvers.grid import check_grid

        if job.further and stored:
            raise InputError("a grid cannot be refined in place; start a run with grid.tolerance")
        check_grid(equation, job.config.grid)
    else:
        training = start_training(job.config, equation, stored)
    scorer = Scorer(spec, equation, job.config.eval, stored and stored["points"])
    try:
        record.begin(scorer.points, notes)
        if training is not None:
            solution = fit_network(record, training, scorer)
        elif stored:
            solution = stored_solution(stored, equation)
        else:
            solution = fit_grid(record, equation, scorer)
        close_run(record, solution, scorer)
    except Interrupted as stop:
        record.interrupted()
        return stop.exit_status
    except DivergedError as error:
        record.diverged(str(error))
        return FAILED
    except torch.OutOfMemoryError:
        raise InputError(f"{equation.device} is out of memory; lower schedule.batch") from None
    return 0
