"""Ctrl-C and SIGTERM: stop at once, or where the state can be saved."""

import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 0.5  # make and timeout pass on a signal that their child has had already


class Interrupted(BaseException):
    def __init__(self, number: int):
        super().__init__(number)
        self.number, self.exit_status = number, 128 + number


def stop_now(number: int, _frame: object = None) -> NoReturn:
    raise Interrupted(number)


@contextmanager
def signals_handled_by(
    handler: Callable[[int, object], None], numbers: Iterable[int] = STOP_SIGNALS
) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class StopRequests:
    """The first signal waits for the solver's next report. A second one does not."""

    def __init__(self, stop_file: Path | None):
        self.stop_file = stop_file  # how a sweep tells jobs in other processes to stop
        self.number: int | None = None

    def receive(self, number: int, _frame: object = None) -> None:
        if self.number is None:
            self.number, self.received = number, time.monotonic()
        elif time.monotonic() - self.received > ECHO_SECONDS:
            stop_now(number)

    def requested(self) -> Interrupted | None:
        if self.number is not None:
            return Interrupted(self.number)
        return Interrupted(signal.SIGINT) if self.stop_file and self.stop_file.exists() else None


@contextmanager
def stop_requests(stop_file: Path | None) -> Iterator[StopRequests]:
    """Defer the signals that would stop this process now, and leave a launcher's alone."""
    requests = StopRequests(stop_file)
    ours = [number for number in signal.Signals if signal.getsignal(number) is stop_now]
    with signals_handled_by(requests.receive, ours):
        yield requests
