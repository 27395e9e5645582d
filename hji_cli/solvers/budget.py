"""The run's clock, and when to stop."""

import math
import time
from dataclasses import InitVar, asdict, dataclass
from typing import Any

MAX_ROUNDS = 6
FIRST_ROUND = 1 / 8  # of the usual effort, when rounds are added until a target is met
GROWTH = 2.0  # of each of those rounds over the last
SHORTEST_ROUND = 2.0  # seconds


@dataclass
class Budget:
    """`deadline` is in seconds on the run's own clock, which starts at `spent`.

    It is checkpointed, so that a resumed run ends as the first would have.
    """

    deadline: float | None = None
    spent: InitVar[float] = 0.0
    target_error: float | None = None
    max_rounds: int = MAX_ROUNDS
    rounds: int = 1  # schedules begun towards the target
    extension: float | None = None  # the length of a schedule that is yet to begin, over the last's
    schedule_ended: bool = False

    def __post_init__(self, spent: float) -> None:
        self._origin = time.monotonic() - spent

    @property
    def seconds(self) -> float:
        """The run's wall time so far, over all the calls that have worked on it."""
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        """Seconds until the deadline; infinite without one."""
        return math.inf if self.deadline is None else max(self.deadline - self.seconds, 0.0)

    def revise(self, limits: dict[str, Any]) -> None:
        """Take any of deadline, target_error, max_rounds and extend."""
        if self.schedule_ended:  # the limits that it has met do not bind its further training
            self.deadline, self.target_error = None, None
            self.rounds, self.max_rounds = 1, MAX_ROUNDS
            only_time = limits.get("deadline") and not limits.get("target_error")
            self.extension = limits.get("extend") or (1.0 if only_time else None)
        # Else `extend` adds nothing, so that a command repeated after a kill extends only once.
        for name in limits.keys() - {"extend"}:
            setattr(self, name, limits[name])

    def add_round(self, error: float, last_round_seconds: float) -> bool:
        """Ask for a further schedule if `error` misses the target and the limits allow one."""
        wanted = self.target_error is not None and error > self.target_error
        has_time = self.left >= max(SHORTEST_ROUND, last_round_seconds / 2)
        if wanted and has_time and self.rounds < self.max_rounds:
            self.extension, self.rounds = GROWTH, self.rounds + 1
        return self.extension is not None

    def state(self) -> dict[str, Any]:
        return asdict(self)
