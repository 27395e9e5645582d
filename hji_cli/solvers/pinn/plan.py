"""The sizes and length of a training: what the settings give, and the rest from the game."""

from dataclasses import dataclass

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.cost import Cost
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.viscosity import is_smoothing, noise_columns
from hji_cli.solvers.settings import Settings

WORTH_COMPILING = 40.0  # nominal seconds
BRIEF = 6.0  # nominal seconds; in fewer, the policies must be improved more often
STEPS, MANY_STEPS = 200, 40_000  # in a long run's policy iteration, and in all of it
POOL_FLOATS = 6e7  # the most that a pool holds, unless its size is given
FLOATS_LIMIT = 2e9  # for any one of a pool, a batch and the optimiser


@dataclass(frozen=True)
class Plan:
    batch: int
    steps: int  # in each policy iteration
    points: int  # in a policy iteration's pool at first
    last_points: int  # and at the end, when fresh points matter most
    iterations: int | None  # None: as many as `seconds` hold
    seconds: float  # nominal
    learning_rate: float
    probes: int  # noise directions in a step
    correction_probes: int
    compiled: bool

    @property
    def held_out(self) -> int:
        """Points of each pool that are measured, and never trained on."""
        return min(256, 4 * self.batch)


def nominal_seconds(equation: Equation, settings: Settings) -> float:
    """On two cores. A value that strong noise smooths is easy in any dimension."""
    if is_smoothing(equation):
        seconds = 85
    elif equation.d <= 4:
        seconds = 100
    elif equation.d <= 6:
        seconds = 140
    elif equation.d <= 16:
        seconds = 180
    elif settings.network.kind == "factored":
        seconds = 210
    else:
        seconds = 360
    return seconds * settings.schedule.effort


def repays_width(equation: Equation, settings: Settings, seconds: float | None) -> bool:
    """Whether the schedule, before its sizes are known, will repay a wider network."""
    schedule = settings.schedule
    if schedule.iterations is not None and seconds is None:
        return schedule.iterations * (schedule.steps or STEPS) >= MANY_STEPS
    return (seconds or nominal_seconds(equation, settings)) >= 2 * WORTH_COMPILING


def make_plan(
    equation: Equation, settings: Settings, network: Network, seconds: float | None
) -> Plan:
    """`seconds` is the wall time allowed, if the run is counted in time."""
    schedule, gpu = settings.schedule, equation.device.type == "cuda"
    cost = Cost.of(equation, network)
    blocks, width = len(network.kinds), network.widths[1]
    budget = seconds or nominal_seconds(equation, settings) / (10 if gpu else 1)
    long = budget * (10 if gpu and seconds is None else 1) >= WORTH_COMPILING
    columns = noise_columns(equation)
    probes = 3 if blocks > 1 else columns if columns <= 6 else 2 if equation.d <= 16 else 1
    usual = 4096 if gpu else 256 if not long else 512 if width <= 64 else 1024
    batch = schedule.batch or max(16, min(usual, 3 * usual // blocks))
    steps = schedule.steps or (STEPS if long else 100 if budget >= BRIEF else 50)
    if schedule.iterations is not None and seconds is None:
        long = schedule.iterations * steps * cost.step(batch, probes, True) >= WORTH_COMPILING / 4
    per_point = blocks * (2 + probes) * network.widths[0] + 8 * equation.d
    room = int(POOL_FLOATS * (10 if gpu else 1) // per_point)
    visits = 4 if long and blocks == 1 else 2  # to each point
    points = settings.sampler.points or min(room, batch * steps // visits)
    last_points = settings.sampler.points or min(room, 4 * points)
    floats = {
        "sampler.points": last_points * per_point,
        "schedule.batch": 4 * batch * blocks * (2 + probes) * sum(network.widths),
        "network.width": 12 * sum(k * i * o for k, i, o in network.shapes),
    }
    for key, size in floats.items():
        if size > FLOATS_LIMIT:
            raise InputError(
                f"{key} is too large for this game and network: it would take "
                f"{4e-9 * size:.0f} GB, and the limit is {4e-9 * FLOATS_LIMIT:.0f} GB"
            )
    if schedule.batch is None:
        batch = min(batch, points)
    return Plan(
        batch=batch,
        steps=steps,
        points=max(batch, points),
        last_points=max(batch, last_points),
        iterations=schedule.iterations,
        seconds=budget,
        learning_rate=schedule.learning_rate or min(1e-2 if blocks == 1 else 6e-3, 0.5 / width),
        probes=probes,
        correction_probes=16,
        compiled=settings.compile == "always" or (settings.compile == "auto" and long),
    )
