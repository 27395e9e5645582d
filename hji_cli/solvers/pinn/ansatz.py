"""How the value is built round a network: v = base(x) + u(t)·N(features(t, x))."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Literal

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation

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


@dataclass(frozen=True)
class AnsatzSpec:
    """The choices that fix the ansatz, as plain data.

    hard: the base is g, and u ∝ T − t.  soft: both are constant, and a penalty asks for v(T) = g.
    """

    terminal: Literal["hard", "soft"]
    scales: Scales
    blocks: list[list[int]]  # the states that each block of the network sees
    reads_g: bool  # whether g(x) is a feature
    waves: bool  # whether a sine and a cosine of each state are features


class Ansatz:
    """Each block's features are t, its scaled states and their waves, and perhaps g.

    An angle enters through its waves alone, so that v has its period.
    """

    def __init__(self, equation: Equation, form: AnsatzSpec):
        self.form, self.T, self.d = form, equation.T, equation.d
        self.hard, like = form.terminal == "hard", equation.domain.lower
        centre, radius = like.new_tensor(form.scales.centre), like.new_tensor(form.scales.radius)
        angles = torch.zeros_like(like, dtype=torch.bool)
        angles[equation.game.periodic] = True
        radius = radius.where(~angles, equation.domain.half_width / math.pi)
        size = max(map(len, form.blocks))
        padded = [[*block, *[-1] * (size - len(block))] for block in form.blocks]
        self.index = torch.tensor(padded, device=like.device)
        self.whole = form.blocks == [list(range(self.d))]
        self.centre, self.stretch = centre[self.index], (self.index >= 0) / radius[self.index]
        self.index = self.index.clamp_min(0)
        self.linear = (~angles[self.index]).to(like)
        self.frequency = 1 + (WAVENUMBER - 1) * self.linear[:, None]
        self.phase = like.new_tensor([[0], [math.pi / 2]])
        self.features = 1 + size * (1 + 2 * form.waves) + form.reads_g

    @cached_property
    def colours(self) -> Tensor | None:
        """Few numbers, one for each state, that differ within every block. None for one block.

        N has no mixed derivative by states of one colour, so one direction serves them all.
        """
        if self.whole:
            return None
        neighbours: list[set[int]] = [set() for _ in range(self.d)]
        for block in self.form.blocks:
            for state in block:
                neighbours[state].update(block)
        colours: dict[int, int] = {}
        for state, others in enumerate(neighbours):
            taken = {colours.get(other) for other in others}
            colours[state] = next(colour for colour in count() if colour not in taken)
        return self.index.new_tensor(list(colours.values()))

    def gain(self, t: Tensor) -> tuple[Tensor, float]:
        """u (n,), and du/dt."""
        scales = self.form.scales
        if self.hard:
            return (self.T - t) * scales.rate, -scales.rate
        return torch.full_like(t, scales.g_spread + scales.rate * self.T), 0.0

    def value(self, t: Tensor, g: Tensor, output: Tensor | float) -> Tensor:
        """v, (n,), from the network's output."""
        return (g if self.hard else self.form.scales.g_mean) + self.gain(t)[0] * output

    def encode(self, t: Tensor, x: Tensor, g: Tensor) -> Tensor:
        """The features, (n, blocks, F)."""
        y = self._scaled(x)
        if self.form.waves:
            y = self._with_waves(y, self._argument(y).sin())
        return self._join(t * (2 / self.T) - 1, y, g - self.form.scales.g_mean)

    def gradient(self, t: Tensor, x: Tensor, dg: Tensor, by_features: Tensor) -> Tensor:
        """∇v, (n, d), from ∂N/∂features (n, blocks, F)."""
        size = self.index.shape[1]
        by_y = by_features[..., 1 : 1 + size]
        if self.form.waves:
            slopes = AMPLITUDE * self.frequency * self._argument(self._scaled(x)).cos()
            by_waves = by_features[..., 1 + size : self.features - self.form.reads_g]
            by_y = by_y * self.linear + (by_waves.unflatten(2, (2, size)) * slopes).sum(2)
        by_x = (by_y * self.stretch).flatten(1)
        if not self.whole:
            by_x = torch.zeros_like(x).index_put_(
                (torch.arange(x.shape[0], device=x.device)[:, None], self.index.flatten()),
                by_x,
                accumulate=True,
            )
        if self.form.reads_g:
            by_x = by_x + by_features[:, 0, -1:] / self.form.scales.g_spread * dg
        by_x = self.gain(t)[0][:, None] * by_x
        return dg + by_x if self.hard else by_x

    def jet(self, t: Tensor, x: Tensor, moves: Tensor, g_jet: Tensor) -> Tensor:
        """The features' jet, (n, blocks, 2 + k, F).

        `moves` (n, 1 + k, d) is the drift and then the noise's directions; `g_jet` is (n, 2 + k).
        """
        dy = self._per_block(moves) * self.stretch
        if self.form.waves:
            argument = self._argument(self._scaled(x))
            waves = (self.frequency * argument.cos())[:, None] * dy[..., None, :]
            spread = dy[:, 1:].square().sum(1)[..., None, :] / 2
            waves[:, 0] -= self.frequency**2 * argument.sin() * spread
            dy = self._with_waves(dy, waves)
        dt = torch.zeros_like(g_jet[:, 1:])
        dt[:, 0] = 2 / self.T
        rows = [self.encode(t, x, g_jet[:, 0])[:, None], self._join(dt, dy, g_jet[:, 1:])]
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

    def _join(self, time: Tensor, y: Tensor, g: Tensor) -> Tensor:
        parts = [time[..., None, None].expand(*y.shape[:-1], 1), y]
        if self.form.reads_g:
            parts.append(g[..., None, None] / self.form.scales.g_spread)
        return torch.cat(parts, -1)
