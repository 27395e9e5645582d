"""A multirun: plan its runs, let Hydra's sweeper and launcher run them, and end with the table."""

import itertools
import math
import sys
import time
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from hji_cli.cli.command import FAILED
from hji_cli.cli.composition import NO_HYDRA_FILES, PARAMS, Composer, hydra_errors, plain, quoted
from hji_cli.cli.launching import SweepTask, submitted, threads_each, typed_keys, wait_for
from hji_cli.errors import InputError, one_line
from hji_cli.run.config import RunConfig
from hji_cli.run.request import LEFT_ALONE, new_request
from hji_cli.run.signals import (
    ECHO_SECONDS,
    STOP_SIGNALS,
    Interrupted,
    signals_handled_by,
    stop_now,
)
from hji_cli.run.start import check_only
from hji_cli.run.sweep import PlannedRun, claimed_sweep, planned
from hji_cli.storage import sweep_directory as sweep

MOST_JOBS = 10_000


class Sweep:
    """The basic sweeper's runs are planned first. A search, such as Optuna's, picks as it goes."""

    def __init__(self, composer: Composer):
        self.composer, composer.sweeps = composer, True
        params = self._compose_first(composer.overrides).hydra.sweeper.get("params") or {}
        lines = [composer.normalise(f"{key}={value}") for key, value in params.items()]
        self.overrides = list({o.partition("=")[0]: o for o in lines + composer.overrides}.values())
        self.overrides += [f"{PARAMS}=null"] * bool(params)
        self.master = self._compose_first(self.overrides)
        self.is_search = not self.master.hydra.sweeper._target_.endswith("BasicSweeper")
        with hydra_errors():
            self.directory = Path(str(self.master.hydra.sweep.dir))
        self.stopped: tuple[int, float] | None = None  # by which signal, and when
        self.broke_off = False

    def _choices(self, overrides: list[str]) -> list[list[str]]:
        """Each key's overrides. An interval gives its start."""
        choices = []
        for override in self.composer.parse(overrides):
            key, lines = override.get_key_element(), [str(override.input_line)]
            if override.is_discrete_sweep():
                values = itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)
                lines = [f"{key}={value}" for value in values]
            elif override.is_sweep_override():
                lines = [f"{key}={override.value().start}"]  # type: ignore[union-attr]
            choices.append(lines)
        return choices

    def _compose_first(self, overrides: list[str]) -> DictConfig:
        return self.composer.compose([lines[0] for lines in self._choices(overrides) if lines])

    def run(self) -> int:
        directory = self.directory
        self.plan = self._try_search() if self.is_search else self._plan()
        if self.master.check:
            for _, request in self.plan.values():
                if isinstance(request, InputError):
                    raise request
                print(*check_only(request), sep="\n")
            return 0
        with claimed_sweep(directory, {} if self.is_search else self.plan):
            size = "search" if self.is_search else f"sweep of {len(self.plan)} runs"
            print(f"A {size} in {directory}", flush=True)
            try:
                with signals_handled_by(self._stop, STOP_SIGNALS):
                    self._launch(None if self.is_search else list(self.plan))
                (directory / sweep.STOP).unlink(missing_ok=True)
            except Interrupted as stop:
                self.stopped = stop.number, 0.0
            if names := list(sweep.read_plan(directory) if self.is_search else self.plan):
                from hji_cli.report.tables import report_sweep

                print("\n" + report_sweep(directory))
        is_whole = not (self.is_search and (self.stopped or self.broke_off))
        if self.is_search and is_whole:
            print(f"The best keys are in {directory / 'optimization_results.yaml'}")
        if is_whole and all(sweep.outcome(directory, name)[0] == "finished" for name in names):
            return 0
        print("Not every run finished. The same command carries on from here.", file=sys.stderr)
        return 128 + self.stopped[0] if self.stopped else FAILED

    def _plan(self) -> dict[str, PlannedRun]:
        if any(override.is_interval_sweep() for override in self.composer.parse(self.overrides)):
            raise InputError("list the values, give a range(), or search with hydra/sweeper=optuna")
        choices = self._choices(self.overrides)
        if not 0 < (size := math.prod(map(len, choices))) <= MOST_JOBS:
            raise InputError(f"a sweep must have from 1 to {MOST_JOBS:,} runs")
        configs = map(self.composer.compose, itertools.product(*choices))
        plan = dict(itertools.starmap(self._planned, enumerate(configs)))
        errors = [request for _, request in plan.values() if isinstance(request, InputError)]
        if len(errors) == len(plan):
            raise errors[0]
        if len(plan) < size:
            raise InputError("hydra.sweep.subdir gives two jobs one directory")
        return plan

    def _planned(self, number: int, config: DictConfig) -> tuple[str, PlannedRun]:
        job, typed = config.hydra.job, [line.lstrip("+") for line in config.hydra.overrides.task]
        job.num, job.id = number, str(number)
        config.hydra.overrides.task = typed  # which ${hydra_override_dirname:} spells out
        with hydra_errors():
            name = str(config.hydra.sweep.subdir)
        where = None if self.is_search else self.directory / name
        request = lambda: new_request(RunConfig(**plain(config)), where, typed)  # noqa: E731
        return name, planned(typed_keys(typed), request)

    def _try_search(self) -> dict[str, PlannedRun]:
        """One run of it, so that a misspelt key is refused at once."""
        name, trial = self._planned(0, self.master)
        if isinstance(trial.request, InputError):
            raise trial.request
        if not self.master.eval.estimate:
            raise InputError("the sweeper minimises the estimated error; leave eval.estimate on")
        seed = "hydra.sweeper.sampler.seed"
        if sweep.is_sweep(self.directory) and OmegaConf.select(self.master, seed) is None:
            repeats = f"only a search with {seed} repeats its runs"
            raise InputError(f"{self.directory} holds a sweep, and {repeats}; {LEFT_ALONE}")
        return {name: trial}

    def _stop(self, number: int, _frame: object) -> None:
        """Pass a first signal on to the jobs, on whichever machine they are. A second one exits."""
        (self.directory / sweep.STOP).touch()
        self.stopped = self.stopped or (number, time.monotonic())
        if time.monotonic() - self.stopped[1] > ECHO_SECONDS:
            stop_now(number)

    def _launch(self, names: list[str] | None) -> None:
        """Run those that have not come to an end, and go on when one of them is killed."""
        directory, launcher = self.directory, self.master.hydra.launcher
        names = names and sweep.pending(directory, names)
        if names == [] or self.stopped:
            return
        parsed = self.composer.parse(self.overrides)
        swept = {override.key_or_group for override in parsed if override.is_sweep_override()}
        at_once = len(self.plan) if names else self.master.hydra.sweeper.get("n_jobs", 1)
        task = SweepTask(directory, names, swept, threads_each(launcher, at_once))
        earlier = submitted(launcher)
        try:
            self.composer.launch(task.run, "--multirun", *self._pinned_overrides())
            return
        except Exception as error:  # a process was killed, or the cluster refused
            cause, self.broke_off = one_line(error)[:300], True
        if ids := submitted(launcher) - earlier:
            wait_for(launcher, ids)
        left = sweep.pending(directory, names or sweep.read_plan(directory))
        killed = [name for name in left if sweep.was_killed(directory, name)]
        if self.is_search or not killed:
            print(f"hji-train: the launcher stopped: {cause}", file=sys.stderr)
        if ids or len(names or []) <= 1:
            for name in killed:
                sweep.record_failure(directory, name, f"its process was killed\n{cause}")
        elif killed:
            # joblib kills every worker when one dies: alone, each shows whose fault it was.
            for group in [*([name] for name in killed), [n for n in left if n not in killed]]:
                self._launch(group)

    def _pinned_overrides(self) -> list[str]:
        """They send each job to the directory that was planned, whatever the time or launcher."""
        lines = [
            *self.overrides,
            NO_HYDRA_FILES,
            f"hydra.sweep.dir={quoted(self.directory.absolute())}",
        ]
        if self.is_search:  # it reports keys as they are written, so without a needless ++
            return [o if o.startswith(("++problem.", "++hydra.")) else o.lstrip("+") for o in lines]
        OmegaConf.register_resolver("planned", list(self.plan).__getitem__, replace=True)
        return [*lines, "hydra.sweep.subdir='${planned:${hydra.job.num}}'"]
