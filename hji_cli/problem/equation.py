"""A game as the solvers see it: on one device, in one dtype, with its minimax found."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from hji_cli.problem.game import Game
from hji_cli.problem.horizon import settling_time
from hji_cli.problem.in_play import sample_in_play
from hji_cli.problem.irregularities import Irregularity, find_irregularities
from hji_cli.problem.minimax.automatic import Minimax
from hji_cli.problem.minimax.probes import Prober
from hji_cli.problem.model import Model
from hji_cli.problem.support import Support, find_parameters, find_support
from hji_cli.recipe.minimax import MinimaxRecipe


def _probing[Found](method: Callable[[Equation], Found]) -> Callable[[Equation], Found]:
    """Probes make ordinary tensors and no graph, in whichever mode they are first asked for."""
    return torch.inference_mode(False)(torch.no_grad()(method))


class Equation(Model):
    """max(min(∂ₜv − ρv + H, upper − v), lower − v) = 0 with v(T) = g.

    H is the minimax of c + p·f + ½Tr(σσᵀD²v). Only tubes and exits have bounds. With no end,
    ∂ₜv = 0, and `T` is a time over which paths settle.
    Shapes: t (n,), x and p (n, d), hessian (n, d, d), a (n, m), b (n, k).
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
        self.recipe, self._has_closed_form = recipe, "minimax" in self.stated
        # Where the game is probed, so that every device finds the same.
        self.exact = Model(game, "cpu", torch.float64)
        self.controls_noise = self.exact.controls_noise
        if self.endless:
            with torch.no_grad():
                draft = Minimax(self.exact, self.exact, recipe)
                self.T = self.exact.T = settling_time(Prober(draft.exact), draft.actions)
        self.numerical = not self._has_closed_form and self.automatic.is_numerical

    @cached_property
    def automatic(self) -> Minimax:
        """The minimax found from the model alone, whether or not the game has a closed form."""
        return Minimax(self, self.exact, self.recipe)

    @property
    def minimax_report(self) -> str:
        """How the minimax is found, and whether the order of play matters, in a line."""
        way = "the game's own closed form" if self._has_closed_form else self.automatic.way()
        return f"{way}; {self.automatic.order_of_play}" if self.k and self.m else way

    @property
    def kinds(self) -> list[str]:
        """What the game has beyond a cost or a tube up to T, by the names that state it."""
        uses = {
            "discount": self.discount > 0,
            "horizon=math.inf": self.endless,
            "exit_set": self.objective.has_exit,
            "diffusion(t, x, a, b)": self.controls_noise,
        }
        return [name for name, is_used in uses.items() if is_used]

    def policy(
        self, t: Tensor, x: Tensor, p: Tensor, hessian: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both players' optimal actions (a, b) at ∇v = p, without a graph.

        D²v is needed if the actions set the noise, and ignored otherwise.
        """
        with torch.no_grad():
            if self._has_closed_form:
                return self.call("minimax", t, x, p, *self._second_order(hessian))
            return self.automatic.actions(t, x, self._derivatives(p, hessian))

    def greedy(
        self, t: Tensor, x: Tensor, p: Tensor, hessian: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """f (n, d) and c (n,) under the optimal actions, without a graph."""
        return self.improve(t, x, p, hessian)[2:]

    def improve(
        self, t: Tensor, x: Tensor, p: Tensor, hessian: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`policy` and `greedy` at once: a, b, f and c."""
        with torch.no_grad():
            if self._has_closed_form:
                a, b = self.policy(t, x, p, hessian)
                return a, b, self.drift(t, x, a, b), self.running_cost(t, x, a, b)
            a, b, f, c = self.automatic.solve(t, x, self._derivatives(p, hessian))
            return a, b, f[:, : self.d] if self.controls_noise else f, c

    def sample_in_play(self, t: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Like `sample`, a state for each time (n,), but outside the exit set if there is one."""
        return sample_in_play(self, t, generator)

    def random_actions(
        self, n: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """n random admissible actions (a, b); in ℝᵐ or a generous set, of the optima's size."""
        hamiltonian = self.automatic.hamiltonian
        return hamiltonian.actions([s.sample_unit(n, generator) for s in hamiltonian.factors], n)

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
        found = find_parameters(
            self.exact,
            self._probe_actions(),
            self.recipe.reach,
            lambda: [(each.t, each.x) for each in self.irregularities],
        )
        return found.to(self.device)

    @cached_property
    @_probing
    def float32_rounding(self) -> float:
        """float32's spacing at the size of the value, or of a state, over how much that varies.

        Above about 1e-4 it shows in a result, and near 1 the variation is lost altogether.
        """
        exact, points = self.exact, Prober(self.automatic.exact).points()
        t, x = (part[:128].to(self.device, self.dtype) for part in (points.t, points.x))
        flat = torch.zeros_like(x).diag_embed() if self.controls_noise else None
        running = self.T * self.greedy(t, x, 0 * x, flat)[1].to("cpu", torch.float64)
        ends = [] if self.endless and not self.is_tube else [exact.terminal(points.x)]
        if exact.objective.has_exit:
            ends.append(exact.objective.exit_cost(points.t, points.x))
            running = torch.cat([running, 0 * running])  # play may stop at once
        pays = [pay.nan_to_num(0, 0, 0) for pay in (running, torch.cat(ends or [0 * running]))]
        level = sum(float(pay.abs().mean()) for pay in pays)
        spread = sum(float(pay.std()) for pay in pays)
        offset = float((exact.domain.centre.abs() / exact.domain.half_width).max())
        varies = spread > 1e-14 * level
        return torch.finfo(torch.float32).eps * max(level / spread if varies else 0, offset)

    def _second_order(self, hessian: Tensor | None) -> list[Tensor]:
        if not self.controls_noise:
            return []
        if hessian is None:
            raise TypeError("the actions set the noise, so the minimax needs the hessian")
        return [hessian]

    def _derivatives(self, p: Tensor, hessian: Tensor | None) -> Tensor:
        second = self._second_order(hessian)
        return torch.cat([p, second[0].flatten(1)], 1) if second else p

    def _probe_actions(self) -> tuple[Tensor, Tensor]:
        """Rows of a and b from all over their sets, the same at every call."""
        prober = Prober(self.automatic.exact)
        n, hamiltonian = min(prober.count, 512), prober.hamiltonian
        return hamiltonian.actions([prober.actions(s, n) for s in hamiltonian.factors], n)
