"""The region that the meshes must cover, as paths and plans reveal it, and its symmetries."""

from dataclasses import replace

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.grid.far_plans import FarPlans
from hji_cli.solvers.grid.level import Level
from hji_cli.solvers.grid.margin import Excursions, beyond_domain, follow_policies
from hji_cli.solvers.grid.mesh import Mesh
from hji_cli.solvers.grid.spacing import Margin, Spacing
from hji_cli.solvers.grid.symmetry import find_mirrors


class Region:
    """Rows of two are the lower and the upper side of the domain."""

    def __init__(self, equation: Equation, recipe: GridRecipe, symmetry: bool):
        self.equation, self.recipe, self.symmetry = equation, recipe, symmetry
        self.spacing = Spacing(equation, recipe)
        self.frame = self.spacing.frame
        nowhere = self.frame.matrix.new_zeros(2, equation.d)
        box = torch.stack([equation.domain.lower, equation.domain.upper])[None]
        # Until paths have shown how strong the noise is, every axis is taken to be sharp.
        self._paths = Excursions(
            box, nowhere, nowhere, nowhere, 0.0, [True] * equation.d, [False] * equation.d
        )
        self._followed: Level | None = None  # the last whose paths were followed
        self._holds = True  # whether they kept clear of its edge
        self._planned = nowhere  # how far plans have found it worth going
        self._extent = nowhere[0]  # over which the mirrors have been tried
        self._set_margin(self._margin(0))

    @property
    def sharp(self) -> list[bool]:
        """For `Scheme`: where the noise is weak, or the model is steep enough to overwhelm it."""
        return [sharp or self.spacing.is_steep(i) for i, sharp in enumerate(self._paths.sharp)]

    @property
    def reach(self) -> Tensor:
        """For `GridSolution`: the box that the paths have visited, and a little more."""
        equation = self.equation
        room = self.recipe.thinnest / 4 * equation.domain.half_width * ~equation.parameters
        reach = self._paths.reach[-1:] if equation.endless else self._paths.reach
        halfway = (reach + torch.stack(list(equation.support))) / 2
        return (reach + torch.stack([-room, room])).clamp(*halfway[:, :, None].unbind(1))

    def mesh(self, across: float) -> Mesh:
        return self.spacing.mesh(self.frame, self.margin, across)

    def holds_paths(self, level: Level) -> bool:
        """Whether the level's own paths keep clear of its edge. If not, the margin widens."""
        if level is not self._followed:
            self._followed = level
            self._paths = follow_policies(level)
            self.spacing.noisy = self._paths.noisy
            needed = self.spacing.depth(self._paths.nearly_all) + self.recipe.thinnest / 2
            self._holds = bool((self.margin.width >= needed).all())
            if not self._holds:
                self._widen()
        return self._holds

    def holds_plans(self, level: Level) -> bool:
        """Whether no plan gains by going where the paths do not. If one does, nodes go there."""
        if self.spacing.fixed.all() or self.equation.controls_noise:
            return True  # plans are played without noise, and would take any risk for nothing
        seen = self._paths.farthest.maximum(self._planned) + self.recipe.thinnest / 2
        paths = FarPlans(level.solution, level.path_times(), seen, self.recipe).winning_paths()
        if not paths.shape[1]:
            return True
        self._planned = self._planned.maximum(beyond_domain(self.frame, paths).amax(1))
        self.spacing.rewards.append(paths[-1, 0].tolist())
        self._extent = 0 * self._extent
        self._widen()
        return False

    def tighten(self) -> None:
        """Fit the margin to the paths that were followed last."""
        self._set_margin(self._margin(self.recipe.room))

    def doubts(self, level: Level) -> list[str]:
        """What the level's estimated error cannot vouch for, in words."""
        doubts = [
            f"{feature}, which is too narrow for the mesh: raise `grid.effort` or `grid.nodes`, "
            "or crowd the nodes there with `grid_axes`"
            for feature in self.spacing.unresolved(level.mesh)[:1]
        ]
        if level is self._followed and not self._holds:
            doubts.append("the optimal paths reach the grid's edge: raise `grid.effort`")
        if self._paths.tail > self.recipe.longest_tail:
            doubts.append(
                "the cost grows nearly as fast as the discount shrinks it, so the value depends on "
                "states beyond the grid and may be infinite: raise the discount"
            )
        return doubts

    def _margin(self, room: float) -> Margin:
        depth, paths = self.spacing.depth, self._paths
        fade = (0.8 * depth(paths.usual)).maximum(depth(self._planned)).clamp(min=0.2)
        farthest = depth(paths.farthest.maximum(self._planned))
        return Margin(room * farthest + self.recipe.thinnest, fade)

    def _widen(self) -> None:
        wider = self._margin(1.15 * self.recipe.room)
        self._set_margin(replace(wider, width=wider.width.maximum(self.margin.width)))

    def _set_margin(self, margin: Margin) -> None:
        spacing, extent = self.spacing, 1 + self.spacing.beyond(margin.width).amax(0)
        if self.symmetry and (extent > self._extent).any():
            self._extent = 1 + spacing.beyond(self.recipe.room * margin.width).amax(0)
            at = spacing.frame, spacing.axes, self._extent, spacing.rewards
            mirrors = find_mirrors(self.equation, *at)
            self.frame = replace(self.frame, mirrors=mirrors)
        for sides in (margin.width, margin.fade):
            sides[:, self.frame.flipped] = sides[:, self.frame.flipped].amax(0)
        self.margin = margin
