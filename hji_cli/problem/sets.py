"""Sets of states and of actions.

The minimax works in unit coordinates z, in which a set is the cube, the unit ball or a simplex
whatever the physical units. `embed` turns them into actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.parameters import Matrix, array, integer

_TINY = 1e-18  # its square is still a normal float32


class ActionSet(ABC):
    """A closed subset of ℝᵐ, with m = `dim`. Shapes: z (n, unit_dim)."""

    def __init__(self, centre: Tensor, half_width: Tensor):
        self.centre, self.half_width = centre, half_width
        self.dim = self.unit_dim = len(centre)

    @property
    def factors(self) -> list[ActionSet]:
        """The sets of which this is the product."""
        return [self]

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """n random members, (n, dim): uniform in a box, a ball or a finite set."""
        return self.embed(self.sample_unit(n, generator))

    def embed(self, z: Tensor) -> Tensor:
        """Unit coordinates -> actions (n, dim)."""
        return torch.addcmul(self.centre, self.half_width, z)

    def unit(self, a: Tensor) -> Tensor:
        """Actions (n, dim) -> coordinates of size 1."""
        return (a - self.centre) / self.half_width.clamp_min(_TINY)

    def contains(self, a: Tensor, tolerance: float = 1e-5) -> Tensor:
        """Whether each action is within `tolerance` half widths of the set, (n,)."""
        z = self.unit(a)
        return (z - self.project(z)).norm(dim=1) <= tolerance

    @abstractmethod
    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """n random members in unit coordinates."""

    @abstractmethod
    def project(self, z: Tensor) -> Tensor:
        """The nearest members, in unit coordinates."""

    @abstractmethod
    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        """The z that minimises Σ slopeᵢ zᵢ + ½ curvatureᵢ zᵢ², if `solves` the curvature."""

    def solves(self, curvature: Tensor) -> Tensor:
        """Whether `minimise` is exact for each row of curvatures, (n,)."""
        return (curvature == 0).all(1)

    def reference(self) -> Tensor:
        """A member, (1, unit_dim), off every axis of symmetry. Three times it is one too."""
        golden = torch.arange(self.unit_dim).to(self.centre) * 0.618 % 1
        return (0.15 + 0.15 * golden[None]) / self.unit_dim**0.5

    def _uniform(self, n: int, columns: int, generator: torch.Generator | None) -> Tensor:
        return self.centre.new_empty(n, columns).uniform_(generator=generator)

    def _normal(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self.centre.new_empty(n, self.dim).normal_(generator=generator)


class Box(ActionSet):
    """All x with lower ≤ x ≤ upper."""

    def __init__(self, lower: Sequence[float], upper: Sequence[float]):
        self.lower = array("Box's lower", lower, (None,))
        self.upper = array("Box's upper", upper, (len(self.lower),))
        for i in (self.lower > self.upper).nonzero().flatten().tolist():
            raise InputError(
                f"Box is empty: lower[{i}] = {self.lower[i]:g} is above upper[{i}] = "
                f"{self.upper[i]:g}. Write Box([every lower bound], [every upper bound])"
            )
        super().__init__((self.lower + self.upper) / 2, (self.upper - self.lower) / 2)

    def axes(self) -> list[Box]:
        """The intervals of which this is the product."""
        return [
            Box([lower], [upper])
            for lower, upper in zip(self.lower.tolist(), self.upper.tolist(), strict=True)
        ]

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        return 2 * self._uniform(n, self.dim, generator) - 1

    def project(self, z: Tensor) -> Tensor:
        return z.clamp(-1, 1)

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        if curvature is None:
            return -slope.sign()
        slope = _break_tie(slope, curvature)
        return -slope / torch.maximum(slope.abs(), curvature.clamp_min(_TINY))

    def solves(self, curvature: Tensor) -> Tensor:
        return curvature.isfinite().all(1)


class Ball(ActionSet):
    """All x with ‖(x − centre) / radius‖₂ ≤ 1. A radius for each axis makes it an ellipsoid."""

    def __init__(
        self, dim: int, radius: float | Sequence[float] = 1.0, centre: float | Sequence[float] = 0.0
    ):
        dim = integer("Ball's dimension", dim, lowest=1)
        radii = array("Ball's radius", radius, (), (dim,)).expand(dim).clone()
        if (radii < 0).any():
            raise InputError(f"Ball is empty: its radius must be at least 0, not {radius}")
        super().__init__(array("Ball's centre", centre, (), (dim,)).expand(dim).clone(), radii)
        self.radius = radius

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        direction = self._normal(n, generator)
        radius = self._uniform(n, 1, generator) ** (1 / self.dim)
        return radius * direction / direction.norm(dim=1, keepdim=True).clamp_min(_TINY)

    def project(self, z: Tensor) -> Tensor:
        return z / _lengths(z).clamp_min(1)

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        if curvature is None:
            return -slope / _lengths(slope).clamp_min(_TINY)
        slope = _break_tie(slope, curvature)
        length = _lengths(slope)
        return -slope / torch.maximum(length, curvature[:, :1].clamp_min(_TINY))

    def solves(self, curvature: Tensor) -> Tensor:
        return torch.isclose(curvature, curvature[:, :1], rtol=1e-3, atol=0).all(1)


class Reals(ActionSet):
    """All of ℝᵐ. The minimax sets `half_width` to the size of the actions worth taking."""

    def __init__(self, dim: int):
        zero = torch.zeros(integer("Reals' dimension", dim, lowest=1), dtype=torch.float64)
        super().__init__(zero, zero + 1)

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        return self._normal(n, generator)

    def project(self, z: Tensor) -> Tensor:
        return z

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        assert curvature is not None
        return -slope / curvature

    def solves(self, curvature: Tensor) -> Tensor:
        return (curvature > 0).all(1)


class Finite(ActionSet):
    """A list of actions: rows of a matrix, or plain numbers if m = 1."""

    def __init__(self, points: Matrix | Sequence[float]):
        self.points = _rows("Finite's list of actions", points)
        lower, upper = self.points.aminmax(dim=0)
        super().__init__((lower + upper) / 2, (upper - lower) / 2)
        # A power of two, so that a game sees exactly the listed numbers and may compare with them.
        self.scale = 2.0 ** self.points.abs().amax(0).clamp_min(_TINY).log2().round()
        self.unit_points = self.points / self.scale

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        choice = (self._uniform(n, 1, generator)[:, 0] * len(self.points)).long()
        return self.unit_points[choice.clamp_max(len(self.points) - 1)]

    def embed(self, z: Tensor) -> Tensor:
        return z * self.scale

    def unit(self, a: Tensor) -> Tensor:
        return a / self.scale

    def project(self, z: Tensor) -> Tensor:
        return self.unit_points[torch.cdist(z, self.unit_points).argmin(1)]

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        return self.unit_points[(slope @ self.unit_points.T).argmin(1)]

    def reference(self) -> Tensor:
        return self.unit_points[:1]


class Polytope(ActionSet):
    """The convex hull of its vertices. Unit coordinates are the vertices' weights."""

    def __init__(self, vertices: Matrix | Sequence[float]):
        self.vertices = _rows("Polytope's list of vertices", vertices)
        centre = self.vertices.mean(0)
        self.spokes = self.vertices - centre
        super().__init__(centre, self.spokes.abs().amax(0))
        self.unit_dim = len(self.vertices)

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        # Only dim + 1 vertices count in each draw: weights on all would crowd the centre.
        order = self._uniform(n, self.unit_dim, generator).argsort(1)
        weights = -(1 - self._uniform(n, self.unit_dim, generator)).log() * (order <= self.dim)
        return weights / weights.sum(1, keepdim=True).clamp_min(_TINY)

    def embed(self, z: Tensor) -> Tensor:
        return torch.addmm(self.centre, z, self.spokes)

    def contains(self, a: Tensor, tolerance: float = 1e-5) -> Tensor:
        corners, offset = self.unit(self.vertices), self.unit(a)
        step = 1 / torch.linalg.matrix_norm(corners, 2).square().clamp_min(_TINY)
        z = ahead = self.project(a.new_zeros(len(a), self.unit_dim))
        for k in range(1000):  # accelerated descent to the nearest member
            last, z = z, self.project(ahead - step * (ahead @ corners - offset) @ corners.T)
            ahead = z + k / (k + 3) * (z - last)
        return (z @ corners - offset).norm(dim=1) <= tolerance

    def project(self, z: Tensor) -> Tensor:
        totals = z.sort(1, descending=True).values.cumsum(1)
        counts = torch.arange(1, self.unit_dim + 1, device=z.device)
        return (z - ((totals - 1) / counts).amax(1, keepdim=True)).clamp_min(0)

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        return torch.zeros_like(slope).scatter(1, slope.argmin(1, keepdim=True), 1.0)

    def reference(self) -> Tensor:
        return super().reference() / self.unit_dim**0.5  # the rest of the weight is the centre's


class Product(ActionSet):
    """One action from each set, side by side. With no sets, the action has no columns."""

    def __init__(self, *sets: ActionSet):
        for given in sets:
            if not isinstance(given, ActionSet):
                raise InputError(f"write Product(first_set, second_set), not {given!r}")
        self.sets = [factor for given in sets for factor in given.factors]
        nothing = torch.zeros(0, dtype=torch.float64)
        super().__init__(
            torch.cat([nothing, *(s.centre for s in self.sets)]),
            torch.cat([nothing, *(s.half_width for s in self.sets)]),
        )
        self.unit_dim = sum(s.unit_dim for s in self.sets)

    @property
    def factors(self) -> list[ActionSet]:
        return self.sets

    def sample_unit(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        draws = [s.sample_unit(n, generator) for s in self.sets]
        return torch.cat([self.centre.new_zeros(n, 0), *draws], 1)

    def embed(self, z: Tensor) -> Tensor:
        return torch.cat([z[:, :0], *(s.embed(part) for s, part in self._split(z))], 1)

    def contains(self, a: Tensor, tolerance: float = 1e-5) -> Tensor:
        inside = a.isfinite().all(1)
        for s, part in zip(self.sets, a.split([s.dim for s in self.sets], 1), strict=True):
            inside &= s.contains(part, tolerance)
        return inside

    def project(self, z: Tensor) -> Tensor:
        return torch.cat([z[:, :0], *(s.project(part) for s, part in self._split(z))], 1)

    def minimise(self, slope: Tensor, curvature: Tensor | None = None) -> Tensor:
        raise NotImplementedError("the minimax takes a product's factors one by one")

    def _split(self, z: Tensor) -> list[tuple[ActionSet, Tensor]]:
        return list(zip(self.sets, z.split([s.unit_dim for s in self.sets], 1), strict=True))


def _rows(name: str, points: Matrix | Sequence[float]) -> Tensor:
    rows = array(name, points, (None, None), (None,))
    return rows.reshape(len(rows), -1)


def _break_tie(slope: Tensor, curvature: Tensor) -> Tensor:
    """With no slope and a negative curvature the centre is the worst choice: pick a side."""
    return slope + _TINY * (curvature < 0)


def _lengths(z: Tensor) -> Tensor:
    """(n, 1). On a few columns, a product is many times faster than `norm`."""
    return (z.square() @ z.new_ones(z.shape[1], 1)).sqrt()
