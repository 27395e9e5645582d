"""The one-player problem that is left when the other player's policy is frozen."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from hji_cli.analysis.play import Player, minimising_sign
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game, defines
from hji_cli.problem.sets import Box
from hji_cli.solvers.solution import Solution


class Response(Equation):
    """The solution's own equation, in which only `player` still chooses.

    It keeps the game's signs and a tube's bounds, so the solution is a warm start for it.
    """

    def __init__(self, solution: Solution, player: Player):
        equation = solution.equation
        vars(self).update(vars(equation))
        self.frozen, self.player = solution, player
        self.sign = minimising_sign(equation, player)
        self.answer = Equation(_Answer(equation, player, self.sign), self.device, self.dtype)
        self.numerical = equation.numerical or self.answer.numerical

    def policy(
        self, t: Tensor, x: Tensor, p: Tensor, hessian: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        a, b = self.frozen.actions(t, x)
        other = b if self.player == "control" else a
        more = 0, other.shape[1]
        bend = None if hessian is None else pad(self.sign * hessian, more * 2)
        own = self.answer.policy(t, torch.cat([x, other], 1), pad(self.sign * p, more), bend)[0]
        return (own, b) if self.player == "control" else (a, own)

    def improve(
        self, t: Tensor, x: Tensor, p: Tensor, hessian: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        a, b = self.policy(t, x, p, hessian)
        return a, b, self.drift(t, x, a, b), self.running_cost(t, x, a, b)


class _Answer(Game):
    """One player's pointwise choice, as a minimum, with the other's action as further states.

    So the minimax finds the answer to a given action, without calling the frozen network.
    """

    def __init__(self, equation: Equation, player: Player, sign: int):
        self.game, self.is_control, self.sign = equation.game, player == "control", sign
        self.controls_noise = equation.controls_noise
        own, other = self._in_order(self.game.control, self.game.disturbance)
        reach = other.half_width.where(other.half_width > 0, 1)
        lower = torch.cat([equation.domain.lower, other.centre - reach])
        upper = torch.cat([equation.domain.upper, other.centre + reach])
        super().__init__(
            domain=Box(lower.tolist(), upper.tolist()), horizon=equation.T, control=own
        )

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        state, other = x.tensor_split([self.game.domain.dim], 1)
        f = self.game.drift(t, state, *self._in_order(a, other))
        return torch.cat([f, torch.zeros_like(other)], 1)

    def diffusion(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> float | Tensor:  # type: ignore[override]
        if not self.controls_noise:
            return 0.0
        state, other = x.tensor_split([self.game.domain.dim], 1)
        sigma = cast(Any, self.game).diffusion(t, state, *self._in_order(a, other))
        return pad(sigma, (0, 0, 0, other.shape[1]))

    def running_cost(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        state, other = x.tensor_split([self.game.domain.dim], 1)
        return self.sign * self.game.running_cost(t, state, *self._in_order(a, other))

    def terminal_cost(self, x: Tensor) -> Tensor:
        """It only sets the size of the gradients at which the minimax is planned."""
        state = x[:, : self.game.domain.dim]
        pays = defines(self.game, "terminal_cost")
        return self.game.terminal_cost(state) if pays else state.sum(1)

    def _in_order[Either](self, first: Either, second: Either) -> tuple[Either, Either]:
        return (first, second) if self.is_control else (second, first)
