"""Where the nodes lie: crowded at the model's features, and ever sparser through the margin."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from hji_cli.problem.equation import Equation
from hji_cli.problem.irregularities import Irregularity
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.grid.frame import Frame, choose_frame
from hji_cli.solvers.grid.implicit import takes_noise_implicitly
from hji_cli.solvers.grid.mesh import FEWEST_NODES, Mesh


@dataclass
class Margin:
    """Beyond the domain, as `Spacing.depth` measures. Rows are the lower and upper side: (2, d)."""

    width: Tensor
    fade: Tensor  # the distance over which the spacing doubles


class AxisFeature(NamedTuple):
    """Where an axis meets one of the model's features, in y."""

    feature: Irregularity
    place: float
    width: float
    square: bool  # the feature lies across this axis alone


class Spacing:
    """The rule that places a game's nodes, at any resolution."""

    def __init__(self, equation: Equation, recipe: GridRecipe):
        self.recipe, self.d = recipe, equation.d
        self.frame, self.axes = frame, _ = choose_frame(equation)
        uses = frame.matrix != 0
        self.fixed = ~(uses & ~equation.parameters).any(1)  # axes along which nothing moves
        self.fixed[frame.periodic] = True
        # From the domain to the limits of the states, (2, d). A slanted axis has none.
        ends = torch.stack(list(equation.support)).to(frame.centre) - frame.centre
        ends = (frame.matrix * ends[:, None]).where(uses, 0).sum(2).sort(0).values
        self.gap = (ends.abs() - 1).clamp(min=0).where(uses.sum(1) == 1, math.inf)
        self.gap[self.gap < 1e-6] = 0
        self.crossings = [self._crossings(equation, i) for i in range(self.d)]
        self._implicit = takes_noise_implicitly(equation)
        self.noisy = [False] * self.d  # axes with any noise, once paths have shown it
        self.rewards: list[list[float]] = []  # states beyond the domain that plans were drawn to

    def _crossings(self, equation: Equation, axis: int) -> list[AxisFeature]:
        row, found = self.frame.matrix[axis], []
        for feature in equation.irregularities:
            if row[list(feature.states)].any():
                place = float(self.frame.coordinates(row.new_tensor([feature.x]))[0, axis])
                square = len(feature.states) == 1 == row.count_nonzero()
                found.append(AxisFeature(feature, place, 2 * feature.width, bool(square)))
        return found

    def is_steep(self, axis: int) -> bool:
        """Whether the axis meets a narrow well or a jump that no crowding of nodes makes gentle."""
        return bool(self.rewards) or any(
            c.feature.kind == "narrow" or (c.feature.kind == "jump" and not self._is_layer(axis, c))
            for c in self.crossings[axis]
            if c.feature.inside
        )

    def _is_layer(self, axis: int, crossing: AxisFeature) -> bool:
        """Whether it is a jump whose boundary layer the nodes can follow all the way down."""
        is_jump = crossing.feature.kind == "jump" and crossing.feature.inside
        return is_jump and crossing.square and self.noisy[axis] and self._implicit

    def depth(self, beyond: Tensor) -> Tensor:
        """Distances beyond the domain (2, d), made logarithmic towards a limit of the states."""
        share = (beyond / self.gap).nan_to_num(1).clamp(max=1)
        folds = (-torch.log1p(-share)).clamp(max=self.recipe.most_folds)
        depth = (self._fold * folds).where(self.gap.isfinite(), beyond)
        return depth.where((self.gap > 0) & ~self.fixed, 0)

    def beyond(self, depth: Tensor) -> Tensor:
        """The inverse of `depth`, for (..., 2, d)."""
        folds = (depth / self._fold).clamp(max=1.5 * self.recipe.most_folds)
        beyond = (-self.gap * torch.expm1(-folds)).where(self.gap.isfinite(), depth)
        return beyond.where(~self.fixed, 0)

    @property
    def _fold(self) -> Tensor:
        """The depth over which the distance to a limit falls by a factor of e."""
        return self.gap.clamp(min=self.recipe.thinnest)

    def mesh(self, frame: Frame, margin: Margin, across: float) -> Mesh:
        """A mesh with `across` nodes over the domain along each axis, and more at features."""
        return Mesh(frame, [self._nodes(frame, i, margin, across) for i in range(self.d)])

    def unresolved(self, mesh: Mesh) -> list[Irregularity]:
        """The features on the mesh that fall between too few of its nodes."""
        missed, off_mesh = [], set()
        for i, crossings in enumerate(self.crossings):
            nodes = mesh.padded_nodes(1, 1)[i].cpu().numpy()
            for feature, place, width, _ in crossings:
                place = abs(place) if i in mesh.frame.halved else place
                spacing = np.interp(place, (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes))
                if not nodes[0] <= place <= nodes[-1]:
                    off_mesh.add(feature)
                elif spacing * self.recipe.resolving_nodes > width:
                    missed.append(feature)
        return [feature for feature in missed if feature not in off_mesh]

    def _nodes(self, frame: Frame, i: int, margin: Margin, across: float) -> Tensor:
        """Nodes at equal steps of the density's integral."""
        signs = (1, -1) if i in frame.flipped else (1,)
        crossings = [c._replace(place=s * c.place) for c in self.crossings[i] for s in signs]
        if i in frame.periodic:
            crossings = []
        crowds = self._crowds(i, crossings, signs, across)
        y, density = self._density(i, margin, crowds, across)
        if i in frame.halved:
            y, density = y[y >= 0], density[y >= 0]
        passed = np.concatenate([[0], np.cumsum(np.diff(y) * (density[1:] + density[:-1]) / 2)])
        count = max(FEWEST_NODES, round(passed[-1]))
        # Without a margin, the outermost node lies all but on the edge.
        bare = (self.beyond(margin.width)[:, i] == 0).cpu().numpy() & (i not in frame.periodic)
        insets = np.where(bare & [i not in frame.halved, True], 1e-4, 0.5)
        cells = count - 1 + insets.sum()
        passed = passed * cells / passed[-1] + 0.5 - insets[0]  # nodes at ½, 1½, ...
        # Jumps and kinks go halfway between two nodes, so that their errors fall evenly. Without
        # noise a kink's own value spreads, and so it goes on a node.
        sharp = [c for c in crossings if c.square and c.feature.kind != "narrow"]
        found = np.interp([c.place for c in sharp], y, passed)
        offsets = np.array([c.feature.kind == "kink" and not self.noisy[i] for c in sharp]) / 2
        wanted = (found - offsets).round() + offsets
        kept, last = [], 1.0
        for k in found.argsort():
            if last + 1 <= wanted[k] < count - 2 and found[k] > last + 0.5:
                kept.append(k)
                last = wanted[k]
        ends = passed[0], passed[-1]
        knots = np.insert(ends, 1, wanted[kept]), np.insert(ends, 1, found[kept])
        nodes = np.interp(np.interp(np.arange(count) + 0.5, *knots), passed, y)
        if i in frame.flipped and i not in frame.halved:
            nodes = (nodes - nodes[::-1]) / 2
        return torch.as_tensor(nodes, device=frame.centre.device)

    def _crowds(
        self, i: int, crossings: list[AxisFeature], signs: tuple[int, ...], across: float
    ) -> dict[float, float]:
        """The places at which nodes crowd, each with the spacing there."""
        grading, crowds = self.recipe.grading / across, dict[float, float]()
        # Explicit steps shrink with the spacing, so they can afford far less crowding.
        is_implicit = self.noisy[i] and self._implicit
        least = 2 / across / self.recipe.most_crowding[self.d - 1] ** (1 if is_implicit else 0.5)
        for crossing in crossings:
            place, spacing = crossing.place, crossing.width * grading / 2
            if self._is_layer(i, crossing):  # its error is first order in the spacing there
                spacing = min(crossing.width, self.recipe.thinnest) * grading**3
            if spacing < 2 / across:
                place = next((near for near in crowds if abs(near - place) < 2 * spacing), place)
                crowds[place] = max(min(spacing, crowds.get(place, spacing)), least)
        crowds = crowds if len(crowds) <= 2 * self.recipe.most_places else {}
        for x in () if self.fixed[i] else self.rewards:
            place = float(self.frame.coordinates(self.gap.new_tensor([x]))[0, i])
            crowds |= {sign * place: 1 / across for sign in signs}
        return crowds

    def _density(
        self, i: int, margin: Margin, crowds: dict[float, float], across: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Close points y along the whole axis, and the nodes per unit of y at each."""
        axis, shares = self.axes[i], torch.linspace(0, 1, 4097).to(self.gap)
        depths = (shares[1:, None, None] * margin.width.asinh()).sinh()
        outside = 1 + self.beyond(depths)[:, :, i]
        lower, upper = -outside[-1, 0], outside[-1, 1]
        near = [place + h * (24 * shares - 12).sinh() for place, h in crowds.items()]
        y = torch.cat([-outside[:, 0], 2 * shares - 1, outside[:, 1], *near])
        y = y.clamp(lower, upper).unique()
        nearness = (1 + ((y - axis.focus) / axis.width) ** 2).rsqrt()
        spacing = 1 / (1 + (axis.crowding - 1) * nearness)
        for side, beyond in enumerate(() if self.fixed[i] else (-y - 1, y - 1)):
            gap, depth = float(self.gap[side, i]), beyond
            if 0 < gap < math.inf:
                depth = -self._fold[side, i] * torch.log1p(-beyond.clamp(min=-gap) / gap)
            spacing = spacing + softplus(depth - 0.05, beta=12) / margin.fade[side, i] * (gap > 0)
        for gap, beyond in zip(self.gap[:, i].tolist(), (-y - 1, y - 1), strict=True):
            if gap < math.inf and not self.fixed[i]:  # geometric towards a limit
                distance = (gap or self.recipe.thinnest / 4) - beyond
                spacing = spacing * distance / (distance + 1)
        inside = y.abs() <= 1
        density = across * axis.density / torch.trapezoid(1 / spacing[inside], y[inside]) / spacing
        for place, finest in crowds.items():
            graded = (finest**2 + (self.recipe.grading / across * (y - place)) ** 2).rsqrt()
            density = density.hypot(graded)
        return y.cpu().numpy(), density.cpu().numpy()
