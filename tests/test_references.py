import math

import pytest
import torch

from hji_cli import InputError
from hji_cli.games.catalog import BUILT_IN, GameSpec, all_parameters, build_game
from hji_cli.problem.equation import Equation
from hji_cli.references import lookup, reference_for, table
from hji_cli.references.terms import terms_of
from hji_cli.solvers.grid import solve_grid
from hji_cli.solvers.settings import GridSettings

ON_A_GRID = ["obstacle2d", "pubsub", "air3d"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "hji" / "references"


def sample(spec, t=0.0):
    x = build_game(spec).domain.sample(500, torch.Generator().manual_seed(0))
    return torch.full_like(x[:, 0], t), x


def terms(name, **parameters):
    spec = GameSpec(name, parameters)
    return terms_of(build_game(spec), all_parameters(spec))


def distance(value, reference):
    return float((value - reference).norm() / reference.norm())


@pytest.mark.parametrize(
    "spec",
    [*map(GameSpec, BUILT_IN), GameSpec("pubsub", {"N": 25, "publisher_weight": 2})],
    ids=lambda spec: spec.name,
)
def test_every_built_in_game_has_a_reference_that_ends_at_g(spec):
    reference, equation = reference_for(spec), Equation(build_game(spec), dtype=torch.float64)
    t, x = sample(spec, equation.T)
    assert reference.accuracy < (5e-3 if spec.name == "air3d" else 2e-4)
    if equation.endless:  # it ends at its exit instead
        x = x / x.norm(dim=1, keepdim=True)
        assert reference.value(t, x).abs().max() < 1e-6 < reference.value(t, x / 2).min()
        return
    assert distance(reference.value(t, x), equation.terminal(x)) < reference.accuracy + 1e-9
    assert reference.value(t.float(), x.float()).dtype == torch.float32


def test_what_ships_is_what_the_defaults_need_and_is_small():
    needed = {term.spec.filename for name in ON_A_GRID for term in terms(name)}
    assert {path.name for path in table.SHIPPED.iterdir()} == needed
    assert sum(path.stat().st_size for path in table.SHIPPED.iterdir()) < 1.5e6


@pytest.mark.parametrize(
    ("spec", "nodes", "within"),
    [
        (GameSpec("obstacle2d"), 48, 5e-3),
        (GameSpec("air3d"), 16, 3e-2),
        (GameSpec("pubsub", {"publisher_weight": 3}), 28, 3e-3),  # solved whole, not in terms
    ],
    ids=["obstacle2d", "air3d", "pubsub"],
)
def test_shipped_tables_agree_with_a_fresh_coarse_solution(spec, nodes, within):
    solution = solve_grid(Equation(build_game(spec)), GridSettings(nodes=nodes))
    reference = reference_for(spec)
    for time in reference.times:
        t, x = sample(spec, time)
        assert distance(solution.value(t, x), reference.value(t, x)) < within


def test_pubsub_is_the_sum_of_its_pairs():
    spec = GameSpec("pubsub", {"N": 3})
    (t, x), pair = sample(spec), reference_for(GameSpec("pubsub"))
    total = sum(pair.value(t, x[:, [0, i, i + 1]]) for i in (1, 3, 5))
    torch.testing.assert_close(reference_for(spec).value(t, x), total)


def test_only_distinct_pairs_need_a_table_of_their_own():
    sigma = 0.1 * torch.eye(9, dtype=torch.float64)
    sigma[7, 2] = 0.05
    *pairs, publisher = terms("pubsub", N=4, theta=[0.1, 0.2, 0.1, 0.1], sigma=sigma.tolist())
    assert [term.states for term in pairs] == [[[0, 1, 2], [0, 5, 6]], [[0, 3, 4]], [[0, 7, 8]]]
    root, rows = sigma.new_tensor(pairs[2].spec.parameters["sigma"]), sigma[[0, 7, 8]]
    torch.testing.assert_close(root @ root.T, rows @ rows.T)
    assert publisher.weight == 4


@pytest.mark.parametrize("name", ON_A_GRID)
def test_no_table_serves_other_parameters(name):
    for key, default in all_parameters(GameSpec(name)).items():
        if key not in ("N", "publisher_weight"):
            changed = (torch.tensor(default, dtype=torch.float64) + 1e-6).tolist()
            assert reference_for(GameSpec(name, {key: changed})) is None, key


def test_the_same_numbers_written_otherwise_find_the_same_table():
    assert reference_for(GameSpec("obstacle2d", {"T": 1, "goal": [0.9, 0.9]}))
    diagonal = (0.1 * torch.eye(5, dtype=torch.float64)).tolist()
    assert reference_for(
        GameSpec("pubsub", {"N": 2, "sigma": diagonal, "theta": [math.pi / 4] * 2})
    )


def test_other_parameters_are_computed_on_request_and_cached(cache, monkeypatch):
    monkeypatch.setattr(lookup, "EFFORT", 0.02)
    spec, shown = GameSpec("obstacle2d", {"T": 0.2, "lambda2": 0, "lambda3": 0.05, "delta": 0}), []
    assert reference_for(spec) is None
    reference = reference_for(spec, compute=True, progress=shown.append)
    assert shown[-1] == 1
    # No obstacle, no disturbance and a control inside its bound: a linear-quadratic game.
    t, x = sample(spec)
    exact = 0.05 / 1.1 * (x - 0.9).square().sum(1) + 2 * 0.1**2 * 0.1 * math.log(1.1)
    assert distance(reference.value(t, x), exact) < 1e-3
    assert torch.equal(reference_for(spec).value(t, x), reference.value(t, x))

    (path,) = cache.iterdir()
    with monkeypatch.context() as newer:
        newer.setattr(table, "VERSION", table.VERSION + 1)
        assert reference_for(spec) is None
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        reference_for(spec)


def test_a_table_is_refused_between_its_times():
    spec = GameSpec("pubsub")
    with pytest.raises(InputError, match=r"only at t = 0, 0\.125, 0\.25, 0\.375, 0\.5"):
        reference_for(spec).value(*sample(spec, 0.1))


def test_a_users_game_has_none():
    assert reference_for(GameSpec("custom", file="never_opened.py"), compute=True) is None
