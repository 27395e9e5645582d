"""Many runs in one directory: claiming it, and running each so that its failure ends no other."""

import math
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hji_cli.errors import EXPECTED_ERRORS, DivergedError, InputError, one_line, plain_errors
from hji_cli.problem.game import Game
from hji_cli.run.console import Console
from hji_cli.run.machine import gpu_for
from hji_cli.run.request import LEFT_ALONE, Request
from hji_cli.run.signals import stop_now
from hji_cli.run.start import requested_game, run, stored_run
from hji_cli.storage import run_directory as files
from hji_cli.storage import sweep_directory as sweep


class PlannedRun(NamedTuple):
    keys: dict[str, str]  # as typed
    request: Request | InputError  # one impossible value does not stop the rest


def planned(keys: dict[str, str], make_request: Callable[[], Request]) -> PlannedRun:
    """Raises only if the run's directory holds another run."""
    try:
        request = make_request()
        game = requested_game(request)
    except InputError as error:
        return PlannedRun(keys, error)
    if not request.config.check:
        stored_run(request.checked(), game)
    return PlannedRun(keys, request)


@contextmanager
def claimed_sweep(directory: Path, plan: dict[str, PlannedRun]) -> Iterator[None]:
    """Lock the directory and record the plan, unless that would overwrite someone's files."""
    _refuse_others(directory, plan)
    with files.job_lock(directory):
        _refuse_others(directory, plan)  # again, now that none can slip in
        sweep.add_to_plan(directory, {name: keys for name, (keys, _) in plan.items()})
        (directory / sweep.STOP).unlink(missing_ok=True)
        for name, (_, request) in plan.items():
            sweep.failure_file(directory, name).unlink(missing_ok=True)
            if isinstance(request, InputError):
                _fail(directory, name, request)
        yield


def _refuse_others(directory: Path, plan: dict[str, PlannedRun]) -> None:
    if files.read_config(directory) is not None:
        raise InputError(f"{directory} holds a run; {LEFT_ALONE}")
    if sweep.is_sweep(directory):
        sweep.read_plan(directory)
    elif found := files.existing(directory, sweep.OUTPUTS):
        raise InputError(f"{directory} already holds {found[0]}; {LEFT_ALONE}")
    for name, (_, request) in plan.items():
        if isinstance(request, InputError) and files.read_config(directory / name) is not None:
            raise request


def run_job(directory: Path, name: str, prepare: Callable[[], tuple[Request, Game]]) -> float:
    """The run's estimated error, or infinity. It saves and stops once the sweep's STOP is there."""

    def poll() -> None:
        if (directory / sweep.STOP).exists():
            stop_now(signal.SIGINT)

    try:
        with sweep.marked_running(directory, name), sweep.free_slot(directory) as slot:
            with plain_errors():
                request, game = prepare()
            config = replace(request.config, device=gpu_for(slot, request.config.device))
            console = Console(label=f"[{name}] ", poll=poll)
            error = run(replace(request, config=config), game, console).estimated_error
            return math.inf if error is None else error
    except Exception as error:
        _fail(directory, name, error)
        return math.inf


def _fail(directory: Path, name: str, error: Exception) -> None:
    cause, detail = one_line(error), ""
    if not isinstance(error, EXPECTED_ERRORS):
        cause, detail = f"{type(error).__name__}: {cause}", traceback.format_exc()
    print(f"[{name}] Failed: {cause}", file=sys.stderr)
    if not isinstance(error, DivergedError):  # the run's own summary says that
        with suppress(OSError):  # the disk may be what failed
            sweep.record_failure(directory, name, f"{cause}\n{detail}".strip())
