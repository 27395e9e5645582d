"""The tuned numbers of the error estimate, the verdict and the safety report.

Seconds are nominal: operations are counted and priced for one ordinary core. No clock is read, so
a seed repeats its result.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class AnalysisRecipe:
    # The error estimate
    estimate_seconds: float = 3.6  # for all of it
    fewest_starts: int = 24  # at t = 0, whatever they cost
    most_starts: int = 4096
    integral_paths: int = 4  # from each start, for the residual's integral
    integral_steps: int = 48  # along each, unless the game's time scales need more
    play_steps: int = 128  # the same, for simulated play
    steps_per_time_scale: int = 32  # in play with costs and no noise, for a bias of about 1e-4
    candidates: int = 12  # states at which the residual is taken, for each start that is chosen
    most_steps: int = 4096  # however stiff the game is
    probes: int = 4  # directions of Hutchinson's estimator of the second-order term
    deviations: int = 2  # tried by each player from each start, where play is the only evidence
    longest_deviation: float = 0.6  # as a share of the time left

    # The search for better open-loop plans
    plan_starts: int = 6  # four times as many, once a plan gains
    plan_steps: int = 8  # along a plan's path, during the search
    plan_rounds: int = 12  # of the evolution strategy that refines the best plans
    plan_reach: float = 12.0  # random plans end up to this many half-widths off the policy's path
    plan_elites: int = 8  # plans that are refined from each start
    plan_children: int = 16  # mutations of each, in a round
    plan_slack: float = 0.03  # of the horizon: the least time in which feedback corrects a path
    plan_paths: int = 32  # with noise, on which the best plan is tested

    # After a trial
    trial_seconds: float = 2.0  # for a first look at its error
    enough_error: float = 3e-4  # relative L2 at t = 0, at which a good run stops there
    enough_spread: float = 1e-3  # the same, as a share of the value's spread

    # The verdict
    rough_error: float = 1e-2  # relative L2 at t = 0, above which a run is not good
    bad_error: float = 3e-2  # above which it is bad; at a later time, rough
    bad_tube_error: float = 0.1  # in its place, for a tube whose controller is found safe
    rough_spread: float = 0.03  # of the value's largest spread at any time: no good run errs more
    rough_own_spread: float = 0.1  # the same, of its spread at t = 0
    rough_later_spread: float = 0.15  # and of that at a later time, which fewer starts measure
    negligible_spread: float = 1e-4  # of the largest spread: an error that counts at no time
    bad_lost: float = 0.01  # the share of paths that may blow up
    bad_leaving: float = 0.1  # the share that leave the trained region, if it is to be blamed
    leaving_residual: float = 2.0  # for that, |R| there must be this many times |R| inside
    leaving_error: float = 3e-3  # and the error over rough_error; over this if most paths leave
    stiffness: float = 10.0  # a rate times the horizon, from which on it is blamed for an error
    rough_false_rate: float = 1e-2  # of a tube without noise
    bad_false_rate: float = 5e-2
    least_certified: float = 0.5  # of the starts that a good tube without noise calls winning

    # The safety report
    safety_seconds: float = 15.0  # spent on keeping as much of the domain as possible
    safety_limit: float = 60.0  # the most seconds spent; if they are too few, the risk is raised
    safety_steps: int = 200  # control periods in the horizon; down to half if they cost too much
    most_failures: float = 100.0  # the sample is never larger than this over the risk
    settled_growth: float = 0.05  # of a tube's growth, in the last quarter of its horizon

    # refine and exploit
    refine_seconds: float = 18.0  # shared by all points
    exploit_seconds: float = 4.0  # for simulating each best response
    response_iterations: int = 30  # of the training of each best response
    response_steps: int = 100
    response_batch: int = 256

    def sized(self, effort: float = 1.0, seconds: float | None = None) -> AnalysisRecipe:
        """For a run of that `effort`, whose assessment may take about `seconds` at most."""
        sized = replace(self, safety_seconds=self.safety_seconds * min(1.0, effort))
        if seconds is None:
            return sized
        estimate = min(self.estimate_seconds, seconds / 2)
        return replace(
            sized,
            estimate_seconds=estimate,
            most_steps=min(self.most_steps, max(256, int(400 * estimate))),
            safety_seconds=min(sized.safety_seconds, seconds - estimate),
            safety_limit=min(self.safety_limit, seconds - estimate),
        )


DEFAULT_RECIPE = AnalysisRecipe()
