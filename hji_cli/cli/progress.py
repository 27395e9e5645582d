"""A bar with the time left on a terminal, and a line now and then in the log and in pipes."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from hji_cli.cli.interruption import StopRequests
from hji_cli.cli.record import Record

LINE_SECONDS = 20
SHOWN = {"residual": "residual", "error": "points error", "true_error": "true error"}


class ProgressBar:
    def __init__(self, record: Record):
        self.record, self.on_terminal = record, sys.stderr.isatty() and not record.job.label
        self.bar: Any = None
        self.next_line = time.monotonic() + 2

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def show(self, fraction: float) -> None:
        percent, record = min(100 * fraction, 100), self.record
        if self.bar is None:  # made late, so that start-up does not count in the rate
            self.bar = tqdm(
                total=100,
                initial=percent,
                file=sys.stderr if self.on_terminal else io.StringIO(),
                mininterval=0.2 if self.on_terminal else LINE_SECONDS,
                miniters=0,
                smoothing=0.05,
                dynamic_ncols=self.on_terminal,
                leave=False,
                bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            )
        row = record.rows[-1] if record.rows else {}
        figures = [f"{words} {row[key]:.1e}" for key, words in SHOWN.items() if key in row]
        steps = [f"step {record.step}"] if record.step else []
        self.bar.set_postfix_str(", ".join(steps + figures), refresh=False)
        self.bar.update(min(percent, 100 - 1e-9) - self.bar.n)
        if time.monotonic() >= self.next_line and self.bar.n > self.bar.initial:  # has a rate
            self.next_line = time.monotonic() + LINE_SECONDS
            line = tqdm.format_meter(**self.bar.format_dict | {"ncols": None, "ascii": True})
            record.say(line, aloud=not self.on_terminal)


@contextmanager
def stoppable_progress(record: Record) -> Iterator[Callable[[float], None]]:
    """A progress callback for work that has nothing to save. It raises when its sweep stops."""
    with ProgressBar(record) as bar:

        def show(fraction: float) -> None:
            bar.show(fraction)
            if stop := StopRequests(record.job.stop_file).requested():
                raise stop

        yield show
