"""The points at which L's structure is found, drawn in the game's own units."""

import torch
from torch import Tensor

from hji_cli.problem.minimax.payoff import Payoff, Position
from hji_cli.problem.sets import ActionSet, Reals

TOLERANCE = 1e-6  # of what the actions can change in L, in float64
ROUNDING = 1e-12  # of L itself


class Prober:
    """Draws from its own stream, on the CPU in float64, so that every device gets one plan."""

    def __init__(self, payoff: Payoff):
        self.payoff, self.generator = payoff, torch.Generator().manual_seed(0)
        self.width = payoff.model.d + sum(factor.unit_dim for factor in payoff.factors)
        self.count = min(max(300_000 // self.width, 32), 1024)

    def points(self, reach: float = 1.0) -> Position:
        """States in the domain, every other one up to `reach` times as far out, with gradients."""
        model, n = self.payoff.model, self.count
        domain = model.domain
        t = model.T * (1.1 * self._uniform(n) - 0.05).clamp(0, 1)
        z = domain.sample_unit(n, self.generator)
        x = domain.embed(z)
        cost = self.payoff.at(t, x, x).terms()[3]
        spread = _spread(model.terminal(x)) + model.T * _spread(cost)
        size = (spread or 1.0) * 10 ** (2.5 * self._uniform(n, 1) - 1.5) / model.d**0.5
        p = size * torch.randn(n, model.d, generator=self.generator).double() / domain.half_width
        z[1::2] *= 1 + (reach - 1) * self._uniform(n // 2, 1)
        return self.payoff.at(t, domain.embed(z), p)

    def actions(self, factor: ActionSet, n: int) -> Tensor:
        """Members in unit coordinates: from all over the set, its extreme points included."""
        z = factor.sample_unit(n, self.generator)
        if isinstance(factor, Reals):
            return z * 10 ** (2 * self._uniform(n, 1) - 1)
        extreme = factor.minimise(torch.randn(z.shape, generator=self.generator).double())
        return torch.where(self._uniform(n, 1) < 0.3, extreme, z)

    def shuffled(self, position: Position, group: tuple[int, ...]) -> Position:
        """The position with random actions for the group."""
        factors = self.payoff.factors
        return position.moved({i: self.actions(factors[i], len(position)) for i in group})

    def natural_size(self, i: int) -> Tensor:
        """For each axis of the unbounded factor i, the size of the actions worth taking."""
        points, factor = self.points()[: min(16, 1 + 10_000 // self.width)], self.payoff.factors[i]
        free = [j for j, other in enumerate(self.payoff.factors) if isinstance(other, Reals)]
        points = points.moved({j: 0 * points.z[j] for j in free})
        lengths = torch.logspace(-12, 12, 49, dtype=torch.float64)
        at_rest, sizes = points.value(), []
        for axis in range(min(factor.dim, max(8, 2000 // self.width))):
            trials = lengths.new_zeros(2, len(lengths), len(points), factor.dim)
            trials[0, ..., axis], trials[1, ..., axis] = lengths[:, None], -lengths[:, None]
            values = points.trying((i,), trials.flatten(0, 1)).value().view(trials.shape[:3])
            gains = (self.payoff.sign(i) * (at_rest - values)).nan_to_num(0, 0, 0).amax(0)
            best = gains.amax(0)
            first = (gains >= best / 2).int().argmax(0)  # a periodic L has many optima
            found = (best > ROUNDING * at_rest.abs()) & (first < len(lengths) - 2)
            sizes.append(3 * lengths[first[found]].median())
        known = torch.stack(sizes)
        known = torch.cat([known, known.new_full((factor.dim - len(known),), torch.nan)])
        return known.nan_to_num(known.nanmedian().nan_to_num(1.0).item())

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float64)


def _spread(values: Tensor) -> float:
    finite = values[values.isfinite()]
    return float(finite.std()) if len(finite) > 1 else 0.0
