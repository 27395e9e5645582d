"""The tuned numbers of the grid. Lengths are in y, in which the domain spans [−1, 1]."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GridRecipe:
    # Refining. "Across" is the number of nodes across the domain along one axis.
    coarsest: tuple[int, ...] = (24, 24, 16, 10, 8)  # across, for one to five states
    finest: int = 2048  # across; fitting the spline costs its cube
    least_ratio: float = 1.25  # of one mesh's across to the last one's
    usual_ratio: float = 1.7  # the same, when several more meshes are affordable
    later_slack: float = 10.0  # times after 0 may miss the tolerance by this factor
    spread_weight: float = 10.0  # errors are relative to at most this many spreads of the value
    test_points: int = 16_384  # at which meshes are compared at t = 0; fewer beyond three states
    float64_above: float = 1e-5  # float32's rounding over the value's spread

    # Work, in nominal seconds of one core. It is counted, not timed, so that runs repeat.
    work: float = 20.0  # at effort 1
    overrun: float = 1.5  # a mesh is abandoned if it would take the work past this many budgets
    first_overrun: float = 3.0  # the same, for the meshes without which there is no estimate
    patience: float = 4.0  # budgets' worth of processor time, after which any mesh is abandoned
    grace: float = 2.0  # the first meshes may take this much work even after the deadline
    most_evaluations: float = 3e6  # of the scheme, on any one mesh
    # What an evaluation of the scheme costs: the overhead in microseconds, and nanoseconds a node.
    weno_cost: tuple[float, float] = (120.0, 8.0)  # for each axis without noise
    upwind_cost: tuple[float, float] = (80.0, 4.0)  # for each axis with noise, twice for a pair
    table_cost: tuple[float, float] = (80.0, 6.0)  # for a tabulated Hamiltonian
    formula_cost: tuple[float, float] = (150.0, 20.0)  # for each state, with a closed-form minimax
    search_cost: tuple[float, float] = (5000.0, 2000.0)  # for a numerical minimax
    setup_cost: int = 40  # evaluations that it takes to lay out a mesh and fit its spline
    slab: int = 120_000  # nodes at a time on a CPU, so that the work stays in its cache

    # Nodes at the model's features.
    grading: float = 6.0  # near a feature, the spacing is this times the distance, over across
    most_crowding: tuple[float, ...] = (1e5, 400.0, 16.0, 4.0, 2.0)  # for one to five states
    most_places: int = 4  # at which one axis is crowded; more suggest a curved feature
    resolving_nodes: float = 2.5  # across a feature, below which it is reported as unresolved

    # Time.
    cfl: float = 0.95  # share of the longest stable step that is taken
    time_grading: float = 4.0  # as `grading`, for steps near a feature or an initial layer
    implicit_steps: float = 4.0  # fewest over the horizon, over across
    implicit_gain: float = 2.0  # they are second order, so they must save this factor of work
    kept_values: int = 10_000_000  # over all snapshots: 40 MB in a checkpoint
    snapshots: tuple[int, int] = (8, 128)  # fewest and most intervals between them
    traced_nodes: int = 512  # whose values are recorded at every step
    windows: int = 24  # with no end: checks for a steady state in each settling time
    longest_settling: float = 64.0  # with no end: settling times after which marching stops
    stalled: float = 0.97  # a change that keeps this share over a doubling of time will not end

    # The margin.
    paths: int = 2048  # optimal paths that size it; fewer beyond three states
    thinnest: float = 0.25  # where no path leaves: room for the stencils
    room: float = 1.3  # its width over the paths' farthest excursion
    margin_rounds: int = 8  # of widening, after which the paths are taken to explode
    most_folds: float = 7.0  # factors of e by which it approaches a limit of the states
    longest_tail: float = 0.1  # with no end: share of the value that may come after the paths
    weakest_noise: float = 5e-4  # ½σ² over the speed, below which kinks outrun any mesh
    plans: int = 4096  # open-loop plans that look for a better payoff beyond it
    scanned: int = 131_072  # states beyond it at which the costs are searched for wells to aim at
    well_width: float = 0.4  # a well is a dip below the cubic through points this far apart
    plan_gain: float = 0.1  # share of the value's spread by which a plan must win
