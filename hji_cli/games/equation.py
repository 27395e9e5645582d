"""A game as the solvers see it: on one device, in one dtype, with its minimax found."""

import copy

import torch
from torch import Tensor

from hji_cli.games.game import Game


class Equation:
    """max(min(∂ₜv + H + ½Tr(σσᵀD²v), upper − v), lower − v) = 0 with v(T) = g.

    Only tubes have bounds. Shapes: t (n,), x and p (n, d), a (n, m), b (n, k).
    """

    def __init__(
        self, game: Game, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ):
        self.device, self.dtype = torch.device(device), dtype
        self.game = copy.deepcopy(game)
        for owner in (self.game, self.game.domain):
            for name, value in vars(owner).items():
                if isinstance(value, Tensor):
                    setattr(owner, name, value.to(self.device, dtype))
        self.domain, self.d, self.T = self.game.domain, game.domain.dim, game.horizon
        self.is_tube = False
        self.control_minimises = True  # False in an avoid tube

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """f, (n, d)."""
        return self.game.drift(t, x, a, b)

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """c, (n,)."""
        return self.game.running_cost(t, x, a, b)

    def terminal(self, x: Tensor) -> Tensor:
        """g, (n,). In a tube it follows from the target and the obstacle at T."""
        return self.game.terminal_cost(x)

    def sigma(self, t: Tensor, x: Tensor) -> Tensor:
        """σ: () for a multiple of the identity, (d, w) if constant, else (n, d, w)."""
        return torch.as_tensor(self.game.diffusion(t, x), dtype=self.dtype, device=self.device)

    def bounds(self, t: Tensor, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """(lower, upper), each (n,) or None: (None, ℓ) reach, (None, h) avoid, (−h, ℓ) both."""
        return None, None

    def policy(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """Both players' optimal actions (a, b) at the gradient p, without a graph."""
        with torch.no_grad():
            return self.game.minimax(t, x, p)

    def greedy(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """f (n, d) and c (n,) under the optimal actions, so that H = c + p·f."""
        a, b = self.policy(t, x, p)
        return self.drift(t, x, a, b), self.running_cost(t, x, a, b)
