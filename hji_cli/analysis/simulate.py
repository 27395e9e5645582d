"""Closed-loop paths under a solution's own control."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from hji_cli.analysis.payoff import RunningPayoff, final_payoff
from hji_cli.errors import InputError
from hji_cli.paths import brownian, even_times, rollout
from hji_cli.solvers.solution import Decision, Solution

Disturbance = Literal["worst", "random", "none"]


@dataclass(frozen=True)
class Paths:
    """n paths, time first. The actions at the last node are what would be played next."""

    t: Tensor  # (steps + 1, n)
    x: Tensor  # (steps + 1, n, d)
    a: Tensor  # (steps + 1, n, m)
    b: Tensor  # (steps + 1, n, k)
    cost: Tensor  # (n,): ∫ c dt + g, or a tube's payoff along the path; NaN if it blew up
    left: Tensor  # (n,): whether the path was ever outside the covered region
    failed: Tensor | None = None  # (n,): in a tube, whether the control lost
    exit_time: Tensor | None = None  # (n,): with an exit set; inf where play did not stop


@torch.no_grad()
def simulate(
    solution: Solution,
    t0: Tensor | float,
    x0: Tensor,
    disturbance: Disturbance = "worst",
    steps: int = 200,
    generator: torch.Generator | None = None,
) -> Paths:
    """Run from the states x0 (n, d) at the times t0 (n,) to T, with the game's own noise.

    The disturbance is the solution's, drawn afresh from its set at every step, or zero. A path
    stays where it exits. With no end, paths last until all have exited, or for the equation's T,
    and their cost counts ṽ for the rest.
    """
    if disturbance not in get_args(Disturbance):
        raise InputError(f"disturbance must be worst, random or none, not {disturbance!r}")
    equation = solution.equation
    x = equation.project(x0)
    start = torch.as_tensor(t0, dtype=x.dtype, device=x.device).expand(len(x))
    if not equation.endless:
        return _through(solution, even_times(start, equation.T, steps), x, disturbance, generator)
    elapsed = even_times(torch.zeros_like(start), equation.T, steps)
    paths = _through(solution, start + elapsed, x, disturbance, generator)
    needed = 1.0 if paths.exit_time is None else (paths.exit_time - start).max() / equation.T
    # The steps are better spent on the time that paths last. With new noise they may last longer.
    while 0 < needed < 0.5:
        finer = _through(solution, start + 1.25 * needed * elapsed, x, disturbance, generator)
        if finer.exit_time is not None and finer.exit_time.isfinite().all():
            return finer
        needed = 3 * needed
    return paths


def _through(
    solution: Solution,
    times: Tensor,
    x: Tensor,
    disturbance: Disturbance,
    generator: torch.Generator | None,
) -> Paths:
    equation, start = solution.equation, times[0]
    payoff, nodes, exit_time = RunningPayoff(start), [], torch.full_like(start, torch.inf)

    def policy(t: Tensor, x: Tensor) -> Decision:
        decision = solution.decide(t, x)
        if disturbance == "random":
            decision = decision._replace(b=equation.random_actions(len(x), generator)[1])
        elif disturbance == "none":
            decision = decision._replace(b=torch.zeros_like(decision.b))
        nodes.append((x, decision.a, decision.b))
        payoff.watch(solution.covers(t, x))
        return decision

    for step in rollout(equation, policy, times, x, brownian(equation, generator)):
        if step.exit is None:
            payoff.advance(step, step.cost)
            continue
        stops = torch.empty_like(start).uniform_(generator=generator) < step.exit.chance
        step.exit = step.exit._replace(chance=stops.to(start.dtype))
        stops &= exit_time.isinf()
        payoff.advance(step, step.cost)
        exit_time = (step.t + step.exit.after).where(stops, exit_time)
        step.end = step.exit.x.where(stops[:, None], step.end)
    policy(times[-1], step.end)
    states, a, b = (torch.stack(column) for column in zip(*nodes, strict=True))
    cost = payoff.settle(final_payoff(solution, times[-1], step.end))[0]
    failed = ~equation.objective.wins(cost) if equation.is_tube else None
    exits = exit_time if equation.objective.has_exit else None
    return Paths(times, states, a, b, cost, payoff.left, failed, exits)
