"""The payoff that strategies really earn. No residual enters, so no kink is overlooked."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from hji_cli.analysis.payoff import RunningPayoff, final_payoff
from hji_cli.analysis.time_scales import TimeScales
from hji_cli.paths import brownian, rollout
from hji_cli.problem.equation import Equation
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Decision, Solution
from hji_cli.work import Work

Player = Literal["control", "disturbance"]
Deviation = Callable[[Tensor, Tensor, Decision], Decision]  # from (t, x) and the solution's own


@torch.no_grad()
def play(
    solution: Solution,
    times: Tensor,
    x: Tensor,
    generator: torch.Generator,
    deviation: Deviation | None = None,
    copies: int = 1,
) -> tuple[Tensor, Tensor]:
    """The payoff (n,) from each start, and whether its path left the covered region (n,).

    The martingale ∫ ∇ṽ·σ dW is a control variate, which takes off nearly all of the variance.
    The rows are `copies` equal runs of paths, and every run meets the same noise.
    """
    equation, payoff = solution.equation, RunningPayoff(times[0])

    def policy(t: Tensor, x: Tensor) -> Decision:
        own = solution.decide(t, x)
        return own if deviation is None else deviation(t, x, own)

    def common_noise(t: Tensor, x: Tensor, decision: Decision) -> Tensor:
        state = generator.get_state()
        runs = zip(*(column.chunk(copies) for column in (t, x, *decision)), strict=True)
        return torch.cat(
            [
                brownian(equation, generator.set_state(state))(t, x, Decision(*rest))
                for t, x, *rest in runs
            ]
        )

    for step in rollout(equation, policy, times, x, common_noise):
        if step.index % 4 == 0:
            payoff.watch(solution.covers(step.t, step.x))
        payoff.advance(step, step.cost - (step.choice.p * step.noise).sum(1))
        if payoff.is_spent:
            break
    end, domain = step.end, equation.domain
    if equation.endless and not equation.is_tube:  # far out ṽ could be anything, and reward flight
        nearest = end.clamp(domain.lower, domain.upper)
        end = end.where(solution.covers(times[-1], end)[:, None], nearest)
    return payoff.settle(final_payoff(solution, times[-1], end))


class PlayEstimator:
    """v − ṽ from the solution's own play, and from `tries` deviations by each player.

    A deviation holds an action that would be optimal for some other gradient, and then returns
    to the policy. It finds a policy that agrees with its own value and is still not the best.
    """

    def __init__(
        self,
        solution: Solution,
        tries: int,
        typical: tuple[Tensor, Tensor],
        scales: TimeScales,
        generator: torch.Generator,
        recipe: AnalysisRecipe,
    ):
        (t, x), equation = typical, solution.equation
        self.solution, self.scales, self.generator = solution, scales, generator
        self.longest = recipe.longest_deviation
        self.paths, self.steps = 1 + is_noisy(equation, t, x), recipe.play_steps
        if self.paths == 1 and equation.objective.has_running_cost:  # such a value can be precise
            fine = int(recipe.steps_per_time_scale * scales.rate * scales.span)
            self.steps = max(self.steps, min(fine, 8 * self.steps))
        self.deviants = [None, *free_players(equation, t, x, generator) * tries]
        once = Work.of(lambda: play(solution, torch.stack([t, t]), x, generator), len(t))
        self.work = Work(once.fixed, once.per_row * len(self.deviants))  # of one step

    def __call__(self, t: Tensor, x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """One sample (n,) from each start, and whether its own path left the covered region."""
        solution, equation, n = self.solution, self.solution.equation, len(t)
        value, p = solution.value_and_gradient(t, x)
        by_control, by_disturbance = (
            torch.tensor([who == player for who in self.deviants], device=t.device)
            for player in ("control", "disturbance")
        )
        t, x = t.repeat(len(self.deviants)), x.repeat(len(self.deviants), 1)
        other = torch.empty_like(x).normal_(generator=self.generator) * p.abs().mean(0)
        a, b = solution.greedy_actions(t, x, other)
        share = torch.empty_like(t).uniform_(generator=self.generator)
        until = t + (equation.T - t).clamp_max(self.scales.span) * self.longest * share**2
        a_until, b_until = (until * by.repeat_interleave(n) for by in (by_control, by_disturbance))

        def deviate(now: Tensor, _: Tensor, own: Decision) -> Decision:
            return own._replace(
                a=a.where((now < a_until)[:, None], own.a),
                b=b.where((now < b_until)[:, None], own.b),
            )

        times = self.scales.times(t, steps)
        payoff, left = play(solution, times, x, self.generator, deviate, len(self.deviants))
        payoff, sign = payoff.view(-1, n), minimising_sign(equation, "control")
        change = (sign * (payoff - payoff[0])).nan_to_num(0.0, 0.0, 0.0)
        gains = change[~by_disturbance].amin(0) + change[~by_control].amax(0)
        return payoff[0] + sign * gains - value, left[:n]


def minimising_sign(equation: Equation, player: Player) -> int:
    """1 if the player minimises the payoff, and −1 if it maximises."""
    return 1 if (player == "control") == equation.control_minimises else -1


def players(equation: Equation) -> list[Player]:
    """Those who have actions."""
    sizes: dict[Player, int] = {"control": equation.m, "disturbance": equation.k}
    return [player for player, size in sizes.items() if size]


def free_players(
    equation: Equation, t: Tensor, x: Tensor, generator: torch.Generator
) -> list[Player]:
    """Those who cannot gain against the other's exact policy, frozen.

    If the actions are coupled, the one who commits first can, by going unanswered.
    """
    if not is_coupled(equation, t, x, generator):
        return players(equation)
    return ["disturbance" if equation.game.order == "control_first" else "control"]


def is_coupled(equation: Equation, t: Tensor, x: Tensor, generator: torch.Generator) -> bool:
    """Whether one player's effect on f, c or σσᵀ depends on the other's action, at these points."""
    if len(players(equation)) < 2:
        return False
    (a, b), (other_a, other_b) = (equation.random_actions(len(t), generator) for _ in range(2))
    pairs = (a, b), (other_a, other_b), (a, other_b), (other_a, b)

    def effects(a: Tensor, b: Tensor) -> Tensor:
        parts = [equation.drift(t, x, a, b), equation.running_cost(t, x, a, b)]
        if equation.controls_noise:
            sigma = equation.sigma(t, x, a, b)
            parts.append((sigma @ sigma.mT).flatten(1))
        return torch.column_stack(parts)

    terms = torch.stack([effects(*pair) for pair in pairs])
    mixed = terms[:2].sum(0) - terms[2:].sum(0)
    return bool((mixed.abs().sum(0) > 1e-4 * terms.abs().sum((0, 1))).any())


def is_noisy(equation: Equation, t: Tensor, x: Tensor) -> bool:
    """Whether the game has noise at any of these points."""
    return equation.controls_noise or bool(equation.sigma(t, x).any())
