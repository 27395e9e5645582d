"""Games with no end, with exits, with noise that the actions set, or with no player.

Each has `exact_value(t, x)`, in float64, and some have `exact_control(t, x)`:

    hji-train problem=custom problem.file=benchmarks/kinds.py:BlackScholes
"""

import math
from functools import cache

import numpy as np
import torch
from torch.special import ndtr

from hji_cli import Ball, Box, Game, Reals
from hji_cli.games.escape import Escape
from hji_cli.games.lq import LQ
from hji_cli.games.merton import Merton


def cube(d):
    return Box([-1.0] * d, [1.0] * d)


def squares(x):
    return x.square().sum(1)


def form(matrix, x):
    return ((x[:, None] @ matrix)[:, 0] * x).sum(1)


def integrated(rate, start, time, steps):
    """The solution of y′ = rate(y) at steps + 1 even times, by the classical Runge-Kutta rule."""
    path, h = [start], time / steps
    for _ in range(steps):
        y = path[-1]
        k1 = rate(y)
        k2 = rate(y + h / 2 * k1)
        k3 = rate(y + h / 2 * k2)
        path.append(y + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(y + h * k3)))
    return torch.stack(path)


def between(table, position):
    """Rows of a table, linear between whole positions."""
    row = position.floor().clamp(0, len(table) - 2)
    share = (position - row).view(-1, *[1] * (table.ndim - 1))
    return table[row.long()].lerp(table[row.long() + 1], share)


# Noise that the actions set


class Merton1(Merton):
    def __init__(self):
        super().__init__(assets=1)


class Merton10(Merton):
    def __init__(self):
        super().__init__(assets=10)


class UncertainVolatility(Game):
    """The highest price of a call spread, with a volatility from 10% to 20%: 11.20 at x = 100."""

    def __init__(self):
        super().__init__(domain=Box([70.0], [130.0]), horizon=1.0, disturbance=Box([0.1], [0.2]))

    def drift(self, t, x, a, b):
        return 0 * x

    def diffusion(self, t, x, a, b):
        return (b * x)[:, :, None]

    def terminal_cost(self, x):
        return (x[:, 0] - 90).relu() - (x[:, 0] - 110).relu()

    def exact_value(self, t, x):
        """No formula is known: these are monotone finite differences, good to about 3e-4."""
        table, position = _call_spread(), (x[:, 0].double() - 30) / 0.25
        row = position.floor().clamp(0, len(table) - 2)
        when = (1 - t.double()) * (table.shape[1] - 1)
        column = when.floor().clamp(0, table.shape[1] - 2)
        i, j, share = row.long(), column.long(), position - row
        early, late = (table[i, k].lerp(table[i + 1, k], share) for k in (j, j + 1))
        return early.lerp(late, when - column)


@cache
def _call_spread(h=0.25, times=1000, substeps=40):
    x = np.arange(30, 240 + h, h)
    v, weight = np.clip(x - 90, 0, 20), (x[1:-1] / h) ** 2 / (2 * times * substeps)
    table = [v.copy()]
    for _ in range(times):
        for _ in range(substeps):
            bend = np.diff(v, 2)
            v[1:-1] += weight * np.maximum(0.01 * bend, 0.04 * bend)
        table.append(v.copy())
    return torch.from_numpy(np.stack(table, 1))


class ControlledNoiseLQ(Game):
    """dX = (Ax + Ba) dt + Da dW₀ + 0.2 dW, with quadratic costs, in 6 states."""

    def __init__(self):
        like = LQ(d=6)
        self.A, self.B, self.Q, self.R, self.G = like.A, like.B, like.Q, like.R, like.G
        self.D = 0.8 * like.B.roll(1, 0)
        super().__init__(domain=cube(6), horizon=1.0, control=Reals(3))

    def drift(self, t, x, a, b):
        return x @ self.A.T + a @ self.B.T

    def diffusion(self, t, x, a, b):
        return torch.cat([(a @ self.D.T)[:, :, None], torch.full_like(x, 0.2).diag_embed()], 2)

    def running_cost(self, t, x, a, b):
        return form(self.Q, x) + form(self.R, a)

    def terminal_cost(self, x):
        return form(self.G, x)

    def gain(self, P):
        return torch.linalg.solve(self.R + self.D.T @ P @ self.D, self.B.T @ P)

    def riccati(self, t):
        """diag(P, k) at each time."""

        def rate(y):
            P = y[:6, :6]
            change = self.A.T @ P + P @ self.A + self.Q - P @ self.B @ self.gain(P)
            return torch.block_diag(change, 0.04 * P.trace())

        if not hasattr(self, "table"):
            self.table = integrated(rate, torch.block_diag(self.G, self.G.new_zeros(1)), 1, 1000)
        return between(self.table, 1000 * (1 - t.double()))

    def exact_value(self, t, x):
        y = self.riccati(t)
        return form(y[:, :6, :6], x.double()) + y[:, 6, 6]

    def exact_control(self, t, x):
        return -(self.gain(self.riccati(t)[:, :6, :6]) @ x.double()[:, :, None])[:, :, 0]


# No end, discounted


class DiscountedLQ(Game):
    """The built-in zero-sum game's matrices in 10 states, with no end."""

    def __init__(self, d=10, discount=1.0):
        like = LQ(d=d)
        self.A, self.B, self.C, self.sigma = like.A, like.B, like.C, like.sigma
        self.Q, self.R, self.S = like.Q, like.R, 2 * like.S
        super().__init__(
            domain=cube(d),
            horizon=math.inf,
            discount=discount,
            control=like.control,
            disturbance=like.disturbance,
        )

    def drift(self, t, x, a, b):
        return x @ self.A.T + a @ self.B.T + b @ self.C.T

    def diffusion(self, t, x):
        return self.sigma

    def running_cost(self, t, x, a, b):
        return form(self.Q, x) + form(self.R, a) - form(self.S, b)

    def riccati(self):
        """P, from the stable subspace of the Hamiltonian matrix."""
        d, inverse = len(self.A), torch.linalg.inv
        A = self.A - self.discount / 2 * torch.eye(d)
        M = self.B @ inverse(self.R) @ self.B.T - self.C @ inverse(self.S) @ self.C.T
        matrix = torch.cat([torch.cat([A, -M], 1), torch.cat([-self.Q, -A.T], 1)])
        rates, modes = torch.linalg.eig(matrix)
        X, Y = modes[:, rates.real < 0].split(d)
        return (Y @ inverse(X)).real

    def exact_value(self, t, x):
        P = self.riccati()
        return form(P, x.double()) + (self.sigma @ self.sigma.T @ P).trace() / self.discount

    def exact_control(self, t, x):
        return -x.double() @ torch.linalg.solve(self.R, self.B.T @ self.riccati()).T


class DiscountedRing(Game):
    """Five nonlinear states, with the running cost chosen to give a known value."""

    def __init__(self):
        super().__init__(domain=cube(5), horizon=math.inf, discount=0.5, control=Reals(5))

    def drift(self, t, x, a, b):
        return (2 * x.roll(1, 1)).sin() / 2 - x / 2 + a

    def diffusion(self, t, x):
        return 0.3

    def running_cost(self, t, x, a, b):
        p = self.gradient(x)
        laplacian = (1 + 0.4 * (2 * x).cos() - 0.3 * x.sin() * x.roll(1, 1)).sum(1)
        flow = (p * self.drift(t, x, 0, b)).sum(1) + 0.045 * laplacian
        return squares(a) + squares(p) / 4 - flow + 0.5 * self.value(x)

    def value(self, x):
        return (x**2 / 2 + 0.2 * x.sin() ** 2 + 0.3 * x.sin() * x.roll(1, 1)).sum(1)

    def gradient(self, x):
        return x + 0.2 * (2 * x).sin() + 0.3 * (x.cos() * x.roll(1, 1) + x.roll(-1, 1).sin())

    def exact_value(self, t, x):
        return self.value(x.double())

    def exact_control(self, t, x):
        return -self.gradient(x.double()) / 2


# Exits, with noise


class _OnTheBall(Game):
    """The tests of Zhou, Han and Lu (2021): play stops on the unit sphere and pays v there.

    The ball is 0.25% of the domain in 10 states, so score them on `Equation.sample_in_play`.
    """

    def __init__(self, d, control, discount):
        super().__init__(domain=cube(d), horizon=math.inf, control=control, discount=discount)

    def diffusion(self, t, x):
        return 2**0.5

    def exit_set(self, t, x):
        return 1 - x.norm(dim=1)

    def exit_cost(self, t, x):
        return self.value(x / x.norm(dim=1, keepdim=True).clamp_min(1e-6))

    def exact_value(self, t, x):
        x = x.double()
        return self.value(x).where(self.exit_set(t, x) > 0, self.exit_cost(t, x))


class BallLQ(_OnTheBall):
    K = (5**0.5 - 1) / 2

    def __init__(self, d=10):
        super().__init__(d, Reals(d), discount=1.0)

    def drift(self, t, x, a, b):
        return a

    def running_cost(self, t, x, a, b):
        return squares(x) + squares(a) - 2 * self.K * x.shape[1]

    def value(self, x):
        return self.K * squares(x)

    def exact_control(self, t, x):
        return -self.K * x.double()


class BallControlledNoise(BallLQ):
    def diffusion(self, t, x, a, b):
        return (2**0.5 * (1 + 0.1 * x * a)).diag_embed()

    def running_cost(self, t, x, a, b):
        gain = -1.2 * self.K * (x * self.best(x)).sum(1)
        return gain + self.value(x) + squares(a) - 2 * self.K * x.shape[1]

    def best(self, x):
        return -1.2 * self.K * x / (1 + 0.02 * self.K * x**2)

    def exact_control(self, t, x):
        return self.best(x.double())


class BallVanDerPol(_OnTheBall):
    """d/2 oscillators: their positions, then their velocities."""

    def __init__(self, d=10):
        super().__init__(d, Reals(d // 2), discount=1.0)

    def drift(self, t, x, a, b):
        position, velocity = x.chunk(2, 1)
        return torch.cat([velocity, (1 - position**2) * velocity - position + a], 1)

    def running_cost(self, t, x, a, b):
        p = self.gradient(x)
        flow = (p * self.drift(t, x, 0, b)).sum(1) + 2 * x.shape[1]
        return squares(a) + squares(p.chunk(2, 1)[1]) / 4 - flow + self.value(x)

    def gradient(self, x):
        rings = x.unflatten(1, (2, -1))
        return 2 * x - 0.1 * (rings.roll(1, 2) + rings.roll(-1, 2)).flatten(1)

    def value(self, x):
        return (x * self.gradient(x)).sum(1) / 2

    def exact_control(self, t, x):
        return -self.gradient(x.double()).chunk(2, 1)[1] / 2


class BallEikonal(_OnTheBall):
    """With σ = √2/√(2.4 d) in place of √2, for which their v solves the equation with c = 1."""

    def __init__(self, d=10):
        super().__init__(d, Ball(d), discount=0.0)

    def drift(self, t, x, a, b):
        d, r = x.shape[1], x.norm(dim=1, keepdim=True).clamp_max(2)
        return (d + 1) / (4 * d) / (2.4 - 0.6 * r) * a

    def diffusion(self, t, x):
        return (1.2 * x.shape[1]) ** -0.5

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def value(self, x):
        return 0.2 * x.norm(dim=1) ** 3 - 1.2 * squares(x)


class Interval(Escape):
    def __init__(self):
        super().__init__(d=1)

    def exact_value(self, t, x):
        r = x[:, 0].double().abs().clamp_max(1)
        return 1 - r + (math.exp(-2) - (-2 * r).exp()) / 2


class Wall(Game):
    """The least chance of hitting a slanted wall before T, in 4 states."""

    def __init__(self):
        super().__init__(domain=cube(4), horizon=1.0, control=Ball(4, 0.2))

    def drift(self, t, x, a, b):
        return a

    def diffusion(self, t, x):
        return 0.6

    def exit_set(self, t, x):
        return 0.8 - x.sum(1) / 2

    def exit_cost(self, t, x):
        return torch.ones_like(t)

    def exact_value(self, t, x):
        distance, left = self.exit_set(t, x.double()), (1 - t.double()).clamp_min(1e-30)
        away, spread = 0.2 * left, 0.6 * left.sqrt()
        mirrored = (-0.4 * distance / 0.36).exp() * ndtr((away - distance) / spread)
        return (ndtr(-(distance + away) / spread) + mirrored).where(distance > 0, 1)


# The least time, without noise


class _ToTheDisc(Game):
    RADIUS = 0.1

    def __init__(self, control):
        super().__init__(domain=cube(2), horizon=math.inf, control=control)

    def running_cost(self, t, x, a, b):
        return torch.ones_like(t)

    def exit_set(self, t, x):
        return x.norm(dim=1) - self.RADIUS


class DoubleIntegrator(_ToTheDisc):
    def __init__(self):
        super().__init__(Box([-1.0], [1.0]))

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a], 1)

    def exact_value(self, t, x):
        """The first time at which the reachable set, which is convex, touches the disc."""
        x = x.double()
        time, rows = torch.zeros_like(x[:, 0]), torch.arange(len(x))
        for _ in range(3000):  # each step is too short to pass through the disc
            gap = self.distance(x[rows], time[rows]) - self.RADIUS
            time[rows] += gap.relu() / (1 + (x[rows, 1].abs() + time[rows] + gap) ** 2).sqrt()
            if not len(rows := rows[gap > 1e-9]):
                break
        return time

    def distance(self, x, time):
        """From the origin to what can be reached at `time`, by that set's support function."""
        angle, time = torch.zeros_like(x[:, :1]), time[:, None]
        for span in math.pi * 10.0 ** -torch.arange(6.0):
            angle = angle + span * torch.linspace(-1, 1, 32)
            u, w = angle.cos(), angle.sin()
            end = u * time + w
            crossing = (end**2 + w**2) / (2 * u.abs())
            reach = crossing.where(end * w < 0, time * (end + w).abs() / 2)
            gap, best = (u * x[:, :1] + end * x[:, 1:] - reach).max(1, keepdim=True)
            angle = angle.gather(1, best)
        return gap[:, 0]


class Boat(_ToTheDisc):
    """At speed 1, in a current of 0.6."""

    def __init__(self):
        super().__init__(Ball(2))

    def drift(self, t, x, a, b):
        return a + torch.tensor([0.6, 0.0])

    def exact_value(self, t, x):
        """The root of ‖x + current·T‖ = radius + T."""
        x = x.double()
        half = 0.6 * x[:, 0] - self.RADIUS
        return (half + (half**2 + 0.64 * (squares(x) - self.RADIUS**2).relu()).sqrt()) / 0.64


# No player


class BlackScholes(Game):
    """A call struck at 1, at a rate of 5% and a volatility of 20%."""

    def __init__(self):
        super().__init__(domain=Box([0.5], [1.5]), horizon=1.0, discount=0.05)

    def drift(self, t, x, a, b):
        return 0.05 * x

    def diffusion(self, t, x):
        return 0.2 * x[:, :, None]

    def terminal_cost(self, x):
        return (x[:, 0] - 1).relu()

    def exact_value(self, t, x):
        price, left = x[:, 0].double(), (1 - t.double()).clamp_min(1e-30)
        spread = 0.2 * left.sqrt()
        upper = (price.log() + 0.07 * left) / spread
        return price * ndtr(upper) - (-0.05 * left).exp() * ndtr(upper - spread)


# No end and no discount


class Regulator(Game):
    """A double integrator without noise, which comes to rest at no further cost."""

    def __init__(self):
        super().__init__(domain=cube(2), horizon=math.inf, control=Reals(1))

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a], 1)

    def running_cost(self, t, x, a, b):
        return squares(x) + squares(a)

    def exact_value(self, t, x):
        return 3**0.5 * squares(x.double()) + 2 * x.double().prod(1)

    def exact_control(self, t, x):
        return -x[:, :1].double() - 3**0.5 * x[:, 1:].double()


class NoisyRegulator(Regulator):
    """It has no finite value, and must be refused."""

    exact_value = exact_control = None

    def diffusion(self, t, x):
        return 0.2


class Braking(Game):
    """An endless avoid tube: how near to a wall a car comes, braking at 1 against a push of 0.2."""

    def __init__(self):
        super().__init__(
            domain=cube(2), horizon=math.inf, control=cube(1), disturbance=Ball(1, 0.2)
        )

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a + b], 1)

    def obstacle(self, t, x):
        return 0.5 - x[:, 0]

    def exact_value(self, t, x):
        return 0.5 - x[:, 0].double() - x[:, 1].double().relu() ** 2 / 1.6


# Each game with a value, and the relative L2 error that default settings must reach.
TARGETS = {
    Merton1: 1e-3,
    Merton10: 1e-3,
    UncertainVolatility: 1e-3,
    ControlledNoiseLQ: 1e-3,
    DiscountedLQ: 1e-3,
    DiscountedRing: 1e-3,
    BallLQ: 3e-3,
    BallVanDerPol: 3e-3,
    BallEikonal: 3e-3,
    BallControlledNoise: 3e-3,
    Interval: 3e-3,
    DoubleIntegrator: 1e-2,
    Boat: 1e-2,
    Wall: 1e-2,
    BlackScholes: 3e-4,
    Regulator: 1e-2,
    Braking: 1e-2,
}
