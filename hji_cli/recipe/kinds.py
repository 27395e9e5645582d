"""The network's tuned numbers for thin layers in time, far prizes, exits and games with no end."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KindsRecipe:
    # A layer in time at T
    stiff: float = 25.0  # a game is stiff if its fastest rate times T is more than this
    rough_layer: float = 0.01  # of the horizon: how long before T a rough g is taken as smoothed
    narrow: float = 0.05  # of the domain's width: a feature of g that is narrower thins the layer
    layer_draws: int = 32  # of the noise, over which a rough g is averaged
    layer_late_share: float = 0.7  # as `pinn.late_share`, if there is a layer
    layer_share: float = 0.4  # of the paths start at a time to go that is uniform in its logarithm
    layer_weight: float = 0.5  # with a rough g, a residual counts as this power of the time to go

    # Short paths
    stride: float = 0.7  # the longest step, in the fastest time scale of the closed loop
    carried_share: float = 0.5  # of the short paths that start late are carried there from t = 0
    carry_steps: int = 16  # in which that is done

    # No end; times are shares of the settling time
    shortest: float = 0.02  # the shortest path, over the longest
    longest_discounted: float = 2.0  # the longest path with a discount; it is 1 without
    longest_to_exit: float = 0.35  # and without noise, if there is an exit
    exit_span: tuple[float, float] = (0.1, 0.05)  # the part of it that is kept: first, last
    full_share: float = 0.2  # of the paths run for the whole settling time
    tube_return_time: float = 0.03  # in a tube, this stands for the horizon in `returns.*.time`
    exit_return_time: float = 0.2  # the same, with an exit
    value_time: float = 0.2  # v is about the cost of this long

    # Prizes
    prize_scouts: float = 0.4  # as `pinn.scout_share`, in a game that has prizes
    prize_starts: float = 0.3  # of its paths start on the way to one

    # Side conditions
    pin_rate: float = 8.0  # a gap to a known value counts over T divided by this
    noisy_exit_rate: float = 40.0  # the same at an exit with noise, where residuals are large
    smooth_gap_time: float = 0.1  # as `pinn.gap_time`, with enough noise in every direction
