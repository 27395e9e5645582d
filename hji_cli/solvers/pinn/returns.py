"""What the frozen policies earn along their own paths, as λ-returns (Sutton's TD(λ))."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.objective import Bounds
from hji_cli.solvers.pinn.pins import Stops
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution

LEAP = 0.5  # of the domain's half-width, or of the distance from its centre
SAMPLES = 4  # of a tube's bounds in each step, since a path may graze a set between two nodes


@dataclass(frozen=True)
class Tape:
    """K steps of n paths. Each tensor is (K, n, …), and `points` has K·n rows in that order."""

    points: CollocationPoints  # at each step's start, with the actions that were played
    times: Tensor  # (K + 1, n)
    middle: Tensor
    end: Tensor
    noise: Tensor  # σ ΔW
    cut: Tensor  # whether the path restarted elsewhere, and did not go on from `end`
    accounts: tuple[
        Tensor, ...
    ]  # each step's `cost` and `carry`, with a discount, an exit or no end
    stops: Stops | None


def lambda_returns(solution: NetworkSolution, tape: Tape, trace_decay: Tensor) -> Tensor:
    """G at each point, (K·n,), given each path's λ (n,). It is NaN where it cannot be trusted.

    Backwards, G ← clip(cost + carry·((1 − λ) ṽ + λ G)). The network values what is cut off, and
    the martingale ∇ṽ·σ ΔW is taken out as a control variate.
    """
    equation, points, shape = solution.equation, tape.points, tape.cut.shape
    dt = tape.times.diff(dim=0)
    earned = -(points.p.view_as(tape.noise) * tape.noise).sum(2)
    carry = torch.ones_like(dt)
    if tape.accounts:
        cost, carry = tape.accounts
        earned = cost + carry * earned
    elif equation.objective.has_running_cost:
        halfway = points.t + dt.flatten() / 2, tape.middle.flatten(0, 1), points.a, points.b
        earned += equation.running_cost(*halfway).view(shape) * dt
    bounds = _bounds_along(equation, tape)
    cut = tape.cut.clone()
    cut[-1] = True
    onward = bounds[0].clip(points.v.view(shape)).roll(-1, 0)
    onward[cut] = solution.value(tape.times[1:][cut], tape.end[cut])
    # In an endless tube, ends pulled towards g fix the level that the equation leaves free.
    pull = 0.5 * (equation.is_tube and not equation.discount) if equation.endless else 1.0
    ended = onward[-1].lerp(equation.terminal(tape.end[-1]), pull)
    onward[-1] = ended.where(tape.times[-1] >= equation.T, onward[-1])
    if equation.endless and not equation.is_tube:
        onward = (onward - excess(solution, tape)).clamp_min(_least_value(equation, tape))
    onward = onward.where(carry > 0, 0)
    trace = trace_decay * ~cut
    leaps = _leaps(equation, tape)
    trace = trace * ~leaps.roll(-1, 0)
    # Clips compose into one clip, so a step's samples of the bounds act as one pair.
    floor, ceiling = torch.full_like(dt, -torch.inf), torch.full_like(dt, torch.inf)
    for each in reversed(bounds):
        floor, ceiling = each.clip(floor), each.clip(ceiling)
    returns = torch.empty_like(dt)
    G = onward[-1]
    for k in reversed(range(len(dt))):
        G = torch.addcmul(earned[k], carry[k], onward[k].lerp(G, trace[k]))
        G = returns[k] = G.clamp(floor[k], ceiling[k])
    return returns.masked_fill(leaps, torch.nan).flatten()


def _leaps(equation: Equation, tape: Tape) -> Tensor:
    """Which steps (K, n) of an endless game go too far for their return to say anything.

    Holding a strong action for long overshoots, which would confirm the steep v that asked for it.
    """
    if not equation.endless or equation.is_tube or equation.objective.has_exit:
        return torch.zeros_like(tape.cut)
    x, domain = tape.points.x.view_as(tape.end), equation.domain
    half = equation.wrap(domain.centre + tape.middle - tape.noise / 2 - x) - domain.centre
    return (2 * half.abs() > LEAP * domain.half_width.maximum((x - domain.centre).abs())).any(2)


def excess(solution: NetworkSolution, tape: Tape) -> Tensor | float:
    """ṽ where paths come to rest, if only that fixes its level.

    Taking it off all targets, as in relative value iteration, moves the level at once.
    """
    if tape.stops is None or solution.equation.objective.has_exit or not len(tape.stops.t):
        return 0.0
    return solution.value(tape.stops.t, tape.stops.x).nanmedian()


def _least_value(equation: Equation, tape: Tape) -> Tensor:
    """A floor for an endless game's value if no step pays less than it needs, or else −inf.

    Running away for ever also solves the equation, with a value that falls without bound.
    """
    (cost, carry), least = tape.accounts, tape.times.new_zeros(())
    if tape.stops is not None and len(tape.stops.t):
        least = tape.stops.value.min().clamp_max(0 if equation.discount else torch.inf)
    return least.where(~(cost < least * (1 - carry) - 1e-4 * least.abs()).any(), -torch.inf)


def _bounds_along(equation: Equation, tape: Tape) -> list[Bounds]:
    """The bounds, each (K, n), at even shares of every step, on the parabola that it follows."""
    if not equation.is_tube:
        return [Bounds(None, None)]
    x, centre = tape.points.x, equation.domain.centre
    tangent, chord = (
        equation.wrap(centre + later.flatten(0, 1) - x) - centre
        for later in (tape.middle, tape.end)
    )
    samples = []
    for share in (i / SAMPLES for i in range(SAMPLES)):
        t = tape.times[:-1].lerp(tape.times[1:], share).flatten()
        bounds = equation.bounds(t, x + 2 * share * (1 - share) * tangent + share**2 * chord)
        samples.append(Bounds(*(b if b is None else b.view(tape.cut.shape) for b in bounds)))
    return samples
