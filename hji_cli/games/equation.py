"""A game as the solvers see it: on one device, in one dtype, with its minimax found."""

import torch
from torch import Tensor

from hji_cli.games.game import Game, defines
from hji_cli.games.model import Model


class Equation:
    """max(min(∂ₜv + H + ½Tr(σσᵀD²v), upper − v), lower − v) = 0 with v(T) = g.

    Only tubes have bounds. Shapes: t (n,), x and p (n, d), a (n, m), b (n, k).
    """

    def __init__(
        self, game: Game, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ):
        self.device, self.dtype = torch.device(device), dtype
        self._model = Model(game, self.device, dtype)
        self.game = self._model.game
        self.domain, self.d, self.T = self.game.domain, game.domain.dim, game.horizon
        self.m, self.k = game.control.dim, game.disturbance.dim
        self._reaches, self._avoids = defines(game, "target"), defines(game, "obstacle")
        self.is_tube = self._reaches or self._avoids
        self.control_minimises = self._reaches or not self._avoids  # False in an avoid tube
        self._is_angle = torch.zeros(self.d, dtype=torch.bool, device=self.device)
        self._is_angle[game.periodic] = True
        self.minimax_report = "the game's own closed form"
        self.numerical = False

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """f, (n, d)."""
        return self._model.call("drift", t, x, a, b)

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """c, (n,)."""
        return self._model.call("running_cost", t, x, a, b)

    def terminal(self, x: Tensor) -> Tensor:
        """g, (n,). In a tube it follows from the target and the obstacle at T."""
        if not self.is_tube:
            return self._model.call("terminal_cost", x)
        lower, upper = self.bounds(torch.full_like(x[:, 0], self.T), x)
        assert upper is not None
        return upper if lower is None else torch.maximum(lower, upper)

    def terminal_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """g (n,) and ∇g (n, d), without a graph. Finite at kinks."""
        with torch.inference_mode(False), torch.enable_grad():
            x = x.detach().clone().requires_grad_()
            g = self.terminal(x)
            if not g.requires_grad:
                return g, torch.zeros_like(x)
            return g.detach(), torch.autograd.grad(g.sum(), x, materialize_grads=True)[0]

    def sigma(self, t: Tensor, x: Tensor) -> Tensor:
        """σ: () for a multiple of the identity, (d, w) if constant, else (n, d, w)."""
        sigma = self._model.call("diffusion", t, x)
        return torch.as_tensor(sigma, dtype=self.dtype, device=self.device)

    def bounds(self, t: Tensor, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """(lower, upper), each (n,) or None: (None, ℓ) reach, (None, h) avoid, (−h, ℓ) both."""
        target = self._model.call("target", t, x) if self._reaches else None
        if not self._avoids:
            return None, target
        obstacle = self._model.call("obstacle", t, x)
        return (None, obstacle) if target is None else (-obstacle, target)

    def wrap(self, x: Tensor) -> Tensor:
        """The same states with their angles inside the domain."""
        if not self.game.periodic:
            return x
        lower, upper = self.domain.lower, self.domain.upper
        return torch.where(self._is_angle, lower + (x - lower) % (upper - lower), x)

    def random_actions(
        self, n: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """n random admissible actions (a, b)."""
        return self.game.control.sample(n, generator), self.game.disturbance.sample(n, generator)

    def policy(
        self, t: Tensor, x: Tensor, p: Tensor, checked: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Both players' optimal actions (a, b) at the gradient p, without a graph.

        With `checked=False` nothing branches on the data, so that `make_fx` can trace it.
        """
        with torch.no_grad():
            return self._model.call("minimax", t, x, p)

    def greedy(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """f (n, d) and c (n,) under the optimal actions, so that H = c + p·f."""
        a, b = self.policy(t, x, p)
        return self.drift(t, x, a, b), self.running_cost(t, x, a, b)
