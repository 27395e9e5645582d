"""The points at which L's structure is found, drawn in the game's own units."""

from functools import cached_property

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.minimax.hamiltonian import ActionPoints, ControlHamiltonian, Group
from hji_cli.problem.sets import ActionSet, Finite, Reals
from hji_cli.problem.switches import switching_points

TOLERANCE = 1e-6  # of what the actions can change in L, in float64
ROUNDING = 1e-12  # of L itself


class Prober:
    """Draws from its own stream, on the CPU in float64, so that every device gets one plan."""

    def __init__(self, hamiltonian: ControlHamiltonian):
        self.hamiltonian, self.generator = hamiltonian, torch.Generator().manual_seed(0)
        self.width = hamiltonian.p_size + hamiltonian.size(hamiltonian.all_factors)
        self.count = min(max(300_000 // self.width, 32), hamiltonian.recipe.probes)

    def points(self, reach: float = 1.0) -> ActionPoints:
        """States in the domain, every other one up to `reach` times as far out, with gradients."""
        model, n = self.hamiltonian.model, self.count
        t = model.T * (1.1 * self._uniform(n) - 0.05).clamp(0, 1)
        z = model.domain.sample_unit(n, self.generator)
        z[1::2] *= 1 + (reach - 1) * self._uniform(n // 2, 1)
        x, sizes = model.domain.embed(z), 10 ** (2.5 * self._uniform(n, 1) - 1.5)
        time = min(model.T, 1 / model.discount) if model.discount else model.T
        return self.hamiltonian.at(t, x, self.gradients(x, sizes * self.spread(time)))

    def finite_points(self) -> ActionPoints:
        """Those of `points`, out to where paths may go, at which the model has a value."""
        probes = self.points(self.hamiltonian.recipe.reach)
        finite = probes.value().isfinite()
        if not finite.any():
            raise InputError("drift or running_cost is NaN or infinite all over the domain")
        return probes[finite]

    def spread(self, time: float) -> float:
        """About how much v varies over the domain, if running costs add up for this long."""
        at_end, running = self._spreads
        return (at_end + time * running) or 1.0

    def gradients(self, x: Tensor, spread: Tensor) -> Tensor:
        """Random p for values that vary by `spread` (n, 1) over the domain."""
        hamiltonian, (n, d) = self.hamiltonian, x.shape
        half_width = hamiltonian.model.domain.half_width
        p = spread / d**0.5 * self._normal(n, d) / half_width
        if not hamiltonian.model.controls_noise:
            return p
        # As curved as a logarithm or a parabola with that slope, and of the sign that has optima.
        root = torch.cat([torch.eye(d).expand(n, d, d), self._normal(n, d, 2)], 2)
        root = root / (half_width * (half_width + x.abs())).sqrt()[..., None]
        is_free = any(isinstance(hamiltonian.factors[i], Reals) for i in hamiltonian.noise_setters)
        either = self._normal(n, 1)  # in a bounded set, either sign has them
        sign = (hamiltonian.noise_sign or 1e-3 * either) if is_free else either
        return torch.cat([p, sign * spread / (3 * d**0.5) * (root @ root.mT).flatten(1)], 1)

    @cached_property
    def _spreads(self) -> tuple[float, float]:
        """Of what is paid at the end, and of the running cost."""
        model, n = self.hamiltonian.model, min(self.count, 256)
        t, x = model.T * self._uniform(n), model.domain.sample(n, self.generator)
        cost = self.hamiltonian.with_least_actions(self.hamiltonian.at(t, x, x)).terms()[3]
        at_end, running = _spread(model.terminal(x)), _spread(cost)
        if model.objective.has_exit:  # a constant cost counts too, as the time to the exit varies
            paid = model.objective.exit_cost(t, x)
            at_end += _spread(torch.cat([paid, model.terminal(x)]))
            running += float(cost.nan_to_num(0, 0, 0).abs().mean())
        return at_end, running

    def actions(self, factor: ActionSet, n: int) -> Tensor:
        """Members in unit coordinates: from all over the set, its extreme points included."""
        z = factor.sample_unit(n, self.generator)
        if isinstance(factor, Reals):
            return z * 10 ** (2 * self._uniform(n, 1) - 1)
        extreme = factor.minimise(self._normal(*z.shape))
        return torch.where(self._uniform(n, 1) < 0.3, extreme, z)

    def with_random_actions(self, points: ActionPoints, group: Group) -> ActionPoints:
        factors = self.hamiltonian.factors
        return points.moved({i: self.actions(factors[i], len(points)) for i in group})

    def with_test_actions(self, points: ActionPoints, group: Group) -> ActionPoints:
        """Likewise, with the first rows at switching points, which chance would miss."""
        few = torch.arange(min(48, len(points) // 2))
        wells = self.at_switching_points(points[few], group)
        return self.with_random_actions(points, group).moved_at(few, {i: wells.z[i] for i in group})

    def at_switching_points(self, points: ActionPoints, group: Group) -> ActionPoints:
        """With actions at switching points of L: the middles and edges of narrow wells."""
        hamiltonian, start = self.hamiltonian, self.with_random_actions(points, group)
        smooth = tuple(i for i in group if not isinstance(hamiltonian.factors[i], Finite))
        if not smooth:
            return start

        def moved(z: Tensor) -> ActionPoints:
            return start.moved(hamiltonian.split(smooth, z))

        found = switching_points(lambda z: moved(z).value(), start.of(smooth), self.generator)
        return moved(hamiltonian.project(smooth, found))

    def natural_size(self, i: int) -> Tensor:
        """For each axis of the unbounded factor i, the size of the actions worth taking."""
        factor = self.hamiltonian.factors[i]
        points = self.points()[: min(16, 1 + 10_000 // self.width)]
        free = [j for j, other in enumerate(self.hamiltonian.factors) if isinstance(other, Reals)]
        points = points.moved({j: 0 * points.z[j] for j in free})
        lengths = torch.logspace(-12, 12, 49, dtype=torch.float64)
        at_rest, sizes = points.value(), []
        for axis in range(min(factor.dim, max(8, 2000 // self.width))):
            trials = lengths.new_zeros(2, len(lengths), len(points), factor.dim)
            trials[0, ..., axis], trials[1, ..., axis] = lengths[:, None], -lengths[:, None]
            values = points.with_trials((i,), trials.flatten(0, 1)).value().view(trials.shape[:3])
            gains = (self.hamiltonian.sign(i) * (at_rest - values)).nan_to_num(0, 0, 0).amax(0)
            best = gains.amax(0)
            first = (gains >= best / 2).int().argmax(0)  # a periodic L has many optima
            found = (best > ROUNDING * at_rest.abs()) & (first < len(lengths) - 2)
            sizes.append(3 * lengths[first[found]].median())
        known = torch.stack(sizes)
        known = torch.cat([known, known.new_full((factor.dim - len(known),), torch.nan)])
        return known.nan_to_num(known.nanmedian().nan_to_num(1.0).item())

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).double()

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float64)


def _spread(values: Tensor) -> float:
    finite = values[values.isfinite()]
    return float(finite.std()) if len(finite) > 1 else 0.0
