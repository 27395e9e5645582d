"""The sizes and length of a training: what the settings give, and the rest from the game."""

from dataclasses import dataclass

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.recipe.pinn import PinnRecipe
from hji_cli.solvers.pinn.cost import Cost
from hji_cli.solvers.pinn.network import Network
from hji_cli.solvers.pinn.return_kinds import MANY_STATES
from hji_cli.solvers.pinn.viscosity import is_noiseless, is_smoothing, noise_columns
from hji_cli.solvers.settings import Settings

FLOATS_LIMIT = 2e9  # for any one of a pool, a batch and the optimiser
GPU_SHARE = 0.1  # a GPU's default run, over that of two cores, in nominal seconds


@dataclass(frozen=True)
class Plan:
    batch: int
    steps: int  # in each policy iteration
    points: int  # in a policy iteration's pool at first
    last_points: int  # and at the end, when fresh points matter most
    learning_rate: float
    probes: int  # noise directions in a step
    compiled: bool

    @property
    def by_returns(self) -> bool:
        return not self.probes

    @property
    def held_out(self) -> int:
        """Points of each pool that are measured, and never trained on."""
        return min(256, 4 * self.batch)


def by_returns(equation: Equation, settings: Settings) -> bool:
    """Whether policies are evaluated along their own paths, which is exact without noise."""
    on_paths = settings.sampler.kind == "rollout" and settings.schedule.loss == "robust"
    return on_paths and is_noiseless(equation)


def usual_seconds(equation: Equation, settings: Settings) -> float:
    """Nominal, on two cores. A value that strong noise smooths is easy in any dimension."""
    recipe = settings.recipe.pinn
    if by_returns(equation, settings):
        seconds = recipe.return_seconds[equation.d > MANY_STATES]
    elif is_smoothing(equation, recipe):
        seconds = recipe.smooth_seconds
    else:
        seconds = next(s for most, s in recipe.seconds_by_states if equation.d <= most)
        if settings.network.has_blocks:
            seconds = min(seconds, recipe.factored_seconds)
    return seconds * settings.schedule.effort


def schedule_length(equation: Equation, settings: Settings, seconds: float | None) -> float:
    """In nominal seconds of the device. `seconds` is the wall time allowed, if any."""
    share = GPU_SHARE if equation.device.type == "cuda" else 1
    return seconds or share * usual_seconds(equation, settings)


def repays_compiling(seconds: float, recipe: PinnRecipe) -> bool:
    return seconds >= recipe.long_seconds


def repays_width(equation: Equation, settings: Settings, seconds: float | None) -> bool:
    """Whether the schedule, before its sizes are known, will repay a wider network."""
    schedule, recipe = settings.schedule, settings.recipe.pinn
    if schedule.iterations is not None and seconds is None:
        return schedule.iterations * (schedule.steps or recipe.steps) >= recipe.many_steps
    return (seconds or usual_seconds(equation, settings)) >= 2 * recipe.long_seconds


def make_plan(
    equation: Equation, settings: Settings, network: Network, seconds: float | None
) -> Plan:
    """`seconds` is the wall time allowed, if the run is counted in time."""
    schedule, recipe, gpu = settings.schedule, settings.recipe.pinn, equation.device.type == "cuda"
    blocks, width = len(network.kinds), network.widths[1]
    length = seconds or usual_seconds(equation, settings)
    long = repays_compiling(length, recipe)
    columns = 0 if by_returns(equation, settings) else noise_columns(equation, recipe)
    probes = (
        min(columns, 3)
        if blocks > 1
        else columns
        if columns <= 6
        else 1 + (equation.d <= MANY_STATES)
    )
    usual = 4096 if gpu else 256 if not long else 512 if width <= 64 or not probes else 1024
    batch = schedule.batch or max(16, min(usual, 3 * usual // blocks))
    # A shorter run must improve its policies more often.
    steps = schedule.steps or recipe.steps // (1 if long else 2 if length >= 6 else 4)
    if schedule.iterations is not None and seconds is None:
        step = Cost.of(equation, network).step(batch, probes, True)
        long = repays_compiling(4 * schedule.iterations * steps * step, recipe)
    per_point = blocks * (2 + probes) * network.widths[0] + 8 * equation.d
    room = int(recipe.pool_floats * (10 if gpu else 1) // per_point)
    visits = 2 if not long or blocks > 1 else 4 if probes else 3  # to each point
    points = settings.sampler.points or min(room, batch * steps // visits)
    last_points = settings.sampler.points or min(room, 4 * points if probes else 3 * points // 2)
    floats = {
        "sampler.points": last_points * per_point,
        "schedule.batch": 4 * batch * blocks * (2 + probes) * sum(network.widths),
        "network.width": 12 * sum(k * i * o for k, i, o in network.shapes),
    }
    for key, size in floats.items():
        if size > FLOATS_LIMIT:
            raise InputError(
                f"`{key}` is too large for this game and network: it would take "
                f"{4e-9 * size:.0f} GB, and the limit is {4e-9 * FLOATS_LIMIT:.0f} GB"
            )
    if schedule.batch is None:
        batch = min(batch, points)
    rate = min(recipe.learning_rate * (1 if blocks == 1 else 0.6), recipe.rate_times_width / width)
    return Plan(
        batch=batch,
        steps=steps,
        points=max(batch, points),
        last_points=max(batch, last_points),
        learning_rate=schedule.learning_rate or rate,
        probes=probes,
        compiled=settings.compile == "always" or (settings.compile == "auto" and long),
    )
