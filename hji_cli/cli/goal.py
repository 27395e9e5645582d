"""When a run is to end. It is checkpointed, so that a resumed run ends as the first would have."""

from dataclasses import dataclass, replace
from typing import Any

from hji_cli.cli.train_config import TrainKeys


@dataclass
class Goal:
    deadline: float | None  # on the run's own clock
    target_error: float | None
    max_rounds: int
    rounds: int = 1  # schedules begun towards the target
    extend: float | None = None  # a further schedule to begin now
    schedule_ended: bool = False

    @classmethod
    def of(cls, keys: TrainKeys) -> "Goal":
        return cls(keys.max_seconds, keys.target_error, keys.max_rounds)

    def revised(self, further: dict[str, Any], now: float) -> "Goal":
        """With the train.* keys given beside resume=, at `now` on the run's clock."""
        if not further:
            return self
        if self.schedule_ended:  # the limits that it has met do not bind its further training
            goal = replace(Goal.of(TrainKeys()), schedule_ended=True, extend=further.get("extend"))
        else:  # no extension, so that a command repeated after a kill adds no second one
            goal = replace(self)
        goal.target_error = further.get("target_error", goal.target_error)
        goal.max_rounds = further.get("max_rounds", goal.max_rounds)
        if "max_seconds" in further:
            goal.deadline = further["max_seconds"] and now + further["max_seconds"]
            if self.schedule_ended and goal.deadline and not goal.target_error:
                goal.extend = goal.extend or 1.0
        return goal
