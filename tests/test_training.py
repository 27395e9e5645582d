"""Short real trainings, against answers that they never see."""

from dataclasses import replace

import pytest
import torch

from hji_cli import Ball, Box, Game, InputError
from hji_cli.errors import DivergedError
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.games.lq import LQ
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.games.pubsub import PubSub
from hji_cli.problem.equation import Equation
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.references import reference_for
from hji_cli.solvers.pinn.drift_rates import growth_rate
from hji_cli.solvers.pinn.training import Training, solve
from hji_cli.solvers.pinn.viscosity import added_viscosity
from hji_cli.solvers.settings import NetworkSettings, ScheduleSettings, Settings


def short(iterations=24, steps=50, **settings):
    schedule = ScheduleSettings(iterations=iterations, steps=steps, batch=192)
    return Settings(schedule=schedule, compile="never", **settings)


def error(solution, truth):
    x = solution.equation.domain.sample(1000, torch.Generator().manual_seed(5))
    t = torch.zeros(len(x))
    expected = truth(t, x).float()
    return ((solution.value(t, x) - expected).norm() / expected.norm()).item()


SOFT, SINE = NetworkSettings(terminal="soft"), NetworkSettings(kind="sine")
FACTORED = NetworkSettings(kind="factored")
PUBSUB = {"publisher_weight": 2}


@pytest.mark.parametrize(
    ("name", "parameters", "settings", "target"),
    [
        ("obstacle2d", {}, short(), 3e-2),
        ("obstacle2d", {}, short(method="direct"), 3e-2),
        ("obstacle2d", {}, short(network=SINE), 3e-2),
        ("pubsub", PUBSUB, short(), 2e-2),
        ("pubsub", PUBSUB, short(method="direct"), 2e-2),
        ("pubsub", PUBSUB, short(48, network=SOFT), 3e-2),
        ("pubsub", {**PUBSUB, "N": 3}, short(16, network=FACTORED), 3e-2),
        ("cole_hopf", {"d": 20}, short(8), 1e-2),
        ("air3d", {}, short(), 4e-2),
    ],
)
def test_a_short_run_reaches_its_error(name, parameters, settings, target):
    spec = GameSpec(name, parameters)
    solution = solve(Equation(build_game(spec)), settings)
    assert error(solution, reference_for(spec).value) < target


@pytest.mark.parametrize("gravity", [12, 25])
def test_unstable_dynamics_do_not_settle_on_a_wrong_solution(gravity):
    game = LQ(
        d=2,
        A=[[0, 1], [gravity, 0]],
        B=[[0], [4]],
        C=[[0], [0.2]],
        Q=[[1, 0], [0, 0.1]],
        R=[[1]],
        S=[[1]],
        G=[[1, 0], [0, 0.1]],
        sigma=[[0], [0.2]],
        T=2,
    )
    assert growth_rate(Equation(game)) == pytest.approx(gravity**0.5, rel=0.05)
    assert error(solve(Equation(game), short()), game.exact_value) < 5e-2


def test_without_noise_the_answer_is_the_viscosity_solution():
    class Homing(Game):
        def __init__(self):
            super().__init__(domain=Box([-2.0], [2.0]), horizon=1, control=Ball(1))

        def drift(self, t, x, a, b):
            return a

        def terminal_cost(self, x):
            return x[:, 0].abs()

    # |x| − 1 also solves the equation almost everywhere, and is off by 100%.
    solution = solve(Equation(Homing()), short())
    assert error(solution, lambda t, x: (x[:, 0].abs() - 1).clamp_min(0)) < 0.15


def test_a_game_may_be_undefined_where_only_exploring_paths_go():
    class Growth(Game):
        def __init__(self):
            super().__init__(domain=Box([0.2], [4.0]), horizon=1, control=Ball(1))

        def drift(self, t, x, a, b):
            return a * x

        def diffusion(self, t, x):
            return 0.4 * (x**1.5 / x**0.5)[:, :, None]

        def terminal_cost(self, x):
            return -x[:, 0].log()

    solution = solve(Equation(Growth()), short(12))
    assert error(solution, lambda t, x: -x[:, 0].log() - 1 + 0.4**2 / 2) < 2e-2


def test_units_do_not_matter():
    class InOtherUnits(Game):
        """obstacle2d in thousandths of a length and hundredths of a time, with costs times 10⁴."""

        def __init__(self):
            self.plain = Obstacle2D()
            domain = Box([-1e3, -1e3], [1e3, 1e3])
            super().__init__(
                domain=domain, horizon=100, control=Ball(2, 10), disturbance=Ball(2, 1)
            )

        def drift(self, t, x, a, b):
            return a + b

        def diffusion(self, t, x):
            return 10.0

        def running_cost(self, t, x, a, b):
            return 100 * self.plain.running_cost(t / 100, x / 1e3, a / 10, b / 10)

        def terminal_cost(self, x):
            return 1e4 * self.plain.terminal_cost(x / 1e3)

    plain, other = (solve(Equation(game()), short(2, 2)) for game in (Obstacle2D, InOtherUnits))
    assert error(other, lambda t, x: 1e4 * plain.value(t / 100, x / 1e3)) < 1e-2
    truth = reference_for(GameSpec("obstacle2d", {})).value
    other = solve(Equation(InOtherUnits()), short())
    assert error(other, lambda t, x: 1e4 * truth(t / 100, x / 1e3)) < 3e-2


def test_a_warm_start_begins_near_the_answer():
    first = solve(Equation(LQ(d=2)), short(6))
    game = LQ(d=2, T=1.05)
    cold, warm = (Training(Equation(game), short(1, 10), start) for start in (None, first))
    for training in (cold, warm):
        list(training.run())
    assert error(warm.solution, game.exact_value) < error(cold.solution, game.exact_value) / 3


def test_blocks_that_differ_cannot_start_from_shared_weights():
    shared = Training(Equation(PubSub(N=2)), short(network=FACTORED)).solution
    unlike = Equation(PubSub(N=2, theta=[0.1, 0.7]))
    assert Training(unlike, short(network=FACTORED)).network.kinds == (0, 1)
    with pytest.raises(InputError, match="blocks"):
        Training(unlike, short(network=FACTORED), shared)


@pytest.mark.parametrize("schedule", [short(3, 5).schedule, ScheduleSettings(effort=1e-4, steps=5)])
def test_resuming_at_any_report_gives_the_same_weights(schedule, monkeypatch):
    monkeypatch.setattr("hji_cli.solvers.pinn.training.YIELD_SECONDS", 0)
    equation, settings = Equation(PubSub()), replace(short(), schedule=schedule)
    whole = Training(equation, settings)
    states = [(whole.state(), whole.solution.state()) for _ in whole.run()]
    for state in states[::7]:
        resumed = Training.from_state(equation, settings, *state)
        list(resumed.run())
        assert torch.equal(resumed.optimizer_state, whole.optimizer_state)


def test_a_short_schedule_is_compiled_once_it_is_extended_far():
    training = Training(Equation(PubSub()), Settings(schedule=ScheduleSettings(effort=0.1)))
    compiled = []
    for _ in range(2):
        training.extend(3)
        compiled.append(training.plan.compiled)
    assert compiled == [False, True]


def test_the_step_keeps_its_shapes_when_the_added_viscosity_vanishes(monkeypatch):
    shapes = set()

    def recording(step, *_, **__):
        return lambda *inputs: shapes.add(inputs[2].shape) or step(*inputs)

    monkeypatch.setattr("hji_cli.solvers.pinn.training.accelerate", recording)
    equation = Equation(PubSub(sigma=torch.diag(torch.tensor([0.1, 0.1, 0.02])).tolist()))
    first, later = (added_viscosity(equation, PinnRecipe(), maturity) for maturity in (0, 0.8))
    assert first is not None and later is None
    solve(equation, short(5, 2))
    assert len(shapes) == 1


def test_divergence_is_raised():
    schedule = ScheduleSettings(iterations=3, steps=50, learning_rate=1e6, loss="mse", decay=False)
    with pytest.raises(DivergedError):
        solve(Equation(PubSub()), Settings(schedule=schedule, compile="never"))
