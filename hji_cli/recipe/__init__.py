"""Every tuned number of a run. It is recorded with the run, and `recipe.*` keys override it."""

from dataclasses import dataclass, field

from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.recipe.filter import FilterRecipe
from hji_cli.recipe.grid import GridRecipe
from hji_cli.recipe.kinds import KindsRecipe
from hji_cli.recipe.minimax import MinimaxRecipe
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.recipe.returns import ReturnsRecipe


@dataclass(frozen=True)
class Recipe:
    minimax: MinimaxRecipe = field(default_factory=MinimaxRecipe)
    pinn: PinnRecipe = field(default_factory=PinnRecipe)
    returns: ReturnsRecipe = field(default_factory=ReturnsRecipe)
    kinds: KindsRecipe = field(default_factory=KindsRecipe)
    grid: GridRecipe = field(default_factory=GridRecipe)
    analysis: AnalysisRecipe = field(default_factory=AnalysisRecipe)
    filter: FilterRecipe = field(default_factory=FilterRecipe)
