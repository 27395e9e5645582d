"""The tuned numbers of the network's training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PinnRecipe:
    pass
