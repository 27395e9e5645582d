"""The one place where the device and the number of threads are chosen."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hji_cli.errors import InputError

if TYPE_CHECKING:
    import torch

MOST_THREADS = 8  # the networks' matrices are too small to feed more


def choose_device(name: str) -> torch.device:
    """`auto` takes a GPU if there is one."""
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"device must be auto, cpu, cuda or cuda:<number>, not {name!r}")
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device={name}, but torch finds {found} GPUs here; use `device=cpu`")
    return device


def gpu_for(slot: int, name: str) -> str:
    """The device of the job in this slot among those running at once: each takes its own GPU."""
    import torch

    count = torch.cuda.device_count()
    return f"cuda:{slot % count}" if count > 1 and name in ("auto", "cuda") else name


@contextmanager
def torch_set_up(threads: int | None, cores: int | None) -> Iterator[None]:
    """Single precision, and as many threads as given or as suit the `cores`; then as it was."""
    import torch

    before = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(threads or min(cores or available_threads(), MOST_THREADS))
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])


def available_threads() -> int:
    """What OMP_NUM_THREADS or Slurm grants, or else the cores that this process may run on."""
    for variable in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        if (granted := os.environ.get(variable, "")).isdecimal() and int(granted) > 0:
            return int(granted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
