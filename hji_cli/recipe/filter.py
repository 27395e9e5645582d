"""The safety filter's tuned numbers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FilterRecipe:
    approach: float = 4.0  # the barrier's rate, over the pace at which play moves the value
    sinking: float = 0.6  # of the margin; below it the value's gradient is no longer trusted
    foresight: float = 2.0  # how far the filter then looks ahead, in units of 1 / the rate
    escape_loss: float = 0.2  # of the margin: the most that the action it finds there may lose
    escapes: int = 24  # the most actions that it then tries, beside the optimal one
    probes: int = 1024  # points at which the drift's form and the value's pace are measured
    trial_paths: int = 256  # on which a hostile nominal controller is played against the filter
    trial_horizons: int = 3  # for which they last, if the tube has stopped growing
    safety_factor: float = 3.0  # on the most that those paths fall short of the margin
    multipliers: int = 32  # Lagrange multipliers tried at once
    refinements: int = 2  # of the bracket round the right multiplier, each by that factor
    candidates: int = 128  # actions tried at once where the barrier is not linear
    rounds: int = 6  # of that search, each over a third of the last one's range
    replies: int = 12  # disturbances tried against an action, where the two are coupled
