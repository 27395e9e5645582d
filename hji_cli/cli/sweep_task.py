"""What a launcher calls for each job of a sweep, in this process or in another."""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from hji_cli.cli.command import EXPECTED_ERRORS, FAILED, one_line
from hji_cli.cli.interruption import STOP_SIGNALS, Interrupted, signals_handled_by, stop_now
from hji_cli.cli.job import Job
from hji_cli.storage.sweep_directory import STOP, attending, record_failure


@dataclass(frozen=True)
class SweepTask:
    """Never raises for a job's own failure, which would end the sweep."""

    directory: Path
    jobs: dict[str, Job]
    submitit: bool
    parent: int = field(default_factory=os.getpid)

    def __call__(self, _config: object) -> None:
        name = str(HydraConfig.get().sweep.subdir)
        if (self.directory / STOP).exists():
            return
        if os.getpid() == self.parent:
            self._run(name)
            return
        # Ctrl-C must not kill an idle worker: joblib would kill the rest before they save.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signals = [_requeue_signal()] if self.submitit else list(STOP_SIGNALS)
        try:
            with signals_handled_by(stop_now, signals):
                status = self._run(name)
        except Interrupted as stop:
            status = stop.exit_status
        if self.submitit and status == Interrupted(signals[0]).exit_status:
            signal.raise_signal(signals[0])  # the job has saved: now submitit requeues it

    def _run(self, name: str) -> int:
        job = self.jobs[name]
        shared = set.intersection(*(set(other.overrides) for other in self.jobs.values()))
        try:
            with attending(self.directory, name):
                if own := [line for line in job.overrides if line not in shared]:
                    print(f"{job.label}{' '.join(own)}\n", end="", flush=True)
                return job.run(time.monotonic())
        except EXPECTED_ERRORS as error:
            self._fail(name, one_line(error), "")
        except (Exception, SystemExit) as error:
            self._fail(name, f"{type(error).__name__}: {one_line(error)}", traceback.format_exc())
        return FAILED

    def _fail(self, name: str, cause: str, detail: str) -> None:
        print(f"[{name}] Failed: {cause}", file=sys.stderr)
        with suppress(OSError):  # the disk may be what failed
            record_failure(self.directory, name, f"{cause}\n{detail}".strip())


def _requeue_signal() -> signal.Signals:
    """Slurm's warning of the time limit, or of preemption."""
    from submitit import JobEnvironment

    return signal.Signals["SIG" + JobEnvironment.USR_SIG]
