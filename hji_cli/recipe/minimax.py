"""The tuned numbers of the automatic minimax and the probing of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MinimaxRecipe:
    pass
