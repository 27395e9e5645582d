"""Hold back Ctrl-C and its like until the run has been saved."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

ECHO_SECONDS = 0.5  # make and timeout pass on a signal that their child has had already
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A cluster warns of its time limit with one of these, which Windows lacks.
WARNINGS = [number for number in signal.Signals if number.name in ("SIGUSR1", "SIGUSR2")]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int):
        super().__init__(number)
        self.number = number


def stop_now(number: int, _frame: object = None) -> NoReturn:
    raise Interrupted(number)


@contextmanager
def signals_handled_by(handler: Callable, numbers: Iterable[int]) -> Iterator[None]:
    """Only the main thread gets signals, so in any other this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


class HeldSignals:
    """A first signal waits for `deliver`. A second one goes to its handler at once."""

    def __init__(self) -> None:
        handlers = {number: signal.getsignal(number) for number in (*STOP_SIGNALS, *WARNINGS)}
        self.handlers: dict[int, Any] = {n: h for n, h in handlers.items() if callable(h)}
        self.waiting: list[int] = []

    def receive(self, number: int, frame: object) -> None:
        if not self.waiting:
            self.since = time.monotonic()
        if time.monotonic() - self.since > ECHO_SECONDS:
            self.handlers[number](number, frame)
        elif number not in self.waiting:
            self.waiting.append(number)

    def deliver(self) -> None:
        while self.waiting:
            number = self.waiting.pop(0)
            self.handlers[number](number, None)


@contextmanager
def holding_signals() -> Iterator[HeldSignals]:
    """Those that have a Python handler. The handlers stay the caller's, and are only run later."""
    held = HeldSignals()
    with signals_handled_by(held.receive, held.handlers):
        yield held
    held.deliver()
