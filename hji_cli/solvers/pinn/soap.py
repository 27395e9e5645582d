"""SOAP: Adam in the eigenbases of each layer's gradient covariances (Vyas et al., 2024).

Its whole state, weights included, is one flat tensor, and an update is a pure function of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.solvers.pinn.onednn import fast_products

# A longer side keeps the standard basis, so that a step's cost stays linear in the dimension.
LONGEST_ROTATED_SIDE = 400


Shape = tuple[int, int, int]


class View(NamedTuple):
    """A part of a flat tensor."""

    shape: Shape
    strides: Shape
    offset: int


class LayerState(NamedTuple):
    weights: Tensor  # (kinds, i, o)
    mean: Tensor  # of the gradient, in the eigenbases
    variance: Tensor  # likewise
    left: Tensor  # E ggᵀ, or empty where that side is not rotated
    right: Tensor  # E gᵀg, likewise


@dataclass(frozen=True)
class Soap:
    shapes: tuple[Shape, ...]
    rotates: bool = True  # False: Adam

    @property
    def betas(self) -> tuple[float, float]:
        return (0.95, 0.99) if self.rotates else (0.9, 0.999)

    def start(self, layers: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The first state, and the first bases."""
        size = sum(math.prod(part) for shape in self.shapes for part in self._parts(shape))
        state = layers[0].new_zeros(size)
        bases = []
        for layer, weights in zip(self.unpack(state), layers, strict=True):
            layer.weights.copy_(weights)
            for side in (layer.left, layer.right):
                bases.append(torch.diag_embed(side.new_ones(side.shape[:2])).flatten())
        return state, torch.cat(bases)

    def unpack(self, state: Tensor) -> list[LayerState]:
        return [LayerState(*_views(state, views)) for views in self._layer_layouts]

    def weights(self, state: Tensor) -> list[Tensor]:
        return _views(state, [views[0] for views in self._layer_layouts])

    def rates(self, learning_rate: float, step: int) -> float:
        """The step size for the 0-based `step`, with Adam's bias corrections."""
        beta1, beta2 = self.betas
        return learning_rate * math.sqrt(1 - beta2 ** (step + 1)) / (1 - beta1 ** (step + 1))

    def update(
        self, state: Tensor, bases: Tensor, gradients: Sequence[Tensor], rate: Tensor
    ) -> Tensor:
        state, remaining = state.clone(), iter(gradients)
        with torch.inference_mode():
            for stack, (u, v), count in self._stacks(state, bases):
                g = torch.cat(list(islice(remaining, count))) if count > 1 else next(remaining)
                with fast_products(g.numel() * min(g.shape[1:]), g):
                    self._update_stack(stack, u, v, g, rate)
        return state

    def refresh(self, state: Tensor, bases: Tensor) -> None:
        """In place: one step of orthogonal iteration towards the covariances' eigenvectors."""
        for stack, sides, _ in self._stacks(state, bases):
            moments = ((stack.mean, stack.variance), (stack.mean.mT, stack.variance.mT))
            for basis, covariance, (mean, variance) in zip(sides, stack[3:], moments, strict=True):
                if not basis.numel():
                    continue
                image = covariance.double() @ basis.double()
                order = (basis * image).sum(1, keepdim=True).argsort(descending=True)
                new = torch.linalg.qr(image.gather(2, order.expand_as(image))).Q.to(basis.dtype)
                turn = new.mT @ basis
                mean.copy_(turn @ mean)
                variance.copy_(turn.square() @ variance)
                basis.copy_(new)

    def _update_stack(
        self, stack: LayerState, u: Tensor, v: Tensor, g: Tensor, rate: Tensor
    ) -> None:
        """In place, for the gradient g and the left and right bases u and v."""
        beta1, beta2 = self.betas
        rotated = _rotate(u.mT, g, v)
        stack.mean.lerp_(rotated, 1 - beta1)
        stack.variance.lerp_(rotated * rotated, 1 - beta2)
        direction = _rotate(u, stack.mean / stack.variance.sqrt().add_(1e-12), v.mT)
        stack.weights.addcmul_(direction, rate, value=-1)
        if u.numel():
            stack.left.lerp_(g.bmm(g.mT), 1 - beta2)
        if v.numel():
            stack.right.lerp_(g.mT.bmm(g), 1 - beta2)

    def _parts(self, shape: Shape) -> list[Shape]:
        """The shapes of a `LayerState`."""
        kinds, *sides = shape
        sides = [n if self.rotates and 1 < n <= LONGEST_ROTATED_SIDE else 0 for n in sides]
        return [shape] * 3 + [(kinds, n, n) for n in sides]

    def _stacks(
        self, state: Tensor, bases: Tensor
    ) -> Iterator[tuple[LayerState, list[Tensor], int]]:
        """Views of each stack's state and two bases, and its number of layers."""
        for in_state, in_bases, count in self._stack_layouts:
            yield LayerState(*_views(state, in_state)), _views(bases, in_bases), count

    @cached_property
    def _layer_layouts(self) -> list[list[View]]:
        layouts, start = [], 0
        for shape in self.shapes:
            views, start = _layout(self._parts(shape), 1, start)
            layouts.append(views)
        return layouts

    @cached_property
    def _stack_layouts(self) -> list[tuple[list[View], list[View], int]]:
        """Neighbouring layers of one shape and one kind form a stack, which is updated at once."""
        layouts = []
        state_start = bases_start = 0
        for shape, alike in groupby(self.shapes):
            layers, parts = len(list(alike)), self._parts(shape)
            for count in [layers] if shape[0] == 1 else [1] * layers:
                in_state, state_start = _layout(parts, count, state_start)
                in_bases, bases_start = _layout(parts[3:], count, bases_start)
                layouts.append((in_state, in_bases, count))
        return layouts


def _rotate(left: Tensor, matrix: Tensor, right: Tensor) -> Tensor:
    matrix = left.bmm(matrix) if left.numel() else matrix
    return matrix.bmm(right) if right.numel() else matrix


def _layout(parts: Sequence[Shape], count: int, start: int) -> tuple[list[View], int]:
    """Where the parts lie, if `count` layers' follow each other from `start`, and their end."""
    *offsets, period = accumulate(map(math.prod, parts), initial=0)
    views = [
        View((count * kinds, i, o), (period if count > 1 else i * o, o, 1), start + offset)
        for (kinds, i, o), offset in zip(parts, offsets, strict=True)
    ]
    return views, start + count * period


def _views(flat: Tensor, views: Sequence[View]) -> list[Tensor]:
    start = flat.storage_offset()
    return [flat.as_strided(shape, strides, start + offset) for shape, strides, offset in views]
