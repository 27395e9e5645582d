"""SOAP: Adam in the eigenbases of each layer's gradient covariances (Vyas et al., 2024).

Its whole state, weights included, is one flat tensor, and an update is a pure function of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# A longer side keeps the standard basis, so that a step's cost stays linear in the dimension.
LONGEST_ROTATED_SIDE = 400


class LayerState(NamedTuple):
    weights: Tensor  # (kinds, i, o)
    mean: Tensor  # of the gradient, in the eigenbases
    variance: Tensor  # likewise
    left: Tensor  # E ggᵀ, or empty where that side is not rotated
    right: Tensor  # E gᵀg, likewise


@dataclass(frozen=True)
class Soap:
    shapes: tuple[tuple[int, int, int], ...]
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
        parts = _views(state, [part for shape in self.shapes for part in self._parts(shape)])
        return [LayerState(*parts[i : i + 5]) for i in range(0, len(parts), 5)]

    def rates(self, learning_rate: float, step: int) -> float:
        """The step size for the 0-based `step`, with Adam's bias corrections."""
        beta1, beta2 = self.betas
        return learning_rate * math.sqrt(1 - beta2 ** (step + 1)) / (1 - beta1 ** (step + 1))

    def update(
        self, state: Tensor, bases: Tensor, gradients: Sequence[Tensor], rate: Tensor
    ) -> Tensor:
        beta1, beta2 = self.betas
        parts = []
        layers = zip(self.unpack(state), self._sides(bases), gradients, strict=True)
        for (weights, mean, variance, left, right), (u, v), g in layers:
            rotated = _rotate(u.mT, g, v)
            mean = mean.lerp(rotated, 1 - beta1)
            variance = variance.lerp(rotated * rotated, 1 - beta2)
            direction = _rotate(u, mean / (variance.sqrt() + 1e-12), v.mT)
            parts += [weights - rate * direction, mean, variance]
            if left.numel():
                parts.append(left.lerp(g @ g.mT, 1 - beta2))
            if right.numel():
                parts.append(right.lerp(g.mT @ g, 1 - beta2))
        return torch.cat([part.flatten() for part in parts])

    def refresh(self, state: Tensor, bases: Tensor) -> None:
        """In place: one step of orthogonal iteration towards the covariances' eigenvectors."""
        for layer, sides in zip(self.unpack(state), self._sides(bases), strict=True):
            moments = ((layer.mean, layer.variance), (layer.mean.mT, layer.variance.mT))
            for basis, covariance, (mean, variance) in zip(sides, layer[3:], moments, strict=True):
                if not basis.numel():
                    continue
                image = covariance.double() @ basis.double()
                order = (basis * image).sum(1, keepdim=True).argsort(descending=True)
                new = torch.linalg.qr(image.take_along_dim(order, 2)).Q.to(basis.dtype)
                turn = new.mT @ basis
                mean.copy_(turn @ mean)
                variance.copy_(turn.square() @ variance)
                basis.copy_(new)

    def _parts(self, shape: tuple[int, int, int]) -> list[tuple[int, int, int]]:
        kinds, *sides = shape
        sides = [n if self.rotates and 1 < n <= LONGEST_ROTATED_SIDE else 0 for n in sides]
        return [shape] * 3 + [(kinds, n, n) for n in sides]

    def _sides(self, bases: Tensor) -> list[tuple[Tensor, Tensor]]:
        sides = _views(bases, [side for shape in self.shapes for side in self._parts(shape)[3:]])
        return list(zip(sides[::2], sides[1::2], strict=True))


def _rotate(left: Tensor, matrix: Tensor, right: Tensor) -> Tensor:
    matrix = left @ matrix if left.numel() else matrix
    return matrix @ right if right.numel() else matrix


def _views(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
