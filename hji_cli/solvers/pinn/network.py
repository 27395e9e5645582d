"""A perceptron whose derivatives are carried forward through its layers.

The output is a sum over blocks, N = Σ_b N_kind(b)(z_b); a plain network has one block. A layer is
one tensor (kinds, inputs + 1, outputs), whose last row is the bias.

A *jet* (n, blocks, 2 + k, width) holds, for each unit h, the rows h, its generator
∂ₜh + f·∇h + ½ΣσⱼᵀD²h σⱼ, and the k slopes σⱼ·∇h.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

Layers = Sequence[Tensor]


def _silu_derivatives(h: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    s = torch.sigmoid(h)
    q, odd = s * (1 - s), 1 - 2 * s
    return h * s, s + h * q, q * (2 + h * odd), q * (3 * odd + h * (1 - 6 * q))


def _sine_derivatives(h: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    sin, cos = h.sin(), h.cos()
    return sin, cos, -sin, -cos


@dataclass(frozen=True)
class Activation:
    value: Callable[[Tensor], Tensor]
    pull_back: Callable[[Tensor, Tensor], Tensor]  # (adjoint, h) -> adjoint · φ′(h)
    derivatives: Callable[[Tensor], tuple[Tensor, Tensor, Tensor, Tensor]]  # φ, φ′, φ″, φ‴


ACTIVATIONS = {
    "silu": Activation(functional.silu, torch.ops.aten.silu_backward, _silu_derivatives),
    "sine": Activation(torch.sin, lambda adjoint, h: adjoint * h.cos(), _sine_derivatives),
}


@dataclass(frozen=True)
class Network:
    """The architecture. Weights are passed in, so that every method is a pure function."""

    widths: tuple[int, ...]  # the features, each hidden layer, and 1
    activation: str
    kinds: tuple[int, ...] = (0,)  # for each block, whose weights it uses

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [(max(self.kinds) + 1, i + 1, o) for i, o in pairwise(self.widths)]

    def initial_layers(self, generator: torch.Generator, scaled: bool) -> list[Tensor]:
        """Glorot weights; if `scaled`, with gains that suit features of size 1."""
        gains = [2.0, *[1.4] * (len(self.shapes) - 2), 0.14 / math.sqrt(len(self.kinds))]
        layers = []
        for index, (shape, gain) in enumerate(zip(self.shapes, gains, strict=True)):
            layer = 2 * torch.rand(shape, generator=generator, device=generator.device) - 1
            layer[:, :-1] *= (gain if scaled else 1) * math.sqrt(6 / (shape[1] - 1 + shape[2]))
            layer[:, -1] *= scaled and index == 0
            layers.append(layer)
        return layers

    def value(self, layers: Layers, z: Tensor) -> Tensor:
        """Features (n, blocks, F) -> N (n,)."""
        return self._values(self._per_block(layers), z)[-1].sum((1, 2))

    def value_and_gradient(self, layers: Layers, z: Tensor) -> tuple[Tensor, Tensor]:
        """Features (n, blocks, F) -> N (n,) and ∂N/∂z (n, blocks, F)."""
        layers = self._per_block(layers)
        *hidden, output = self._values(layers, z)
        adjoint = layers[-1][:, :-1, 0]
        for layer, h in zip(layers[-2::-1], hidden[::-1], strict=True):
            adjoint = ACTIVATIONS[self.activation].pull_back(adjoint, h)
            adjoint = _product(adjoint, layer[:, :-1].mT)
        return output.sum((1, 2)), adjoint

    def forward_jet(
        self, layers: Layers, jet: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """The features' jet -> N and its generator (n, 2), and the map back to the weights.

        That map takes a loss's derivative by those two columns to its gradient, layer by layer.
        """
        *hidden, last = self._per_block(layers)
        tape = []
        for layer in hidden:
            h, rate, *slopes = _product(jet, layer[:, :-1]).unbind(2)
            phi = ACTIVATIONS[self.activation].derivatives(h + layer[:, -1])
            spread = sum(slope * slope for slope in slopes) / 2
            tape.append((jet, rate, slopes, spread, phi))
            rows = [phi[0], phi[1] * rate + phi[2] * spread, *(phi[1] * s for s in slopes)]
            jet = torch.stack(rows, 2)
        output = (jet[:, :, :2] * last[:, None, :-1, 0]).sum((1, 3))
        bias = last[:, -1, 0].expand(len(self.kinds)).sum()
        output = torch.stack([output[:, 0] + bias, output[:, 1]], 1)

        def pull_back(adjoint: Tensor) -> list[Tensor]:
            adjoint = adjoint[:, None, :, None].expand(-1, len(self.kinds), -1, -1)
            gradients = [self._layer_gradient(jet[:, :, :2], adjoint)]
            by_h, by_rate = (adjoint * last[:, None, :-1, 0]).unbind(2)
            by_slopes: Sequence[Tensor] = ()
            for index, (source, rate, slopes, spread, phi) in reversed(list(enumerate(tape))):
                by_h = by_h * phi[1] + by_rate * (phi[2] * rate + phi[3] * spread)
                rows = [by_rate * phi[2] * slope for slope in slopes]
                for j, by_slope in enumerate(by_slopes):
                    by_h = by_h + by_slope * phi[2] * slopes[j]
                    rows[j] = rows[j] + by_slope * phi[1]
                adjoint = torch.stack([by_h, by_rate * phi[1], *rows], 2)
                gradients.append(self._layer_gradient(source, adjoint))
                if index:
                    weights = hidden[index][:, :-1].mT
                    by_h, by_rate, *by_slopes = _product(adjoint, weights).unbind(2)
            return gradients[::-1]

        return output, pull_back

    def _values(self, layers: Layers, z: Tensor) -> list[Tensor]:
        """Each layer's output before its activation."""
        values = []
        for index, layer in enumerate(layers):
            z = ACTIVATIONS[self.activation].value(z) if index else z
            z = _product(z, layer[:, :-1]).add_(layer[:, -1])
            values.append(z)
        return values

    def _per_block(self, layers: Layers) -> Layers:
        if max(self.kinds) == 0:
            return layers
        return [layer[list(self.kinds)] for layer in layers]

    def _layer_gradient(self, source: Tensor, adjoint: Tensor) -> Tensor:
        bias = adjoint[:, :, 0].sum(0)
        if max(self.kinds) == 0:
            weights = source.flatten(0, 2).T @ adjoint.flatten(0, 2)
            return torch.cat([weights, bias.sum(0, keepdim=True)])[None]
        blocks = torch.cat([torch.einsum("nbri,nbro->bio", source, adjoint), bias[:, None]], 1)
        kinds = torch.tensor(self.kinds, device=blocks.device)
        return blocks.new_zeros(max(self.kinds) + 1, *blocks.shape[1:]).index_add(0, kinds, blocks)


def _product(rows: Tensor, weights: Tensor) -> Tensor:
    """(n, blocks, …, i) times (1 or blocks, i, o)."""
    if len(weights) == 1:
        return rows @ weights[0]
    return torch.einsum("nb...i,bio->nb...o", rows, weights)
