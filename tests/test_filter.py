import itertools

import numpy as np
import pytest
import torch

from hji_cli import Ball, Box, Finite, Game, InputError, Polytope, Product, Reals, Result
from hji_cli.analysis.nearest import projection
from hji_cli.problem.equation import Equation
from hji_cli.problem.placement import placed
from hji_cli.solvers.solution import Solution

FINISHED = {"status": "finished"}
SQUARE = Box([-1.0, -1.0], [1.0, 1.0])
CIRCLE = np.linspace(0, 2 * np.pi, 16, endpoint=False)
SETS = {
    "box": Box([-1.0, -2.0], [0.5, 1.0]),
    "ball": Ball(2, 1.5, [0.2, 0.0]),
    "ellipse": Ball(2, [0.5, 2.0]),
    "finite": Finite([[-1, 0], [0, -1], [1, 0], [0, 1], [-0.2, 0.1], [0.5, 0.5]]),
    "diamond": Polytope([[1, 0], [0, 2], [-1, 0], [0, -2]]),
    "product": Product(Finite([-1, 0, 1]), Box([-1.0], [1.0])),
}


class Known(Solution):
    """The game's own formula for its value."""

    covered_region = state = from_state = None

    def __init__(self, game):
        self.equation = Equation(game)

    def value(self, t, x):
        return self.equation.game.exact(t, x)

    def value_and_gradient(self, t, x):
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            v = self.value(t, x)
            return v.detach(), torch.autograd.grad(v.sum(), x)[0]

    def covers(self, t, x):
        return self.equation.domain.contains(x)


def known(game, **options):
    return Result(Known(game), content={"summary": dict(FINISHED)}, **options)


class Wall(Game):
    """Keep 2 x0 + x1 under 1."""

    def __init__(self, control, velocity=lambda a, b: a + b):
        super().__init__(domain=SQUARE, horizon=1, control=control, disturbance=Ball(2, 0.1))
        self.velocity = velocity

    def drift(self, t, x, a, b):
        return self.velocity(a, b)

    def obstacle(self, t, x):
        return 1 - 2 * x[:, 0] - x[:, 1]

    exact = obstacle


class Braking(Game):
    """A cart that is pushed towards a wall at 1."""

    def __init__(self):
        domain, push = Box([-4.0, -2.0], [1.0, 2.0]), Box([-0.2], [0.2])
        super().__init__(domain=domain, horizon=3, control=Box([-1.0], [1.0]), disturbance=push)

    def drift(self, t, x, a, b):
        return torch.cat([x[:, 1:], a + b], 1)

    def obstacle(self, t, x):
        return 1 - x[:, 0]

    def exact(self, t, x):
        return 1 - x[:, 0] - x[:, 1].clamp_min(0) ** 2 / 1.6


class Deadline(Game):
    """Be beyond 1 by T."""

    def __init__(self):
        super().__init__(domain=Box([-3.0], [2.0]), horizon=2, control=Box([-1.0], [1.0]))

    def drift(self, t, x, a, b):
        return a

    def target(self, t, x):
        return 1 - x[:, 0]

    def exact(self, t, x):
        return 1 - x[:, 0] - (2 - t)


CASES = {name: Wall(control) for name, control in SETS.items()} | {
    "not affine": Wall(
        SQUARE, lambda a, b: (a[:, :1] + 1) * torch.cat([a[:, 1:].sin(), -a[:, 1:].cos()], 1) + b
    ),
    "coupled": Wall(SQUARE, lambda a, b: a * (1 + 3 * b)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_action_is_the_nearest_safe_one_of_its_set(name):
    game, generator = CASES[name], torch.Generator().manual_seed(0)
    result, x, allowed = known(game), [0.2, 0.4], 2 * (0.2 - 0.05)
    winds = 0.1 * torch.tensor(np.stack([np.cos(CIRCLE + 0.4636), np.sin(CIRCLE + 0.4636)], 1))

    def approach(a):
        return torch.stack([game.velocity(a, b[None]) for b in winds]) @ a.new_tensor([2, 1])

    others = game.control.sample(20_000, generator)
    others = others[approach(others).amax(0) <= allowed]
    nominal = 1.5 * torch.randn(12, 2, generator=generator, dtype=torch.float64)
    action = result.filter(0, [x] * 12, nominal.numpy(), margin=0.05, rate=2)
    action = torch.from_numpy(action)
    excess = 0.05 if name == "not affine" else 0.01  # a search may end in a basin nearly as good
    assert game.control.contains(action, 1e-4).all()
    assert approach(action).max() <= allowed + 0.01
    assert ((action - nominal).norm(dim=1) <= torch.cdist(nominal, others).amin(1) + excess).all()
    assert (action - nominal).norm(dim=1).max() > 0.5


@pytest.mark.parametrize("name", ["box", "finite"])
def test_one_state_is_replayed_and_agrees_with_a_batch(name):
    result, random = known(CASES[name]), np.random.default_rng(0)
    x, nominal = random.uniform(-1, 1, (20, 2)), random.normal(size=(20, 2))
    singles = [result.filter(0.3, *row, margin=0.1) for row in zip(x, nominal, strict=True)]
    assert singles == pytest.approx(result.filter(0.3, x, nominal, margin=0.1), abs=5e-3)
    assert all(part.replay for part in result._filter._replays)


@pytest.mark.parametrize(
    "actions",
    [
        *SETS.values(),
        Reals(2),
        Ball(2, [0.0, 1.0]),
        Polytope(np.stack([np.cos(CIRCLE), np.sin(CIRCLE)], 1)),
    ],
)
def test_a_projection_keeps_members_and_finds_the_nearest(actions):
    actions, generator = placed_set(actions), torch.Generator().manual_seed(0)
    members, outside = actions.sample(3000, generator), 3 * torch.randn(20, 2, generator=generator)
    onto = projection(actions)
    torch.testing.assert_close(onto(members[:20]), members[:20], atol=1e-4, rtol=0)
    assert actions.contains(onto(outside), 1e-4).all()
    assert (
        (onto(outside) - outside).norm(dim=1) <= torch.cdist(outside, members).amin(1) + 1e-3
    ).all()


def placed_set(actions):
    return placed(actions, torch.device("cpu"), torch.float32)


def test_a_reckless_driver_never_hits_the_wall_and_is_left_alone_far_from_it():
    result = known(Braking(), extrapolate=True)
    x = result.sample(100).numpy()
    x = x[result.value(0, x) > result.safety.margin + 0.05]
    assert result.filter(0, [-3.0, 0.1], 0.37) == np.float32(0.37)
    for _ in range(600):
        push = result.filter(0, x, 1.0)[:, 0] + 0.2
        x += 0.01 * np.stack([x[:, 1] + 0.005 * push, push], 1)
        assert x[:, 0].max() < 1
    assert np.median(x[:, 0]) > 0.8


class Flattering(Braking):
    """Its value takes the wall for 0.1 further away than it is."""

    def exact(self, t, x):
        return super().exact(t, x) + 0.1


def test_the_margin_is_raised_past_an_error_that_the_certificate_missed():
    result = known(Flattering(), extrapolate=True)
    result.summary["safety"] = result.certify(risk=0.2).summary() | {"margin": 0.0}
    assert result.filter_margin == pytest.approx(0.3, abs=0.04)


def test_where_the_gradient_misleads_a_look_ahead_at_the_value_escapes(monkeypatch):
    result, right = known(Braking()), Known.value_and_gradient
    monkeypatch.setattr(Known, "value_and_gradient", lambda *at: (right(*at)[0], -right(*at)[1]))
    assert result.control(0, [[0.5, 0.8]] * 2).tolist() == [[1], [1]]
    assert result.filter(0, [0.5, 0.8], 1.0, margin=0.5) == pytest.approx(-1, abs=0.01)
    batch = result.filter(0, [[0.5, 0.8], [-3, 0]], 0.5, margin=0.5)
    assert batch[:, 0] == pytest.approx([-1, 0.5], abs=0.01)


def test_an_idler_is_made_to_meet_its_deadline_and_no_sooner():
    result, x, arrivals = known(Deadline()), np.array([[0.0], [-0.8]]), []
    for t in np.arange(0, 2, 0.01):
        x += 0.01 * result.filter(t, x, 0.0, margin=0.02)
        arrivals.append(x[:, 0] >= 1)
    assert arrivals[-1].all() and not any(itertools.chain(*arrivals[:180]))


def test_at_the_margin_and_outside_the_covered_region_the_optimal_control_acts():
    result = known(Braking())
    assert result.filter(0, [0.5, 0.8], 1.0, margin=0.12) == -1
    with pytest.warns(UserWarning, match="left the region"):
        assert result.filter(0, [-1.5, 2.5], 1.0, margin=0) == -1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nominal": [0, 0, 0]}, r"nominal must have shape \(2,\)"),
        ({"nominal": [0, np.nan]}, "nominal is not finite"),
        ({"nominal": [0, 0], "rate": -1}, "rate must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        known(CASES["box"]).filter(0, [0, 0], margin=0, **arguments)
