"""How far a training has come, in steps or in seconds, and the learning rate that follows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

WARM_UP_STEPS = 100
DECAY_SHARE = 0.7  # of the schedule, over which the rate falls linearly to zero
WARM_RATE = 0.3  # trained weights take smaller steps


@dataclass
class Clock:
    length: int  # the steps of the present schedule
    warm: bool = False  # whether it began from trained weights
    begun: int = 0  # the step at which it began
    step: int = 0
    iteration: int = 0
    inner: int = 0  # steps into this policy iteration
    done: float = 0.0  # the share of the schedule that was behind when this iteration began

    def start(self, seconds: float | None, stretch: bool) -> None:
        """From now on, fit what is left into `seconds`; with `stretch`, use all of them."""
        self._seconds, self._stretch = seconds, stretch and seconds is not None
        self._started, self._from = time.monotonic(), self.done
        self._last_share = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent here is lost to the run, but does not count as progress."""
        before = time.monotonic()
        yield
        if self._seconds is not None:
            lost = time.monotonic() - before
            self._started, self._seconds = self._started + lost, self._seconds - lost

    @property
    def fraction(self) -> float:
        by_steps = 0.0 if self._stretch else (self.step - self.begun) / self.length
        by_time = 0.0
        if self._seconds is not None:
            spent = (time.monotonic() - self._started) / max(self._seconds, 1e-9)
            by_time = self._from + (1 - self._from) * spent
        return min(1.0, max(by_steps, by_time, self.done))

    @property
    def finished(self) -> bool:
        return self.done >= 1

    @property
    def out_of_time(self) -> bool:
        return self._seconds is not None and self.fraction >= 1

    @property
    def maturity(self) -> float:
        """From 0 for untrained weights to 1 at the end of a schedule."""
        return 0.5 + self.done / 2 if self.warm else self.done

    def decay(self, steps: int, enabled: bool) -> list[float]:
        """The learning rate's factor at each step of this policy iteration."""
        if not enabled:
            return [1.0] * steps
        share = self._last_share if self._seconds is not None else steps / self.length
        first = self.step - self.inner - self.begun
        warm_up = min(WARM_UP_STEPS, self.length / 10)
        return [
            (WARM_RATE if self.warm else 1)
            * min(1, (first + i + 1) / warm_up)
            * min(1, max(0, 1 - self.done - share * i / steps) / DECAY_SHARE)
            for i in range(steps)
        ]

    def tick(self) -> None:
        self.step += 1
        self.inner += 1

    def end_iteration(self) -> None:
        self._last_share, self.done = self.fraction - self.done, self.fraction
        self.iteration, self.inner = self.iteration + 1, 0

    def extend(self, factor: float, steps: int) -> None:
        self.length = steps * max(1, round(factor * (self.step - self.begun) / steps))
        self.begun, self.done, self.warm = self.step, 0.0, True

    def state(self) -> dict[str, Any]:
        return asdict(self)
