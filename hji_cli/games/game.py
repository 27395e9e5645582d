"""The class that users, and the built-in games, derive from."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from hji_cli.games.grid_axis import GridAxis
from hji_cli.games.parameters import positive
from hji_cli.games.sets import ActionSet, Box, Product


@dataclass
class Slice:
    """The plane x = origin + s₁u + s₂v. `u` and `v` are each a state's index or a direction."""

    u: int | Sequence[float]
    v: int | Sequence[float]
    origin: Sequence[float] | None = None  # the domain's centre if left out
    names: tuple[str, str] | None = None

    def frame(self, domain: Box) -> tuple[Tensor, Tensor]:
        """The origin (d,) and the directions (2, d), like the domain in dtype and device."""
        like = domain.lower
        directions = like.new_zeros(2, domain.dim)
        origin = domain.centre.clone() if self.origin is None else like.new_tensor(self.origin)
        for row, axis in zip(directions, (self.u, self.v), strict=True):
            if isinstance(axis, int):
                row[axis], origin[axis] = 1, 0  # so that s is the state itself
            else:
                row.copy_(like.new_tensor(axis))
        return origin, directions

    def extent(self, domain: Box) -> Box:
        """The range of (s₁, s₂) over which each direction stays in the domain."""
        origin, directions = self.frame(domain)
        ends = torch.stack([domain.lower - origin, domain.upper - origin])[:, None] / directions
        moves = directions != 0
        lower = ends.amin(0).where(moves, -torch.inf).amax(1)
        upper = ends.amax(0).where(moves, torch.inf).amin(1)
        return Box(lower.tolist(), upper.tolist())

    def states(self, domain: Box, s: Tensor) -> Tensor:
        """Plane coordinates (n, 2) -> states (n, d)."""
        origin, directions = self.frame(domain)
        return origin + s.to(origin) @ directions


@dataclass
class Block:
    """States on which one term of the value depends. Blocks of one `kind` share that term."""

    states: Sequence[int]
    kind: Hashable = None  # None: like no other block


class Game:
    """dX = f dt + σ dW, with cost ∫ c dt + g(X(T)) that the control minimises.

    Shapes: t (n,), x (n, d), a (n, m), b (n, k).
    """

    def __init__(
        self,
        *,
        domain: Box,
        horizon: float,
        control: ActionSet,
        disturbance: ActionSet | None = None,
        state_names: Sequence[str] | None = None,
        periodic: Sequence[int] = (),
        order: Literal["control_first", "disturbance_first"] = "control_first",
        slices: Sequence[Slice] = (),
        blocks: Sequence[Block | Sequence[int]] = (),
    ):
        self.domain, self.horizon = domain, positive("horizon", horizon)
        self.control, self.order = control, order
        self.disturbance = Product() if disturbance is None else disturbance
        self.state_names = list(state_names or (f"x{i}" for i in range(domain.dim)))
        self.periodic, self.slices = list(periodic), list(slices)
        self.blocks = [b if isinstance(b, Block) else Block(b) for b in blocks]

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """f, (n, d)."""
        raise NotImplementedError

    def diffusion(self, t: Tensor, x: Tensor) -> float | Tensor:
        """σ: a number, (d, w) or (n, d, w)."""
        return 0.0

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """c, (n,)."""
        return torch.zeros_like(t)

    def terminal_cost(self, x: Tensor) -> Tensor:
        """g, (n,)."""
        raise NotImplementedError

    def target(self, t: Tensor, x: Tensor) -> Tensor:
        """ℓ, (n,), negative in the set to reach. It makes the game a tube, without costs."""
        raise NotImplementedError

    def obstacle(self, t: Tensor, x: Tensor) -> Tensor:
        """h, (n,), negative in the set to avoid. It makes the game a tube, without costs."""
        raise NotImplementedError

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """Optional closed form of the optimal actions (a, b) at the gradient p (n, d)."""
        raise NotImplementedError

    def grid_axes(self) -> Sequence[GridAxis]:
        """Optional frame and stretching for method=grid, one axis for each state."""
        return ()


def defines(game: Game, method: str) -> bool:
    """Whether the game has its own version of one of `Game`'s methods."""
    return getattr(getattr(game, method), "__func__", None) is not getattr(Game, method)
