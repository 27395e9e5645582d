"""Small games for the grid, each beside its exact value."""

import math

import torch

from hji_cli import Ball, Box, Game


class Torus(Game):
    """H = (p₁² − 2p₀²)/8 on two angles, with the running cost that makes `exact` the value."""

    def __init__(self, noise=0.0, second_noise=0.0):
        super().__init__(
            domain=Box([0.0, 1.0], [2 * math.pi, 1 + 2 * math.pi]),
            horizon=0.5,
            control=Box([-9.0], [9.0]),
            disturbance=Box([-9.0], [9.0]),
            periodic=[0, 1],
        )
        self.noise, self.second_noise = noise, second_noise

    def exact(self, t, x):
        return torch.sin(x[:, 0] + t) + 0.5 * torch.cos(x[:, 0] - x[:, 1] + 0.3)

    def drift(self, t, x, a, b):
        return torch.cat([a, b], 1)

    def diffusion(self, t, x):  # with cross terms, and varying
        first = self.noise * torch.stack([2 + x[:, 1].sin(), -1 - t], 1)
        return torch.stack([first, x.new_tensor([0, self.second_noise]).expand_as(x)], 2)

    def running_cost(self, t, x, a, b):
        first, second = x[:, 0] + t, x[:, 0] - x[:, 1] + 0.3
        p0, p1 = first.cos() - 0.5 * second.sin(), 0.5 * second.sin()
        s0, s1 = self.diffusion(t, x)[:, :, 0].unbind(1)
        curvature = -(s0**2) * first.sin() - 0.5 * (s0 - s1) ** 2 * second.cos()
        curvature -= 0.5 * self.second_noise**2 * second.cos()
        residual = first.cos() + (p1**2 - 2 * p0**2) / 8 + curvature / 2
        return a[:, 0] ** 2 - 2 * b[:, 0] ** 2 - residual

    def terminal_cost(self, x):
        return self.exact(self.horizon, x)

    def minimax(self, t, x, p):
        return -p[:, :1] / 2, p[:, 1:] / 4


class Tug(Game):
    """The control pulls x₀ and the disturbance x₁, at unit speed and without noise.

    g itself solves the equation almost everywhere, at all times, but is not the value.
    """

    def __init__(self):
        unit = Box([-1.0], [1.0])
        domain = Box([-1.0, -0.8], [1.3, 1.0])
        super().__init__(domain=domain, horizon=0.5, control=unit, disturbance=unit)

    def exact(self, t, x):
        left = self.horizon - t
        return (x[:, 0].abs() - left).relu() - (x[:, 1].abs() - left).relu()

    def drift(self, t, x, a, b):
        return torch.cat([a, b], 1)

    def terminal_cost(self, x):
        return x[:, 0].abs() - x[:, 1].abs()

    def minimax(self, t, x, p):
        return -p[:, :1].sign(), p[:, 1:].sign()


class Corridor(Game):
    """Reach x = 0.5 at unit speed, without coming near x = −0.5."""

    def __init__(self):
        super().__init__(domain=Box([-1.5], [1.5]), horizon=0.75, control=Ball(1))

    def exact(self, t, x):
        # Along the way right or left, the best stop and the worst closeness before it.
        steps = torch.linspace(0, 1, 1001, dtype=x.dtype) * (self.horizon - t[:, None])
        best = []
        for path in (x + steps, x - steps):
            flat = path.reshape(-1, 1)
            worst = (-self.obstacle(t, flat)).view_as(path).cummax(1)[0]
            best.append(self.target(t, flat).view_as(path).maximum(worst).amin(1))
        return torch.minimum(*best)

    def drift(self, t, x, a, b):
        return a

    def target(self, t, x):
        return (x[:, 0] - 0.5).abs() - 0.2

    def obstacle(self, t, x):
        return (x[:, 0] + 0.5).abs() - 0.25

    def minimax(self, t, x, p):
        return -p.sign(), p[:, :0]


class Outward(Game):
    """dX = rate·X dt + σ dW with nobody steering, in units of `length`, `time` and `cost`."""

    def __init__(self, rate=1.5, length=1.0, time=1.0, cost=1.0, bump=0.0):
        domain = Box([-length], [length])
        super().__init__(domain=domain, horizon=time, control=Box([-1.0], [1.0]))
        self.rate, self.length, self.cost, self.bump = rate, length, cost, bump

    def exact(self, t, x):
        growth = torch.exp(self.rate * (1 - t / self.horizon))
        variance = 0.3**2 * (growth**2 - 1) / (2 * self.rate)
        return self.cost * torch.cos(growth * x[:, 0] / self.length) * torch.exp(-variance / 2)

    def drift(self, t, x, a, b):
        return self.rate * x / self.horizon

    def diffusion(self, t, x):
        return 0.3 * self.length / self.horizon**0.5

    def running_cost(self, t, x, a, b):
        return self.bump * ((x[:, 0] - 3).abs() < 0.05).to(x)

    def terminal_cost(self, x):
        return self.cost * torch.cos(x[:, 0] / self.length)

    def minimax(self, t, x, p):
        return torch.zeros_like(p), p[:, :0]


class Cheap(Game):
    """A control so cheap that, from g = 0 and rest, the speeds soar within one time step."""

    def __init__(self):
        super().__init__(domain=Box([-1.0], [1.2]), horizon=1.0, control=Box([-1e3], [1e3]))

    def exact(self, t, x):
        return torch.tanh(30 * (1 - t)) * x[:, 0] ** 2 / 30

    def drift(self, t, x, a, b):
        return 30 * a

    def running_cost(self, t, x, a, b):
        return x[:, 0] ** 2 + a[:, 0] ** 2

    def terminal_cost(self, x):
        return 0 * x[:, 0]

    def minimax(self, t, x, p):
        return -15 * p, p[:, :0]
