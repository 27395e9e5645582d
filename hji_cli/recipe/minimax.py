"""The tuned numbers of the automatic minimax and the probing of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MinimaxRecipe:
    # Paths leave the domain, so probes go this many times as far from its centre.
    reach: float = 3.0
    # Lines along which each method is scanned for irregularities; fewer beyond 20 states.
    scan_lines: int = 256
    # A feature is narrow below this share of the domain's width, or of the horizon.
    narrow: float = 0.03
    # The least jump that is reported, as a share of the method's range.
    least_jump: float = 1e-3
    # The same for a narrow feature's height, and for a kink's change of slope over a half width.
    least_feature: float = 1e-2
