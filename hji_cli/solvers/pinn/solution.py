"""A value function given by a network."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn import stored
from hji_cli.solvers.pinn.ansatz import Ansatz, AnsatzSpec, Scales
from hji_cli.solvers.pinn.coverage import Coverage
from hji_cli.solvers.pinn.features import FeatureSpec
from hji_cli.solvers.pinn.mixed import network_of
from hji_cli.solvers.pinn.network import Layers, Network
from hji_cli.solvers.pinn.terminal import terminal_curvature
from hji_cli.solvers.pinn.viscosity import noise_under
from hji_cli.solvers.settings import NetworkSettings
from hji_cli.solvers.solution import Solution


class CollocationPoints(NamedTuple):
    """Points, and the actions that are greedy there."""

    t: Tensor  # (n,)
    x: Tensor  # (n, d)
    g: Tensor  # (n,)
    dg: Tensor  # (n, d)
    v: Tensor  # before a tube's bounds, (n,)
    p: Tensor  # ∇v, (n, d)
    a: Tensor  # (n, m)
    b: Tensor  # (n, k)

    def terms(self, equation: Equation) -> tuple[Tensor, Tensor]:
        """f (n, d) and c (n,) under these actions."""
        at = self.t, self.x, self.a, self.b
        return equation.drift(*at), equation.running_cost(*at)

    def is_defined(self, equation: Equation) -> Tensor:
        """False where a path strayed to where the game is not finite, (n,)."""
        f, c = self.terms(equation)
        total = c + self.v + f.sum(1) + self.p.sum(1)
        if (sigma := equation.sigma(self.t, self.x, self.a, self.b)).ndim == 3:
            total = total + sigma.sum((1, 2))
        return total.isfinite()

    def rows(self, index: slice | Tensor) -> CollocationPoints:
        return CollocationPoints(*(column[index] for column in self))


def greedy_for_terminal(equation: Equation, t: Tensor, x: Tensor) -> CollocationPoints:
    """Policy improvement for v = g, before there is a network."""
    g, dg = equation.terminal_and_gradient(x)
    hessian = None
    if equation.controls_noise:
        hessian = _hessian(equation, lambda _, x: equation.terminal_and_gradient(x)[1], t, x)
    return CollocationPoints(t, x, g, dg, g, dg, *equation.policy(t, x, dg, hessian))


class NetworkSolution(Solution):
    def __init__(
        self,
        equation: Equation,
        settings: NetworkSettings,
        ansatz: Ansatz,
        network: Network,
        layers: Layers,
        find_coverage: Callable[[], Coverage],
    ):
        self.equation, self.settings, self.ansatz = equation, settings, ansatz
        self.network, self.layers = network, layers
        self._find_coverage = find_coverage

    @cached_property
    def coverage(self) -> Coverage:
        return self._find_coverage()

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        """ṽ before a tube's bounds, (n,), differentiable."""
        g = self.equation.terminal(x)
        output = self.network.value(self.layers, self.ansatz.encode(t, x, g))
        return self.ansatz.value(t, g, output)

    @torch.no_grad()
    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self._bounded(t, x, self._in_chunks(self.forward, 1, t, x))

    @torch.no_grad()
    def value_and_gradient(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        v, p = self._value_and_gradient(t, x, *self.equation.terminal_and_gradient(x))
        return self._bounded(t, x, v), p

    @torch.no_grad()
    def hessian(self, t: Tensor, x: Tensor) -> Tensor:
        def gradient(t: Tensor, x: Tensor) -> Tensor:
            return self._value_and_gradient(t, x, *self.equation.terminal_and_gradient(x))[1]

        return _hessian(self.equation, gradient, t, x)

    @torch.no_grad()
    def greedy(
        self, t: Tensor, x: Tensor, terminal: tuple[Tensor, Tensor] | None = None
    ) -> CollocationPoints:
        """Policy improvement at the points. `terminal` is g and ∇g there, if already known."""
        g, dg = terminal or self.equation.terminal_and_gradient(x)
        v, p = self._value_and_gradient(t, x, g, dg)
        return CollocationPoints(t, x, g, dg, v, p, *self.greedy_actions(t, x, p))

    @torch.no_grad()
    def residual(
        self,
        t: Tensor,
        x: Tensor,
        probes: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """∂ₜṽ − ρṽ + H + ½Tr(σσᵀD²ṽ), (n,). With `probes`, unbiased from so many directions."""
        return self.linear_residual(self.greedy(t, x), probes, generator)

    @torch.no_grad()
    def linear_residual(
        self,
        points: CollocationPoints,
        probes: int | None = None,
        generator: torch.Generator | None = None,
        added: Tensor | None = None,
    ) -> Tensor:
        """The residual under the points' drift and cost, with `added` noise in each state."""

        def chunk(*columns: Tensor) -> Tensor:
            part = CollocationPoints(*columns)
            noise = noise_under(self.equation, part.t, part.x, part, added)
            directions = noise.directions(probes, generator, self.ansatz.colours)
            curvature = terminal_curvature(self.equation, part.x, directions)
            terms = part.terms(self.equation)
            return self.apply(*self.linearise(part, *terms, directions, curvature))

        return self._in_chunks(chunk, 2 + min(probes or self.equation.d, self.equation.d), *points)

    def linearise(
        self, points: CollocationPoints, f: Tensor, c: Tensor, directions: Tensor, curvature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The features' jet, and (n, 3) coefficients of N, its generator and 1 in the residual.

        Neither depends on the weights. `curvature` is g's, along the `directions` (n, k, d).
        """
        t, g = points.t, points.g
        moves = torch.cat([f[:, None], directions], 1)
        g_jet = torch.cat([g[:, None], (moves * points.dg[:, None]).sum(2)], 1)
        g_jet[:, 1] += curvature
        ansatz, discount = self.ansatz, self.equation.discount
        (u, du), (w, dw) = ansatz.gain(t), ansatz.fade(t)
        source = c + w * g_jet[:, 1] if ansatz.hard else c
        if ansatz.fades or discount:
            source = source + dw * (g - ansatz.spec.scales.g_mean)
            source = source - discount * ansatz.value(t, g, 0.0)
        coefficients = torch.stack([du - discount * u, u, source], 1)
        jet = self._in_chunks(self.ansatz.jet, 1, t, points.x, moves, g_jet)
        return jet, coefficients

    def apply(self, jet: Tensor, coefficients: Tensor) -> Tensor:
        """The residual, (n,), from what `linearise` gave."""
        output = self._in_chunks(
            lambda part: self.network.forward_jet(self.layers, part)[0], jet.shape[2], jet
        )
        return (output * coefficients[:, :2]).sum(1) + coefficients[:, 2]

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        return self.coverage.contains(self.equation, t, x)

    def covered_region(self, t: float) -> str:
        return self.coverage.describe(self.equation, t)

    def state(self) -> dict[str, Any]:
        spec = self.ansatz.spec
        return {
            "settings": stored.record(self.settings, stored.NETWORK_SETTINGS),
            "ansatz": stored.record(spec, stored.ANSATZ),
            "scales": stored.record(spec.scales, stored.SCALES),
            "features": stored.record(spec.further, stored.FEATURES),
            "widths": list(self.network.widths),
            "activation": self.network.activation,
            "kinds": list(self.network.kinds),
            "layers": [layer.to("cpu", copy=True) for layer in self.layers],
            "coverage": stored.record(self.coverage, stored.COVERAGE),
        }

    @classmethod
    def from_state(cls, equation: Equation, state: dict[str, Any]) -> NetworkSolution:
        like = equation.domain.lower
        scales, further = Scales(**state["scales"]), FeatureSpec(**state["features"])
        coverage = Coverage(**{name: part.to(like) for name, part in state["coverage"].items()})
        spec = AnsatzSpec(**state["ansatz"], scales=scales, further=further)
        widths, kinds = tuple(state["widths"]), tuple(state["kinds"])
        return cls(
            equation,
            NetworkSettings(**state["settings"]),
            Ansatz(equation, spec),
            network_of(widths, state["activation"], kinds, len(spec.blocks)),
            [layer.to(like) for layer in state["layers"]],
            lambda: coverage,
        )

    def _value_and_gradient(
        self, t: Tensor, x: Tensor, g: Tensor, dg: Tensor
    ) -> tuple[Tensor, Tensor]:
        def chunk(t: Tensor, x: Tensor, g: Tensor, dg: Tensor) -> Tensor:
            network = partial(self.network.value_and_gradient, self.layers)
            v, p = self.ansatz.value_and_gradient(network, t, x, g, dg)
            return torch.cat([v[:, None], p], 1)

        both = self._in_chunks(chunk, 1, t, x, g, dg)
        return both[:, 0], both[:, 1:]

    def _bounded(self, t: Tensor, x: Tensor, v: Tensor) -> Tensor:
        if self.settings.terminal == "hard" and not self.ansatz.hard:  # as if it could be
            v = v.where(t < self.equation.game.horizon, self.equation.terminal(x))
        return self.equation.bounds(t, x).clip(v)

    def _in_chunks(self, function: Callable[..., Tensor], rows: int, *columns: Tensor) -> Tensor:
        """Bound the memory, and on a CPU stay in its cache, with `rows` of activations a point."""
        floats = 2**25 if self.equation.device.type == "cuda" else 2**19
        size = max(1, floats // (rows * len(self.network.kinds) * max(self.network.widths)))
        n = columns[0].shape[0]
        if not isinstance(n, int) or n <= size:  # symbolic while a controller is exported
            return function(*columns)
        parts = zip(*(column.split(size) for column in columns), strict=True)
        return torch.cat([function(*part) for part in parts])


def _hessian(
    equation: Equation, gradient: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor
) -> Tensor:
    """(n, d, d), by central differences, which need no graph and so can be exported."""
    d, half_width, (lower, upper) = equation.d, equation.domain.half_width, equation.support
    room = torch.minimum(x - lower, upper - x).clamp(1e-3 * half_width, half_width)
    nudge = torch.finfo(x.dtype).eps ** (1 / 3) * room
    moves = nudge[:, None] * torch.eye(d, dtype=x.dtype, device=x.device)
    moved = (x[:, None] + torch.cat([moves, -moves], 1)).flatten(0, 1)
    p = gradient(t[:, None].expand(-1, 2 * d).flatten(), moved)
    ahead, behind = p.unflatten(0, (-1, 2, d)).unbind(1)
    half = (ahead - behind) / (4 * nudge[..., None])
    return half + half.mT
