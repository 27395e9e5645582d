"""Hand a sweep's jobs to Hydra's launcher, and go on when one of them is killed."""

import sys
from dataclasses import replace
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from hji_cli.cli.command import one_line
from hji_cli.cli.composition import Composer, hydra_errors
from hji_cli.cli.job import Job
from hji_cli.cli.machine import available_threads
from hji_cli.cli.sweep_task import SweepTask
from hji_cli.storage import sweep_directory as sweep


class Launch:
    """`jobs` has each run's name, job and Hydra overrides."""

    def __init__(
        self,
        composer: Composer,
        master: DictConfig,
        directory: Path,
        jobs: dict[str, tuple[Job, list[str]]],
    ):
        self.directory, self.submitit = directory, "submitit" in master.hydra.launcher._target_
        self.overrides = {name: overrides for name, (_, overrides) in jobs.items()}
        threads = _threads_each(master.hydra.launcher, len(jobs))
        shared_out = {name: replace(job, threads=threads) for name, (job, _) in jobs.items()}
        with hydra_errors():
            self.launcher = Plugins.instance().instantiate_launcher(
                hydra_context=HydraContext(composer.loader, Callbacks(master)),
                task_function=SweepTask(directory, shared_out, self.submitit),
                config=master,
            )

    def run(self, names: list[str] | None = None) -> None:
        """Run those of the jobs that have not come to an end."""
        names = self._pending(names or list(self.overrides))
        if not names or (self.directory / sweep.STOP).exists():
            return
        try:
            self.launcher.launch([self.overrides[name] for name in names], initial_job_idx=0)
        except Exception as error:  # a process was killed, or the cluster refused
            self._recover(names, one_line(error)[:300])

    def _recover(self, names: list[str], cause: str) -> None:
        killed = [name for name in self._pending(names) if sweep.was_killed(self.directory, name)]
        if not killed:
            print(f"hji-train: the launcher stopped: {cause}", file=sys.stderr)
        elif self.submitit or len(names) == 1:
            for name in killed:
                sweep.record_failure(self.directory, name, f"its process was killed\n{cause}")
        else:  # joblib kills every worker when one dies: alone, each shows whose fault it was
            for name in killed:
                self.run([name])
            if others := [name for name in names if name not in killed]:
                self.run(others)

    def _pending(self, names: list[str]) -> list[str]:
        waiting = ("unfinished", "not started")
        return [name for name in names if sweep.outcome(self.directory, name)[0] in waiting]


def _threads_each(launcher: DictConfig, jobs: int) -> int | None:
    """None leaves it to the job, which on Slurm knows what it was granted."""
    cores, kind = available_threads(), launcher._target_.rpartition(".")[2]
    if kind == "JoblibLauncher":
        from joblib import effective_n_jobs

        return max(1, cores // min(jobs, effective_n_jobs(launcher.n_jobs or 1)))
    if kind == "LocalLauncher":  # it starts every job at once
        return launcher.cpus_per_task or max(1, cores // jobs)
    return launcher.get("cpus_per_task")
