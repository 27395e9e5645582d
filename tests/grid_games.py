"""Small games for the grid, each beside its exact value."""

import math

import torch

from hji_cli import Ball, Box, Game, Reals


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


class Steer(Game):
    """dX = a dt + σ dW at a cost of ‖a‖²/2. `exact` is by Cole-Hopf, for any g."""

    def __init__(self, g, d=1, noise=0.3, control=None):
        domain = Box([-1.0] * d, [1.0] * d)
        super().__init__(domain=domain, horizon=1.0, control=control or Reals(d))
        self.g, self.noise = g, noise

    def exact(self, t, x):
        d, variance = x.shape[1], self.noise**2
        count = 16_000 if d == 1 else 800
        line = (torch.arange(count, dtype=torch.float64) + 0.5) * 8 / count - 4
        weights = -self.g(torch.cartesian_prod(*[line] * d).view(-1, d)).double() / variance
        values = []
        for time, state in zip(t.double(), x.double(), strict=True):
            kernels = (-((line - state[:, None]) ** 2) / (2 * variance * (1 - time))).log_softmax(1)
            kernel = kernels[0] if d == 1 else (kernels[0][:, None] + kernels[1]).flatten()
            values.append(-variance * (kernel + weights).logsumexp(0))
        return torch.stack(values)

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return self.noise

    def running_cost(self, t, x, a, b):
        return a.square().sum(1) / 2

    def terminal_cost(self, x):
        return self.g(x)


class Riccati(Game):
    """dX = (a − decay·X) dt at a cost of q(t)‖X‖² + ‖a‖², with q = 1 + height in a pulse."""

    def __init__(self, d=1, horizon=1.0, end=1.0, decay=0.0, pulse=(0.0, 0.0), height=0.0):
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=horizon, control=Reals(d))
        self.end, self.decay, self.pulse, self.height = end, decay, pulse, height

    def exact(self, t, x):
        P, t = torch.full_like(t, self.end, dtype=torch.float64), t.double()
        times = self.horizon, *self.pulse[::-1], 0.0
        for later, earlier, q in zip(times, times[1:], (1, 1 + self.height, 1), strict=False):
            root = math.sqrt(q + self.decay**2)
            tanh, shifted = (root * (later - t.clamp(earlier, later))).tanh(), P + self.decay
            P = root * (shifted + root * tanh) / (root + shifted * tanh) - self.decay
        return P * x.double().square().sum(1)

    def drift(self, t, x, a, b):
        return a - self.decay * x

    def running_cost(self, t, x, a, b):
        q = 1 + self.height * ((self.pulse[0] <= t) & (t < self.pulse[1])) if self.height else 1
        return q * x.square().sum(1) + a.square().sum(1)

    def terminal_cost(self, x):
        return self.end * x.square().sum(1)


class Glide(Game):
    """Reach a ball at unit speed, in a wind that the last state sets: that is a parameter."""

    def __init__(self, d):
        super().__init__(domain=Box([-1.0] * d, [1.0] * d), horizon=0.25, control=Ball(d - 1))

    def exact(self, t, x):
        left = (self.horizon - t)[:, None]
        return ((x[:, :-1] + 0.3 * left * x[:, -1:] - 2).norm(dim=1) - left[:, 0]) - 0.5

    def drift(self, t, x, a, b):
        return torch.cat([a + 0.3 * x[:, -1:], 0 * x[:, -1:]], 1)

    def target(self, t, x):
        return (x[:, :-1] - 2).norm(dim=1) - 0.5


class Wealth(Game):
    """Consume a share a of a wealth that stays positive, for a logarithmic utility."""

    def __init__(self):
        super().__init__(domain=Box([0.2], [3.0]), horizon=2.0, control=Box([0.01], [4.0]))

    def exact(self, t, x):
        weight = 1 + self.horizon - t
        return weight * (weight / x[:, 0]).log() + 0.03 * (weight**2 - 1) / 2

    def drift(self, t, x, a, b):
        return (0.05 - a) * x

    def diffusion(self, t, x):
        return 0.4 * x[:, :, None]

    def running_cost(self, t, x, a, b):
        return -(a[:, 0] * x[:, 0]).log()

    def terminal_cost(self, x):
        return -x[:, 0].log()

    def minimax(self, t, x, p):
        return (-1 / (p * x).clamp(max=-1e-9)).clamp(0.01, 4), p[:, :0]


class Ferry(Game):
    """The least time to x = 0.5 at unit speed, against a current that grows with the distance."""

    def __init__(self, current):
        domain = Box([-1.0], [1.0])
        super().__init__(domain=domain, horizon=math.inf, control=domain)
        self.current = current

    def exact(self, t, x):
        """It is infinite left of 0.5 − 1/current."""
        return -(1 - self.current * (0.5 - x[:, 0]).relu()).log() / self.current

    def drift(self, t, x, a, b):
        return a - self.current * (0.5 - x).clamp(max=2)

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return 0.5 - x[:, 0]
