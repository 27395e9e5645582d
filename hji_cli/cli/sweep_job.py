"""What a launcher calls for each job of a sweep, in this process or in another."""

import math
import os
import signal
import sys
import traceback
from contextlib import chdir, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from hji_cli.cli.command import EXPECTED_ERRORS, STOP_SIGNALS, Interrupted, one_line, stop_now
from hji_cli.cli.composition import plain
from hji_cli.errors import DivergedError, plain_errors
from hji_cli.run.config import RunConfig
from hji_cli.run.console import Console
from hji_cli.run.machine import available_threads, gpu_for
from hji_cli.run.request import new_request
from hji_cli.run.signals import signals_handled_by
from hji_cli.storage import sweep_directory as sweep
from hji_cli.wording import COMMAND


@dataclass(frozen=True)
class SweepJob:
    directory: Path
    names: list[str] | None  # the runs to work on; None: whichever the sweeper asks for
    fixed: dict[str, str]  # the keys that every run shares
    cores: int | None
    home: Path = field(default_factory=Path.cwd)
    parent: int = field(default_factory=os.getpid)

    def run(self, config: DictConfig) -> float:
        """The estimated error, or infinity. A job's own failure must not end the sweep."""
        COMMAND.set("hji-train")
        name, directory = str(HydraConfig.get().sweep.subdir), self.home / self.directory
        if (directory / sweep.STOP).exists() or (self.names and name not in self.names):
            return math.inf
        signals, is_worker = list(STOP_SIGNALS), os.getpid() != self.parent
        if is_worker:
            # Ctrl-C must not kill an idle worker: joblib would kill the rest before they save.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signals = [
                n for n in signals if signal.getsignal(n) == signal.SIG_DFL
            ]  # not submitit's
        try:
            with signals_handled_by(stop_now, signals), sweep.marked_running(directory, name):
                return self._solve(config, directory, name) or math.inf
        except Interrupted:
            if not is_worker:
                raise
        except Exception as error:
            cause, detail = one_line(error), ""
            if not isinstance(error, EXPECTED_ERRORS):
                cause, detail = f"{type(error).__name__}: {cause}", traceback.format_exc()
            print(f"[{name}] Failed: {cause}", file=sys.stderr)
            if not isinstance(error, DivergedError):  # that, the run's own summary says
                with suppress(OSError):  # the disk may be what failed
                    sweep.record_failure(directory, name, f"{cause}\n{detail}".strip())
        return math.inf

    @plain_errors()
    def _solve(self, config: DictConfig, directory: Path, name: str) -> float | None:
        from hji_cli.run.driver import requested_game, run

        def poll() -> None:
            if (directory / sweep.STOP).exists():
                stop_now(signal.SIGINT)

        typed = [line.lstrip("+") for line in HydraConfig.get().overrides.task]
        keys, console = typed_keys(typed), Console(label=f"[{name}] ", poll=poll)
        if own := [f"{key}={value}" for key, value in keys.items() if key not in self.fixed]:
            console.say(" ".join(own))
        if self.names is None:
            sweep.failure_file(directory, name).unlink(missing_ok=True)
            sweep.add_to_plan(directory, {name: sweep.read_plan(directory).get(name, keys)})
        has_moved = Path.cwd() != self.home  # by hydra.job.chdir
        with chdir(self.home):
            request = new_request(RunConfig(**plain(config)), self.directory / name, typed)
            request, game = request.absolute() if has_moved else request, requested_game(request)
        with sweep.free_slot(directory) as slot:
            placed = replace(request.config, device=gpu_for(slot, request.config.device))
            return run(
                replace(request, config=placed, cores=self.cores), game, console
            ).estimated_error


def typed_keys(overrides: list[str]) -> dict[str, str]:
    """Each key's value as text, without Hydra's quotes."""
    return {
        o.key_or_group: value if isinstance(value := o.value(), str) else o.get_value_string()
        for o in OverridesParser.create().parse_overrides(overrides)
    }


def threads_each(launcher: DictConfig, jobs: int) -> int | None:
    """None leaves it to the job, which on Slurm knows what it was granted."""
    cores, kind = available_threads(), launcher._target_.rpartition(".")[2]
    if kind == "JoblibLauncher":
        from joblib import effective_n_jobs

        return max(1, cores // min(jobs, effective_n_jobs(launcher.n_jobs or 1)))
    if kind == "LocalLauncher":  # it starts every job at once
        return launcher.cpus_per_task or max(1, cores // jobs)
    return launcher.get("cpus_per_task")


def submitted(launcher: DictConfig) -> set[str]:
    """The ids of the jobs that submitit has been given so far."""
    if "submitit_folder" not in launcher:
        return set()
    pickles = Path(launcher.submitit_folder.partition("%")[0]).rglob("*_submitted.pkl")
    return {file.name.removesuffix("_submitted.pkl") for file in pickles}


def wait_for(launcher: DictConfig, ids: set[str]) -> None:
    """submitit's launcher gives up at the first killed job, while others run or are queued."""
    import psutil
    from submitit import SlurmJob

    if launcher._target_.endswith("LocalLauncher"):
        psutil.wait_procs([child for child in psutil.Process().children() if str(child.pid) in ids])
    else:
        for job in [SlurmJob[float](launcher.submitit_folder, job_id) for job_id in ids]:
            job.wait()
