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

from hji_cli.cli.command import EXPECTED_ERRORS, one_line
from hji_cli.cli.interruption import STOP_SIGNALS, Interrupted, signals_handled_by, stop_now
from hji_cli.cli.job import Job
from hji_cli.storage.sweep_directory import attending, record_failure


@dataclass(frozen=True)
class SweepTask:
    """Never raises for a job's own failure, which would end the sweep."""

    directory: Path
    jobs: dict[str, Job]
    submitit: bool  # it answers SIGTERM and the time limit itself, and exits to be requeued
    parent: int = field(default_factory=os.getpid)

    def __call__(self, _config: object) -> None:
        name, started = str(HydraConfig.get().sweep.subdir), time.monotonic()
        job = self.jobs[name]
        if job.stop_file is not None and job.stop_file.exists():
            return
        shared = set.intersection(*(set(other.overrides) for other in self.jobs.values()))
        signals: tuple[int, ...] = ()
        if os.getpid() != self.parent:
            # Ctrl-C must not kill an idle worker: joblib would kill the rest before they save.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signals = () if self.submitit else STOP_SIGNALS
        try:
            with signals_handled_by(stop_now, signals), attending(self.directory, name):
                if len(self.jobs) > 1:
                    print(
                        job.label + " ".join(o for o in job.overrides if o not in shared),
                        flush=True,
                    )
                job.run(started)
        except Interrupted:
            if os.getpid() == self.parent:
                raise
        except EXPECTED_ERRORS as error:
            self._fail(name, one_line(error), "")
        except (Exception, SystemExit) as error:
            if self.submitit and isinstance(error, SystemExit):
                raise
            self._fail(name, f"{type(error).__name__}: {one_line(error)}", traceback.format_exc())

    def _fail(self, name: str, cause: str, detail: str) -> None:
        print(f"[{name}] Failed: {cause}", file=sys.stderr)
        with suppress(OSError):  # the disk may be what failed
            record_failure(self.directory, name, f"{cause}\n{detail}".strip())
