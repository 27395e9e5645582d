"""Split L into terms that share no action, and pick the quickest way that is right for each."""

from dataclasses import dataclass
from itertools import combinations

import torch

from hji_cli.problem.minimax.effort import find_search
from hji_cli.problem.minimax.hamiltonian import ActionPoints, ControlHamiltonian, Group, Optimum
from hji_cli.problem.minimax.probes import ROUNDING, TOLERANCE, Prober
from hji_cli.problem.minimax.quadratic import Quadratic, find_quadratic
from hji_cli.problem.minimax.search import Search
from hji_cli.problem.sets import ActionSet, Box

_MOST_AXES = 16  # of a box that is searched an axis at a time


@dataclass
class MinimaxPlan:
    """One solver for each group of factors. L is a sum of a term for each group."""

    quadratics: list[Quadratic]
    searches: list[Search]
    groups: list[Group]  # the quadratics' and then the searches'

    @property
    def is_numerical(self) -> bool:
        return bool(self.searches)

    def solve(self, points: ActionPoints) -> Optimum:
        """The optimal actions, and the L that they give if the plan is right."""
        if len(self.groups) == 1 and self.searches:
            return self.searches[0].solve(points)
        if self.quadratics:
            start, slopes = points.value_and_slopes(self.groups[: len(self.quadratics)])
        else:
            start, slopes = points.value(), []
        optima = [q.solve(points, s) for q, s in zip(self.quadratics, slopes, strict=True)]
        for search in self.searches:
            optima.append(search.solve(points))
            optima[-1].value = optima[-1].value - start
        total = optima[0]
        total.value = total.value + start
        for part in optima[1:]:
            total.moves |= part.moves
            total.value, total.scale = total.value + part.value, total.scale + part.scale
            if (solvable := part.solvable) is not None:
                total.solvable = solvable if total.solvable is None else total.solvable & solvable
        return total

    def ways(self) -> list[str]:
        return [q.way() for q in self.quadratics] + [search.way() for search in self.searches]

    def way(self) -> str:
        return " and ".join(dict.fromkeys(self.ways()))


def find_plan(
    prober: Prober, probes: ActionPoints, factors: Group, tune: bool = True
) -> MinimaxPlan:
    """A plan for these factors that holds at every probe, with the other factors as they are."""
    hamiltonian, quadratics, searches, searched = prober.hamiltonian, [], [], []
    for group in _groups(prober, probes, factors):
        if quadratic := find_quadratic(prober, probes, group):
            quadratics.append(quadratic)
            continue
        first = tuple(i for i in group if hamiltonian.leads(i)) or group
        second = tuple(i for i in group if i not in first)
        answer = None
        if second:
            answer = find_plan(prober, prober.with_random_actions(probes, first), second, tune)
        searches.append(find_search(prober, probes, first, answer, tune))
        searched.append(group)
    return MinimaxPlan(quadratics, searches, [q.group for q in quadratics] + searched)


def separated(hamiltonian: ControlHamiltonian) -> list[ActionSet]:
    """The factors, with a box cut into its axes if it needs a search and some are independent."""
    factors = list(hamiltonian.factors)
    for i, box in reversed(list(enumerate(factors))):
        if not isinstance(box, Box) or not 1 < box.dim <= _MOST_AXES:
            continue
        prober = Prober(hamiltonian)
        if find_quadratic(prober, prober.finite_points()[:128], (i,)):
            continue
        trial = [*factors[:i], *box.axes(), *factors[i + 1 :]]
        prober = Prober(ControlHamiltonian(hamiltonian.model, hamiltonian.recipe, trial))
        own = tuple(range(i, i + 1 + len(trial) - len(factors)))
        if len(_groups(prober, prober.finite_points(), own)) > 1:
            factors = trial
    return factors


def _groups(prober: Prober, probes: ActionPoints, factors: Group) -> list[Group]:
    """Factors belong together if the effect of one on L depends on the other."""
    if len(factors) < 2:
        return [factors] if factors else []
    one = prober.with_random_actions(probes, factors)
    other = prober.with_test_actions(probes, factors)
    base = one.value()

    def change(group: Group) -> torch.Tensor:
        return one.moved({i: other.z[i] for i in group}).value() - base

    def interact(first: Group, second: Group) -> bool:
        left, right = change(first), change(second)
        size = left.abs() + right.abs()
        allowed = TOLERANCE * (size + size.nanmedian() * 1e-3) + ROUNDING * base.abs()
        return bool(((change(first + second) - left - right).abs() > allowed).any())

    tied = [i for i in factors if interact((i,), tuple(j for j in factors if j != i))]
    groups = {i: {i} for i in factors}
    for i, j in combinations(tied, 2):
        if j not in groups[i] and (len(tied) == 2 or interact((i,), (j,))):
            merged = groups[i] | groups[j]
            groups |= dict.fromkeys(merged, merged)
    return list(dict.fromkeys(tuple(sorted(group)) for group in groups.values()))
