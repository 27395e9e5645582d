"""Small games, and values written by hand, on which the analysis has a known answer."""

import torch

from hji_cli import Box, Game
from hji_cli.problem.equation import Equation
from hji_cli.problem.sets import Reals
from hji_cli.solvers.pinn.training import solve
from hji_cli.solvers.settings import NetworkSettings, SamplerSettings, ScheduleSettings, Settings
from hji_cli.solvers.solution import Solution


def train(game, steps, sampler="rollout", **network):
    settings = Settings(
        compile="never",
        network=NetworkSettings(**{"width": 24, "depth": 3} | network),
        sampler=SamplerSettings(kind=sampler),
        schedule=ScheduleSettings(iterations=max(1, steps // 50), steps=min(steps, 50), batch=256),
    )
    return solve(Equation(game), settings)


class Formula(Solution):
    """The value `function(time left, x)`, right or wrong, of a game with one state."""

    def __init__(self, game, function):
        self.equation, self.function = Equation(game), function

    def value(self, t, x):
        return self.value_and_gradient(t, x)[0]

    def value_and_gradient(self, t, x):
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            value = self.function(self.equation.T - t, x[:, 0])
            return value.detach(), torch.autograd.grad(value.sum(), x)[0]

    def covers(self, t, x):
        return x[:, 0].abs() <= 2

    def covered_region(self, t):
        return "|x| ≤ 2"

    def state(self):
        raise NotImplementedError

    @classmethod
    def from_state(cls, equation, state):
        raise NotImplementedError


class Line(Game):
    """dX = (a + b) dt + σ dW with |a| ≤ 1 and |b| ≤ wind."""

    def __init__(self, wind=0.0, sigma=0.0):
        disturbance = Box([-wind], [wind]) if wind else None
        super().__init__(
            domain=Box([-2.0], [2.0]),
            horizon=1.0,
            control=Box([-1.0], [1.0]),
            disturbance=disturbance,
        )
        self.sigma = sigma

    def drift(self, t, x, a, b):
        return a + b.sum(1, keepdim=True)

    def diffusion(self, t, x):
        return self.sigma


class Homing(Line):
    """Without noise, v = max(|x| − (1 − wind)·τ, 0)."""

    def terminal_cost(self, x):
        return x[:, 0].abs()


class TwoWells(Line):
    """The well at 0.5 is the deeper, by 1."""

    def terminal_cost(self, x):
        return torch.minimum(4 * (x[:, 0] + 0.5).abs() + 1, 4 * (x[:, 0] - 0.5).abs())


class Reach(Line):
    """v = max(|x| − (1 − wind)·τ, 0) − 0.5."""

    def target(self, t, x):
        return x[:, 0].abs() - 0.5


class Avoid(Line):
    """With wind > 1, v = max(|x| − (wind − 1)·τ, 0) − 0.5."""

    def obstacle(self, t, x):
        return x[:, 0].abs() - 0.5


class Wall(Reach):
    """The target lies behind a wall round x = 1."""

    def obstacle(self, t, x):
        return (x[:, 0] - 1).abs() - 0.25


class Outward(Game):
    """Every path leaves the domain, for a g that the domain does not foretell."""

    def __init__(self):
        super().__init__(domain=Box([-1.0], [1.0]), horizon=1.0, control=Box([-0.1], [0.1]))

    def drift(self, t, x, a, b):
        return x + a

    def diffusion(self, t, x):
        return 0.1

    def terminal_cost(self, x):
        return torch.cos(2 * x[:, 0])


class Tug(Game):
    """f = a + b, c = a² − 2b², g = x²: v = x²/(1 + τ/2) + 2σ² ln(1 + τ/2)."""

    def __init__(self, sigma=0.3):
        super().__init__(
            domain=Box([-1.0], [1.0]), horizon=1.0, control=Reals(1), disturbance=Reals(1)
        )
        self.sigma = sigma

    def drift(self, t, x, a, b):
        return a + b

    def diffusion(self, t, x):
        return self.sigma

    def running_cost(self, t, x, a, b):
        return a[:, 0] ** 2 - 2 * b[:, 0] ** 2

    def terminal_cost(self, x):
        return x[:, 0] ** 2

    def minimax(self, t, x, p):
        return -p / 2, p / 4

    def exact(self, left, x):
        return x**2 / (1 + left / 2) + 2 * self.sigma**2 * torch.log(1 + left / 2)


class Written(Formula):
    """The value `function(time left, x)` of a game with any number of states."""

    def value_and_gradient(self, t, x):
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            value = self.function(self.equation.T - t, x) + 0 * x[:, 0]
            return value.detach(), torch.autograd.grad(value.sum(), x)[0]

    def covers(self, t, x):
        return self.equation.domain.contains(x)


class Smooth(Written):
    """With its true residual."""

    def derivatives(self, t, x):
        with torch.enable_grad():
            t, x = t.clone().requires_grad_(), x.clone().requires_grad_()
            v = self.function(self.equation.T - t, x) + 0 * t + 0 * x.square().sum(1)
            rate, p = torch.autograd.grad(v.sum(), (t, x), create_graph=True)
            rows = [torch.autograd.grad(each.sum(), x, retain_graph=True)[0] for each in p.T]
        return v.detach(), rate.detach(), p.detach(), torch.stack(rows, 1)

    def hessian(self, t, x):
        return self.derivatives(t, x)[3]

    def residual(self, t, x, probes=None, generator=None):
        v, rate, p, hessian = self.derivatives(t, x)
        a, b, f, c = self.equation.improve(t, x, p, hessian)
        sigma = self.equation.sigma(t, x, a, b)
        covariance = sigma @ sigma.mT if sigma.ndim else sigma**2 * torch.eye(x.shape[1])
        second = (covariance * hessian).sum((1, 2)) / 2
        return rate - self.equation.discount * v + c + (p * f).sum(1) + second


class Deluded(Written):
    """It has found its own residual to be zero everywhere."""

    def residual(self, t, x, probes=None, generator=None):
        return torch.zeros_like(t)


class Regulator(Game):
    """dX = (a − decay·X) dt + σ dW, c = weight(t)|x|² + |a|², g = final·|x|² + extra(x)."""

    def __init__(
        self, d=1, sigma=0.1, horizon=1.0, decay=0.0, final=1.0, weight=None, extra=None, limit=None
    ):
        control = Box([-limit] * d, [limit] * d) if limit else Reals(d)
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=horizon, control=control)
        self.sigma, self.decay, self.final = sigma, decay, final
        self.weight, self.extra = weight or torch.ones_like, extra or (lambda x: 0)

    def drift(self, t, x, a, b):
        return a - self.decay * x

    def diffusion(self, t, x):
        return self.sigma

    def running_cost(self, t, x, a, b):
        return self.weight(t) * x.square().sum(1) + a.square().sum(1)

    def terminal_cost(self, x):
        return self.final * x.square().sum(1) + self.extra(x)

    def stationary(self, left, x):
        """The value with every default kept, but for d, σ and the horizon."""
        return x.square().sum(1) + self.sigma**2 * x.shape[1] * left
