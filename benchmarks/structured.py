"""Large games of loosely coupled parts that declare no `blocks`, each with its exact value."""

import torch

from hji_cli import Box, Game, Reals
from hji_cli.games.lq import LQ


class Ring(Game):
    """Nonlinear neighbours. The running cost is chosen to make v a known sum over them."""

    SIGMA = 0.2

    def __init__(self, d=30):
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=1.0, control=Reals(d))

    def drift(self, t, x, a, b):
        return (2 * x.roll(1, 1)).sin() / 2 - x / 2 + a

    def diffusion(self, t, x):
        return self.SIGMA

    def running_cost(self, t, x, a, b):
        left, after = 1 - t[:, None], x.roll(1, 1)
        p = x + left * (0.4 * (2 * x).sin() + 0.5 * (x.cos() * after + x.roll(-1, 1).sin()))
        bend = 1 + left * (0.8 * (2 * x).cos() - 0.5 * x.sin() * after)
        flow = p * self.drift(t, x, 0, b) + self.SIGMA**2 / 2 * bend
        return (a**2 + p**2 / 4 - flow + self.coupling(x)).sum(1)

    def terminal_cost(self, x):
        return x.square().sum(1) / 2

    def coupling(self, x):
        return 0.4 * x.sin() ** 2 + 0.5 * x.sin() * x.roll(1, 1)

    def exact_value(self, t, x):
        return self.terminal_cost(x) + (1 - t) * self.coupling(x).sum(1)


class Chain(LQ):
    """Masses on springs, each with its own force. v ties every mass to every other."""

    def __init__(self, masses=10):
        one, zero = torch.eye(masses), torch.zeros(masses, masses)
        springs = torch.ones(masses - 1).diag(1) + torch.ones(masses - 1).diag(-1) - 2 * one
        A = torch.cat([torch.cat([zero, one], 1), torch.cat([springs, -0.2 * one], 1)])
        B, weight = torch.cat([zero, one]), torch.eye(2 * masses)
        matrices = {"A": A, "B": B, "C": B / 2, "Q": weight, "G": weight, "R": one, "S": 2 * one}
        super().__init__(d=2 * masses, sigma=0.2, **{k: m.tolist() for k, m in matrices.items()})


class Swarm(Game):
    """Like agents that pay for crowding, in pairs. v is no sum, and has no closed form."""

    def __init__(self, agents=8):
        d = 2 * agents
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=1.0, control=Reals(d))

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return 0.3

    def running_cost(self, t, x, a, b):
        places = x.unflatten(1, (-1, 2))
        gaps = (places[:, :, None] - places[:, None]).square().sum(3)
        return a.square().sum(1) + torch.exp(-2 * gaps).triu(1).sum((1, 2))

    def terminal_cost(self, x):
        return x.square().sum(1)
