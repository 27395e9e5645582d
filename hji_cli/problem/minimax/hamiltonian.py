"""The control Hamiltonian L = c + p·f, as a function of each factor of the action sets.

If the actions set the noise, p is followed by D²v and f by ½σσᵀ, both flattened. L then holds
the second-order term, and nothing else need know of it.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from hji_cli.problem.model import Model
from hji_cli.problem.placement import ordinary
from hji_cli.problem.sets import ActionSet, Ball, Box, Reals
from hji_cli.recipe.minimax import MinimaxRecipe

Group = tuple[int, ...]  # indices of factors
Moves = dict[int, Tensor]  # a factor's index -> its action in unit coordinates


def is_traced(x: Tensor) -> bool:
    """Whether a graph is being recorded, so that nothing may branch on data or on sizes."""
    return torch.compiler.is_compiling() or x.is_meta or get_proxy_mode() is not None


class ControlHamiltonian:
    """The factors of both action sets, the control's first, and who plays them to what end.

    `factors` takes the place of the game's own: windows in them, or their axes one by one.
    """

    def __init__(self, model: Model, recipe: MinimaxRecipe, factors: list[ActionSet] | None = None):
        self.model, self.recipe, game = model, recipe, model.game
        self.factors = list(
            map(copy.copy, factors or game.control.factors + game.disturbance.factors)
        )
        self.all_factors = tuple(range(len(self.factors)))
        self.controls = sum(end <= model.m for end in accumulate(s.dim for s in self.factors))
        self.control_first = game.order == "control_first"
        self.sign_of_control = 1 if model.control_minimises else -1
        self.references = [factor.reference() for factor in self.factors]
        self.p_size = model.d + model.d**2 * model.controls_noise

    @cached_property
    def noise_setters(self) -> list[int]:
        """The factors that move σ."""
        if not self.model.controls_noise:
            return []
        generator, n = torch.Generator(self.model.device).manual_seed(0), 64
        x = self.model.domain.sample(n, generator)
        t = torch.linspace(0, self.model.T, n).to(x)
        z = [factor.sample_unit(n, generator) for factor in self.factors]
        moved = ([*z[:i], z[i].flip(0), *z[i + 1 :]] for i in self.all_factors)
        first, *others = (self.model.sigma(t, x, *self.actions(each)) for each in (z, *moved))
        return [i for i, sigma in enumerate(others) if not torch.equal(sigma, first)]

    @cached_property
    def noise_sign(self) -> int:
        """The sign of D²v that makes noise costly to those who set it; 0 if they are opposed."""
        free = [i for i in self.noise_setters if isinstance(self.factors[i], Reals)]
        return sum({self.sign(i) for i in free or self.noise_setters})

    def is_control(self, i: int) -> bool:
        return i < self.controls

    def sign(self, i: int) -> int:
        """1 if factor i minimises L, and −1 if it maximises it."""
        return self.sign_of_control if self.is_control(i) else -self.sign_of_control

    def leads(self, i: int) -> bool:
        """Whether factor i is chosen first, so that the other player can answer it."""
        return self.is_control(i) == self.control_first

    def size(self, group: Group) -> int:
        return sum(self.factors[i].unit_dim for i in group)

    def split(self, group: Group, z: Tensor) -> Moves:
        if len(group) == 1:
            return {group[0]: z}
        return dict(zip(group, z.split([self.factors[i].unit_dim for i in group], 1), strict=True))

    def project(self, group: Group, z: Tensor) -> Tensor:
        return joined([self.factors[i].project(part) for i, part in self.split(group, z).items()])

    def actions(self, z: Sequence[Tensor], rows: int = 0) -> tuple[Tensor, Tensor]:
        """a and b from every factor's unit coordinates. `rows` counts only if there are none."""
        parts = [factor.embed(part) for factor, part in zip(self.factors, z, strict=True)]
        a, b = parts[: self.controls], parts[self.controls :]
        if a and b:
            return joined(a), joined(b)
        nothing = parts[0][:, :0].detach() if parts else self.model.domain.centre.new_zeros(rows, 0)
        return joined(a) if a else nothing, joined(b) if b else nothing

    def terms(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """f and c."""
        f = self.model.drift(t, x, a, b)
        if self.model.controls_noise:
            sigma = self.model.sigma(t, x, a, b)
            f = torch.cat([f, (sigma @ sigma.mT).flatten(1) / 2], 1)
        return f, self.model.running_cost(t, x, a, b)

    def with_least_actions(self, points: ActionPoints) -> ActionPoints:
        """The same points, with every action in a box, a ball or ℝᵐ as near to zero as can be."""
        moves = {
            i: s.project(s.unit(torch.zeros_like(points.z[i])))
            for i, s in enumerate(self.factors)
            if isinstance(s, Box | Ball | Reals)
        }
        return points.moved(moves)

    def at(self, t: Tensor, x: Tensor, p: Tensor) -> ActionPoints:
        """These points, with every action at its reference."""
        return ActionPoints(self, t, x, p, [z.expand(x.shape[0], -1) for z in self.references])


@dataclass
class ActionPoints:
    """Points t (n,), x and p (n, d), with an action z (n, unit_dim) for each factor."""

    hamiltonian: ControlHamiltonian
    t: Tensor
    x: Tensor
    p: Tensor
    z: list[Tensor]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: slice | Tensor) -> ActionPoints:
        z = [part[rows] for part in self.z]
        return ActionPoints(self.hamiltonian, self.t[rows], self.x[rows], self.p[rows], z)

    def moved(self, moves: Moves) -> ActionPoints:
        z = [moves.get(i, part) for i, part in enumerate(self.z)]
        return ActionPoints(self.hamiltonian, self.t, self.x, self.p, z)

    def moved_at(self, rows: Tensor, moves: Moves) -> ActionPoints:
        """With other actions in these rows alone."""
        return self.moved(
            {i: self.z[i].index_copy(0, rows, z.to(self.x)) for i, z in moves.items()}
        )

    def with_trials(self, group: Group, trials: Tensor) -> ActionPoints:
        """K copies of the rows, one after another, with the group's actions from (K, n, size)."""
        count, moves = trials.shape[0], self.hamiltonian.split(group, trials.flatten(0, 1))
        z = [moves[i] if i in moves else part.repeat(count, 1) for i, part in enumerate(self.z)]
        t, x, p = self.t.repeat(count), self.x.repeat(count, 1), self.p.repeat(count, 1)
        return ActionPoints(self.hamiltonian, t, x, p, z)

    def of(self, group: Group) -> Tensor:
        return joined([self.z[i] for i in group])

    def terms(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """a, b, f and c."""
        a, b = self.hamiltonian.actions(self.z, self.x.shape[0])
        return a, b, *self.hamiltonian.terms(self.t, self.x, a, b)

    def value(self) -> Tensor:
        """L, (n,)."""
        f, c = self.terms()[2:]
        return c + row_sums(self.p * f)

    def value_and_slopes(self, groups: Sequence[Group]) -> tuple[Tensor, list[Tensor]]:
        """L (n,) and its gradient (n, size) in each group's actions, from one backward pass."""
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [ordinary(self.of(group)).detach().requires_grad_() for group in groups]
            z = list(map(ordinary, self.z))
            for group, leaf in zip(groups, leaves, strict=True):
                for i, part in self.hamiltonian.split(group, leaf).items():
                    z[i] = part
            t, x, p = map(ordinary, (self.t, self.x, self.p))
            value = ActionPoints(self.hamiltonian, t, x, p, z).value()
            if not value.requires_grad:
                return value, list(map(torch.zeros_like, leaves))
            slopes = torch.autograd.grad(value.sum(), leaves, materialize_grads=True)
        return value.detach(), list(slopes)


@dataclass
class Optimum:
    """Some factors' optimal actions, and what is expected of L there."""

    moves: Moves
    value: Tensor  # (n,): L, or its change
    scale: Tensor  # (n,): how much these actions can move L
    solvable: Tensor | None = None  # (n,): False where a closed form's conditions fail


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


def row_sums(matrix: Tensor) -> Tensor:
    """On a few columns, a product is several times faster than `sum(1)`."""
    return matrix @ matrix.new_ones(matrix.shape[1])
