"""One run from its game to its closing lines."""

import os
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
from hji_cli.games.equation import Equation
from hji_cli.storage import run_directory as files
from hji_cli.storage.checkpoint import describe_game, read_checkpoint, stored_spec


def run_job(job: Job, started: float) -> int:
    config = job.config
    device = choose_device(config.device)
    threads = config.train.threads or min(job.threads or available_threads(), MOST_THREADS)
    torch.set_num_threads(threads)
    spec = _spec(job)
    game = build_game(spec)
    notes = check_game(game)
    equation = Equation(game, device)

    if config.check:
        print(*notes, f"{type(game).__name__} passes every check.", sep="\n")
        return 0
    with files.claim(job.directory):
        if not job.resumed:
            refuse_another_run(job.directory, config)  # again, now that none can slip in
        stored = _stored(job)
        description = describe_game(spec, equation)
        if stored and stored["game"]["fingerprint"] != description["fingerprint"]:
            raise InputError(
                f"{job.directory} holds a run of another model than the one now in {spec.file}; "
                "it is left alone: choose another directory"
            )
        record = Record(job, description, equation.device, stored, started)
        if stored and stored["summary"]["status"] == "finished" and not job.further:
            record.restore(stored["summary"])
            record.say(f"{job.directory} has finished; train further with resume= train.extend=1")
            return 0
        with record.hearing_solvers():
            return _solve(record, spec, equation, stored, notes)


def _spec(job: Job) -> GameSpec:
    """A resumed run of a user's game runs the file named by `game=`, never the recorded one."""
    parameters = dict(job.config.problem)
    name, file = parameters.pop("name", None), parameters.pop("file", None)
    if job.resumed and (stored := _stored(job)):
        return stored_spec(stored, job.config.game, job.directory)
    if job.resumed and name == "custom":
        if job.config.game is None:
            raise InputError(f"{job.directory} is a run of your own game: add game=FILE")
        file = str(job.config.game)
    return GameSpec(name, parameters, file and os.path.expanduser(file))


def _stored(job: Job) -> dict[str, Any] | None:
    file = job.directory / files.CHECKPOINT
    return read_checkpoint(file) if file.is_file() else None


def _solve(
    record: Record,
    spec: GameSpec,
    equation: Equation,
    stored: dict[str, Any] | None,
    notes: list[str],
) -> int:
    job = record.job
    if job.config.method == "grid":
        from hji_cli.solvers.grid import check_grid

        if job.further and stored:
            raise InputError("a grid cannot be refined in place; start a run with grid.tolerance")
        check_grid(equation, job.config.grid)
        training = None
    else:
        training = start_training(record, equation, stored)
    scorer = Scorer(spec, equation, job.config.eval, stored and stored["points"])
    record.begin(scorer.points, notes)
    try:
        if training is None:
            solution = fit_grid(record, equation, scorer)
        else:
            solution = fit_network(record, training, scorer)
        return close_run(record, solution, scorer)
    except Interrupted as stop:
        record.say(f"Interrupted at step {record.step}. Carry on with: {record.resume_command()}")
        return stop.exit_status
    except DivergedError as error:
        record.diverged(str(error))
        return FAILED
