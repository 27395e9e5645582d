"""A sum over blocks, and beside it a plain perceptron for whatever that sum cannot express."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hji_cli.solvers.pinn.network import Layers, Network

# Stored weights depend on these two.
DENSE_GAIN = 0.1  # on the dense part's output, so that the blocks learn first
DENSE_WIDTH = 2  # of its layers, over a block's


@dataclass(frozen=True)
class MixedNetwork(Network):
    """The features have `dense` more blocks than `kinds`, which the dense part reads as one.

    Its layers follow those of the blocks.
    """

    dense: int = 1

    @cached_property
    def _parts(self) -> tuple[Network, Network]:
        features, *hidden, output = self.widths
        dense = self.dense * features, *(DENSE_WIDTH * width for width in hidden), output
        return (
            Network(self.widths, self.activation, self.kinds),
            Network(dense, self.activation),
        )

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [shape for part in self._parts for shape in part.shapes]

    def initial_layers(self, generator: torch.Generator, scaled: bool) -> list[Tensor]:
        return [layer for part in self._parts for layer in part.initial_layers(generator, scaled)]

    def value(self, layers: Layers, z: Tensor) -> Tensor:
        blocks, dense = self._each(Network.value, layers, z)
        return blocks + DENSE_GAIN * dense

    def value_and_gradient(self, layers: Layers, z: Tensor) -> tuple[Tensor, Tensor]:
        (blocks, by_blocks), (dense, by_dense) = self._each(Network.value_and_gradient, layers, z)
        by_dense = DENSE_GAIN * by_dense[:, 0].unflatten(1, (self.dense, -1))
        return blocks + DENSE_GAIN * dense, torch.cat([by_blocks, by_dense], 1)

    def forward_jet(
        self, layers: Layers, jet: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        (blocks, to_blocks), (dense, to_dense) = self._each(Network.forward_jet, layers, jet)

        def pull_back(adjoint: Tensor) -> list[Tensor]:
            return to_blocks(adjoint) + to_dense(DENSE_GAIN * adjoint)

        return blocks + DENSE_GAIN * dense, pull_back

    def _each(self, method: Callable, layers: Layers, z: Tensor) -> list:
        """The method's results for the blocks and for the dense part. z is features or a jet."""
        (blocks, dense), depth = self._parts, len(layers) // 2
        own, rest = z.split([len(self.kinds), self.dense], 1)
        joined = rest.movedim(1, -2).flatten(-2)[:, None]
        return [method(blocks, layers[:depth], own), method(dense, layers[depth:], joined)]


def network_of(
    widths: tuple[int, ...], activation: str, kinds: tuple[int, ...], blocks: int
) -> Network:
    """For features of so many blocks. Those that have no kind are the dense part's."""
    if dense := blocks - len(kinds):
        return MixedNetwork(widths, activation, kinds, dense)
    return Network(widths, activation, kinds)
