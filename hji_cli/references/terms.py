"""A built-in game's value as a sum of terms that each fit on a grid."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hji_cli.games.pubsub import PubSub
from hji_cli.problem.game import Game
from hji_cli.problem.sets import Box
from hji_cli.references.table import TableSpec


@dataclass
class Summand:
    """weight · Σ table(t, x[states]) over the rows of `states`."""

    spec: TableSpec
    states: list[list[int]]
    weight: float = 1.0


class Publisher(Game):
    """pubsub's publisher alone, which no player moves, at a weight of 1."""

    def __init__(self, a: float, alpha: float, r: float, sigma: float, T: float):
        self.whole, self.sigma = PubSub(a=a, alpha=alpha, r=r, publisher_weight=1), sigma
        domain = Box(self.whole.domain.lower[:1].tolist(), self.whole.domain.upper[:1].tolist())
        super().__init__(domain=domain, horizon=T, control=Box([-1.0], [1.0]))

    def drift(self, t: Tensor, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.whole.publisher_drift(x)

    def diffusion(self, t: Tensor, x: Tensor) -> float:
        return self.sigma

    def terminal_cost(self, x: Tensor) -> Tensor:
        return self.whole.terminal_cost(x)

    def minimax(self, t: Tensor, x: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(p), p[:, :0]


def terms_of(game: Game, parameters: dict[str, Any]) -> list[Summand]:
    """One term, but for pubsub: there one for each distinct pair, and one for the publisher.

    H is linear in ∂v/∂x₀ and no player moves x₀, so the publisher's part of g adds to the value
    on its own. One table for a pair therefore serves every publisher_weight and r.
    """
    if not isinstance(game, PubSub):
        return [Summand(TableSpec(type(game), parameters), [list(range(game.domain.dim))])]
    terms: dict[str, Summand] = {}
    for block, theta in zip(game.blocks, game.theta.tolist(), strict=True):
        states = list(block.states)
        noise = _square_noise(game.sigma, states)
        pair = {"N": 1, "theta": theta, "sigma": noise, "publisher_weight": 0.0, "r": 0.0}
        spec = TableSpec(PubSub, parameters | pair)
        terms.setdefault(spec.filename, Summand(spec, [])).states.append(states)
    alone = {name: parameters[name] for name in ("a", "alpha", "r", "T")}
    publisher = TableSpec(Publisher, alone | {"sigma": _square_noise(game.sigma, [0])[0][0]})
    return [*terms.values(), Summand(publisher, [[0]], game.publisher_weight * game.N)]


def _square_noise(sigma: Tensor, states: list[int]) -> list[list[float]]:
    """The symmetric σ that gives these states the same covariance."""
    rows = sigma[states] if sigma.ndim else sigma * torch.eye(len(states), dtype=sigma.dtype)
    directions, sizes, _ = torch.linalg.svd(rows, full_matrices=False)
    return (directions * sizes @ directions.T).round(decimals=12).tolist()
