"""The tuned numbers of the network's training. docs/method.md explains each idea.

Lengths in space are in half-widths of the domain. A pair of shares names a part of the schedule.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PinnRecipe:
    # A run's length, in nominal seconds of two cores
    seconds_by_states: tuple[tuple[int, float], ...] = (  # (up to so many states, seconds)
        (4, 100.0),
        (6, 140.0),
        (16, 180.0),
        (10**9, 360.0),
    )
    smooth_seconds: float = 85.0  # under strong noise
    factored_seconds: float = 210.0  # the most for a network of blocks
    long_seconds: float = 40.0  # a run this long compiles its step; twice this widens its network
    many_steps: int = 40_000  # a run counted in steps widens its network from here on
    steps: int = 200  # in a long run's policy iteration
    pool_floats: float = 6e7  # the most that a pool holds, unless its size is given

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

    # Without noise: λ-returns
    return_time: float = 0.1  # τ in R + (G − v)/τ, over the horizon
    avoid_time: float = 0.25  # the same in an avoid tube
    reach_time: float = 0.08  # and in other tubes
    trace_decay: float = 0.9  # λ, but in a tube
    trace_time: float = 1.7  # how far ahead a tube's return reaches, dt/(1 − λ), over τ
    return_steps: tuple[int, int] = (28, 44)  # as `path_steps`
    steps_per_radian: float = 14.0  # at least, along a tube's path that the drift bends
    return_knee: float = 1.0  # as `knee`, in mean residuals
    return_late_share: float = 0.5  # as `late_share`
    return_seconds: tuple[float, float] = (100.0, 220.0)  # without noise: up to 16 states, and more
    # The network's width and depth: in a short run, and in a long one.
    return_sizes: tuple[tuple[int, int], tuple[int, int]] = ((64, 4), (72, 5))
    avoid_restarts: float = 12.0  # as `restarts`, in an avoid tube
    reach_restarts: float = 1.0  # in other tubes, where a path may move away and come back
    kicks: float = 1.5  # how often in a horizon a path is pushed aside
    kick_size: float = 0.15  # the largest push in each state; the least is a tenth of it
    focus: float = 0.4  # of the starts are chosen where v is near zero and off its bound
    overshoot: float = 0.2  # the weight of passing a tube's upper bound, where it is the value
    caution: float = 1.5  # late and near zero, flattering the control weighs this much more
    look_ahead: tuple[float, ...] = (0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.7, 1.0)  # of the time left
    straight: float = 1.0  # a drift that turns by fewer radians in the horizon is looked along
