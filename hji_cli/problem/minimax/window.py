"""The part of a generous action set in which the optima lie.

In a set a thousand times as wide as its useful actions, candidates fall nowhere near those, and
float32 cannot tell them apart. So the minimax works in a window, and in a wider one for the rows
whose optimum lands on its edge.
"""

import torch
from torch import Tensor

from hji_cli.problem.minimax.hamiltonian import ActionPoints, ControlHamiltonian
from hji_cli.problem.minimax.probes import ROUNDING, Prober
from hji_cli.problem.sets import ActionSet, Ball, Box

_LENGTHS = 2 * 4 ** -torch.arange(20, dtype=torch.float64)  # of steps, in half widths of the set
_MOST_AXES = 8  # more are stepped along in groups
_MOST_MOVES = 40  # of the point from which the steps start
_EDGE = 0.98  # in half widths of a window


class Window(Box):
    """A box inside the set `whole`."""

    def __init__(self, whole: ActionSet, lower: Tensor, upper: Tensor):
        super().__init__(lower.tolist(), upper.tolist())
        self.whole = whole
        is_own = [
            (whole.unit(end) * side > 1 - 1e-14) | (upper == lower)
            for end, side in ((lower, -1), (upper, 1))
        ]
        self.floor = torch.where(is_own[0], -torch.inf, -_EDGE).double()
        self.ceiling = torch.where(is_own[1], torch.inf, _EDGE).double()

    def is_on_edge(self, z: Tensor) -> Tensor:
        """Whether each action is on an edge that the whole set does not have, (n,)."""
        return (z.clamp(self.floor, self.ceiling) != z).any(1)

    def axes(self) -> list[Box]:
        if not isinstance(self.whole, Box):  # a wider window in a ball is no product
            return [self]
        ends = zip(self.whole.axes(), self.lower[:, None], self.upper[:, None], strict=True)
        return [Window(*each) for each in ends]

    def widened(self, ratio: float) -> ActionSet:
        reach = ratio * self.half_width
        return _window(self.whole, self.centre - reach, self.centre + reach, 1.5)


def find_windows(hamiltonian: ControlHamiltonian) -> list[ActionSet]:
    """The factors, with each generous box or ball replaced by its window."""
    factors, prober = list(hamiltonian.factors), Prober(hamiltonian)
    bounded = [i for i, s in enumerate(factors) if isinstance(s, Box | Ball)]
    if not bounded:
        return factors
    points = prober.points(hamiltonian.recipe.reach)
    count = max(4, min(32, 2048 // prober.width))
    domain = hamiltonian.model.domain
    steepest = (points.p[:, : domain.dim] * domain.half_width).norm(dim=1).topk(count // 2).indices
    points = hamiltonian.with_least_actions(points[torch.cat([steepest, torch.arange(count // 2)])])
    boxes = {}
    for i in bounded:
        start, boxes[i] = _bounding_box(prober, points, i)
        points = points.moved({i: start.expand(len(points), -1)})

    def window(i: int) -> ActionSet:
        whole = hamiltonian.factors[i]
        lower, upper = whole.embed(boxes[i])
        return _window(whole, lower, upper, hamiltonian.recipe.generous)

    factors = [window(i) if i in boxes else s for i, s in enumerate(factors)]
    for i in [i for i in bounded if isinstance(factors[i], Window) and len(factors) > 1]:
        moves = {j: prober.actions(s, len(points)) for j, s in enumerate(factors) if j != i}
        for j in moves.keys() & boxes.keys():  # what the others play may move this one's optimum
            moves[j] = hamiltonian.factors[j].unit(factors[j].embed(moves[j]))
        corners = torch.cat([boxes[i], _bounding_box(prober, points.moved(moves), i)[1]])
        boxes[i] = torch.stack(corners.aminmax(dim=0))
        factors[i] = window(i)
    return factors


def _bounding_box(prober: Prober, points: ActionPoints, i: int) -> tuple[Tensor, Tensor]:
    """An action (1, m) amid factor i's optima, and the corners (2, m) of a box that holds them.

    Steps of every length are tried from that action, along the axes and diagonally.
    """
    hamiltonian, start = points.hamiltonian, points.z[i][:1]
    factor, m = hamiltonian.factors[i], start.shape[1]
    axes = torch.eye(min(m, _MOST_AXES), dtype=torch.float64)[:, torch.arange(m) % _MOST_AXES]
    axes = torch.cat([axes, -axes])
    diagonal = torch.randn(_MOST_AXES * (m > 1), m, generator=prober.generator).sign()
    directions, straight = torch.cat([axes, diagonal]), len(axes)

    def costs(trials: Tensor) -> Tensor:
        values = points.with_trials((i,), trials[:, None].expand(-1, len(points), -1)).value()
        return (hamiltonian.sign(i) * values).nan_to_num(1e300, 1e300).view(len(trials), -1)

    for _ in range(_MOST_MOVES):
        trials = factor.project((start + _LENGTHS[:, None, None] * directions).flatten(0, 1))
        at_start = costs(start)[0]
        gains = (at_start - costs(trials)).view(len(_LENGTHS), len(directions), len(points))
        best, noise = gains.amax(0), ROUNDING * at_start.abs()
        # For each direction and point, the longest step that gains nearly the most.
        length = _LENGTHS[(gains >= 0.999 * best).int().argmax(0)].where(best > noise, 0)
        moved = factor.project(start + length[:straight].amin(1) @ axes)  # it pays at every point
        if (moved == start).all():
            break
        start = moved
    # Other moves count only if they gain more than the axes' steps can explain.
    explained = 2 * best[:straight].clamp_min(0).sum(0) + noise
    length[straight:] *= best[straight:] > explained
    wells = prober.at_switching_points(points, (i,)).z[i]
    wells = wells[(at_start - costs(wells) > explained).any(1)]
    steps = torch.cat([length.amax(1)[:, None] * directions, wells - start])
    reach = hamiltonian.recipe.window_margin * steps.abs().amax(0)
    # Along an axis on which no step pays, little is needed; unless steps had no effect at all.
    matters = (gains[:, :straight].abs() > noise).any(2).any(0).double() @ axes.abs() > 0
    reach = reach.where(reach > 0, torch.where(matters, _LENGTHS[5], 2.0))
    return start, torch.cat([start - reach, start + reach])


def _window(whole: ActionSet, lower: Tensor, upper: Tensor, generous: float) -> ActionSet:
    """The set within these corners, if that is a box and `generous` times as narrow; else all."""
    lower = lower.maximum(whole.centre - whole.half_width)
    upper = upper.minimum(whole.centre + whole.half_width)
    farthest = torch.maximum(whole.unit(lower).abs(), whole.unit(upper).abs())
    fits = isinstance(whole, Box) or farthest.norm() <= 1
    is_narrow = (generous * (upper - lower) < 2 * whole.half_width).any()
    return Window(whole, lower, upper) if fits and is_narrow else whole
