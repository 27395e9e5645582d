"""A game as the solvers see it: on one device, in one dtype, with its minimax found."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from hji_cli.problem.game import Game, defines
from hji_cli.problem.irregularities import Irregularity, find_irregularities
from hji_cli.problem.minimax.automatic import Minimax
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.model import Model
from hji_cli.problem.support import Support, find_support, motion
from hji_cli.recipe.minimax import MinimaxRecipe

Found = TypeVar("Found")


def _probing(method: Callable[["Equation"], Found]) -> Callable[["Equation"], Found]:
    """Probes make ordinary tensors and no graph, in whichever mode they are first asked for."""
    return torch.inference_mode(False)(torch.no_grad()(method))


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
        return Minimax(self, self.exact)

    @cached_property
    @torch.inference_mode(False)
    def exact(self) -> Model:
        """The same game on the CPU in float64, where it is probed: every device finds the same."""
        return Model(self._original, "cpu", torch.float64)

    @cached_property
    @_probing
    def irregularities(self) -> tuple[Irregularity, ...]:
        """The jumps, kinks and narrow features of the game's methods, the narrowest first."""
        support = Support(*(end.to("cpu", torch.float64) for end in self.support))
        return find_irregularities(self.exact, self._probe_actions(), support, self.recipe)

    @property
    def jump_times(self) -> list[float]:
        """The times, in order, at which a method jumps in all states at once."""
        jumps = (i for i in self.irregularities if i.kind == "jump" and i.variable == "t")
        return sorted({round(jump.t / self.T, 7) * self.T for jump in jumps})

    @cached_property
    @_probing
    def support(self) -> Support:
        """Bounds that the states never cross, such as 0 for a wealth that stays positive."""
        found = find_support(self.exact, self._probe_actions(), self.recipe.reach)
        return Support(*(end.to(self.device, self.dtype) for end in found))

    @cached_property
    @_probing
    def parameters(self) -> Tensor:
        """Whether each state has neither drift nor noise, and so is a parameter, (d,)."""
        exact, (a, b), generator = self.exact, self._probe_actions(), torch.Generator()
        z = exact.domain.sample_unit(len(a), generator.manual_seed(0))
        z[::2] *= self.recipe.reach
        t, x = self.T * torch.rand(len(a), generator=generator).double(), exact.domain.embed(z)

        def rest(t: Tensor, x: Tensor) -> Tensor:
            f, noise = motion(exact, t, x, a, b)
            return ~(f.abs() + noise > 0).any(0)

        at_rest = rest(t, x)
        for each in self.irregularities if at_rest.any() else ():  # it may move only there
            near = x.new_tensor(each.x) + 1e-3 * exact.domain.half_width * z
            at_rest &= rest((each.t + 1e-3 * (2 * t - self.T)).clamp(0, self.T), near)
        return at_rest.to(self.device)

    @cached_property
    @_probing
    def float32_rounding(self) -> float:
        """float32's spacing at the size of the value, or of a state, over how much that varies.

        Above about 1e-4 it shows in a result, and near 1 the variation is lost altogether.
        """
        exact, generator = self.exact, torch.Generator().manual_seed(0)
        x = exact.sample(max(16, min(256, 2**18 // self.d)), generator)
        t = self.T * torch.rand(len(x), generator=generator).double()
        g, p = exact.terminal_and_gradient(x)
        c = self.greedy(*(part.to(self.device, self.dtype) for part in (t, x, p)))[1]
        level = float(g.abs().nanmean() + self.T * c.abs().nanmean().cpu())
        spread = float(g.std() + self.T * c.double().std().cpu())
        offset = float((exact.domain.centre.abs() / exact.domain.half_width).max())
        return torch.finfo(torch.float32).eps * max(level / spread if spread > 0 else 0, offset)

    def _probe_actions(self) -> tuple[Tensor, Tensor]:
        """Rows of a and b from all over their sets, the same at every call."""
        payoff = self.automatic.exact
        prober = Prober(payoff)
        return payoff.actions([prober.actions(s, min(prober.count, 512)) for s in payoff.factors])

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
