"""The run's clock, and when to stop."""

import math
import time
from dataclasses import InitVar, dataclass
from typing import Any

MAX_ROUNDS = 6
FIRST_ROUND = 1 / 8  # of the usual effort, when rounds are added until a target is met
GROWTH = 2.0  # of each of those rounds over the last
SHORTEST_ROUND = 2.0  # seconds
ASSESSING_SHARE = 0.2  # the most of `max_seconds` that is kept back for the closing assessment
LEAST_ASSESSING = 2.0  # seconds; one that is shorter could not be trusted
# A checkpoint's `budget`.
STORED = (
    "deadline",
    "assessing",
    "target_error",
    "max_rounds",
    "rounds",
    "extension",
    "schedule_ended",
)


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
    assessing: float | None = None  # the nominal seconds that an assessment may take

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

    def revise(self, limits: dict[str, Any], now: float, usual_assessing: float) -> None:
        """Take any of max_seconds, which count from `now`, target_error, max_rounds and extend."""
        seconds, target = limits.get("max_seconds"), limits.get("target_error")
        if self.schedule_ended and limits.keys() != {"max_rounds"}:
            # The limits that it has met do not bind its further training.
            self.deadline = self.assessing = self.target_error = None
            self.rounds, self.max_rounds = 1, MAX_ROUNDS
            # Only here, so that a command repeated after a kill extends just once.
            self.extension = limits.get("extend") or (1.0 if seconds and not target else None)
        self.target_error = limits.get("target_error", self.target_error)
        self.max_rounds = limits.get("max_rounds", self.max_rounds)
        if "max_seconds" in limits:
            self.assessing = seconds and max(ASSESSING_SHARE * seconds, LEAST_ASSESSING)
            kept_back = min(usual_assessing, ASSESSING_SHARE * (seconds or 0))
            self.deadline = seconds and now + seconds - kept_back

    def add_round(self, error: float, last_round_seconds: float) -> bool:
        """Ask for a further schedule if `error` misses the target and the limits allow one."""
        wanted = self.target_error is not None and error > self.target_error
        has_time = self.left >= max(SHORTEST_ROUND, last_round_seconds / 2)
        if wanted and has_time and self.rounds < self.max_rounds:
            self.extension, self.rounds = GROWTH, self.rounds + 1
        return self.extension is not None

    @property
    def remedy(self) -> str:
        """For a target that was not met: the limit that stood in its way, if one did."""
        if self.rounds >= self.max_rounds:
            return "; raise `max_rounds` to go on"
        return "; raise `max_seconds` to go on" if self.deadline else ""

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED}
