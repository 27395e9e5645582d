"""A multirun: plan its runs, let Hydra's sweeper and launcher run them, and end with the table."""

import itertools
import math
import sys
import time
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hji_cli.cli.command import FAILED, STOP_SIGNALS, Interrupted, one_line, stop_now
from hji_cli.cli.composition import Composer, hydra_errors, plain, quoted
from hji_cli.cli.sweep_job import SweepJob, submitted, threads_each, typed_keys, wait_for
from hji_cli.errors import InputError
from hji_cli.run.config import RunConfig
from hji_cli.run.request import LEFT_ALONE, Request, new_request
from hji_cli.run.signals import ECHO_SECONDS, signals_handled_by
from hji_cli.storage import run_directory as files
from hji_cli.storage import sweep_directory as sweep

MOST_JOBS = 10_000


def is_requested(config: DictConfig, keys: list[str]) -> bool:
    """Whether the config itself asks for a sweep. Hydra would ignore a sweep's keys otherwise."""
    if config.hydra.mode is None:
        ignored = [
            key
            for key in keys
            if key.startswith(("hydra.sweep", "hydra/launcher", "hydra/sweeper"))
        ]
        for key in ignored + ["hydra.sweeper.params"] * bool(config.hydra.sweeper.get("params")):
            raise InputError(f"{key} is for a sweep: add -m")
    return config.hydra.mode == RunMode.MULTIRUN


def check(request: Request) -> None:
    from hji_cli.games.check import check_game
    from hji_cli.run.driver import requested_game

    game = requested_game(request)
    print(*check_game(game), f"{type(game).__name__} passes every check.", sep="\n")


class Sweep:
    """Hydra's basic sweeper has its runs planned here first. Others choose theirs as they go."""

    def __init__(self, composer: Composer):
        self.composer, composer.sweeps = composer, True
        params = composer.compose(self._first(composer.overrides)).hydra.sweeper.get("params")
        lines = [composer.normalise(f"{key}={value}") for key, value in (params or {}).items()]
        self.overrides = list({o.partition("=")[0]: o for o in lines + composer.overrides}.values())
        self.overrides += ["hydra.sweeper.params=null"] * bool(params)
        self.master = composer.compose(self._first(self.overrides))
        self.is_planned = self.master.hydra.sweeper._target_.endswith("BasicSweeper")
        with hydra_errors():
            self.directory = Path(str(self.master.hydra.sweep.dir))
        self.keys: dict[str, dict[str, str]] = {}
        self.plan: dict[str, Request | InputError] = {}
        self.stopped: tuple[int, float] | None = None  # by which signal, and when

    def _choices(self, overrides: list[str]) -> list[list[str]]:
        """Each key's overrides; none for an interval."""
        choices = []
        for override in self.composer.parse(overrides):
            lines = [] if override.is_sweep_override() else [str(override.input_line)]
            if override.is_discrete_sweep():
                values = itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)
                lines = [f"{override.get_key_element()}={value}" for value in values]
            choices.append(lines)
        return choices

    def _first(self, overrides: list[str]) -> list[str]:
        return [lines[0] for lines in self._choices(overrides) if lines]

    def run(self) -> int:
        directory = self.directory
        choices = (
            self._choices(self.overrides)
            if self.is_planned
            else [[line] for line in self._first(self.overrides)]
        )
        if not 0 < math.prod(map(len, choices)) <= MOST_JOBS:
            raise InputError(
                f"a sweep must have from 1 to {MOST_JOBS:,} runs, from listed values or a range(); "
                "an interval() needs hydra/sweeper=optuna"
            )
        for number, lines in enumerate(itertools.product(*choices)):
            self._add(number, lines)
        errors = [entry for entry in self.plan.values() if isinstance(entry, InputError)]
        if len(errors) == len(self.plan) or (errors and self.master.check):
            raise errors[0]
        if self.master.check:
            for request in self.plan.values():
                check(request)  # type: ignore[arg-type]
            return 0
        self._refuse_another_sweep()
        with files.job_lock(directory):
            self._refuse_another_sweep()  # again, now that none can slip in
            self._begin()
            with signals_handled_by(self._stop, STOP_SIGNALS):
                try:
                    completed = self._launch(list(self.plan) if self.is_planned else None)
                except Interrupted as stop:
                    self.stopped = stop.number, 0.0
                else:
                    (directory / sweep.STOP).unlink(missing_ok=True)
            names = list(self.plan if self.is_planned else sweep.read_plan(directory))
            if names:
                from hji_cli.report.tables import report_sweep

                print("\n" + report_sweep(directory))
        if (
            not self.stopped
            and completed
            and all(sweep.outcome(directory, name)[0] == "finished" for name in names)
        ):
            if not self.is_planned:
                print(f"The best keys are in {directory / 'optimization_results.yaml'}")
            return 0
        print("Not every run finished. The same command carries on from here.", file=sys.stderr)
        return 128 + self.stopped[0] if self.stopped else FAILED

    def _add(self, number: int, lines: tuple[str, ...]) -> None:
        from hji_cli.run.driver import requested_game, stored_run

        config = self.composer.compose(lines)
        job = config.hydra.job
        job.num, job.id, job.override_dirname = (
            number,
            number,
            job.override_dirname.replace("++", ""),
        )
        with hydra_errors():
            name = str(config.hydra.sweep.subdir)
        if name in self.plan:
            raise InputError(
                "hydra.sweep.subdir gives two jobs one directory; use ${hydra.job.num}"
            )
        typed = [line.lstrip("+") for line in config.hydra.overrides.task]
        self.keys[name] = typed_keys(typed)
        try:
            request = new_request(RunConfig(**plain(config)), self.directory / name, typed)
            self.plan[name], game = request, requested_game(request)
        except InputError as error:  # one impossible value does not stop the rest
            self.plan[name] = error
        else:
            if self.is_planned and not request.config.check:
                stored_run(request.checked(), game)

    def _refuse_another_sweep(self) -> None:
        directory = self.directory
        if files.read_config(directory) is not None:
            raise InputError(f"{directory} holds a run; {LEFT_ALONE}")
        if sweep.is_sweep(directory):
            sweep.read_plan(directory)
        elif found := files.existing(
            directory, [*sweep.OUTPUTS, *sweep.HYDRA_OUTPUTS, "failures/*.txt"]
        ):
            raise InputError(f"{directory} already holds {found[0]}; {LEFT_ALONE}")
        if self.is_planned:
            for name, entry in self.plan.items():
                if isinstance(entry, Request):
                    entry.checked()
                elif files.read_config(directory / name) is not None:
                    raise entry
        elif not self.master.eval.estimate:
            raise InputError("the sweeper minimises the estimated error; leave eval.estimate on")
        elif (
            sweep.is_sweep(directory)
            and OmegaConf.select(self.master, "hydra.sweeper.sampler.seed") is None
        ):
            raise InputError(
                f"{directory} holds a sweep, and only a search with hydra.sweeper.sampler.seed "
                f"repeats its runs; {LEFT_ALONE}"
            )

    def _begin(self) -> None:
        plan = self.plan if self.is_planned else {}
        sweep.add_to_plan(self.directory, {name: self.keys[name] for name in plan})
        size = f" of {len(plan)} run{'s' * (len(plan) > 1)}" if plan else ""
        print(f"A sweep{size} in {self.directory}", flush=True)
        (self.directory / sweep.STOP).unlink(missing_ok=True)
        for name, entry in plan.items():
            sweep.failure_file(self.directory, name).unlink(missing_ok=True)
            if isinstance(entry, InputError):
                sweep.record_failure(self.directory, name, one_line(entry))
                print(f"[{name}] Failed: {one_line(entry)}", file=sys.stderr)

    def _stop(self, number: int, _frame: object) -> None:
        """Pass a first signal on to the jobs, on whichever machine they are. A second one exits."""
        (self.directory / sweep.STOP).touch()
        self.stopped = self.stopped or (number, time.monotonic())
        if time.monotonic() - self.stopped[1] > ECHO_SECONDS:
            stop_now(number)

    def _launch(self, names: list[str] | None) -> bool:
        """Run those that have not come to an end. Returns whether the sweeper came to its own."""
        directory, launcher = self.directory, self.master.hydra.launcher
        names = names and sweep.pending(directory, names)
        if names == [] or self.stopped:
            return True
        overrides = [*self.overrides, f"hydra.sweep.dir={quoted(directory.absolute())}"]
        if names:
            OmegaConf.register_new_resolver("planned", list(self.plan).__getitem__, replace=True)
            overrides.append("hydra.sweep.subdir='${planned:${hydra.job.num}}'")
        else:  # the sweeper reports keys as they are written
            overrides = [
                line if line.startswith(("++problem.", "++hydra.")) else line.lstrip("+")
                for line in overrides
            ]
        at_once = len(self.plan) if names else self.master.hydra.sweeper.get("n_jobs", 1)
        fixed = [lines[0].lstrip("+") for lines in self._choices(self.overrides) if len(lines) == 1]
        job = SweepJob(directory, names, typed_keys(fixed), threads_each(launcher, at_once))
        earlier = submitted(launcher)
        try:
            self.composer.launch(job.run, "--multirun", *overrides)
            return True
        except Exception as error:  # a process was killed, or the cluster refused
            cause = one_line(error)[:300]
        if ids := submitted(launcher) - earlier:
            wait_for(launcher, ids)
        left = sweep.pending(directory, names or sweep.read_plan(directory))
        killed = [name for name in left if sweep.was_killed(directory, name)]
        if not killed or not names:
            print(f"hji-train: the launcher stopped: {cause}", file=sys.stderr)
        if ids or len(names or []) <= 1:
            for name in killed:
                sweep.record_failure(directory, name, f"its process was killed\n{cause}")
        elif (
            killed
        ):  # joblib kills every worker when one dies: alone, each shows whose fault it was
            for group in [*([name] for name in killed), [n for n in left if n not in killed]]:
                self._launch(group)
        return bool(names)
