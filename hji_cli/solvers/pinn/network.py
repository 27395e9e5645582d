"""A perceptron whose derivatives are carried forward through its layers.

The output is a sum over blocks, N = Σ_b N_kind(b)(z_b); a plain network has one block. A layer is
one tensor (kinds, inputs + 1, outputs), whose last row is the bias.

A *jet* (n, blocks, 2 + k, width) holds, for each unit h, the rows h, its generator
∂ₜh + f·∇h + ½ΣσⱼᵀD²h σⱼ, and the k slopes σⱼ·∇h.

Inside, the points come after the rows, (groups, 2 + k, points, width), so that each row is one
stretch of memory. Blocks of a single kind form one group; otherwise each block is its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.solvers.pinn.onednn import fast_products

Layers = Sequence[Tensor]


def _silu_derivatives(h: Tensor) -> Iterator[Tensor]:
    """Each from those before it, in few passes over the memory. s′ = s(1 − s)."""
    s = torch.sigmoid(h)
    yield h.mul_(s)
    yield (first := (s + h).addcmul_(s, h, value=-1))
    yield (second := (s + first).addcmul_(s, first, value=-2))
    q = s.addcmul(s, s, value=-1)
    yield (q + second).addcmul_(s, second, value=-2).addcmul_(q, first, value=-2)


def _sine_derivatives(h: Tensor) -> Iterator[Tensor]:
    cos = h.clone().cos_()
    yield h.sin_()
    yield cos
    yield -h
    yield -cos


@dataclass(frozen=True)
class Activation:
    value: Callable[[Tensor], Tensor]
    pull_back: Callable[[Tensor, Tensor], Tensor]  # (adjoint, h) -> adjoint · φ′(h)
    derivatives: Callable[[Tensor], Iterator[Tensor]]  # φ (written over h), φ′, φ″, φ‴, lazily


ACTIVATIONS = {
    "silu": Activation(functional.silu, torch.ops.aten.silu_backward, _silu_derivatives),
    "sine": Activation(torch.sin, lambda adjoint, h: adjoint * h.cos(), _sine_derivatives),
}


class _Jacobian(NamedTuple):
    """Of φ(h)'s jet by h's."""

    diagonal: Tensor  # φ′
    by_h: list[Tensor]  # of the generator and of each slope. The latter is also ∂generator/∂slope

    def pull_back(self, value: Tensor, generator: Tensor, *slopes: Tensor) -> None:
        """In place: the adjoints of φ(h)'s rows become those of h's."""
        value.mul_(self.diagonal)
        for row, by_h in zip((generator, *slopes), self.by_h, strict=True):
            value.addcmul_(row, by_h)
        for slope, by_slope in zip(slopes, self.by_h[1:], strict=True):
            slope.mul_(self.diagonal).addcmul_(generator, by_slope)
        generator.mul_(self.diagonal)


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
        with self.products(z):
            return self._sum_blocks(self._values(self._per_group(layers), z)[-1], z)

    def value_and_gradient(self, layers: Layers, z: Tensor) -> tuple[Tensor, Tensor]:
        """Features (n, blocks, F) -> N (n,) and ∂N/∂z (n, blocks, F)."""
        layers = self._per_group(layers)
        with self.products(z):
            *hidden, output = self._values(layers, z)
            adjoint = layers[-1][:, :-1].mT
            for layer, h in zip(layers[-2::-1], hidden[::-1], strict=True):
                adjoint = ACTIVATIONS[self.activation].pull_back(adjoint, h)
                adjoint = _product(adjoint, layer[:, :-1].mT)
        return self._sum_blocks(output, z), adjoint.transpose(0, 1).reshape(z.shape)

    def forward_jet(
        self, layers: Layers, jet: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """The features' jet -> N and its generator (n, 2), and the map back to the weights.

        That map takes a loss's derivative by those two columns to its gradient, layer by layer,
        and can be called once.
        """
        blocks, rows = jet.shape[1:3]
        *hidden, last = self._per_group(layers)
        source = self._grouped(jet).transpose(1, 2).contiguous()
        tape = []
        with self.products(jet):
            for layer in hidden:
                weights = layer[:, :-1]
                product = _product(source, weights)
                h, *rest = _split(product)
                activated, jacobian = self._activate(h.add_(layer[:, -1:]), *rest)
                tape.append((source, weights, jacobian))
                source = _join(activated, product)
        top, readout = source[:, :2], last[:, :-1]
        value, generator = _thin_product(top, readout).unbind(1)
        columns = [self._sum_blocks(column, jet) for column in (value + last[:, -1:], generator)]

        def pull_back(adjoint: Tensor) -> list[Tensor]:
            adjoint = functional.pad(adjoint, (0, rows - 2))  # nothing reads the last slopes
            adjoint = self._grouped(adjoint[:, None, :, None].expand(-1, blocks, -1, -1))
            adjoint = adjoint.transpose(1, 2).contiguous()
            gradients = [_layer_gradient(top, adjoint[:, :2], adjoint[:, 0])]
            adjoint = _thin_product(adjoint, readout.mT)
            with self.products(jet):
                while tape:
                    source, weights, jacobian = tape.pop()
                    by_rows = _split(adjoint)
                    jacobian.pull_back(*by_rows)
                    adjoint = _join(by_rows, adjoint)
                    gradients.append(_layer_gradient(source, adjoint, by_rows[0]))
                    if tape:
                        adjoint = _product(adjoint, weights.mT)
            return self._per_kind(gradients[::-1])

        return torch.stack(columns, 1), pull_back

    def products(self, jet: Tensor) -> AbstractContextManager[None]:
        """The context in which a pass over this jet, or over features, multiplies fastest."""
        rows = math.prod(jet.shape[:-1])
        return fast_products(rows * self.widths[1] * max(self.widths), jet)

    def _activate(
        self, h: Tensor, generator: Tensor, *slopes: Tensor
    ) -> tuple[list[Tensor], _Jacobian]:
        """The chain rule: the rows of φ(h)'s jet, which are written over those of h's."""
        phi = ACTIVATIONS[self.activation].derivatives(h)
        value, first, second = islice(phi, 3)
        by_h = [second * row for row in (generator, *slopes)]
        generator = _scale(generator, first)
        if slopes:
            squares = slopes[0] * slopes[0]
            for slope in slopes[1:]:
                squares.addcmul_(slope, slope)
            by_h[0].addcmul_(next(phi), squares, value=0.5)
            generator.addcmul_(second, squares, value=0.5)
        rows = [value, generator, *(_scale(slope, first) for slope in slopes)]
        return rows, _Jacobian(first, by_h)

    def _values(self, layers: Layers, z: Tensor) -> list[Tensor]:
        """Each layer's output before its activation, (groups, points, width)."""
        z, values = self._grouped(z), []
        for index, layer in enumerate(layers):
            z = ACTIVATIONS[self.activation].value(z) if index else z
            z = _product(z, layer[:, :-1]).add_(layer[:, -1:])
            values.append(z)
        return values

    @property
    def _one_kind(self) -> bool:
        return not any(self.kinds)

    def _grouped(self, rows: Tensor) -> Tensor:
        """(n, blocks, …) -> (groups, points, …)."""
        return rows.flatten(0, 1)[None] if self._one_kind else rows.transpose(0, 1)

    def _sum_blocks(self, outputs: Tensor, like: Tensor) -> Tensor:
        """(groups, points, 1) -> (n,), for an input `like` (n, blocks, …)."""
        return outputs.view(like.shape[:2]).sum(1) if self._one_kind else outputs.sum((0, 2))

    def _per_group(self, layers: Layers) -> Layers:
        return layers if self._one_kind else _mix(self._membership(layers[0]), layers)

    def _per_kind(self, gradients: list[Tensor]) -> list[Tensor]:
        return gradients if self._one_kind else _mix(self._membership(gradients[0]).T, gradients)

    def _membership(self, like: Tensor) -> Tensor:
        """(blocks, kinds), one-hot. Made on the device: a CUDA graph cannot copy from the host."""
        rows = torch.eye(max(self.kinds) + 1, dtype=like.dtype, device=like.device).unbind()
        return torch.stack([rows[kind] for kind in self.kinds])


def _mix(shares: Tensor, layers: Layers) -> list[Tensor]:
    return [(shares @ layer.flatten(1)).unflatten(1, layer.shape[1:]) for layer in layers]


def _split(jet: Tensor) -> list[Tensor]:
    """Rows to work on in place. That keeps plain torch in the cache, but a tracer needs copies."""
    return [row.clone() if _is_traced(jet) else row for row in jet.unbind(1)]


def _join(rows: list[Tensor], jet: Tensor) -> Tensor:
    """The jet that was `_split`, with its rows' changes."""
    return torch.stack(rows, 1) if _is_traced(jet) else jet


def _scale(row: Tensor, factor: Tensor) -> Tensor:
    return row * factor if _is_traced(row) else row.mul_(factor)


def _is_traced(jet: Tensor) -> bool:
    return jet.requires_grad or torch.compiler.is_compiling()


def _layer_gradient(source: Tensor, adjoint: Tensor, by_value: Tensor) -> Tensor:
    multiply = _thin_product if adjoint.shape[-1] == 1 else _product
    by_weights = multiply(source.flatten(1, 2).mT, adjoint.flatten(1, 2))
    return torch.cat([by_weights, by_value.sum(1, keepdim=True)], 1)


def _thin_product(rows: Tensor, weights: Tensor) -> Tensor:
    """`_product` with a single row or column. Written as a sum, it joins the compiler's loops."""
    if not torch.compiler.is_compiling():
        return _product(rows, weights)
    return (rows[..., None] * weights[:, *[None] * (rows.ndim - 2)]).sum(-2)


def _product(rows: Tensor, weights: Tensor) -> Tensor:
    """(groups, …, i) times (groups, i, o)."""
    if len(weights) == 1:
        return (rows[0] @ weights[0])[None]
    return torch.bmm(rows.flatten(1, -2), weights).unflatten(1, rows.shape[1:-1])
