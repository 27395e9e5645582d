import functools
import os
import signal

import pytest

# One thread, here and in the commands that tests start: small tensors gain nothing from more.
os.environ["OMP_NUM_THREADS"] = "1"

# A shell's background job ignores Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A run of a fraction of a second, with no estimate and no plots. Later overrides win.
TINY = [
    "device=cpu",
    "compile=never",
    "network.width=8",
    "network.depth=2",
    "sampler.points=256",
    "schedule.batch=64",
    "schedule.iterations=3",
    "schedule.steps=10",
    "eval.estimate=false",
    "eval.plots=false",
]


@pytest.fixture(scope="session")
def tiny():
    return list(TINY)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """trained(*overrides) is the directory of a tiny run, made once. Copy it before changing it."""
    from hji_cli.cli.train import main

    @functools.cache
    def train(*overrides):
        directory = tmp_path_factory.mktemp("run")
        assert main([*TINY, *overrides, f"hydra.run.dir={directory}"]) == 0
        return directory

    return train
