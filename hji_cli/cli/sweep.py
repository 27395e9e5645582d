"""A multirun: plan every job, hand them to Hydra's launcher, and end with the table."""

import itertools
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from hji_cli.cli.command import FAILED, one_line
from hji_cli.cli.composition import Composer, hydra_errors, plain, quoted
from hji_cli.cli.interruption import StopRequests, signals_handled_by
from hji_cli.cli.job import Job
from hji_cli.cli.machine import available_threads
from hji_cli.cli.sweep_task import SweepTask
from hji_cli.cli.train_config import new_run_config, refuse_another_run
from hji_cli.errors import InputError
from hji_cli.storage import run_directory as files
from hji_cli.storage import sweep_directory as sweep

MOST_JOBS = 10_000
STOP = ".stop"


@dataclass(frozen=True)
class Planned:
    name: str
    overrides: list[str]
    keys: dict[str, str]
    job: Job | InputError


def run_sweep(composer: Composer, overrides: list[str]) -> int:
    combinations = _combinations(composer, overrides)
    master = composer.compose(list(combinations[0]))
    with hydra_errors():
        directory = Path(str(master.hydra.sweep.dir))
    plan = [_plan(composer, directory, i, c) for i, c in enumerate(combinations)]
    jobs = [entry.job for entry in plan if isinstance(entry.job, Job)]
    if not jobs:
        raise InputError(str(plan[0].job))
    if len({entry.name for entry in plan}) < len(plan):
        raise InputError("hydra.sweep.subdir gives two jobs one directory; use ${hydra.job.num}")
    if jobs[0].config.check:
        return _check(plan)
    _refuse_another_sweep(directory, plan)
    with files.claim(directory):
        _refuse_another_sweep(directory, plan)  # again, now that none can slip in
        sweep.add_to_plan(directory, {entry.name: entry.keys for entry in plan})
        print(f"A sweep of {len(plan)} runs in {directory}", flush=True)
        for entry in plan:
            sweep.failure_file(directory, entry.name).unlink(missing_ok=True)
            if isinstance(entry.job, InputError):
                sweep.record_failure(directory, entry.name, one_line(entry.job))
                print(f"[{entry.name}] Failed: {one_line(entry.job)}", file=sys.stderr)
        requests = _StopAll(directory / STOP)
        (directory / STOP).unlink(missing_ok=True)
        with signals_handled_by(requests.receive):
            _launch(composer, master, directory, plan)
        (directory / STOP).unlink(missing_ok=True)
        from hji_cli.report.tables import report_sweep

        print("\n" + report_sweep(directory))
    if all(sweep.outcome(directory, entry.name)[0] == "finished" for entry in plan):
        return 0
    print("Not every run finished. The same command carries on from here.", file=sys.stderr)
    return stop.exit_status if (stop := requests.requested()) else FAILED


def _check(plan: list[Planned]) -> int:
    for entry in plan:
        if isinstance(entry.job, InputError):
            raise entry.job
        entry.job.run(started=0.0)
    return 0


class _StopAll(StopRequests):
    """Passes a signal on to the jobs, on whichever machine they are."""

    def receive(self, number: int, _frame: object = None) -> None:
        assert self.stop_file is not None
        self.stop_file.touch()
        super().receive(number)


def _combinations(composer: Composer, overrides: list[str]) -> list[tuple[str, ...]]:
    """The overrides of each job, with the last key changing fastest."""
    choices: dict[str, list[str]] = {}
    for override in composer.parse(overrides):
        key, line = override.get_key_element(), str(override.input_line)
        if override.is_discrete_sweep():
            values = itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)
            choices[key] = [f"{key}={value}" for value in values]
        elif override.is_sweep_override():
            raise InputError(f"{line.lstrip('+')}: a sweep needs listed values or a range()")
        else:
            choices[key] = [line]
    if not 0 < math.prod(map(len, choices.values())) <= MOST_JOBS:
        raise InputError(f"a sweep must have from 1 to {MOST_JOBS:,} runs")
    return list(itertools.product(*choices.values()))


def _plan(composer: Composer, directory: Path, number: int, lines: tuple[str, ...]) -> Planned:
    config = composer.compose(lines)
    config.hydra.job.num = config.hydra.job.id = number
    config.hydra.job.override_dirname = config.hydra.job.override_dirname.replace("++", "")
    with hydra_errors():
        name = str(config.hydra.sweep.subdir)
    own = [o for o in composer.parse(lines) if not o.is_hydra_override()]
    keys = {o.key_or_group: getattr(o.value(), "text", o.get_value_string()) for o in own}
    overrides = [*lines, f"hydra.sweep.subdir={quoted(name)}"]
    try:
        typed = [f"{key}={value}" for key, value in keys.items()]
        job = Job(new_run_config(plain(config)), directory / name, typed, label=f"[{name}] ")
        job.try_game()
        return Planned(name, overrides, keys, replace(job, stop_file=directory / STOP))
    except InputError as error:  # one impossible value does not stop the rest
        return Planned(name, overrides, keys, error)


def _refuse_another_sweep(directory: Path, plan: list[Planned]) -> None:
    if files.read_config(directory) is not None:
        raise InputError(f"{directory} holds a run; it is left alone: choose another directory")
    for entry in plan:
        if isinstance(entry.job, Job):
            refuse_another_run(entry.job.directory, entry.job.config)
        elif files.read_config(directory / entry.name) is not None:
            raise entry.job


def _launch(composer: Composer, master: DictConfig, directory: Path, plan: list[Planned]) -> None:
    def pending() -> list[Planned]:
        waiting = ("unfinished", "not started")
        return [entry for entry in plan if sweep.outcome(directory, entry.name)[0] in waiting]

    submitit = "submitit" in master.hydra.launcher._target_

    def launch(entries: list[Planned]) -> bool:
        threads = _threads_each(master.hydra.launcher, len(entries))
        jobs = {e.name: replace(e.job, threads=threads) for e in entries if isinstance(e.job, Job)}
        context = HydraContext(config_loader=composer.loader, callbacks=Callbacks(master))
        with hydra_errors():
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context,
                task_function=SweepTask(directory, jobs, submitit),
                config=master,
            )
        try:
            launcher.launch([entry.overrides for entry in entries], initial_job_idx=0)
        except Exception as error:  # a worker was killed, or the cluster refused
            cause = f"the launcher stopped: {one_line(error)[:300]}"
            print(f"hji-train: {cause}", file=sys.stderr)
            if len(entries) == 1:
                sweep.record_failure(directory, entries[0].name, cause)
            return False
        return True

    entries = pending()
    if not entries or launch(entries):
        return
    for entry in pending() if len(entries) > 1 else []:
        if submitit:  # its other jobs go on
            files.wait_until_free(directory / entry.name)
        elif not (directory / STOP).exists():  # joblib ends them all: find the culprit
            launch([entry])


def _threads_each(launcher: DictConfig, jobs: int) -> int | None:
    """None leaves it to the job, which on Slurm knows what it was granted."""
    cores, kind = available_threads(), launcher._target_.rpartition(".")[2]
    if kind == "JoblibLauncher":
        from joblib import effective_n_jobs

        return max(1, cores // min(jobs, effective_n_jobs(launcher.n_jobs or 1)))
    if kind == "LocalLauncher":  # it starts every job at once
        return launcher.cpus_per_task or max(1, cores // jobs)
    return launcher.get("cpus_per_task")
