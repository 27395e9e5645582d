"""The run's clock, and when to stop."""

import math
import time


class Budget:
    """`deadline` is in seconds on the run's own clock, which starts at `spent`."""

    def __init__(self, deadline: float | None = None, spent: float = 0.0):
        self.deadline, self._origin = deadline, time.monotonic() - spent

    @property
    def seconds(self) -> float:
        """The run's wall time so far."""
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        """Seconds until the deadline; infinite without one."""
        return math.inf if self.deadline is None else max(self.deadline - self.seconds, 0.0)
