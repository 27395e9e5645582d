"""Which classes serve each `method`. Each is imported only when it is asked for."""

from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Solver


def solver_type(method: str) -> type[Solver]:
    if method == "grid":
        from hji_cli.solvers.grid import GridSolver

        return GridSolver
    from hji_cli.solvers.pinn.training import Training

    return Training


def solution_type(method: str) -> type[Solution]:
    if method == "grid":
        from hji_cli.solvers.grid import GridSolution

        return GridSolution
    from hji_cli.solvers.pinn.solution import NetworkSolution

    return NetworkSolution
