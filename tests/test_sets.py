import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_games import seeded

from hji_cli import Ball, Box, Finite, InputError, Polytope, Product, Reals

numbers = st.integers(-40, 40).map(lambda n: n / 10)
units = st.sampled_from([1e-6, 1.0, 1e5])


@st.composite
def bounded_sets(draw):
    dim, unit = draw(st.integers(1, 3)), draw(units)
    rows = st.lists(st.lists(numbers, min_size=dim, max_size=dim), min_size=2, max_size=5)
    points = unit * torch.tensor(draw(rows), dtype=torch.float64)
    return draw(
        st.sampled_from(
            [
                Box(points.amin(0), points.amax(0)),
                Ball(dim, points[0].abs(), centre=points[1]),
                Finite(points),
                Polytope(points),
            ]
        )
    )


def normal(n, size, seed=0):
    return torch.randn(n, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def drawn(actions, n):
    return actions.sample_unit(n, torch.Generator().manual_seed(1))


@seeded
@given(st.lists(bounded_sets(), min_size=1, max_size=2))
def test_samples_are_members_and_far_points_are_not(factors):
    actions = Product(*factors)
    samples = actions.sample(20, torch.Generator().manual_seed(0))
    assert samples.shape == (20, sum(factor.dim for factor in factors))
    assert actions.contains(samples, 1e-3).all()
    assert not actions.contains(samples + 3 * actions.half_width + 10 * samples.abs() + 1).any()


@seeded
@given(bounded_sets())
def test_no_member_is_nearer_than_the_projection(actions):
    z = 2 * normal(20, actions.unit_dim)
    nearest = actions.project(z)
    torch.testing.assert_close(actions.project(nearest), nearest)
    others = (z[:, None] - drawn(actions, 500)).norm(dim=2).amin(1)
    assert ((z - nearest).norm(dim=1) <= others + 1e-9).all()


@seeded
@given(bounded_sets(), st.sampled_from([None, -1.0, 0.0, 0.5, 20.0]))
def test_no_member_is_lower_than_the_minimiser(actions, bend):
    slope = normal(20, actions.unit_dim)
    slope[0] = 0
    curvature = torch.full_like(slope, bend or 0)
    if bend is None or not actions.solves(curvature).all():
        z, curvature = actions.minimise(slope), 0 * curvature
    else:
        z = actions.minimise(slope, curvature)
    torch.testing.assert_close(actions.project(z), z)
    others = drawn(actions, 500)
    lowest = (slope @ others.T + curvature @ others.T**2 / 2).amin(1)
    assert ((slope * z + curvature * z**2 / 2).sum(1) <= lowest + 1e-9).all()


def test_a_ball_is_sampled_uniformly():
    radii = Ball(3, 2.0).sample(20_000, torch.Generator().manual_seed(0)).norm(dim=1)
    assert (radii < 1).double().mean() == pytest.approx(1 / 8, abs=0.01)


def test_a_finite_set_gives_exactly_its_numbers():
    listed = [0.1, 0.7, -1234.567]
    assert set(Finite(listed).sample(50, torch.Generator()).flatten().tolist()) == set(listed)


@pytest.mark.parametrize(
    "message, make",
    [
        (r"Box is empty: lower\[1\] = 2", lambda: Box([0, 2], [1, 1])),
        ("upper must be a list of 2", lambda: Box([0, 0], [1])),
        ("must be finite", lambda: Box([0], [float("inf")])),
        ("is empty", lambda: Box([], [])),
        ("Ball is empty", lambda: Ball(2, -0.1)),
        ("dimension must be a whole number", lambda: Ball(1.5)),
        ("dimension must be at least 1", lambda: Reals(0)),
        ("is empty", lambda: Finite([])),
        ("list of rows", lambda: Polytope([[0, 0], [1]])),
        ("write Product", lambda: Product([Ball(1), Ball(1)])),
    ],
)
def test_an_impossible_set_is_refused(message, make):
    with pytest.raises(InputError, match=message):
        make()
