"""L = c + p·f as a function of the actions, one tensor for each factor of the action sets."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from hji_cli.problem.model import Model

Group = tuple[int, ...]  # indices of factors
Moves = dict[int, Tensor]  # a factor's index -> its action in unit coordinates


def is_traced() -> bool:
    """Whether a graph is being recorded, so that nothing may branch on data or on sizes."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()


class Payoff:
    """The factors of both action sets, the control's first, and who plays them to what end."""

    def __init__(self, model: Model):
        self.model, game = model, model.game
        self.factors = [copy.copy(s) for s in game.control.factors + game.disturbance.factors]
        self.controls = len(game.control.factors)
        self.control_first = game.order == "control_first"
        self.references = [factor.reference() for factor in self.factors]

    def is_control(self, i: int) -> bool:
        return i < self.controls

    def sign(self, i: int) -> int:
        """1 if factor i minimises L, and −1 if it maximises it."""
        return 1 if self.is_control(i) == self.model.control_minimises else -1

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

    def actions(self, z: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        parts = [factor.embed(part) for factor, part in zip(self.factors, z, strict=True)]
        a, b = joined(parts[: self.controls]), parts[self.controls :]
        return a, joined(b) if b else a[:, :0]

    def at(self, t: Tensor, x: Tensor, p: Tensor) -> "Position":
        """These points, with every action at its reference."""
        return Position(self, t, x, p, [z.expand(x.shape[0], -1) for z in self.references])


@dataclass
class Position:
    """Points t (n,), x and p (n, d), with an action z (n, unit_dim) for each factor."""

    payoff: Payoff
    t: Tensor
    x: Tensor
    p: Tensor
    z: list[Tensor]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: slice | Tensor) -> "Position":
        z = [part[rows] for part in self.z]
        return Position(self.payoff, self.t[rows], self.x[rows], self.p[rows], z)

    def moved(self, moves: Moves) -> "Position":
        z = [moves.get(i, part) for i, part in enumerate(self.z)]
        return Position(self.payoff, self.t, self.x, self.p, z)

    def trying(self, group: Group, trials: Tensor) -> "Position":
        """K copies of the rows, one after another, with the group's actions from (K, n, size)."""
        count, moves = trials.shape[0], self.payoff.split(group, trials.flatten(0, 1))
        z = [moves[i] if i in moves else part.repeat(count, 1) for i, part in enumerate(self.z)]
        t, x, p = self.t.repeat(count), self.x.repeat(count, 1), self.p.repeat(count, 1)
        return Position(self.payoff, t, x, p, z)

    def of(self, group: Group) -> Tensor:
        return joined([self.z[i] for i in group])

    def terms(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """a, b, f and c."""
        model, (a, b) = self.payoff.model, self.payoff.actions(self.z)
        return a, b, model.drift(self.t, self.x, a, b), model.running_cost(self.t, self.x, a, b)

    def value(self) -> Tensor:
        """L, (n,)."""
        f, c = self.terms()[2:]
        return c + row_sums(self.p * f)

    def value_and_slopes(self, groups: Sequence[Group]) -> tuple[Tensor, list[Tensor]]:
        """L (n,) and its gradient (n, size) in each group's actions, from one backward pass."""
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [_ordinary(self.of(group)).detach().requires_grad_() for group in groups]
            z = list(map(_ordinary, self.z))
            for group, leaf in zip(groups, leaves, strict=True):
                for i, part in self.payoff.split(group, leaf).items():
                    z[i] = part
            t, x, p = map(_ordinary, (self.t, self.x, self.p))
            value = Position(self.payoff, t, x, p, z).value()
            if not value.requires_grad:
                return value, list(map(torch.zeros_like, leaves))
            slopes = torch.autograd.grad(value.sum(), leaves, materialize_grads=True)
        return value.detach(), list(slopes)


@dataclass
class Outcome:
    """Some factors' optimal actions, and what is expected of L there."""

    moves: Moves
    value: Tensor  # (n,): L, or its change
    scale: Tensor  # (n,): how much these actions can move L
    sound: Tensor | None = None  # (n,): False where a closed form's conditions fail


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


def row_sums(matrix: Tensor) -> Tensor:
    """On a few columns, a product is several times faster than `sum(1)`."""
    return matrix @ matrix.new_ones(matrix.shape[1])


def _ordinary(tensor: Tensor) -> Tensor:
    """Autograd refuses tensors made under `inference_mode`."""
    return tensor.clone() if tensor.is_inference() else tensor
