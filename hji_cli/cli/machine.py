"""The one place where the device and the number of threads are chosen."""

import os
import re
from typing import TYPE_CHECKING

from hji_cli.errors import InputError

if TYPE_CHECKING:
    import torch

MOST_THREADS = 8  # the networks' matrices are too small to feed more


def choose_device(name: str) -> "torch.device":
    """`auto` takes a GPU if there is one."""
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"device must be auto, cpu, cuda or cuda:<number>, not {name!r}")
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"device={name}, but torch finds {found} GPUs here; use device=cpu")
    return device


def spare_busy_cores() -> None:
    """Call before torch is imported. Its threads wait by spinning for long, which slows a run
    tens of times once another program takes one of its cores."""
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def available_threads() -> int:
    """What OMP_NUM_THREADS or Slurm grants, or else the cores that this process may run on."""
    for variable in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        if (granted := os.environ.get(variable, "")).isdecimal() and int(granted) > 0:
            return int(granted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
