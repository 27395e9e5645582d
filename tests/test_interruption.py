"""Real processes, stopped by real signals at random moments."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time

import pytest
import torch

from hji_cli.cli.train import main
from hji_cli.storage.checkpoint import read_checkpoint

# Each process forks from a server that has imported torch, which saves seconds a time.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["hji_cli.cli.sweep", "pandas"])
LONGER = ("schedule.iterations=15", "schedule.steps=20")


def command(arguments):
    from hji_cli.run import driver
    from hji_cli.solvers.pinn import training

    # Report and save all the time, so that kills land inside iterations and inside writes.
    driver.CHECKPOINT_SECONDS, driver.SAVING_SHARE, training.YIELD_SECONDS = 0.02, 1, 0.005
    sys.exit(main(arguments))


def start(*arguments):
    process = processes.Process(target=command, args=(arguments,), daemon=True)
    process.start()
    return process


def wait_for(condition, process):
    while not condition() and process.is_alive():
        time.sleep(0.002)


def ending(run):
    content = read_checkpoint(run / "checkpoints/last.pt")
    table = [line.split(",") for line in (run / "metrics.csv").read_text().splitlines()]
    seconds = table[0].index("seconds")
    return content["training"]["optimizer_state"], [
        row[:seconds] + row[seconds + 1 :] for row in table
    ]


@pytest.mark.parametrize("method", ["pi", "direct"])
def test_a_run_stopped_at_random_moments_ends_as_if_never_stopped(method, tiny, trained, tmp_path):
    run, chance = tmp_path / "run", random.Random(method)
    fresh, resume = [*tiny, *LONGER, f"method={method}", f"hydra.run.dir={run}"], [f"resume={run}"]
    log, stopped = run / "train.log", 0
    for turn, number in enumerate([signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL]):
        process = start(*(resume if turn % 2 else fresh))
        wait_for(lambda n=turn: log.exists() and log.read_text().count("method=") > n, process)
        time.sleep(chance.uniform(0, 0.2))
        if process.is_alive():
            os.kill(process.pid, number)
        process.join()
        if json.loads((run / "summary.json").read_text())["status"] == "finished":
            break
        stopped += 1
        assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)
    assert stopped >= 2
    assert main(resume) == 0
    weights, rows = ending(run)
    expected_weights, expected_rows = ending(trained(*LONGER, f"method={method}"))
    assert torch.equal(weights, expected_weights)
    assert rows == expected_rows


def test_of_two_runs_that_start_at_once_in_one_directory_one_is_refused(tiny, tmp_path):
    run = tmp_path / "run"
    rivals = [start(*tiny, f"seed={seed}", f"hydra.run.dir={run}") for seed in (0, 1)]
    for process in rivals:
        process.join()
    statuses = [process.exitcode for process in rivals]
    assert sorted(statuses) == [0, 2]
    winner = statuses.index(0)
    assert read_checkpoint(run / "checkpoints/last.pt")["config"]["seed"] == winner
    assert f"seed: {winner}" in (run / ".hydra/config.yaml").read_text()


def test_a_stopped_sweep_shows_what_is_missing_and_picks_up_there(tiny, trained, tmp_path):
    arguments = ["-m", *tiny, *LONGER, "method=pi", "seed=0,1", f"hydra.sweep.dir={tmp_path}"]
    process = start(*arguments)
    wait_for((tmp_path / "0/checkpoints/last.pt").exists, process)
    process.terminate()
    process.join()
    assert process.exitcode == 128 + signal.SIGTERM
    assert "0 of 2 (1 unfinished, 1 not started)" in (tmp_path / "table.txt").read_text()
    assert main(arguments) == 0
    assert torch.equal(ending(tmp_path / "0")[0], ending(trained(*LONGER, "method=pi"))[0])


def test_a_signal_stops_a_sweep_even_if_it_lands_in_a_library(tiny, tmp_path, monkeypatch):
    def write(*_, **__):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise AttributeError("a lock that was not made yet")

    monkeypatch.setattr("hji_cli.run.console.tqdm.write", write)
    assert main(["-m", *tiny, "seed=0,1", f"hydra.sweep.dir={tmp_path}"]) == 128 + signal.SIGTERM
    assert "0 of 2 (1 unfinished, 1 not started)" in (tmp_path / "table.txt").read_text()
