"""The tuned numbers of the network's training. docs/method.md explains each idea.

Lengths in space are in half-widths of the domain. A pair of shares names a part of the schedule.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PinnRecipe:
    # A run's length, in nominal seconds of two cores
    seconds_by_states: tuple[tuple[int, float], ...] = (  # (up to so many states, seconds)
        (6, 85.0),
        (16, 120.0),
        (10**9, 360.0),
    )
    return_seconds: tuple[float, float] = (75.0, 95.0)  # without noise: up to 16 states, and more
    smooth_seconds: float = 75.0  # under strong noise
    factored_seconds: float = 100.0  # the most for a network of blocks
    trial_share: float = 0.1  # of a default run is a trial, after which it may stop
    long_seconds: float = 35.0  # a run this long compiles its step; twice this widens its network
    many_steps: int = 40_000  # a run counted in steps widens its network from here on
    steps: int = 200  # in a long run's policy iteration
    pool_floats: float = 6e7  # the most that a pool holds, unless its size is given
    # Without noise, the network's width and depth: in a short run, and in a long one.
    return_sizes: tuple[tuple[int, int], tuple[int, int]] = ((64, 4), (80, 4))

    # The optimiser
    learning_rate: float = 1e-2  # the peak
    rate_times_width: float = 0.5  # a wide network's peak is this over its width
    warm_up_steps: int = 100  # over which the learning rate rises to its peak
    decay_share: float = 0.7  # of the schedule, over which the rate falls linearly to zero
    warm_start_rate: float = 0.3  # the peak rate for trained weights, over the usual one
    refresh_every: int = 40  # steps between updates of SOAP's eigenbases
    knee: float = 3.0  # where the robust loss turns from square to linear, in median residuals

    # Where paths start
    padding: float = 1.1  # starts lie in the domain enlarged by this
    late_share: float = 0.25  # of the paths start after t = 0, as paths bunch up with time
    centre_share: float = 0.25  # in many dimensions, of the starts are drawn towards the centre
    slice_share: float = 0.3  # of the starts lie on declared slices; a third of it if d ≤ 3

    # How paths run
    path_steps: tuple[int, int] = (16, 64)  # while they explore, and once they are faithful
    polish: tuple[float, float] = (0.6, 0.9)  # paths turn from exploring to faithful
    wander: float = 0.4  # the most that exploration noise moves a path over the horizon
    restarts: float = 7.0  # in a noisy tube, how often in a horizon a path on a bound restarts
    farthest: float = 50.0  # no path goes further from the centre
    scout_share: float = 0.15  # of the paths open with a random plan, to find better strategies
    scout_until: float = 0.4  # the share of the schedule after which none does

    # Noise
    viscosity: tuple[float, float] = (
        0.08,
        0.004,
    )  # the least noise in training: first, last
    smoothing_noise: float = 0.5  # with this much in every direction, no thin layers form
    correction_share: float = 0.75  # Hutchinson noise above this share of the residual is taken out
    correction_probes: int = 16  # the directions with which that is done

    # Pseudo-time
    relaxed: tuple[float, float] = (0.3, 0.7)  # the pseudo-time step grows without bound
    pseudo_steps: tuple[float, float] = (5.0, 50.0)  # the fewest and most in a horizon, before that
    steps_per_folding: float = 2.5  # pseudo-time steps while paths part by a factor e

    # Side conditions
    pinned_every: int = 8  # one point in this many carries a soft terminal or exit condition
    gap_time: float = 0.007  # of the horizon: a noisy tube's gap to its bound counts over this
