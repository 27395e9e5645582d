"""The network's tuned numbers for exits, games with no end, and thin layers in time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KindsRecipe:
    # Layers in time
    stiff: float = 25.0  # a game is stiff if its fastest rate times T is more than this
    rough_layer: float = 0.01  # of the horizon: how long before T a rough g is taken as smoothed
    layer_draws: int = 32  # of the noise, over which g is averaged for that
    early_share: float = 0.3  # of the paths start at t = 0, if there is a layer
    layer_share: float = 0.4  # and so many at a time to go that is uniform in its logarithm
    layer_weight: float = 0.5  # with a rough g, a residual counts as this power of the time to go
    rough_knee: float = 3.0  # as `pinn.knee`, with a rough g

    # Short paths
    stride: float = 0.7  # the longest step, in the fastest time scale of the closed loop
    carried_share: float = 0.5  # of a stiff game's late starts are carried there from t = 0
    carry_steps: int = 12  # in which that is done

    # No end
    shortest: float = 0.03  # of the settling time: the shortest path
    longest_to_exit: float = 0.3  # and the longest without noise, if there is an exit
    anchor_share: float = 0.2  # of the paths run until they settle, if nothing else fixes v's level
    return_time_share: float = 0.03  # of the settling time stands for T in `pinn.return_time`
    last_span: float = 0.3
    last_trace: float = 0.05
    longest_discounted: float = 3.0
    value_time: float = 0.2  # of the settling time: v is about the cost of this long

    # Prizes
    prize_scouts: float = 0.4  # as `pinn.scout_share`, in a game that has prizes
    prize_starts: float = 0.3  # of its paths start on the way to one

    # Side conditions
    smooth_gap_time: float = 0.1  # as `pinn.gap_time`, with noise in every direction
    exit_weight: float = 8.0  # a gap to the exit cost counts as a residual over T divided by this
