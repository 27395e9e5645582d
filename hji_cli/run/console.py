"""What a run shows and logs: lines, and a bar on a terminal or in a notebook."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hji_cli.wording import reword

FIRST_LINE_SECONDS, LINE_SECONDS = 2, 20  # of progress, in the log and where no bar can be drawn
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {remaining} left{postfix}"


@dataclass
class Console:
    shown: bool = True
    label: str = ""  # in a sweep it heads each line, and details go only to the log
    log: Path | None = None
    poll: Callable[[], None] = lambda: None  # called at each step; it may raise to stop the run

    def say(self, line: str, detail: bool = False) -> None:
        line = reword(line)
        if self.shown and not (detail and self.label):
            stream = sys.stdout
            encoding = getattr(stream, "encoding", None) or "utf-8"
            text = f"{self.label}{line}\n".encode(encoding, "backslashreplace").decode(encoding)
            tqdm.write(text, stream, end="")  # clear of the bar, and in one write: jobs share it
            stream.flush()
        self.log_only(line)

    def log_only(self, line: str) -> None:
        if self.log:
            with open(self.log, "a", encoding="utf-8", errors="replace") as file:
                file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}\n")

    @contextmanager
    def progress(self) -> Iterator[Callable[..., None]]:
        """Gives show(fraction, figures="")."""
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        has_bar = self.shown and is_live and not self.label
        bar: Any = None
        began, first, next_line = 0.0, 0.0, time.monotonic() + FIRST_LINE_SECONDS

        def show(fraction: float, figures: str = "") -> None:
            nonlocal bar, began, first, next_line
            self.poll()
            percent, now = min(100 * fraction, 99.9), time.monotonic()
            if not began:  # late, so that start-up does not count in the rate
                bar, began, first = _bar(percent) if has_bar else None, now, percent
            if bar is not None:
                bar.set_postfix_str(figures, refresh=False)
                bar.update(percent - bar.n)
            if now >= next_line and percent > first:
                next_line = now + LINE_SECONDS
                layout: Any = {"bar_format": BAR_FORMAT, "postfix": figures, "initial": first}
                line = tqdm.format_meter(percent, 100, now - began, ascii=True, **layout)
                (self.log_only if has_bar else self.say)(line)

        try:
            yield show
        finally:
            if bar is not None:
                bar.close()

    @contextmanager
    def capture_logs(self) -> Iterator[None]:
        """Say what the package logs in this thread, such as a wait for the compiler."""
        logger, handler = logging.getLogger("hji_cli"), logging.Handler()
        level, thread = logger.level, threading.get_ident()
        handler.emit = lambda record: self.say(record.getMessage())  # type: ignore[method-assign]
        handler.addFilter(lambda record: record.thread == thread)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)


def _bar(percent: float) -> Any:
    with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets a text bar
        from tqdm.auto import tqdm as Bar

    class Unwatched(Bar):
        monitor_interval = 0  # else tqdm leaves a thread behind

    return Unwatched(
        total=100,
        initial=percent,
        mininterval=0.2,
        miniters=0,
        smoothing=0.05,
        dynamic_ncols=True,
        leave=False,
        bar_format=BAR_FORMAT,
    )
