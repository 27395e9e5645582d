import math

import pytest
import torch
from made_games import made, squares

from hji_cli import Ball, Box, Product, Reals
from hji_cli.games.cole_hopf import ColeHopf
from hji_cli.games.lq import LQ
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.problem.structure import find_structure


def structure_of(game):
    return find_structure(Equation(game))


def undeclared(game):
    game.blocks = []
    return game


def regulated(d, drift, control=None, **methods):
    return made(
        control or Reals(d),
        options={"domain": Box([-1] * d, [1] * d)},
        drift=drift,
        **{"running_cost": lambda t, x, a, b: squares(a)} | methods,
    )


@pytest.mark.parametrize("N", [2, 5, 100])
def test_pubsub_is_its_publisher_with_each_pair(N):
    game = PubSub(N=N)
    declared = [list(block.states) for block in game.blocks]
    found = structure_of(undeclared(game))
    assert found.blocks == declared and set(found.kinds) == {0} and found.hubs == [0]
    assert str(found) == f"{N} blocks of up to 3 states (separate parts), all alike, sharing 1 hub"


def test_parts_with_other_numbers_or_other_noise_are_of_other_kinds():
    assert structure_of(undeclared(PubSub(N=4, theta=[0.3, 0.7, 0.3, 0.7]))).kinds == [0, 1, 0, 1]
    sigma = 0.1 * torch.eye(7)
    sigma[5, 5:] = torch.tensor([0.08, 0.06])
    assert structure_of(undeclared(PubSub(N=3, sigma=sigma.tolist()))).kinds[1:] != [0, 0]


def test_a_ring_has_one_window_in_matching_order():
    found = structure_of(regulated(30, lambda t, x, a, b: a + x.roll(1, 1).sin() + x**2))
    assert found.shape == "neighbours" and set(found.kinds) == {0}
    assert len(found.blocks) == 30 and len(found.blocks[0]) == 5
    assert len({tuple((i - block[0]) % 30 for i in block) for block in found.blocks}) == 1


def test_a_chain_of_oscillators_shares_windows_away_from_its_ends():
    def drift(t, x, a, b):
        position, velocity = x.chunk(2, 1)
        springs = torch.nn.functional.pad(position, (1, 1)).diff(2, dim=1)
        return torch.cat([velocity, springs - position**3 + a], 1)

    found = structure_of(regulated(40, drift, Reals(20)))
    assert found.shape == "neighbours" and 1 < len(set(found.kinds)) < len(found.blocks) / 2
    assert {i for block in found.blocks for i in block} == set(range(40))


def test_a_swarm_is_its_agents_and_their_pairs():
    def crowding(t, x, a, b):
        places = x.unflatten(1, (-1, 2))
        return (-(places[:, None] - places[:, :, None]).square().sum(3)).exp().sum((1, 2))

    game = regulated(12, lambda t, x, a, b: a, Box([-1] * 12, [1] * 12), running_cost=crowding)
    found = structure_of(game)
    assert found.blocks[:7] == [[2 * i, 2 * i + 1] for i in range(6)] + [[0, 1, 2, 3]]
    assert found.kinds == [0] * 6 + [1] * 15


def test_cars_are_found_by_their_dynamics_however_their_states_are_listed():
    def drift(t, x, a, b):
        return torch.cat([torch.stack([x[:, 6:].cos(), x[:, 6:].sin()], 2).flatten(1), a], 1)

    def obstacle(t, x):
        places = x[:, :6].unflatten(1, (3, 2))
        return (places - places.roll(1, 1)).norm(dim=2).amin(1) - 0.25

    options = {"domain": Box([-1] * 6 + [-math.pi] * 3, [1] * 6 + [math.pi] * 3)}
    game = made(Product(*[Ball(1)] * 3), options=options, drift=drift, obstacle=obstacle)
    found = structure_of(game)
    assert found.blocks[:4] == [[0, 1, 6], [2, 3, 7], [4, 5, 8], [0, 1, 6, 2, 3, 7]]


def test_a_dense_game_has_no_blocks_and_a_huge_one_is_not_searched():
    assert str(structure_of(LQ(d=12))) == "no structure"
    assert str(structure_of(ColeHopf(d=2000))) == "no structure"


@pytest.mark.parametrize(
    "methods",
    [
        {"terminal_cost": lambda x: 1e6 + squares(x) + 0.01 * x[:, 0]},
        {"terminal_cost": lambda x: squares(x) + ((x[:, 0] - 0.33).abs() < 0.003)},
        {"terminal_cost": lambda x: squares(x) - (-(((x[:, 0] - 2) / 0.1) ** 2)).exp()},
    ],
)
def test_a_slight_a_narrow_or_a_far_asymmetry_makes_parts_unlike(methods):
    found = structure_of(regulated(2, lambda t, x, a, b: a, **methods))
    assert found.kinds == [0, 1]
