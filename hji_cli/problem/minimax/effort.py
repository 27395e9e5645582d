"""How hard the numerical search works: the least that matches a thorough search on the probes."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.minimax.hamiltonian import ActionPoints, Group, joined
from hji_cli.problem.minimax.probes import ROUNDING, Prober
from hji_cli.problem.minimax.search import Candidates, Follower, Search
from hji_cli.problem.sets import Finite, Reals

MOST_COMBINATIONS = 4096  # of finite actions
MOST_AXES = 64  # of continuous ones
_TOP = 4  # the level, of breadth and of depth, that the lower ones are compared with


def find_search(
    prober: Prober, probes: ActionPoints, group: Group, answer: Follower | None, tune: bool
) -> Search:
    """A search over one player's group; unless `tune`, at a fixed and ample effort."""
    layout = _Layout(prober, group)

    def search(breadth: int, depth: int) -> Search:
        rounds = (2 if layout.axes == 1 else 4) * 2**depth
        return Search(group, answer, layout.candidates(breadth), (2, 2, 3, 4, 6)[breadth], rounds)

    if not tune or not layout.axes:
        return search(2, 2 + (layout.axes > 2))
    count = max(4608 // (1 + layout.axes) ** 2, 48) if answer is None else 48
    hamiltonian, probes = prober.hamiltonian, probes[:count]
    sign, tolerance = hamiltonian.sign(group[0]), hamiltonian.recipe.search_tolerance
    thorough = _TOP, _TOP - 1 + (layout.axes == 1)
    best = search(*thorough).solve(probes)
    _refuse_unbounded(probes, group, best.moves, best.value)

    # Far candidates inflate L's range, so measure by the gain over the usual actions as well.
    usual = torch.stack([probes.value(), hamiltonian.with_least_actions(probes).value()])
    gain = (usual - best.value).abs().nan_to_num(torch.inf).amin(0)
    scale = best.scale.minimum(
        2 * (gain + gain[gain > ROUNDING * best.value.abs()].nanmedian().nan_to_num(torch.inf))
    )

    trial = prober.at_switching_points(probes, group)
    wells = trial.of(group)
    depth_of_wells = trial.value() if answer is None else answer.solve(trial).value
    missed = sign * (best.value - depth_of_wells) > 10 * tolerance * scale
    if missed.any():
        distinct = wells[missed].round(decimals=6).unique(dim=0)
        layout.wells = distinct[: hamiltonian.recipe.most_wells]
        best = search(*thorough).solve(probes)
        if (sign * (best.value - depth_of_wells) > 10 * tolerance * scale).any():
            return replace(search(*thorough), misses_wells=True)

    @cache
    def shortfall(levels: tuple[int, int]) -> float:
        gap = sign * (search(*levels).solve(probes).value - best.value) / scale
        return float(gap.nan_to_num(0, 0, 0).max())

    levels = 0, 0
    while shortfall(levels) > tolerance and min(levels) < _TOP - 1:
        breadth, depth = levels
        further = [up for up in ((breadth, depth + 1), (breadth + 1, depth)) if max(up) < _TOP]
        levels = min(further, key=shortfall)
    return search(*levels)


class _Layout:
    """Candidates in a group's set, by farthest-point sampling."""

    def __init__(self, prober: Prober, group: Group):
        self.prober, self.group = prober, group
        factors = prober.hamiltonian.factors
        self.finite = {i: s.unit_points for i in group if isinstance(s := factors[i], Finite)}
        self.smooth = tuple(i for i in group if i not in self.finite)
        self.axes = prober.hamiltonian.size(self.smooth)
        if self.axes > MOST_AXES:
            raise InputError(
                f"c + p·f has no closed-form optimum in these {self.axes} actions (is it "
                f"unbounded?), and the numerical minimax takes at most {MOST_AXES}: split the set "
                "with Product, or give the game its own `minimax` method"
            )
        self.wells = torch.zeros(0, prober.hamiltonian.size(group), dtype=torch.float64)
        self.base = 8 * min(self.axes, 4)
        self.spread, self.gaps = self._spread_out() if self.axes else (torch.zeros(1, 0), [0.0])

    def candidates(self, breadth: int) -> Candidates:
        hamiltonian = self.prober.hamiltonian
        count = min(self.base * 2**breadth + 1, len(self.spread))
        spread = self.spread[:count].double()
        ranges = [torch.arange(len(points)) for points in (spread, *self.finite.values())]
        if torch.tensor([float(len(r)) for r in ranges[1:]]).prod() > MOST_COMBINATIONS:
            raise InputError(
                f"the minimax would have to try over {MOST_COMBINATIONS} combinations of finite "
                "actions: use fewer, or give the game its own `minimax` method"
            )
        choice, *picks = torch.cartesian_prod(*ranges).view(-1, len(ranges)).T
        parts = hamiltonian.split(self.smooth, spread[choice]) if self.axes else {}
        radii = torch.full_like(choice, self.gaps[count - 1], dtype=torch.float64)
        for i in self.smooth:
            if isinstance(hamiltonian.factors[i], Reals):  # close together near 0, and reaching far
                radii = radii * torch.cosh(3 * parts[i]).amax(1)
                parts[i] = torch.sinh(3 * parts[i]) / 2
        parts |= {i: z[pick] for (i, z), pick in zip(self.finite.items(), picks, strict=True)}
        near = torch.cdist(spread, spread).argsort(1)[:, 1 : 1 + 2 * min(self.axes, 3)]
        stride = len(choice) // count  # neighbours share their finite actions
        neighbours = near[choice] * stride + torch.arange(len(choice))[:, None] % stride
        alone = len(choice) + torch.arange(len(self.wells))[:, None].expand(-1, near.shape[1])
        return Candidates(
            torch.cat([joined([parts[i] for i in self.group]), self.wells]),
            torch.cat([radii, radii.new_full((len(self.wells),), 1e-3)]),
            torch.cat([neighbours, alone]),
            self._frames(),
        )

    def _spread_out(self) -> tuple[Tensor, list[float]]:
        """The points, and the widest gap that is left after each."""
        prober, count = self.prober, self.base * 2**_TOP + 1
        factors = [prober.hamiltonian.factors[i] for i in self.smooth]
        pool = joined(
            [
                s.sample_unit(2048, prober.generator).uniform_(-1, 1, generator=prober.generator)
                if isinstance(s, Reals)
                else prober.actions(s, 2048)
                for s in factors
            ]
        )
        pool[0] = prober.hamiltonian.project(self.smooth, 0 * pool[:1])
        squares, distance = pool.square().sum(1), torch.full_like(pool[:, 0], torch.inf)
        chosen, gaps = [0], []
        for _ in range(count):
            last = chosen[-1]
            distance = distance.minimum(squares + squares[last] - 2 * (pool @ pool[last]))
            gap, farthest = distance.max(0)
            chosen.append(int(farthest))
            gaps.append(min(float(gap.clamp_min(0).sqrt()), 0.5))
        return pool[chosen[:-1]], gaps

    def _frames(self) -> Tensor:
        """The axes, alternating with rotated ones that can follow a diagonal crease."""
        hamiltonian, axes = self.prober.hamiltonian, self.axes
        identity = torch.eye(hamiltonian.size(self.group), dtype=torch.float64)
        columns = hamiltonian.split(self.group, identity)
        along = torch.cat([identity[:, :0], *(columns[i] for i in self.smooth)], 1).T
        generator = torch.Generator().manual_seed(1)
        turns = torch.linalg.qr(torch.randn(8, axes, axes, generator=generator).double()).Q @ along
        return torch.stack([frame for turn in turns for frame in (along, turn)])


def _refuse_unbounded(
    probes: ActionPoints, group: Group, moves: dict[int, Tensor], value: Tensor
) -> None:
    """In ℝᵐ the search doubles its step for as long as that pays: far out, it never stopped."""
    hamiltonian = probes.hamiltonian
    f, c = probes.terms()[2:]
    usual = c.abs() + (probes.p * f).abs().sum(1)
    inside = hamiltonian.model.domain.contains(probes.x)
    for i in group:
        if isinstance(hamiltonian.factors[i], Reals):
            far = inside & (moves[i].abs().amax(1) > 1e3) & ~(value.abs() < 1e2 * usual)
            for row in far.nonzero().flatten().tolist():
                player = "control" if hamiltonian.is_control(i) else "disturbance"
                action = "a" if hamiltonian.is_control(i) else "b"
                trend = "rise" if hamiltonian.sign(i) > 0 else "fall"
                where = hamiltonian.model.describe(probes.t[row], probes.x[row])
                raise InputError(
                    f"the minimax is unbounded: the {player} gains without limit at {where}. "
                    f"Bound its set, or make running_cost {trend} faster with large {action}"
                )
