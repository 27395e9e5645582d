"""The equation solved by high-order finite differences, for games of up to five states."""

from hji_cli.solvers.grid.limits import check_grid
from hji_cli.solvers.grid.solution import GridSolution
from hji_cli.solvers.grid.solver import GridSolver, solve_grid

__all__ = ["GridSolution", "GridSolver", "check_grid", "solve_grid"]
