"""v − ṽ from play alone: the policies' payoff, and what either player gains by leaving them."""

import torch
from torch import Tensor

from hji_cli.analysis.play import play
from hji_cli.analysis.work import Work
from hji_cli.problem.equation import Equation
from hji_cli.solvers.solution import Solution

CONTROL, DISTURBANCE = 1, 2  # who deviates on a path; 0 is nobody
LONGEST = 0.6  # of the time left: how long a deviation may last


class Playoff:
    """From each start, the solution's own play and `tries` deviations by each player.

    A deviation holds an action that would be optimal for some other gradient, and then returns
    to the policy. It finds a policy that agrees with its own value and is still not the best.
    """

    def __init__(
        self, solution: Solution, tries: int, t: Tensor, x: Tensor, generator: torch.Generator
    ):
        """t (n,) and x (n, d) are a few typical points."""
        self.solution, equation = solution, solution.equation
        players = [CONTROL, DISTURBANCE] if equation.k else [CONTROL]
        if is_coupled(equation, t, x, generator):  # whoever commits first would go unanswered
            players.remove(CONTROL if equation.game.order == "control_first" else DISTURBANCE)
        self.roles = [0, *players * tries]
        once = Work.of(lambda: play(solution, t, x, 1, generator), len(t))
        self.work = Work(once.fixed, once.per_row * len(self.roles))  # of one step

    def __call__(
        self, t: Tensor, x: Tensor, steps: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """One sample (n,) from each start, and whether its own path left the covered region."""
        solution, equation, n = self.solution, self.solution.equation, len(t)
        value, p = solution.value_and_gradient(t, x)
        roles = torch.tensor(self.roles, device=t.device)
        role = roles.repeat_interleave(n)
        t, x = t.repeat(len(roles)), x.repeat(len(roles), 1)
        other = torch.empty_like(x).normal_(generator=generator) * p.abs().mean(0)
        held = equation.policy(t, x, other)
        share = torch.empty_like(t).uniform_(generator=generator)
        until = t + (equation.T - t) * LONGEST * share**2

        def deviate(now: Tensor, _: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
            deviant = (role * (now < until))[:, None]
            return held[0].where(deviant == CONTROL, a), held[1].where(deviant == DISTURBANCE, b)

        payoff, left = play(solution, t, x, steps, generator, deviate, len(roles))
        payoff, sign = payoff.view(-1, n), 1 if equation.control_minimises else -1
        change = (sign * (payoff - payoff[0])).nan_to_num(0.0, 0.0, 0.0)
        gains = change[roles != DISTURBANCE].amin(0) + change[roles != CONTROL].amax(0)
        return payoff[0] + sign * gains - value, left[:n]


def is_coupled(equation: Equation, t: Tensor, x: Tensor, generator: torch.Generator) -> bool:
    """Whether what one player's action does to f or c depends on the other's, at these points."""
    if not equation.k:
        return False
    (a, b), (other_a, other_b) = (equation.random_actions(len(t), generator) for _ in range(2))
    pairs = (a, b), (other_a, other_b), (a, other_b), (other_a, b)
    terms = torch.stack(
        [
            torch.column_stack([equation.drift(t, x, *pair), equation.running_cost(t, x, *pair)])
            for pair in pairs
        ]
    )
    mixed = terms[:2].sum(0) - terms[2:].sum(0)
    return bool((mixed.abs().sum(0) > 1e-4 * terms.abs().sum((0, 1))).any())
