"""The jumps, kinks and narrow features of a model, which a mesh or a network can pass over.

Each method is scanned along lines, some random and some through its switching points. Where a
fourth difference stands out the scan zooms in, and how that difference shrinks with the step
tells the kind: not at all at a jump, in proportion at a kink, and only below its width at a narrow
feature. All of it is in unit coordinates z = (t, x), with [0, T] × domain as the cube [−1, 1].
"""

import math
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.problem.model import Model
from hji_cli.problem.support import Support
from hji_cli.problem.switches import switching_points
from hji_cli.recipe.minimax import MinimaxRecipe

_NODES = 65  # on a line
_ZOOMS = 12  # each divides the step by 4
_MOST_AXES = 64  # more states than this are told apart only in groups
_MOST_IN_X = 16  # places reported for one kind in one method
_STEPS = 0.25 * 2 ** (-torch.arange(37, dtype=torch.float64) / 2)  # down to 1e-6
_KINK_STEP = 16  # the index of 1e-3: what bends within that is a kink to any solver


@dataclass(frozen=True)
class Irregularity:
    """One place at which a method is not smooth, or varies over a very short distance."""

    method: str
    kind: Literal["jump", "kink", "narrow"]  # "narrow" is smooth; any kind may have a `width`
    variable: Literal["x", "t"]  # "t" only if it comes at the same time in all states
    t: float
    x: tuple[float, ...] = field(repr=False)
    states: tuple[int, ...]  # those whose change crosses it
    width: float  # a share of the domain's width or of T; inf if there is no near other side
    size: float  # up to 1, a share of the method's range; a kink's is over a half width
    inside: bool  # in the domain or on its edge
    where: str  # the place, by the states' names

    def __str__(self) -> str:
        verb = {"jump": "jumps", "kink": "has a kink", "narrow": "changes sharply"}[self.kind]
        words = f"{self.method} {verb} at {self.where}"
        if self.width == math.inf:
            return words
        whole = "the horizon" if self.variable == "t" else "the domain's width"
        return f"{words}, in a feature of about {float(f'{100 * self.width:.1g}'):g}% of {whole}"


def find_irregularities(
    model: Model, actions: tuple[Tensor, Tensor], support: Support, recipe: MinimaxRecipe
) -> tuple[Irregularity, ...]:
    """Those of every method, the narrowest first. `model` is on the CPU in float64.

    `actions` holds some rows of a and of b, one of which is kept along each line.
    """
    found = []
    for method in model.methods:
        found += _Scan(model, method, actions, support, recipe).run()
    return tuple(sorted(found, key=lambda each: (not each.inside, each.width, -each.size)))


class _Scan:
    """A line is a centre (D,), a step (D,) and the index of its actions, with D = 1 + d."""

    def __init__(
        self,
        model: Model,
        method: str,
        actions: tuple[Tensor, Tensor],
        support: Support,
        recipe: MinimaxRecipe,
    ):
        self.model, self.method, self.actions, self.recipe = model, method, actions, recipe
        self.generator = torch.Generator().manual_seed(0)
        self.count = max(2, min(recipe.scan_lines, 20 * recipe.scan_lines // model.d) // 2 * 2)
        self.count = max(2, self.count // (1 + model.d // 256))
        # A logarithm is steep near the end of its support, and that is no feature.
        lower, upper = (model.domain.unit(end) for end in support)
        self.lower = functional.pad(((lower - 1) / 2).clamp_min(-recipe.reach), (1, 0), value=-1)
        self.upper = functional.pad(((upper + 1) / 2).clamp_max(recipe.reach), (1, 0), value=1)
        self.scale = torch.ones(1, dtype=torch.float64)

    def run(self) -> list[Irregularity]:
        kinds_of_line = self._lines()
        if not kinds_of_line:
            return []
        offsets = torch.arange(_NODES, dtype=torch.float64) - _NODES // 2
        values = [self._along(*lines, offsets) for lines in kinds_of_line]
        self.scale = _range(values, self.count)
        candidates = [
            self._candidates(*lines, found / self.scale)
            for lines, found in zip(kinds_of_line, values, strict=True)
        ]
        centre, step, action = map(torch.cat, zip(*candidates, strict=True))
        if not len(centre):
            return []
        direction, offsets = step, torch.arange(-10.0, 11, dtype=torch.float64)
        for _ in range(_ZOOMS):
            step = step / 4
            peak = _roughness(self._along(centre, step, action, offsets)).argmax(1)
            centre = centre + offsets[2 + peak, None] * step
        return _distinct(self._described(centre, direction, action), self.model)

    def _lines(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Lines in x and lines in t, as far as the method depends on each."""
        n, in_t = self.count, torch.arange(1 + self.model.d) == 0
        action = torch.arange(2 * n) % len(self.actions[0])
        starts = self._uniform(max(n // 2, 4))
        seeds = switching_points(
            lambda z: self._outputs(z, action[: len(z)]), starts, self.generator
        )
        seeds = seeds[(seeds != starts).any(1)].clamp(self.lower, self.upper)
        anywhere = self._uniform(n)
        anywhere[3::4, 1:] *= self.recipe.reach
        in_time = self._uniform(n).where(~in_t, torch.linspace(-1, 1, n + 2)[1:-1, None])
        lines = []
        for moves, centres in ((~in_t, anywhere), (in_t, in_time)):
            centre = torch.cat([centres, seeds, seeds]).clamp(self.lower, self.upper)
            step, action = self._uniform(len(centre)) * moves, torch.arange(len(centre))
            # Half of a line's length: from the whole domain down, and further at the seeds.
            length = 1.5 * 8 ** -self._uniform(len(centre))[:, :1].abs()
            length[n:] = length[n:] ** 3 / 4
            if moves is in_t:  # each time lies on several of them
                length[:n] = min(16 / n, 1.0)
            step = functional.normalize(step, math.inf) * length / (_NODES // 2)
            if self._varies(centre, moves, action):
                lines.append((centre, step, action))
        return lines

    def _varies(self, centre: Tensor, moves: Tensor, action: Tensor) -> bool:
        """Whether the method changes with these coordinates, near the centres or far from them."""
        here = self._outputs(centre, action)
        shifts = (1e-6, -1e-6, self._uniform(len(centre)), self._uniform(len(centre)) / 30)
        return any(
            (here - self._outputs(centre + shift * moves.double(), action)).nan_to_num(0).any()
            for shift in shifts
        )

    def _candidates(
        self, centre: Tensor, step: Tensor, action: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Lines centred where a fourth difference peaks: the highest, and others at random."""
        rough, bend = _roughness(values), _largest(values.diff(2, dim=1))[:, 1:-1]
        is_peak = (rough == functional.max_pool1d(rough, 5, 1, 2)) & (rough > 1e-7)
        stands_out = (rough > 0.3 * bend) | (rough > 30 * rough.median(1, keepdim=True).values)
        line, node = (is_peak & stands_out).nonzero().T
        priority = torch.rand(len(line), generator=self.generator)
        priority[rough[line, node].argsort(descending=True)[: self.count // 4]] = 1
        kept = priority.argsort(descending=True, stable=True)[: self.count * (1 + step[0, 0].ne(0))]
        line, offset = line[kept], node[kept, None] + 2 - _NODES // 2
        return centre[line] + offset * step[line], step[line], action[line]

    def _described(self, centre: Tensor, direction: Tensor, action: Tensor) -> list[Irregularity]:
        """What lies at each centre, judged along the direction that crosses it most squarely."""
        recipe = self.recipe
        normal, crosses = self._normal(centre, direction, action)
        values = self._along(centre, normal, action, torch.cat([_STEPS, -_STEPS, 0 * _STEPS[:1]]))
        ahead, behind, middle = values.split(len(_STEPS), 1)
        rise, bend = ahead - behind, ahead + behind - 2 * middle
        rough = functional.pad(_largest(bend[:, :-2] - 4 * bend[:, 2:]), (2, 0))  # at each step

        jump = _largest(rise[:, -1])
        is_jump = (jump > recipe.least_jump) & (jump > _largest(rise[:, -7]) / 2)
        falls_back = _largest(rise[:, :-1] - rise[:, 1:]) > jump[:, None] / 2
        falls_back &= _largest(rise[:, :-1]) < _largest(rise[:, 1:])
        jump_width = (0.42 * _STEPS[:-1]).where(falls_back, torch.inf).amin(1)

        kink = rough[:, _KINK_STEP] / (2 * _STEPS[_KINK_STEP])
        is_kink = (kink > recipe.least_feature) & (
            rough[:, _KINK_STEP - 4] < 8 * rough[:, _KINK_STEP]
        )
        height = rough.amax(1) / 6
        width = _STEPS.where(rough >= 3 * height[:, None], torch.inf).amin(1)
        is_narrow = (height > recipe.least_feature) & (width < recipe.narrow)
        is_point = width <= _STEPS[-1]  # such as sign(0), which no path ever meets
        width = jump_width.where(is_jump, width.where(is_narrow, torch.inf))
        size = jump.where(is_jump, height.where(is_narrow, kink)).clamp_max(1)

        if self.method == "exit_set":  # its edge is no feature, unless the other edge is near
            is_narrow, is_point = is_jump & (width < recipe.narrow), torch.zeros_like(is_jump)
            is_jump = is_kink = is_point
            side = (_largest(ahead.diff(dim=1)) - _largest(behind.diff(dim=1))) * falls_back
            centre = centre + (side.sum(1).sign() * width.nan_to_num(0, 0))[:, None] * normal
        t, x = self._point(centre)
        occurs = self.model.domain.unit(x) - centre[:, 1:]
        occurs[:, self.model.game.periodic] = 0
        found = (is_jump | ((is_kink | is_narrow) & ~is_point)) & (occurs.norm(dim=1) < 0.25)
        inside = self.model.domain.unit(x).abs().amax(1) <= 1 + 1e-6
        described = []
        for i in found.nonzero()[:, 0].tolist():
            states = tuple(crosses[i].nonzero()[:, 0].tolist())
            place, names = tuple(x[i].tolist()), self.model.game.state_names
            shown = x[i].where(x[i].abs() > 1e-7 * self.model.domain.half_width, 0)
            named = [f"{names[j]}={shown[j]:.4g}" for j in states[:4]]
            described.append(
                Irregularity(
                    self.method,
                    "jump" if is_jump[i] else "kink" if is_kink[i] else "narrow",
                    "x" if states else "t",
                    float(t[i]),
                    place,
                    states,
                    float(width[i]),
                    float(size[i]),
                    bool(inside[i]) or not states,
                    ", ".join(named + ["…"] * (len(states) > 4)) or f"t={float(t[i]):.4g}",
                )
            )
        return described

    def _normal(self, centre: Tensor, direction: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """A unit vector across each feature (n, D), and the states that cross it (n, d)."""
        n, d = len(centre), self.model.d
        group = functional.pad(1 + torch.arange(d) % min(_MOST_AXES, self.count), (1, 0))
        axes = functional.one_hot(group).T * torch.where(direction < 0, -1.0, 1.0)[:, None].double()
        axes = functional.normalize(axes, dim=2)  # (n, groups, D)
        count, offsets = axes.shape[1], torch.tensor([-2, -1, 0, 1, 2, -1e-3, 1e-3]).double() / 1e3
        at = centre.repeat_interleave(count, 0), axes.flatten(0, 1), action.repeat_interleave(count)
        values = self._along(*at, offsets)
        rough = _roughness(values[:, :5]).view(n, count)
        rise = (values[:, 6] - values[:, 5]).nan_to_num(0).view(n, count, -1)
        rise = rise.take_along_dim(rise.abs().amax(1).argmax(1)[:, None, None], 2)[..., 0]
        jumps = rise.abs() > self.recipe.least_jump
        is_jump = jumps.any(1, keepdim=True)
        crosses = jumps.where(is_jump, rough > 0.05 * rough.amax(1, keepdim=True))
        in_time = crosses[:, 1:].any(1).logical_not()
        crosses[:, 0] = in_time
        steepest = functional.one_hot((rough * crosses).argmax(1), count)
        weights = (rise.sign() * crosses).where(is_jump, steepest)
        normal = functional.normalize((weights[..., None] * axes).sum(1))
        return normal, crosses[:, group[1:]]

    def _along(self, centre: Tensor, step: Tensor, action: Tensor, offsets: Tensor) -> Tensor:
        """The method over its range at centre + offset·step, (lines, offsets, outputs).

        It is NaN beyond the region that is looked at.
        """
        parts, lines = [], max(1, 2**17 // (len(offsets) * centre.shape[1]))
        for rows in torch.arange(len(centre)).split(lines):
            z = torch.addcmul(centre[rows, None], offsets[:, None], step[rows, None]).flatten(0, 1)
            values = self._outputs(z, action[rows].repeat_interleave(len(offsets)))
            within = (z.clamp(self.lower, self.upper) - z).abs().amax(1, keepdim=True) == 0
            parts.append((values / self.scale).where(within, torch.nan))
        return torch.cat(parts).view(len(centre), len(offsets), -1)

    def _outputs(self, z: Tensor, action: Tensor) -> Tensor:
        a, b = (choices[action % len(choices)] for choices in self.actions)
        t, x = self._point(z)
        values = self.model.outputs(self.method, t, x, a, b)
        if self.method == "exit_set":  # only the set itself matters
            values = (values > 0).double()
        elif self.model.objective.has_exit:  # and each other method on one side of it
            plays = self.model.objective.exit_level(t, x).detach()[:, None].sign() + 1
            values = values.where(plays.bool() != (self.method == "exit_cost"), torch.nan)
        # Many outputs are summed into 16 with unequal weights, so that each still shows.
        return values if values.shape[1] <= 16 else values @ self._folding(values.shape[1])

    def _folding(self, outputs: int) -> Tensor:
        index = torch.arange(outputs)
        return functional.one_hot(index % 16) * (1 + 0.618 * index.double() % 1)[:, None]

    def _point(self, z: Tensor) -> tuple[Tensor, Tensor]:
        z = z.clamp(self.lower, self.upper)
        x = self.model.project(self.model.domain.embed(z[:, 1:]))
        return (z[:, 0] + 1) * self.model.T / 2, x

    def _uniform(self, n: int) -> Tensor:
        shape = n, 1 + self.model.d
        return 2 * torch.rand(shape, generator=self.generator, dtype=torch.float64) - 1


def _largest(differences: Tensor) -> Tensor:
    """The size of the largest output's difference, counting none that is not finite."""
    return differences.nan_to_num(0, 0, 0).abs().amax(-1)


def _roughness(values: Tensor) -> Tensor:
    return _largest(values.diff(4, dim=1))


def _range(scans: list[Tensor], long: int) -> Tensor:
    """How much each output changes along one of the first `long` lines; well above its rounding."""
    values = torch.stack(scans)
    highest = values.nan_to_num(-torch.inf, -torch.inf).amax(2)
    ranges = (highest - values.nan_to_num(torch.inf, torch.inf, torch.inf).amin(2)).clamp_min(0)
    usual = ranges[:, :long].median(1).values.amax(0).maximum(1e-2 * ranges.amax((0, 1)))
    level = highest.nan_to_num(0, 0, 0).abs().amax((0, 1))
    return usual + 1e-9 * level + 1e-12 * level.max() + 1e-300


def _distinct(found: list[Irregularity], model: Model) -> list[Irregularity]:
    """Every time and every jump in one state, but only a few places of other surfaces."""
    kept: dict[tuple[object, ...], Irregularity] = {}
    counts = dict.fromkeys(("jump", "kink", "narrow"), 0)
    for each in sorted(found, key=lambda each: (not each.inside, each.width, -each.size)):
        if each.variable == "t":
            digits = 2 if each.kind == "narrow" else 5
            kept.setdefault((each.kind, round(each.t / model.T + 1e-7, digits)), each)
            continue
        cells = 1e4 if each.kind == "jump" and len(each.states) == 1 else 4  # in a half width
        cell = (model.domain.unit(torch.tensor(each.x)) * cells + 0.382).floor()[list(each.states)]
        key = each.kind, each.states, *cell.tolist()
        if key not in kept and counts[each.kind] < _MOST_IN_X:
            kept[key] = each
            counts[each.kind] += 1
    return list(kept.values())
