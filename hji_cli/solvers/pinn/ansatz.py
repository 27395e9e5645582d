"""How the value is built round a network: v = base(t, x) + u(t)·N(features(t, x))."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Literal

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.features import Features, FeatureSpec

# Stored weights depend on these two.
WAVENUMBER = 2.5  # of a state's waves, over the radius that paths span
AMPLITUDE = 0.5  # of those waves


@dataclass(frozen=True)
class Scales:
    """A game's own sizes, in its own units."""

    centre: list[float]  # of the states that paths visit
    radius: list[float]
    g_mean: float
    g_spread: float
    rate: float  # the size of (v − g)/T
    layer: float = 0.0  # the time before T in which a stiff game, or noise on a rough g, acts


@dataclass(frozen=True)
class AnsatzSpec:
    """The choices that fix the ansatz, as plain data.

    hard: the base is g, and u ∝ T − t.  soft: both are constant, and a penalty asks for v(T) = g.
    Past a layer in time, a hard form's base has faded to a constant and u has levelled off.
    """

    terminal: Literal["hard", "soft"]
    scales: Scales
    blocks: list[list[int]]  # the states that each block of the network sees
    reads_g: bool  # whether g(x) is a feature
    waves: bool  # whether a sine and a cosine of each state are features
    further: FeatureSpec = field(default_factory=FeatureSpec)


class Ansatz:
    """Each block's features are t, its scaled states and their waves, and perhaps g.

    An angle enters through its waves alone, so that v has its period.
    """

    def __init__(self, equation: Equation, spec: AnsatzSpec):
        self.spec, self.T, self.d = spec, equation.T, equation.d
        self.hard, like = spec.terminal == "hard", equation.domain.lower
        self.fades, self.endless = self.hard and spec.scales.layer > 0, equation.endless
        centre, radius = like.new_tensor(spec.scales.centre), like.new_tensor(spec.scales.radius)
        angles = torch.zeros_like(like, dtype=torch.bool)
        angles[equation.game.periodic] = True
        radius = radius.where(~angles, equation.domain.half_width / math.pi)
        size = max(map(len, spec.blocks))
        padded = [[*block, *[-1] * (size - len(block))] for block in spec.blocks]
        self.index = torch.tensor(padded, device=like.device)
        self.whole = spec.blocks == [list(range(self.d))]
        self.centre, self.stretch = centre[self.index], (self.index >= 0) / radius[self.index]
        self.index = self.index.clamp_min(0)
        self.linear = (~angles[self.index]).to(like)
        self.frequency = 1 + (WAVENUMBER - 1) * self.linear[:, None]
        self.phase = like.new_tensor([[0], [math.pi / 2]])
        self.further = Features(equation, spec.further) if spec.further.mean else None
        # Each block's inputs: t, the states, their waves, g, and the further ones.
        self.sizes = [1, size, 2 * size * spec.waves, int(spec.reads_g), len(spec.further.mean)]
        self.inputs = sum(self.sizes)

    @cached_property
    def colours(self) -> Tensor | None:
        """Few numbers, one for each state, that differ within every block. None for one block.

        N has no mixed derivative by states of one colour, so one direction serves them all.
        """
        if self.whole or self.further:
            return None
        neighbours: list[set[int]] = [set() for _ in range(self.d)]
        for block in self.spec.blocks:
            for state in block:
                neighbours[state].update(block)
        colours: dict[int, int] = {}
        for state, others in enumerate(neighbours):
            taken = {colours.get(other) for other in others}
            colours[state] = next(colour for colour in count() if colour not in taken)
        return self.index.new_tensor(list(colours.values()))

    def fade(self, t: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """w in base = w·g + (1 − w)·g_mean, and dw/dt."""
        if not self.fades:
            return float(self.hard), 0.0
        w = torch.exp((t - self.T) / self.spec.scales.layer)
        return w, w / self.spec.scales.layer

    def gain(self, t: Tensor) -> tuple[Tensor, Tensor | float]:
        """u (n,), and du/dt."""
        scales = self.spec.scales
        if self.fades:
            (w, dw), settled = self.fade(t), scales.rate * self.T
            size = torch.as_tensor(settled + scales.g_spread * w)
            return (1 - w) * size, ((1 - w) * scales.g_spread - size) * dw
        if self.hard and not self.endless:
            return (self.T - t) * scales.rate, -scales.rate
        return torch.full_like(t, scales.g_spread + scales.rate * self.T), 0.0

    def value(self, t: Tensor, g: Tensor, output: Tensor | float) -> Tensor:
        """v, (n,), from the network's output."""
        mean = self.spec.scales.g_mean
        base = mean + self.fade(t)[0] * (g - mean) if self.fades else g if self.hard else mean
        return base + self.gain(t)[0] * output

    def encode(self, t: Tensor, x: Tensor, g: Tensor, psi: Tensor | None = None) -> Tensor:
        """The network's inputs, (n, blocks, F). `psi` is the further ones, if already known."""
        y = self._scaled(x)
        if self.spec.waves:
            y = self._with_waves(y, self._argument(y).sin())
        if self.further and psi is None:
            psi = self.further(t, x)
        return self._join(
            0 * t if self.endless else t * (2 / self.T) - 1, y, g - self.spec.scales.g_mean, psi
        )

    def value_and_gradient(
        self,
        network: Callable[[Tensor], tuple[Tensor, Tensor]],
        t: Tensor,
        x: Tensor,
        g: Tensor,
        dg: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """v (n,) and ∇v (n, d), given the map from the inputs to N and its derivative by them."""
        psi, pull_back = self.further.with_pull_back(t, x) if self.further else (None, None)
        output, by_inputs = network(self.encode(t, x, g, psi))
        _, by_y, by_waves, by_g, by_psi = by_inputs.split(self.sizes, 2)
        if self.spec.waves:
            slopes = AMPLITUDE * self.frequency * self._argument(self._scaled(x)).cos()
            by_y = by_y * self.linear + (by_waves.unflatten(2, (2, -1)) * slopes).sum(2)
        by_x = (by_y * self.stretch).flatten(1)
        if not self.whole:
            by_x = torch.zeros_like(x).index_put_(
                (torch.arange(x.shape[0], device=x.device)[:, None], self.index.flatten()),
                by_x,
                accumulate=True,
            )
        if self.spec.reads_g:
            by_x = by_x + by_g[:, 0] / self.spec.scales.g_spread * dg
        if pull_back:
            by_x = by_x + pull_back(by_psi.sum(1))
        by_x = self.gain(t)[0][:, None] * by_x
        if self.fades:
            dg = (dg.T * self.fade(t)[0]).T
        return self.value(t, g, output), dg + by_x if self.hard else by_x

    def jet(self, t: Tensor, x: Tensor, moves: Tensor, g_jet: Tensor) -> Tensor:
        """The inputs' jet, (n, blocks, 2 + k, F).

        `moves` (n, 1 + k, d) is the drift and then the noise's directions; `g_jet` is (n, 2 + k).
        """
        dy = self._per_block(moves) * self.stretch
        if self.spec.waves:
            argument = self._argument(self._scaled(x))
            waves = (self.frequency * argument.cos())[:, None] * dy[..., None, :]
            spread = dy[:, 1:].square().sum(1)[..., None, :] / 2
            waves[:, 0] -= self.frequency**2 * argument.sin() * spread
            dy = self._with_waves(dy, waves)
        dt = torch.zeros_like(g_jet[:, 1:])
        dt[:, 0] = 0 if self.endless else 2 / self.T
        psi = dpsi = None
        if self.further:
            psi_jet = self.further.jet(t, x, moves)
            psi, dpsi = psi_jet[:, 0], psi_jet[:, 1:]
        rows = [
            self.encode(t, x, g_jet[:, 0], psi)[:, None],
            self._join(dt, dy, g_jet[:, 1:], dpsi),
        ]
        return torch.cat([part.transpose(1, 2) for part in rows], 2)

    def _per_block(self, x: Tensor) -> Tensor:
        return x[..., None, :] if self.whole else x[..., self.index]

    def _scaled(self, x: Tensor) -> Tensor:
        return (self._per_block(x) - self.centre) * self.stretch

    def _argument(self, y: Tensor) -> Tensor:
        """Of each wave: (n, blocks, 2, size)."""
        return torch.addcmul(self.phase, y[..., None, :], self.frequency)

    def _with_waves(self, y: Tensor, waves: Tensor) -> Tensor:
        return torch.cat([y * self.linear, AMPLITUDE * waves.flatten(-2)], -1)

    def _join(self, time: Tensor, y: Tensor, g: Tensor, psi: Tensor | None) -> Tensor:
        parts = [time[..., None, None].expand(*y.shape[:-1], 1), y]
        if self.spec.reads_g:
            parts.append(g[..., None, None] / self.spec.scales.g_spread)
        if psi is not None:
            parts.append(psi[..., None, :].expand(*y.shape[:-1], -1))
        return torch.cat(parts, -1)
