"""Check a game before it is solved, so that the solvers can take it on trust."""

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.games.check_names import check_names
from hji_cli.games.check_values import MethodCheck
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import ARGUMENTS, Game, arguments_of, check_declaration, defines
from hji_cli.problem.minimax.hamiltonian import row_sums
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.model import Model
from hji_cli.problem.support import drift_and_noise
from hji_cli.problem.switches import switching_points


def check_game(game: Game) -> list[str]:
    """Notes on the game, or an InputError that names the method at fault and the remedy."""
    check_declaration(game)  # again, as the constructor may have overwritten a part of it
    model = Model(game, "cpu", torch.float64)
    checks = [MethodCheck(model, method) for method in check_names(game, model.stated)]
    with torch.no_grad():
        for check in checks:
            check.run()
        equation = Equation(game, "cpu", torch.float64)
        if defines(game, "minimax"):
            _check_closed_form(equation)
        if equation.objective.has_exit:
            _check_exit(equation)
        if equation.endless:
            _check_endless(equation)
        notes = [note for check in checks for note in check.notes(equation.support)]
        notes += [
            f"{method} is taken for a helper of the game's own methods, and has no other effect"
            for method in ARGUMENTS
            if defines(game, method) and method not in model.stated
        ]
        return [f"minimax: {equation.minimax_report}", *notes]


def _check_closed_form(equation: Equation) -> None:
    """It must stay in the sets, give L the same value as ours, and leave no better reply."""
    if equation.controls_noise != ("h" in arguments_of(equation.game, "minimax")):
        raise InputError(
            "minimax takes D²v if and only if the actions set the noise: write "
            f"`def minimax(self, t, x, p{', hessian' * equation.controls_noise})`"
        )
    automatic, d = equation.automatic, equation.d
    hamiltonian, plan = automatic.hamiltonian, automatic.plan
    probes = Prober(hamiltonian).points()[:128]
    t, x, p = probes.t, probes.x, probes.p
    hessian = p[:, d:].view(-1, d, d) if equation.controls_noise else None
    a, b = equation.policy(t, x, p[:, :d], hessian)

    def refuse(wrong: Tensor, fault: str) -> None:
        for row in wrong.nonzero().flatten().tolist():
            raise InputError(
                f"minimax {fault} at {equation.describe(t[row], x[row])}: correct it, or delete "
                "it and the minimax is found for you"
            )

    def value_of(a: Tensor, b: Tensor) -> Tensor:
        f, c = hamiltonian.terms(t, x, a, b)
        return hamiltonian.sign_of_control * (c + row_sums(p * f))

    refuse(~equation.game.control.contains(a, 1e-3), "gives an a outside the control's set")
    refuse(~equation.game.disturbance.contains(b, 1e-3), "gives a b outside the disturbance's set")
    our_a, our_b = automatic.actions(t, x, p)
    theirs, ours = value_of(a, b), value_of(our_a, our_b)
    allowed = (1e-2 if plan.is_numerical else 1e-3) * plan.solve(probes).scale + 1e-10 * ours.abs()
    # Each player is held to the other's action where it moves second, else to our value of L.
    if hamiltonian.control_first:
        refuse(value_of(a, our_b) - theirs > allowed, "gives a b that is not optimal")
        refuse(theirs - ours > allowed, "gives an a that is not optimal")
    else:
        refuse(theirs - value_of(our_a, b) > allowed, "gives an a that is not optimal")
        refuse(ours - theirs > allowed, "gives a b that is not optimal")
    if not plan.is_numerical:  # ours is exact, so nothing can beat it either
        refuse((theirs - ours).abs() > allowed, "gives actions that are not optimal")


def _check_exit(equation: Equation) -> None:
    """Some of the domain must be in play, and the exit must exist."""
    prober, level = Prober(equation.automatic.exact), equation.objective.exit_level
    points = prober.points()
    t, centre = points.t, equation.domain.centre
    shares = torch.rand(len(t), 1, generator=prober.generator).double()
    inner = centre.lerp(points.x, shares)
    # A small set is missed by random points, but not by those that seek out its middle.
    sought = switching_points(lambda x: level(t, x), inner, prober.generator)
    within = sought.clamp(equation.domain.lower, equation.domain.upper)
    if all((level(t, x) <= 0).all() for x in (points.x, inner, within)):
        raise InputError(
            "exit_set is negative all over the domain, so play never starts: it must be "
            "negative only where play stops"
        )
    far = centre.lerp(points.x, 1000**shares)
    levels = torch.cat([level(t, x) for x in (points.x, inner, sought, far)])
    if not (levels < 0).any():
        raise InputError(
            "exit_set is nowhere negative, so play never stops: give the set a size, as in "
            "x.norm(dim=1) - 0.05"
        )


def _check_endless(equation: Equation) -> None:
    """Nothing may depend on t, and the costs must be able to add up to something finite."""
    generator = torch.Generator().manual_seed(0)
    n = max(16, min(256, 2**16 // equation.d))
    x, (a, b) = equation.sample(n, generator), equation.random_actions(n, generator)
    t = equation.T * 10 ** (6 * torch.rand(n, generator=generator).double() - 3)
    timed = {each.method for each in equation.irregularities if each.variable == "t"}
    for method in equation.methods:
        now, later = (equation.outputs(method, time, x, a, b) for time in (0 * t, t))
        if method in timed or not torch.allclose(now, later, rtol=1e-9, atol=0, equal_nan=True):
            raise InputError(
                f"{method} depends on t, which a game with horizon=math.inf cannot: give a "
                "discount as discount=..., or make the time a state with drift 1"
            )
    if equation.kinds != ["horizon=math.inf"] or equation.is_tube or equation.irregularities:
        return
    t, remedy = 0 * t, "give it a discount, an exit_set or a finite horizon"

    def rates(x: Tensor) -> tuple[Tensor, Tensor]:
        """The drift under some actions, and the cost under the cheapest."""
        return equation.drift(t, x, a, b), equation.greedy(t, x, 0 * x)[1]

    f, cost = rates(x)
    far = rates(equation.domain.centre.lerp(x, 10.0))[1]
    if (cost == cost[0]).all() and (far == cost[0]).all() and cost[0] > 0:
        raise InputError(f"the game has no finite value, as its cost never stops: {remedy}")
    noise = drift_and_noise(equation, t, x, a, b)[1]
    if (noise != noise[0]).any() or not (far.median() > cost.median() > 0):
        return
    is_noisy = noise[0] > 0
    moved_f, moved_cost = rates(x.flip(0).where(is_noisy, x))
    if (cost >= 0).all() and ((moved_cost != cost).any() or (moved_f != f)[:, ~is_noisy].any()):
        raise InputError(
            "the game has no finite value, as its noise keeps the running cost above zero for "
            f"ever: {remedy}"
        )
