"""What Hydra's launchers call for each job of a sweep, and what differs among them."""

import math
import os
import signal
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from hji_cli.cli.composition import plain
from hji_cli.problem.game import Game
from hji_cli.run.config import RunConfig
from hji_cli.run.machine import available_threads
from hji_cli.run.request import Request, new_request
from hji_cli.run.signals import STOP_SIGNALS, Interrupted, signals_handled_by, stop_now
from hji_cli.run.start import requested_game
from hji_cli.run.sweep import run_job
from hji_cli.storage import sweep_directory as sweep
from hji_cli.wording import COMMAND


@dataclass(frozen=True)
class SweepTask:
    directory: Path
    names: list[str] | None  # the runs to work on; None: whichever the sweeper asks for
    swept: set[str]  # keys
    cores: int | None
    home: Path = field(default_factory=Path.cwd)
    parent: int = field(default_factory=os.getpid)

    def run(self, config: DictConfig) -> float:
        """In this process or in another. Returns the sweeper's objective."""
        COMMAND.set("hji-train")
        name, directory = str(HydraConfig.get().sweep.subdir), self.home / self.directory
        if (directory / sweep.STOP).exists() or (self.names and name not in self.names):
            return math.inf
        signals, is_worker = list(STOP_SIGNALS), os.getpid() != self.parent
        if is_worker:
            # Ctrl-C must not kill an idle worker: joblib would kill the rest before they save.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signals = [n for n in signals if signal.getsignal(n) == signal.SIG_DFL]
        try:
            with signals_handled_by(stop_now, signals):
                return run_job(directory, name, lambda: self._prepare(config, name))
        except Interrupted:
            if is_worker:
                return math.inf
            raise

    def _prepare(self, config: DictConfig, name: str) -> tuple[Request, Game]:
        typed = [line.lstrip("+") for line in HydraConfig.get().overrides.task]
        keys, has_moved = typed_keys(typed), Path.cwd() != self.home  # by hydra.job.chdir
        own = " ".join(f"{key}={value}" for key, value in keys.items() if key in self.swept)
        print(f"[{name}] {own}\n" * bool(own), end="", flush=True)
        with chdir(self.home):
            if self.names is None:
                sweep.failure_file(self.directory, name).unlink(missing_ok=True)
                sweep.add_to_plan(self.directory, {name: keys}, replace=False)
            request = new_request(RunConfig(**plain(config)), self.directory / name, typed)
            request = replace(request.absolute() if has_moved else request, cores=self.cores)
            return request, requested_game(request)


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
