"""Check a game before it is solved, so that the solvers can take it on trust."""

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.games.check_names import check_names
from hji_cli.games.check_values import MethodCheck
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import ARGUMENTS, Game, check_declaration, defines
from hji_cli.problem.minimax.payoff import row_sums
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.model import Model


def check_game(game: Game) -> list[str]:
    """Notes on the game, or an InputError that names the method at fault and the remedy."""
    check_declaration(game)  # again, as the constructor may have overwritten a part of it
    check_names(game)
    model, notes = Model(game, "cpu", torch.float64), []
    with torch.no_grad():
        for method in ARGUMENTS:
            if defines(game, method):
                notes += MethodCheck(model, method).run()
        equation = Equation(game, "cpu", torch.float64)
        if defines(game, "minimax"):
            _check_closed_form(equation)
        return [f"minimax: {equation.minimax_report}", *notes]


def _check_closed_form(equation: Equation) -> None:
    """It must stay in the sets, give L the same value as ours, and leave no better reply."""
    payoff, plan = equation.automatic.payoff, equation.automatic.plan
    probes = Prober(payoff).points()[:128]
    t, x, p = probes.t, probes.x, probes.p
    a, b = equation.policy(t, x, p)

    def refuse(wrong: Tensor, fault: str) -> None:
        for row in wrong.nonzero().flatten().tolist():
            raise InputError(
                f"minimax {fault} at {equation.describe(t[row], x[row])}: correct it, or delete "
                "it and the minimax is found for you"
            )

    def payoff_of(a: Tensor, b: Tensor) -> Tensor:
        return equation.running_cost(t, x, a, b) + row_sums(p * equation.drift(t, x, a, b))

    refuse(~equation.game.control.contains(a, 1e-3), "gives an a outside the control's set")
    refuse(~equation.game.disturbance.contains(b, 1e-3), "gives a b outside the disturbance's set")
    found = plan.solve(probes)
    our_a, our_b = payoff.actions(probes.moved(found.moves).z)
    allowed = (1e-2 if plan.is_numerical else 1e-3) * found.scale + 1e-10 * found.value.abs()
    sign, value = payoff.sign(0), payoff_of(a, b)
    # Each player is held to the other's action where it moves second, else to our value of L.
    if payoff.control_first:
        refuse(sign * (payoff_of(a, our_b) - value) > allowed, "gives a b that is not optimal")
        refuse(sign * (value - found.value) > allowed, "gives an a that is not optimal")
    else:
        refuse(sign * (value - payoff_of(our_a, b)) > allowed, "gives an a that is not optimal")
        refuse(sign * (found.value - value) > allowed, "gives a b that is not optimal")
    if not plan.is_numerical:  # ours is exact, so nothing can beat it either
        refuse((value - found.value).abs() > allowed, "gives actions that are not optimal")
