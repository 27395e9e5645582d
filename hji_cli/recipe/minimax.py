"""The tuned numbers of the automatic minimax and the probing of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MinimaxRecipe:
    # Paths leave the domain, so probes go this many times as far from its centre.
    reach: float = 3.0
    # The most points at which a plan for the minimax must hold.
    probes: int = 1024
    # Never assume that a curvature is constant, or zero, where it can be measured at each point.
    cautious: bool = False
    # The numerical search's worst shortfall on the probes, over what the actions can gain.
    search_tolerance: float = 2e-4
    # A set is searched in a window if it is this many times as wide as its optima need.
    generous: float = 8.0
    # How many times as wide the next window is, for optima on the edge of one.
    widening: float = 8.0
    # An unbounded action that sets the noise is in doubt beyond this many times its usual size.
    boldest: float = 20.0
    # With no end, paths count as settled after this many of the game's own time scales.
    settling: float = 5.0
    # Lines along which each method is scanned for irregularities; fewer beyond 20 states.
    scan_lines: int = 256
    # A feature is narrow below this share of the domain's width, or of the horizon.
    narrow: float = 0.03
    # The least jump that is reported, as a share of the method's range.
    least_jump: float = 1e-3
    # The same for a narrow feature's height, and for a kink's change of slope over a half width.
    least_feature: float = 1e-2
    # An optimum may lie this many times as far as the best trial step; a window allows for that.
    window_margin: float = 2.5
    # The most narrow wells that get candidates of their own in the numerical search.
    most_wells: int = 16
    # In a game's structure: the most states that all blocks share.
    most_hubs: int = 4
    # The most states of one block, hubs aside. With more, the game counts as dense.
    largest_block: int = 13
    # The most states of one agent of a swarm.
    largest_agent: int = 8
    # A swarm with more pairs than this gets a block for each agent alone.
    most_pairs: int = 500
    # Windows of neighbours grow until they have this many states.
    neighbourhood: int = 5
