"""A multirun: plan every job, hand them to Hydra's launcher, and end with the table."""

import itertools
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from hji_cli.cli.command import FAILED, one_line
from hji_cli.cli.composition import Composer, hydra_errors, plain, quoted
from hji_cli.cli.interruption import StopRequests, signals_handled_by
from hji_cli.cli.job import Job
from hji_cli.cli.launching import Launch
from hji_cli.cli.train_config import new_run_config, refuse_another_run
from hji_cli.errors import InputError
from hji_cli.storage import run_directory as files
from hji_cli.storage import sweep_directory as sweep

MOST_JOBS = 10_000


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
    valid = [entry.job for entry in plan if isinstance(entry.job, Job)]
    if not valid:
        raise InputError(str(plan[0].job))
    if len({entry.name for entry in plan}) < len(plan):
        raise InputError("hydra.sweep.subdir gives two jobs one directory; use ${hydra.job.num}")
    if valid[0].config.check:
        return _check(plan)
    _refuse_another_sweep(directory, plan)
    with files.claim(directory):
        _refuse_another_sweep(directory, plan)  # again, now that none can slip in
        sweep.add_to_plan(directory, {entry.name: entry.keys for entry in plan})
        print(f"A sweep of {len(plan)} run{'s' * (len(plan) > 1)} in {directory}", flush=True)
        for entry in plan:
            sweep.failure_file(directory, entry.name).unlink(missing_ok=True)
            if isinstance(entry.job, InputError):
                sweep.record_failure(directory, entry.name, one_line(entry.job))
                print(f"[{entry.name}] Failed: {one_line(entry.job)}", file=sys.stderr)
        requests = _StopAll(directory / sweep.STOP)
        (directory / sweep.STOP).unlink(missing_ok=True)
        with signals_handled_by(requests.receive):
            jobs = {e.name: (e.job, e.overrides) for e in plan if isinstance(e.job, Job)}
            Launch(composer, master, directory, jobs).run()
        (directory / sweep.STOP).unlink(missing_ok=True)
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
    own = [override for override in composer.parse(lines) if not override.is_hydra_override()]
    keys = {
        o.key_or_group: v if isinstance(v := o.value(), str) else o.get_value_string() for o in own
    }
    overrides = [*lines, f"hydra.sweep.subdir={quoted(name)}"]
    try:
        typed = [str(override.input_line).lstrip("+") for override in own]
        job = Job(new_run_config(plain(config)), directory / name, typed, label=f"[{name}] ")
        job.try_game()
        return Planned(name, overrides, keys, replace(job, stop_file=directory / sweep.STOP))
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
