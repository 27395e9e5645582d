"""Inputs that let a network resolve what is thin in a game. Each is fixed by a list of numbers."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.return_kinds import MANY_STATES

BRIEF = 0.1  # of the horizon
PIECES = 16  # of the horizon, at most
PROBES = 512
NEAREST = 0.01  # in half-widths: a logarithm levels off this near its edge. Weights depend on it


def choose_derived(equation: Equation, layer: float, by_returns: bool) -> dict[str, list[float]]:
    """The inputs that this game needs, by name. `layer` is the width of its layer at T, or 0."""
    chosen = {"log_time_to_go": [layer]} if layer else {}
    if pieces := time_pieces(equation):
        chosen["time_ramps"] = [t / equation.T for piece in pieces for t in piece]
    if not (by_returns and equation.is_tube):
        ends = (end.tolist() for end in equation.support)
        edges = [(i, edge) for end in ends for i, edge in enumerate(end) if abs(edge) < torch.inf]
        if edges:
            chosen["log_distances"] = [number for pair in edges for number in pair]
    if by_returns and equation.objective.has_exit:  # a residual would not see the level's kinks
        chosen["exit_level"] = []
    if equation.endless and _has_a_shape(equation):  # it stands in for g, and grows as v does
        chosen["resting_cost"] = []
    if by_returns and equation.d <= MANY_STATES and (bent := _bent_rates(equation)):
        chosen["rates"] = bent
    return chosen


def derived_inputs(
    equation: Equation, chosen: dict[str, list[float]], t: Tensor, x: Tensor
) -> list[Tensor]:
    """Each is (n, some)."""
    return [_INPUTS[name](equation, numbers, t, x) for name, numbers in chosen.items()]


@lru_cache(maxsize=1)
def time_pieces(equation: Equation) -> list[tuple[float, float]]:
    """The start and end of the stretches between a cost game's jumps in time, briefest first."""
    if equation.is_tube or not equation.jump_times:
        return []
    pieces = pairwise([0.0, *equation.jump_times, equation.T])
    return sorted((each for each in pieces if each[0] < each[1]), key=lambda p: p[1] - p[0])[
        :PIECES
    ]


def brevity(equation: Equation, t: Tensor) -> Tensor:
    """A weight (n,) that is small in a brief piece of the horizon, where points crowd."""
    weight = torch.ones_like(t)
    for start, end in time_pieces(equation):
        weight[(t >= start) & (t < end)] = min(1.0, (end - start) / (BRIEF * equation.T))
    return weight


def resting_cost(equation: Equation, t: Tensor, x: Tensor) -> Tensor:
    """The running cost of the middle actions, (n,)."""
    players = equation.game.control, equation.game.disturbance
    return equation.running_cost(t, x, *(each.centre.expand(x.shape[0], -1) for each in players))


def _has_a_shape(equation: Equation) -> bool:
    """Whether the resting cost is finite, smooth and not constant."""
    x = equation.sample(64, torch.Generator(equation.device).manual_seed(0))
    varies = 0 < resting_cost(equation, 0 * x[:, 0], x).std().item() < torch.inf
    return varies and all(each.method != "running_cost" for each in equation.irregularities)


def _bent_rates(equation: Equation) -> list[float]:
    """`_rates`'s numbers, if the actions' effect turns with the state, as thrust does with tilt.

    A network is slow to find such a direction by itself. A column is taken if no affine map of the
    states, the angles' waves and the columns before it comes near.
    """
    domain, generator = equation.domain, torch.Generator(equation.device).manual_seed(0)
    x = equation.sample(PROBES, generator)
    t = torch.linspace(0, equation.T, PROBES).to(x)
    actions = torch.cat(equation.random_actions(PROBES, generator), 1)
    action = actions[(actions - actions.mean(0)).abs().prod(1).argmax()].tolist()
    angles = ((x - domain.centre) / domain.half_width * torch.pi)[:, equation.game.periodic]
    known = torch.cat([torch.ones_like(t)[:, None], t[:, None], x, angles.cos(), angles.sin()], 1)
    basis, columns = torch.linalg.qr(known.double()).Q, []
    for index, rate in enumerate(_rates(equation, [*action, *range(2 * equation.d)], t, x).T):
        new = rate - basis @ (basis.T @ rate.double())
        if new.norm() > 0.1 * (rate - rate.mean()).norm() + 1e-3 * rate.norm():
            basis = torch.cat([basis, new[:, None] / new.norm()], 1)
            columns.append(index)
    return [*action, *columns] if max(columns, default=0) >= equation.d else []


def _rates(equation: Equation, numbers: list[float], t: Tensor, x: Tensor) -> Tensor:
    """Some columns of the drift under the middle actions, and of what one other action adds.

    `numbers` are that action, (a, b), and then the columns.
    """
    game, n, size = equation.game, x.shape[0], equation.m + equation.k
    columns = [int(index) for index in numbers[size:]]
    middle = torch.cat([game.control.centre, game.disturbance.centre])
    actions = torch.cat([middle.expand(n, -1), x.new_tensor(numbers[:size]).expand(n, -1)])
    a, b = actions.split([equation.m, equation.k], 1)
    f = equation.drift(torch.cat([t, t]), torch.cat([x, x]), a, b)
    return torch.cat([f[:n], f[n:] - f[:n]], 1)[:, columns]


def _log_time_to_go(equation: Equation, layers: list[float], t: Tensor, x: Tensor) -> Tensor:
    return ((equation.T - t)[:, None] / t.new_tensor(layers) + 1).clamp_min(0.5).log()


def _time_ramps(equation: Equation, shares: list[float], t: Tensor, x: Tensor) -> Tensor:
    """Each rises over one piece, given as its start and end over T, so that ∂ₜv can jump there."""
    start, end = t.new_tensor(shares).view(-1, 2).T
    return ((t[:, None] / equation.T - start) / (end - start)).clamp(0, 1)


def _log_distances(equation: Equation, edges: list[float], t: Tensor, x: Tensor) -> Tensor:
    """To the edges of the support, given as a state's index and its edge, in turn."""
    states = [int(index) for index in edges[::2]]
    distance = (x[:, states] - x.new_tensor(edges[1::2])).abs()
    return (distance / equation.domain.half_width[states] + NEAREST).log()


def _exit_level(equation: Equation, _: list[float], t: Tensor, x: Tensor) -> Tensor:
    return equation.objective.exit_level(t, x)[:, None]


_INPUTS: dict[str, Callable[[Equation, list[float], Tensor, Tensor], Tensor]] = {
    "log_time_to_go": _log_time_to_go,
    "time_ramps": _time_ramps,
    "log_distances": _log_distances,
    "rates": _rates,
    "exit_level": _exit_level,
    "resting_cost": lambda equation, _, t, x: resting_cost(equation, t, x)[:, None],
}
