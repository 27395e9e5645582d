"""Small games written in a line, and a brute-force Hamiltonian to hold them against."""

import math

import torch
from hypothesis import Phase, settings

from hji_cli import Ball, Box, Finite, Game, Polytope, Product, Reals

LINE, SQUARE, HEADING = Box([-1], [1]), Box([-1, -1], [1, 1]), Box([-math.pi], [math.pi])
seeded = settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])


def made(control=SQUARE, disturbance=None, *, options=None, **methods):
    """A game on the square. Its methods are given without `self`; None leaves one out."""
    methods = {
        "drift": lambda t, x, a, b: a + b if b.shape[1] else a + 0 * x,
        "terminal_cost": None if {"target", "obstacle"} & set(methods) else squares,
    } | methods
    kind = type("Made", (Game,), {k: staticmethod(m) for k, m in methods.items() if m is not None})
    settings = {"domain": SQUARE, "horizon": 1.0} | (options or {})
    return kind(control=control, disturbance=disturbance, **settings)


def without_closed_form(kind):
    return type(kind.__name__, (kind,), {"minimax": Game.minimax})


def squares(z):
    return (z**2).sum(1)


def circle(angle):
    return torch.stack([angle.cos(), angle.sin()], 1)


def points(equation, n, seed=0, reach=1.0):
    generator = torch.Generator().manual_seed(seed)
    x = reach * equation.domain.sample(n, generator)
    t = equation.T * torch.rand(n, generator=generator).to(x)
    size = 10 ** (2 * torch.rand(n, 1, generator=generator) - 1.5)
    return t, x, (size * torch.randn(x.shape, generator=generator)).to(x)


def hamiltonian(equation, t, x, p):
    f, c = equation.greedy(t, x, p)
    return c + (p * f).sum(1)


def members(actions, n):
    """A lattice of about n members of a set, its edge included. ℝ is cut off at ±6."""
    match actions:
        case Product(sets=[]):
            return torch.zeros(1, 0, dtype=torch.float64)
        case Product(sets=[first, *others]):
            if not others:
                return members(first, n)
            left, right = members(first, int(n**0.5)), members(Product(*others), int(n**0.5))
            return torch.cat([left.repeat_interleave(len(right), 0), right.repeat(len(left), 1)], 1)
        case Finite():
            return actions.points
    dim = 2 if isinstance(actions, Polytope) else actions.dim
    side = torch.linspace(-1, 1, int(n ** (1 / dim)) | 1, dtype=torch.float64)
    z = torch.cartesian_prod(*[side] * dim).view(-1, dim)
    match actions:
        case Reals():
            return 6 * z
        case Ball():
            z = z / z.norm(dim=1, keepdim=True).clamp_min(1)
        case Polytope():
            first, second, third = actions.vertices
            u, v = (z[:, :1] + 1) / 2, (z[:, 1:] + 1) / 2
            return first + u * (second - first) + u * v * (third - second)
    return actions.centre + actions.half_width * z


def payoffs(equation, t, x, p, a, b):
    """L at one point for every pair of actions, (controls, disturbances)."""
    count = len(a) * len(b)
    at = t.expand(count), x.expand(count, -1), a.repeat_interleave(len(b), 0), b.repeat(len(a), 1)
    return (equation.running_cost(*at) + equation.drift(*at) @ p).view(len(a), len(b))
