import re
from pathlib import Path

import pytest
import torch

from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.games.check import check_game
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.training import solve
from hji_cli.solvers.settings import NetworkSettings, SamplerSettings, ScheduleSettings, Settings

ROOT = Path(__file__).parents[1]
SHORT = Settings(
    compile="never",
    network=NetworkSettings(width=24, depth=3),
    sampler=SamplerSettings(points=4000),
    schedule=ScheduleSettings(iterations=12, steps=30, batch=256),
)


def example(name):
    return build_game(GameSpec("custom", {}, str(ROOT / "examples" / f"{name}.py")))


def starts(equation, n=200):
    return torch.zeros(n), equation.domain.sample(n, torch.Generator().manual_seed(0))


def played(equation, x, policy, steps=50):
    """The mean cost without noise."""
    dt, cost = equation.T / steps, 0
    for step in range(steps):
        t = torch.full((len(x),), step * dt)
        a, b = policy(t, x)
        cost = cost + dt * equation.running_cost(t, x, a, b)
        x = x + dt * equation.drift(t, x, a, b)
    return (cost + equation.terminal(x)).mean()


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_each_example_passes_the_check(name):
    (note,) = check_game(example(name))
    assert ("numerical search" in note) == (name in ("consumption", "ferry"))


@pytest.mark.parametrize("name, share", [("docking", 0.5), ("ferry", 0.2), ("quadrotor", 0.7)])
def test_a_short_run_steers_far_better_than_the_middle_action(name, share):
    equation = Equation(example(name))
    solution, x = solve(equation, SHORT), starts(equation)[1]

    def idle(t, x):
        return equation.game.control.centre.expand(len(x), -1), solution.actions(t, x)[1]

    cost, idle_cost = played(equation, x, solution.actions), played(equation, x, idle)
    assert cost < share * idle_cost


def test_a_short_run_nears_the_exact_nonconvex_value():
    game = example("nonconvex_cole_hopf")
    equation = Equation(game)
    t, x = starts(equation)
    exact = game.exact_value(t, x)
    error = (solve(equation, SHORT).value(t, x) - exact).norm() / exact.norm()
    assert error < 0.05


def test_a_short_run_finds_where_the_berth_can_be_reached():
    solution = solve(Equation(example("harbour")), SHORT)
    x = torch.tensor([[1.0, 0.0], [1.0, 1.0], [0.0, 0.0], [-2.0, 2.0]])  # in, near, rock, far
    value = solution.value(torch.zeros(4), x)
    assert (value < 0).tolist() == [True, True, False, False]


def test_the_tutorial_prints_what_its_game_gives(tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    file = tmp_path / "pendulum.py"
    file.write_text(re.search("```python\n(.*?)```", text, re.DOTALL)[1])
    (note,) = check_game(build_game(GameSpec("custom", {}, str(file))))
    assert note in text
