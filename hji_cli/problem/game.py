"""The class that users, and the built-in games, derive from."""

import inspect
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Never

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.grid_axis import GridAxis
from hji_cli.problem.parameters import array, integer, number, positive, suggestion
from hji_cli.problem.sets import ActionSet, Box, Product

# The methods that state a model, and the names of their arguments.
ARGUMENTS = {
    "drift": "txab",
    "diffusion": "tx",
    "running_cost": "txab",
    "terminal_cost": "x",
    "target": "tx",
    "obstacle": "tx",
    "exit_set": "tx",
    "exit_cost": "tx",
    "features": "x",
    "project": "x",
    "minimax": "txp",
}
NEEDS_INIT = "{} needs an __init__ that calls super().__init__(domain=…, horizon=…, …)"
_REQUIRED: Any = object()  # so that a misspelt keyword is reported, and not a missing one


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

    discount: float = 0.0

    def __init__(
        self,
        *,
        domain: Box = _REQUIRED,
        horizon: float = _REQUIRED,
        control: ActionSet | None = None,
        disturbance: ActionSet | None = None,
        discount: float = 0.0,
        state_names: Sequence[str] | None = None,
        periodic: Sequence[int] = (),
        order: Literal["control_first", "disturbance_first"] = "control_first",
        slices: Sequence[Slice] = (),
        blocks: Sequence[Block | Sequence[int]] = (),
        **unknown: Never,
    ):
        for name in unknown:
            known = inspect.getfullargspec(Game.__init__).kwonlyargs
            raise InputError(f"Game takes no {name}; {suggestion(name, known)}")
        for name, given in (("domain", domain), ("horizon", horizon)):
            if given is _REQUIRED:
                raise InputError(f"super().__init__ needs {name}=...")
        if not isinstance(domain, Box):
            raise InputError("domain must be a Box([every lower bound], [every upper bound])")
        passed = {"control": control, "disturbance": disturbance, "periodic": len(periodic)}
        passed |= {"order": order != "control_first", "slices": len(slices), "blocks": len(blocks)}
        for name, is_given in passed.items():  # set beforehand, it would be overwritten here
            own = None if hasattr(self, "_declared_discount") else getattr(self, name, None)
            if not is_given and isinstance(own, ActionSet | Sequence) and own and own != order:
                raise InputError(f"self.{name} has no effect: pass it to super().__init__")
        self.domain, self.order = domain, order
        self.horizon = math.inf if horizon == math.inf else positive("horizon", horizon)
        # Under its own name, as a game may keep a `discount` that it applies itself.
        self._declared_discount = number("discount", discount, lowest=0)
        if discount and not self.discount:
            self.discount = self._declared_discount
        self.control = Product() if control is None else control
        self.disturbance = Product() if disturbance is None else disturbance
        self.state_names = list(state_names or (f"x{i}" for i in range(domain.dim)))
        self.periodic, self.slices = list(periodic), list(slices)
        self.blocks = [b if isinstance(b, Block) else Block(b) for b in blocks]
        check_declaration(self)

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """f, (n, d)."""
        raise NotImplementedError

    def diffusion(self, t: Tensor, x: Tensor) -> float | Tensor:
        """σ: a number, (d, w) or (n, d, w). As `diffusion(t, x, a, b)`, the actions set it."""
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

    def exit_set(self, t: Tensor, x: Tensor) -> Tensor:
        """(n,), negative where play stops."""
        raise NotImplementedError

    def exit_cost(self, t: Tensor, x: Tensor) -> Tensor:
        """What is paid on stopping in the exit set, (n,)."""
        return torch.zeros_like(t)

    def features(self, x: Tensor) -> Tensor:
        """Optional inputs for the network beside the states, (n, F), such as relative positions."""
        raise NotImplementedError

    def project(self, x: Tensor) -> Tensor:
        """Optional: the nearest states that can occur, (n, d), such as with a unit quaternion."""
        raise NotImplementedError

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """Optional closed form of the optimal actions (a, b) at the gradient p (n, d).

        If the actions set the noise, it takes D²v (n, d, d) as well.
        """
        raise NotImplementedError

    def grid_axes(self) -> Sequence[GridAxis]:
        """Optional frame and stretching for method=grid, one axis for each state."""
        return ()


def defines(game: Game, method: str) -> bool:
    """Whether the game has its own version of one of `Game`'s methods."""
    own = getattr(game, method)  # a mere attribute, such as a point named `target`, is no method
    return callable(own) and getattr(own, "__func__", None) is not getattr(Game, method)


def arguments_of(game: Game, method: str) -> str:
    """`ARGUMENTS`, with the actions if `diffusion` takes them, and h, D²v, if `minimax` does."""
    usual, more = ARGUMENTS[method], {"diffusion": "ab", "minimax": "h"}.get(method, "")
    if not more or not defines(game, method):
        return usual
    extra = list(inspect.signature(getattr(game, method)).parameters.values())[len(usual) :]
    if extra and extra[0].kind is extra[0].VAR_POSITIONAL:
        return usual + more * (method == "diffusion")
    # An argument with a default of its own, such as a weight, keeps it.
    asked = [s for s in extra[: len(more)] if s.default is None or s.default is s.empty]
    positional = [s for s in asked if s.kind in (s.POSITIONAL_ONLY, s.POSITIONAL_OR_KEYWORD)]
    return usual + more * (len(positional) == len(more))


def check_declaration(game: Game) -> None:
    """Refuse what `Game.__init__` was given, if it makes no sense."""
    if not hasattr(game, "_declared_discount"):
        raise InputError(NEEDS_INIT.format(type(game).__name__))
    d, names = game.domain.dim, game.state_names
    if not game.domain.half_width.all():
        raise InputError("domain is flat: each upper bound must be above its lower bound")
    for player in ("control", "disturbance"):
        if not isinstance(getattr(game, player), ActionSet):
            raise InputError(f"{player} must be a Box, Ball, Reals, Finite, Polytope or Product")
    if game.order not in ("control_first", "disturbance_first"):
        raise InputError(f'order must be "control_first" or "disturbance_first", not {game.order}')
    plain = {name.strip().lower() for name in names if isinstance(name, str)} - {"", "t"}
    if not len(plain) == len(names) == d:
        raise InputError(f"state_names must be {d} names that differ, case apart, and not 't'")
    _check_indices("periodic", game.periodic, d)
    for block in game.blocks:
        _check_indices("blocks", block.states, d)
    for plane in game.slices:
        if not isinstance(plane, Slice):
            raise InputError("slices must be a list of Slice, such as [Slice(0, 1)]")
        for axis in (plane.u, plane.v):
            if isinstance(axis, int):
                _check_indices("slices", [axis], d)
            else:
                array("a direction in slices", axis, (d,))
        if plane.origin is not None:
            array("an origin in slices", plane.origin, (d,))
        directions = plane.frame(game.domain)[1] / game.domain.half_width
        if torch.linalg.matrix_rank(directions.double(), rtol=1e-14) < 2:
            raise InputError("each of the slices needs two different directions")


def _check_indices(name: str, indices: Sequence[int], d: int) -> None:
    for index in indices:
        integer(f"a state's index in {name}", index, 0, d - 1)
    if len(set(indices)) < len(indices):
        raise InputError(f"{name} names a state twice")
