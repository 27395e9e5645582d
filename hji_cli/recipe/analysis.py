"""The tuned numbers of the error estimate, the verdict and the safety report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnalysisRecipe:
    pass
