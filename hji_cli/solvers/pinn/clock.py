"""How far a training has come, in work or in seconds, and the learning rate that follows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

WARM_UP_STEPS = 100
DECAY_SHARE = 0.7  # of the schedule, over which the rate falls linearly to zero
WARM_RATE = 0.3  # trained weights take smaller steps
LARGEST_SHARE = 1 / 8  # of a schedule whose length is left to us, for one policy iteration


@dataclass
class Clock:
    budget: float  # the work in the present schedule: nominal seconds, or iterations if `counted`
    counted: bool
    steps: int  # in each policy iteration
    warm: bool = False  # whether the schedule began from trained weights
    begun: int = 0  # the step at which it began
    step: int = 0
    iteration: int = 0
    inner: int = 0  # steps into this policy iteration
    done: float = 0.0  # the share of the schedule that was behind when this iteration began

    def __post_init__(self) -> None:
        self.start(None)

    def start(self, seconds: float | None) -> None:
        """From now on, fit what is left into `seconds`, and use them all unless `counted`."""
        self._seconds, self._started, self._from = seconds, time.monotonic(), self.done
        self._share = self._last_share = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent here is lost to the run, but does not count as progress."""
        before = time.monotonic()
        yield
        if self._seconds is not None:
            lost = time.monotonic() - before
            self._started, self._seconds = self._started + lost, self._seconds - lost

    @property
    def timed(self) -> bool:
        return self._seconds is not None

    @property
    def fraction(self) -> float:
        by_work = self.done + self._share * (self.inner / self.steps)
        if self._seconds is None:
            return min(1.0, by_work)
        spent = (time.monotonic() - self._started) / self._seconds if self._seconds > 0 else 1
        return min(1.0, max(by_work, self._from + (1 - self._from) * spent))

    @property
    def finished(self) -> bool:
        return self.done >= 1 - 1e-9

    @property
    def iteration_is_over(self) -> bool:
        return self.inner == self.steps or (self.timed and self.fraction >= 1)

    @property
    def maturity(self) -> float:
        """From 0 for untrained weights to 1 at the end of a schedule."""
        return 0.5 + self.done / 2 if self.warm else self.done

    def begin_iteration(self, nominal_seconds: float) -> None:
        if self.counted:
            share = 1 / self.budget
        else:
            share = 0.0 if self.timed else min(LARGEST_SHARE, nominal_seconds / self.budget)
        self._share = share if self.done + 1.5 * share < 1 else 1 - self.done

    def decay(self) -> list[float]:
        """The learning rate's factor at each step of this policy iteration."""
        share = max(self._share, self._last_share if self.timed else 0) / self.steps
        first, peak = self.step - self.inner - self.begun, WARM_RATE if self.warm else 1
        factors = []
        for i in range(self.steps):
            done = self.done + share * i
            warm_up = max((first + i + 1) / WARM_UP_STEPS, 10 * done)
            factors.append(peak * min(1, warm_up) * min(1, max(0, 1 - done) / DECAY_SHARE))
        return factors

    def tick(self) -> None:
        self.step += 1
        self.inner += 1

    def end_iteration(self) -> None:
        fraction = self.fraction
        self._last_share, self.done = fraction - self.done, fraction
        self.iteration, self.inner = self.iteration + 1, 0

    def extend(self, factor: float) -> None:
        self.budget = max(1, round(factor * self.budget)) if self.counted else factor * self.budget
        self.begun, self.done, self.warm = self.step, 0.0, True

    def state(self) -> dict[str, Any]:
        return asdict(self)
