"""A diffusion, as random increments and as directions for the second-order term."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation


@dataclass(frozen=True)
class Noise:
    """The diffusion [matrix | diag(diagonal)] at n points. Either part may be absent."""

    matrix: Tensor | None  # (d, w) or (n, d, w)
    diagonal: Tensor | None  # (d,) or (n, d)
    like: Tensor  # the points, (n, d)

    @classmethod
    def of(
        cls,
        equation: Equation,
        t: Tensor,
        x: Tensor,
        added: Tensor | None = None,
        a: Tensor | None = None,
        b: Tensor | None = None,
    ) -> Noise:
        """The game's σ under the actions, and independent noise of size `added` in each state."""
        sigma = equation.sigma(t, x, a, b)
        if sigma.ndim:
            return cls(sigma, added, x)
        diagonal = sigma.expand(equation.d)
        return cls(None, diagonal if added is None else torch.hypot(diagonal, added), x)

    @property
    def columns(self) -> int:
        return sum(part.shape[-1] for part in (self.matrix, self.diagonal) if part is not None)

    def increment(self, generator: torch.Generator | None) -> Tensor:
        """σξ for standard normal ξ, (n, d)."""
        xi = self.like.new_empty(len(self.like), 1, self.columns).normal_(generator=generator)
        return self._times(xi)[:, 0]

    def directions(
        self, limit: int | None, generator: torch.Generator | None, colours: Tensor | None = None
    ) -> Tensor:
        """At most `limit` vectors uⱼ, (n, k, d), with E Σ uⱼuⱼᵀ = σσᵀ.

        They are σ's columns if those are few enough. Otherwise the columns are dealt out in turn
        and summed with random signs, so that neighbouring states do not disturb each other.
        States of different `colours` (d,) are kept apart first, as far as the limit allows.
        """
        k = min(limit or self.columns, self.columns)
        index = torch.arange(self.columns, device=self.like.device)
        turn = index
        if colours is not None and k < self.columns:
            count = colours.max() + 1
            turn = colours[index % len(colours)] + count * (index % (k // count).clamp_min(1))
        xi = (turn % k == index[:k, None]).to(self.like.dtype)[None]
        if k < self.columns:
            signs = self.like.new_empty(len(self.like), 1, self.columns)
            xi = xi * (2 * signs.bernoulli_(generator=generator) - 1)
        return self._times(xi).expand(len(self.like), -1, -1)

    def _times(self, xi: Tensor) -> Tensor:
        """(n, k, columns) -> (n, k, d)."""
        parts = []
        if self.matrix is not None:
            parts.append(xi[..., : self.matrix.shape[-1]] @ self.matrix.mT)
        if self.diagonal is not None:
            parts.append(xi[..., -self.diagonal.shape[-1] :] * self.diagonal[..., None, :])
        return sum(parts[1:], parts[0])
