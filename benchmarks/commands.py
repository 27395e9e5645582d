"""Run one of this environment's commands, as a user would, and measure it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OUTPUTS = Path("outputs/bench").absolute()


def timed(command: str, *arguments: str) -> dict[str, float]:
    """Its wall and CPU seconds and peak memory. Its output is shown only if it fails."""
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        program = Path(sys.executable).with_name(command)
        process = subprocess.Popen([program, *arguments], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(output.read().decode()[-2000:])
    return {
        "wall": wall,
        "cpu": usage.ru_utime + usage.ru_stime,
        "megabytes": usage.ru_maxrss / 1024,
    }
