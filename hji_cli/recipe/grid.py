"""The tuned numbers of the grid."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GridRecipe:
    pass
