"""A game as the solvers see it: on one device, in one dtype, with its minimax found."""

from functools import cached_property

import torch
from torch import Tensor

from hji_cli.problem.game import Game, defines
from hji_cli.problem.minimax.automatic import Minimax
from hji_cli.problem.model import Model
from hji_cli.recipe.minimax import MinimaxRecipe


class Equation(Model):
    """max(min(∂ₜv + H + ½Tr(σσᵀD²v), upper − v), lower − v) = 0 with v(T) = g.

    Only tubes have bounds. Shapes: t (n,), x and p (n, d), a (n, m), b (n, k).
    """

    @torch.inference_mode(False)  # the minimax differentiates through the game's tensors
    def __init__(
        self,
        game: Game,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        recipe: MinimaxRecipe = MinimaxRecipe(),  # noqa: B008 (it is frozen)
    ):
        super().__init__(game, device, dtype)
        self.recipe = recipe
        self._original, self._has_closed_form = game, defines(game, "minimax")
        self.numerical = not self._has_closed_form and self.automatic.plan.is_numerical

    @cached_property
    def automatic(self) -> Minimax:
        """The minimax found from the model alone, whether or not the game has a closed form."""
        return Minimax(self, Model(self._original, "cpu", torch.float64))

    @property
    def minimax_report(self) -> str:
        """How the minimax is found, and whether the order of play matters, in a line."""
        way = "the game's own closed form" if self._has_closed_form else self.automatic.way()
        return f"{way}; {self.automatic.order_of_play}" if self.k else way

    def random_actions(
        self, n: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """n random admissible actions (a, b); in ℝᵐ, normal at the size of the optimal ones."""
        payoff = self.automatic.payoff
        return payoff.actions([factor.sample_unit(n, generator) for factor in payoff.factors])

    def policy(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """Both players' optimal actions (a, b) at the gradient p, without a graph."""
        with torch.no_grad():
            if self._has_closed_form:
                return self.call("minimax", t, x, p)
            return self.automatic.solve(t, x, p)[:2]

    def greedy(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """f (n, d) and c (n,) under the optimal actions, so that H = c + p·f. No graph."""
        with torch.no_grad():
            if not self._has_closed_form:
                return self.automatic.solve(t, x, p)[2:]
            a, b = self.call("minimax", t, x, p)
            return self.drift(t, x, a, b), self.running_cost(t, x, a, b)
